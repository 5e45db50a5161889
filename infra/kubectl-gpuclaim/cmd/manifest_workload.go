package cmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/clierror"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/connection"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/workload"
)

// maxPlannedPods bounds the time and memory of one plan.
const maxPlannedPods = 10_000

const reasonTooManyPods = "TooManyPods"

// parsedWorkload is a workload of the file that requests an accelerator.
type parsedWorkload struct {
	*workload.Workload
	// pods are those that would have to be scheduled, and volumeClaims would be created for them.
	pods         []*corev1.Pod
	volumeClaims []*corev1.PersistentVolumeClaim
	// storedPodUIDs identify the pods of the stored workload.
	storedPodUIDs sets.Set[types.UID]
	warnings      []string
}

// workloadParser applies a file's namespaced objects in server-side dry runs.
type workloadParser struct {
	target *connection.Target
	// objects is the whole file.
	objects []*unstructured.Unstructured
	// namespace and replicas are the values of the flags, or zero.
	namespace string
	replicas  *int64
	podCount  int64
}

// parseWorkload returns nil for a workload that requests no accelerator.
func (p *workloadParser) parseWorkload(ctx context.Context, object *unstructured.Unstructured) (*parsedWorkload, error) {
	declared, err := workload.Decode(object)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if !declared.MayRequestAccelerator() {
		return nil, nil
	}
	if err := p.setPodCount(declared); err != nil {
		return nil, err
	}
	parsed := &parsedWorkload{storedPodUIDs: sets.New[types.UID]()}
	applied, stored, err := p.applyObject(ctx, object, &parsed.warnings)
	if err != nil {
		return nil, err
	}
	if parsed.Workload, err = workload.Decode(applied); err != nil {
		return nil, err
	}
	if err := p.setPodCount(parsed.Workload); err != nil { // The stored object may have the count that the file omits.
		return nil, err
	}
	p.podCount += parsed.PodCount
	boundNames, err := parsed.readStoredPods(ctx, p.target, stored)
	if err != nil {
		return nil, err
	}
	pod, err := p.admitPod(ctx, parsed)
	if err != nil {
		return nil, err
	}
	pod.CreationTimestamp.Time = p.target.Clock.Now()
	parsed.pods, parsed.volumeClaims = parsed.Replicate(pod, boundNames)
	return parsed, nil
}

func (p *workloadParser) setPodCount(w *workload.Workload) error {
	if p.replicas != nil {
		w.PodCount = *p.replicas
	}
	if w.PodCount > maxPlannedPods-p.podCount {
		return clierror.NewCheckFailed(reasonTooManyPods,
			"it has %d pods, and plan is limited to %d pods in one file; pass a smaller --replicas", w.PodCount, maxPlannedPods)
	}
	return nil
}

// applyObject returns the result of a dry run, and the stored object if there is one. If the API server's refusal does not
// predict that of kubectl apply, it adds a warning and returns the object as written.
func (p *workloadParser) applyObject(
	ctx context.Context, object *unstructured.Unstructured, warnings *[]string,
) (applied, stored *unstructured.Unstructured, err error) {
	namespace := cmp.Or(object.GetNamespace(), p.namespace, p.target.Namespace())
	if p.namespace != "" && namespace != p.namespace {
		return nil, nil, apierrors.NewBadRequest(fmt.Sprintf("metadata.namespace=%q does not match --namespace=%q", namespace, p.namespace))
	}
	if err := validateNamespace(namespace); err != nil {
		return nil, nil, apierrors.NewBadRequest(err.Error())
	}
	applied, stored, err = applyDryRun(ctx, p.target, namespace, object)
	if !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
		return applied, stored, err
	}
	if !p.isInconclusive(err) {
		return nil, nil, apierrors.NewBadRequest(err.Error())
	}
	*warnings = append(*warnings, fmt.Sprintf("the dry run of the %s failed, so validation and admission are not applied: %v",
		object.GetKind(), err))
	applied = object.DeepCopy()
	applied.SetNamespace(namespace)
	return applied, stored, nil
}

// isInconclusive reports whether a dry run failed for the user's permissions, for a quota that the workload's own pods may
// fill, or for lack of an object that the file would create. The API server distinguishes these only by message.
func (p *workloadParser) isInconclusive(err error) bool {
	message := err.Error()
	isMissingDependency := func(object *unstructured.Unstructured) bool {
		return slices.Contains([]string{"Namespace", "ServiceAccount", "PriorityClass", "RuntimeClass"}, object.GetKind()) &&
			strings.Contains(strings.ToLower(message), strings.ToLower(object.GetKind())) &&
			(strings.Contains(message, `"`+object.GetName()+`" not found`) || strings.Contains(message, " "+object.GetName()+" was found"))
	}
	return strings.Contains(message, `" in API group "`) || strings.Contains(message, "exceeded quota") ||
		slices.ContainsFunc(p.objects, isMissingDependency)
}

// admitPod returns one pod of the workload after admission, which adds LimitRange defaults, overhead and priority.
func (p *workloadParser) admitPod(ctx context.Context, parsed *parsedWorkload) (*corev1.Pod, error) {
	pod := parsed.NewPod()
	if parsed.Kind == workload.KindPod {
		return pod, nil
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(pod)
	if err != nil {
		return nil, err
	}
	var warnings []string
	admitted, _, err := p.applyObject(ctx, &unstructured.Unstructured{Object: content}, &warnings)
	if err != nil {
		return nil, err
	}
	if len(parsed.warnings) == 0 {
		parsed.warnings = warnings
	}
	pod = &corev1.Pod{}
	return pod, runtime.DefaultUnstructuredConverter.FromUnstructured(admitted.Object, pod)
}
