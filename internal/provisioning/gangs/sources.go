package gangs

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/provisioningrequest"
)

const (
	kueueGroupKey         = "kueue.x-k8s.io/pod-group-name"
	kueueSizeAnnotation   = "kueue.x-k8s.io/pod-group-total-count"
	coschedulingLabel     = "scheduling.x-k8s.io/pod-group"
	volcanoNameAnnotation = "scheduling.k8s.io/group-name"
	kaiNameAnnotation     = "pod-group-name"

	// maxIDNameLength leaves room for the prefix and the hash in a label value of 63 characters.
	maxIDNameLength = 30
)

// source is one way to declare a gang.
type source struct {
	// idPrefix is part of stored labels. title precedes the gang's name in messages.
	idPrefix, title string
	// getName returns the name of the pod's gang or of the object that declares it, or "".
	getName func(*corev1.Pod) string
	// instanceLabels distinguish the gangs of one name.
	instanceLabels []string
	// memberLabel has one value on all members. Without it, the whole namespace is listed.
	memberLabel string
	// isKeyUnique means that no later run has the same name and instance.
	isKeyUnique bool
	// sizeAnnotation has the size, unless the object has it.
	sizeAnnotation string
	// kind is that of the object, and decode completes a declaration from it and from any member.
	kind   *Kind
	decode func(object jsontext.Value, member *corev1.Pod, declared *declaration) error
}

var (
	requestSource = &source{
		idPrefix: "request", title: provisioningrequest.Kind, getName: newAnnotationGetter(provisioningrequest.ConsumeAnnotation),
	}
	labelSource = &source{
		idPrefix: "gang", title: "gang", getName: newLabelGetter(wellknown.Gang), memberLabel: wellknown.Gang,
		sizeAnnotation: wellknown.GangSize,
	}
	// sources are in order of precedence.
	sources = []*source{requestSource, labelSource, {
		idPrefix: "kueue", title: "Kueue pod group", memberLabel: kueueGroupKey, sizeAnnotation: kueueSizeAnnotation,
		getName: getKueueGroupName,
	}, {
		idPrefix: "podgroup", title: "PodGroup", getName: getSchedulingGroupName,
		kind: &Kind{"scheduling.k8s.io", []string{"v1beta1", "v1alpha3", "v1alpha2", "v1"}, "podgroups"}, decode: decodeMinCount,
	}, {
		idPrefix: "coscheduling", title: "scheduler-plugins PodGroup", getName: newLabelGetter(coschedulingLabel),
		memberLabel: coschedulingLabel,
		kind:        &Kind{"scheduling.x-k8s.io", []string{"v1alpha1"}, "podgroups"}, decode: decodeMinMember,
	}, {
		idPrefix: "volcano", title: "Volcano PodGroup", getName: newAnnotationGetter(volcanoNameAnnotation),
		kind: &Kind{"scheduling.volcano.sh", []string{"v1beta1"}, "podgroups"}, decode: decodeMinMember,
	}, {
		idPrefix: "kai", title: "KAI PodGroup", getName: newAnnotationGetter(kaiNameAnnotation),
		kind: &Kind{"scheduling.run.ai", []string{"v2alpha2"}, "podgroups"}, decode: decodeMinMember,
	}, {
		idPrefix: "lws", title: "a group of LeaderWorkerSet", getName: newLabelGetter(lwsNameLabel, lwsGroupKeyLabel),
		instanceLabels: []string{lwsGroupKeyLabel, lwsRevisionLabel}, memberLabel: lwsGroupKeyLabel, sizeAnnotation: lwsSizeAnnotation,
		kind: &Kind{"leaderworkerset.x-k8s.io", []string{"v1"}, "leaderworkersets"}, decode: decodeLeaderWorkerSet,
	}, {
		idPrefix: "jobset", title: "JobSet", getName: newLabelGetter(jobSetNameLabel),
		instanceLabels: []string{jobSetUIDLabel}, memberLabel: jobSetNameLabel, isKeyUnique: true,
		kind: &Kind{"jobset.x-k8s.io", []string{"v1alpha2"}, "jobsets"}, decode: decodeJobSet,
	}, {
		idPrefix: "ray", title: "a replica of RayCluster", getName: newLabelGetter(rayClusterLabel, rayReplicaLabel),
		instanceLabels: []string{rayReplicaLabel}, memberLabel: rayReplicaLabel, isKeyUnique: true,
		kind: &Kind{"ray.io", []string{"v1"}, "rayclusters"}, decode: decodeRayCluster,
	}}
)

// newLabelGetter returns a function that reads a label of a pod that also has requiredKeys.
func newLabelGetter(key string, requiredKeys ...string) func(*corev1.Pod) string {
	return func(pod *corev1.Pod) string {
		for _, required := range requiredKeys {
			if pod.Labels[required] == "" {
				return ""
			}
		}
		return pod.Labels[key]
	}
}

func newAnnotationGetter(key string) func(*corev1.Pod) string {
	return func(pod *corev1.Pod) string { return pod.Annotations[key] }
}

// getKueueGroupName ignores the group that Kueue makes of every StatefulSet. Its replicas are independent, unless they
// are a LeaderWorkerSet's, which has its own source.
func getKueueGroupName(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "StatefulSet" {
		return ""
	}
	return cmp.Or(pod.Annotations[kueueGroupKey], pod.Labels[kueueGroupKey])
}

func getSchedulingGroupName(pod *corev1.Pod) string {
	return ptr.Deref(ptr.Deref(pod.Spec.SchedulingGroup, corev1.PodSchedulingGroup{}).PodGroupName, "")
}

// key identifies a gang in its namespace. It depends only on a pod, so it is known even if a read fails.
type key struct {
	source         *source
	name, instance string
}

// listKeys returns the gangs that the pod names, in order of precedence.
func listKeys(pod *corev1.Pod) []key {
	var keys []key
	_, hasSize := pod.Annotations[wellknown.GangSize]
	for _, source := range sources {
		k := key{source: source, name: source.getName(pod)}
		if k.name != "" {
			for _, label := range source.instanceLabels {
				k.instance += pod.Labels[label] + "/"
			}
			keys = append(keys, k)
		} else if source == labelSource && hasSize {
			keys = append(keys, key{source: source, instance: pod.Annotations[wellknown.GangSize]})
		}
	}
	return keys
}

var invalidIDCharacters = regexp.MustCompile(`[^a-zA-Z0-9.-]+`)

// formatID returns a valid label value.
func (k key) formatID(namespace string) string {
	name := invalidIDCharacters.ReplaceAllString(fmt.Sprintf("%.*s", maxIDNameLength, k.name), "-")
	return k.source.idPrefix + "-" + name + "-" + digest.HashJSON([]string{k.source.idPrefix, namespace, k.name, k.instance})
}

func (k key) String() string { return fmt.Sprintf("%s %.253q", k.source.title, k.name) }

// IsRequestID reports whether a Gang.ID is that of a ProvisioningRequest.
func IsRequestID(id string) bool { return strings.HasPrefix(id, requestSource.idPrefix+"-") }
