// Package workloads builds the objects and pods of a gang as each upstream project writes them. It imports no product
// code, so that a misspelled key there fails a test.
package workloads

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// Source is one way to declare a gang.
type Source struct {
	// Name is a DNS label.
	Name string
	// Kind is the kind that declares the gang. It is nil if the pods do.
	Kind *Kind

	build func(*builder)
}

// The sources. KubernetesPodGroup is built in from 1.36. An earlier API server drops its pod field, and serves no CRD in its group.
var (
	Label               = Source{"label", nil, buildLabel}
	KueuePodGroup       = Source{"kueue", nil, buildKueuePodGroup}
	KubernetesPodGroup  = Source{"kubernetes", &Kind{"scheduling.k8s.io", "v1beta1", "PodGroup"}, buildKubernetesPodGroup}
	SchedulerPlugins    = Source{"scheduler-plugins", &Kind{"scheduling.x-k8s.io", "v1alpha1", "PodGroup"}, buildSchedulerPlugins}
	Volcano             = Source{"volcano", &Kind{"scheduling.volcano.sh", "v1beta1", "PodGroup"}, buildVolcano}
	KAI                 = Source{"kai", &Kind{"scheduling.run.ai", "v2alpha2", "PodGroup"}, buildKAI}
	LeaderWorkerSet     = Source{"leaderworkerset", &Kind{"leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet"}, buildLeaderWorkerSet}
	JobSet              = Source{"jobset", &Kind{"jobset.x-k8s.io", "v1alpha2", "JobSet"}, buildJobSet}
	RayCluster          = Source{"raycluster", &Kind{"ray.io", "v1", "RayCluster"}, buildRayCluster}
	ProvisioningRequest = Source{"provisioningrequest", &Kind{"autoscaling.x-k8s.io", "v1", "ProvisioningRequest"}, buildRequest}

	// Sources lists every source.
	Sources = []Source{
		Label, KueuePodGroup, KubernetesPodGroup, SchedulerPlugins, Volcano, KAI, LeaderWorkerSet, JobSet, RayCluster, ProvisioningRequest,
	}
)

// Spec describes a gang.
type Spec struct {
	Namespace, Name string
	Size            int
	// Pod has the labels, annotations, spec and status that every member gets.
	Pod *corev1.Pod
}

// Workload is what a source writes for a Spec.
type Workload struct {
	// Objects are in order of creation. The one of Source.Kind has the name Spec.Name.
	Objects []*unstructured.Unstructured
	// Pods are the Spec.Size members. They are not stored, and have no UID. The schedulerName is that of Spec.Pod.
	Pods []*corev1.Pod
}

// Create passes each object to store, which creates it at GetCollectionPath and returns its UID. The caller creates the pods.
func (s Source) Create(spec Spec, store func(*unstructured.Unstructured) types.UID) Workload {
	b := &builder{Spec: spec, kind: s.Kind, store: store}
	s.build(b)
	return b.Workload
}

// Build is Create without an API server.
func (s Source) Build(spec Spec) Workload {
	return s.Create(spec, func(object *unstructured.Unstructured) types.UID {
		return types.UID(hashText(object.GetKind() + "/" + object.GetNamespace() + "/" + object.GetName()))
	})
}

// fields is a JSON object of a kind whose Go types are not a dependency.
type fields = map[string]any

type builder struct {
	Spec
	Workload
	kind  *Kind
	store func(*unstructured.Unstructured) types.UID
}

// addObject stores an object whose top-level fields are content, and returns a controller reference to it.
func (b *builder) addObject(kind Kind, metadata metav1.ObjectMeta, content fields) []metav1.OwnerReference {
	metadata.Namespace = b.Namespace
	content["apiVersion"] = kind.GetAPIVersion()
	content["kind"] = kind.Name
	content["metadata"] = metadata
	object := &unstructured.Unstructured{}
	encoded, err := json.Marshal(content)
	if err == nil {
		err = object.UnmarshalJSON(encoded)
	}
	if err != nil {
		panic(fmt.Errorf("encoding %s %s: %w", kind.Name, metadata.Name, err))
	}
	object.SetUID(b.store(object))
	b.Objects = append(b.Objects, object)
	return []metav1.OwnerReference{*metav1.NewControllerRef(object, object.GroupVersionKind())}
}

// addDeclaration stores the object of Source.Kind.
func (b *builder) addDeclaration(spec fields) []metav1.OwnerReference {
	return b.addObject(*b.kind, metav1.ObjectMeta{Name: b.Name}, fields{"spec": spec})
}

// newTemplate returns the template of Spec.Pod with further labels and annotations.
func (b *builder) newTemplate(labels, annotations map[string]string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		Labels: mergeMaps(b.Pod.Labels, labels), Annotations: mergeMaps(b.Pod.Annotations, annotations), Spec: *b.Pod.Spec.DeepCopy(),
	}
}

func (b *builder) addPod(name string, template corev1.PodTemplateSpec, owners []metav1.OwnerReference) *corev1.Pod {
	pod := (&corev1.Pod{
		APIVersion: "v1", Kind: "Pod", Namespace: b.Namespace, Name: name, OwnerReferences: owners,
		Labels: template.Labels, Annotations: template.Annotations, Spec: template.Spec, Status: b.Pod.Status,
	}).DeepCopy()
	b.Pods = append(b.Pods, pod)
	return pod
}

// addBarePods adds every member, with no owner.
func (b *builder) addBarePods(template corev1.PodTemplateSpec) {
	for index := range b.Size {
		b.addPod(fmt.Sprintf("%s-%d", b.Name, index), template, nil)
	}
}
