// Package workload derives the pods that a Deployment, a Job or a similar object would create. It makes no API call.
package workload

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"

	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// The kinds that differ from a Deployment in how they count or name their pods.
const (
	KindPod         = "Pod"
	kindJob         = "Job"
	kindCronJob     = "CronJob"
	kindStatefulSet = "StatefulSet"
)

// NewTyped returns an empty object of the Go type of a workload, or nil if object is of another kind.
func NewTyped(object *unstructured.Unstructured) runtime.Object {
	return map[string]runtime.Object{
		"apps/v1 Deployment": &appsv1.Deployment{}, "apps/v1 ReplicaSet": &appsv1.ReplicaSet{}, "apps/v1 StatefulSet": &appsv1.StatefulSet{},
		"batch/v1 Job": &batchv1.Job{}, "batch/v1 CronJob": &batchv1.CronJob{}, "v1 Pod": &corev1.Pod{},
	}[object.GetAPIVersion()+" "+object.GetKind()]
}

// Workload is an object that creates pods, or a pod.
type Workload struct {
	Kind, Namespace, Name string
	// PodCount is the number of pods that run at one time.
	PodCount int64
	Template corev1.PodTemplateSpec
	// Selector is nil for a Pod and a CronJob.
	Selector *metav1.LabelSelector

	volumeTemplates []corev1.PersistentVolumeClaim
	firstOrdinal    int64
}

// controllerSpec has the fields of every kind's spec. Its counts are int64, so that a huge one is reported as such.
type controllerSpec struct {
	Replicas             *int64                         `json:"replicas"`
	Parallelism          *int64                         `json:"parallelism"`
	Completions          *int64                         `json:"completions"`
	Selector             *metav1.LabelSelector          `json:"selector"`
	Template             corev1.PodTemplateSpec         `json:"template"`
	VolumeClaimTemplates []corev1.PersistentVolumeClaim `json:"volumeClaimTemplates"`
	Ordinals             appsv1.StatefulSetOrdinals     `json:"ordinals"`
	JobTemplate          *controller                    `json:"jobTemplate"`
}

type controller struct {
	Spec   controllerSpec    `json:"spec"`
	Status batchv1.JobStatus `json:"status"`
}

// Decode reads an object for which NewTyped returns a type.
func Decode(object *unstructured.Unstructured) (*Workload, error) {
	w := &Workload{Kind: object.GetKind(), Namespace: object.GetNamespace(), Name: cmp.Or(object.GetName(), object.GetGenerateName())}
	encoded, err := object.MarshalJSON()
	if err != nil {
		return nil, err
	}
	if w.Kind == KindPod {
		w.PodCount = 1
		return w, json.Unmarshal(encoded, &w.Template)
	}
	var decoded controller
	if err := json.Unmarshal(encoded, &decoded); err != nil {
		return nil, err
	}
	if w.Kind == kindCronJob {
		decoded = ptr.Deref(decoded.Spec.JobTemplate, controller{})
	}
	spec := decoded.Spec
	w.Template, w.Selector, w.PodCount = spec.Template, spec.Selector, ptr.Deref(spec.Replicas, 1)
	w.volumeTemplates, w.firstOrdinal = spec.VolumeClaimTemplates, int64(spec.Ordinals.Start)
	if w.Kind == kindJob || w.Kind == kindCronJob {
		w.PodCount = decoded.countJobPods()
	}
	w.PodCount = max(w.PodCount, 0)
	return w, nil
}

func (c controller) countJobPods() int64 {
	for _, condition := range c.Status.Conditions {
		if (condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed) && condition.Status == corev1.ConditionTrue {
			return 0
		}
	}
	parallelism := ptr.Deref(c.Spec.Parallelism, 1)
	if c.Spec.Completions == nil {
		return parallelism
	}
	return min(parallelism, *c.Spec.Completions-int64(c.Status.Succeeded))
}

// MayRequestAccelerator also reports a request that has no limit, so that the API server's rejection of it is shown.
func (w *Workload) MayRequestAccelerator() bool {
	pod := &corev1.Pod{Spec: *w.Template.Spec.DeepCopy()}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		requestsAsLimits := corev1.ResourceRequirements{Limits: container.Resources.Requests}
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Resources: requestsAsLimits})
	}
	return provisioning.MayRequestAccelerator(pod)
}
