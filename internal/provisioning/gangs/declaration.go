package gangs

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// MaxSize is the largest number of pods in a gang.
const MaxSize = 10_000

var (
	// errDeleted follows the name of an object that a gang depends on.
	errDeleted       = errors.New("does not exist or is being deleted")
	errObjectDeleted = fmt.Errorf("the object %w", errDeleted)
)

// declaration is what a source says about one gang.
type declaration struct {
	size int
	// createdAt is zero if the gang is as old as its oldest member.
	createdAt time.Time
	// roles is empty if all members have one role. Otherwise getRoleName returns a member's.
	roles       []role
	getRoleName func(*corev1.Pod) string
	// err is a ConditionError.
	err error
}

// role is the members of one template.
type role struct {
	name  string
	count int
	// finishedCount is the pods of finished Jobs. Kubernetes deletes them with their Nodes.
	finishedCount int
	template      *corev1.PodTemplateSpec
	// isInactive means that the role has finished, or starts after another has. It then counts only if it has a live member.
	isInactive bool
}

// resolvePod returns the gang of the first source that declares one for the pod. The declaration is nil if none does.
func (f *finder) resolvePod(pod *corev1.Pod) (key, *declaration) {
	keys := listKeys(pod)
	for i, k := range keys {
		if k.source == requestSource {
			return k, f.declareRequest(k, pod)
		}
		declared := f.declareGang(k, pod)
		if isCallFailed(declared.err) {
			// A successful read might have given the pod to any of these, so they keep their nodes too.
			for _, later := range keys[i+1:] {
				f.blockedKeys[later] = declared.err
			}
		}
		if declared.err != nil || declared.size > 1 {
			return k, declared
		}
		if k.source == labelSource && declared.size == 1 {
			break
		}
	}
	return key{}, nil
}

func (f *finder) declareGang(k key, pod *corev1.Pod) *declaration {
	declared := &declaration{}
	if annotation := k.source.sizeAnnotation; annotation != "" {
		size, err := parseSizeAnnotation(k, pod)
		declared = &declaration{size: size, err: wrapError(k, err)}
		if err != nil || size <= 1 || k.source.kind == nil {
			return declared
		}
	}
	// The size is part of the index, so that a member with another size gets another declaration.
	index := declarationIndex{k, declared.size}
	if f.declarations[index] == nil {
		declared.err = wrapError(k, f.decodeObject(k, pod, declared))
		f.declarations[index] = declared
	}
	return f.declarations[index]
}

type declarationIndex struct {
	key  key
	size int
}

func parseSizeAnnotation(k key, pod *corev1.Pod) (int, error) {
	annotation := k.source.sizeAnnotation
	text, isSet := pod.Annotations[annotation]
	switch {
	case k.name == "":
		return 0, fmt.Errorf("annotation %s=%s requires the label %s; add it", annotation, quoteValue(text), wellknown.Gang)
	case !isSet:
		return 0, fmt.Errorf("annotation %s is missing; set it to the number of pods", annotation)
	}
	return parseSize("annotation "+annotation, text)
}

func parseSize(field, text string) (int, error) {
	size, err := strconv.Atoi(strings.TrimSpace(text))
	switch {
	case size > MaxSize: // Atoi returns the largest int for a number that overflows.
		return 0, fmt.Errorf("%s=%s exceeds the limit of %d pods", field, quoteValue(text), MaxSize)
	case err != nil:
		return 0, fmt.Errorf("%s=%s is not an integer", field, quoteValue(text))
	}
	return size, nil
}

func quoteValue(text string) string {
	if truncated := fmt.Sprintf("%.32s", text); truncated != text {
		return strconv.Quote(truncated + "…")
	}
	return strconv.Quote(text)
}

func (f *finder) decodeObject(k key, pod *corev1.Pod, declared *declaration) error {
	objects, err := f.listObjects(k.source.kind, f.Namespace)
	if objects == nil {
		declared.size = 0
		return err
	}
	if objects[k.name] == nil {
		return errObjectDeleted
	}
	object, err := decodeJSON[metav1.PartialObjectMetadata](objects[k.name])
	if err != nil {
		return err
	}
	if object.DeletionTimestamp != nil {
		return errObjectDeleted
	}
	declared.createdAt = object.CreationTimestamp.Time
	return k.source.decode(objects[k.name], pod, declared)
}

// wrapError returns nil or a ConditionError that names the gang.
func wrapError(k key, err error) error {
	switch {
	case err == nil || reconcile.AsConditionError(err) != nil:
		return err
	case errors.Is(err, errDeleted):
		return reconcile.NewPendingError(0, wellknown.ReasonWorkloadDeleted, "nothing is launched for %s: %v", k, err)
	case k.name == "":
		return reconcile.NewTerminalError(wellknown.ReasonInvalidGang, "%v", err)
	}
	return reconcile.NewTerminalError(wellknown.ReasonInvalidGang, "%s is invalid: %v", k, err)
}
