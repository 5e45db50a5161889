package snapshots

import (
	"cmp"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

// PodOption modifies a Pod.
type PodOption = func(*corev1.Pod)

// NewPod returns an Unschedulable pod that requests one NVIDIA GPU, and was created an hour before builders.Now.
func NewPod(name string, options ...PodOption) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, CreationTimestamp: metav1.NewTime(builders.Now.Add(-time.Hour))},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "main", Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}},
		}}},
		Status: corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
		}},
	}
	return builders.Apply(pod, append([]PodOption{WithGPUs(1)}, options...)...)
}

// WithRequest sets a request and its limit.
func WithRequest(name corev1.ResourceName, quantity string) PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Requests[name] = resource.MustParse(quantity)
		pod.Spec.Containers[0].Resources.Limits[name] = resource.MustParse(quantity)
	}
}

// WithGPUs sets the request for nvidia.com/gpu.
func WithGPUs(count int) PodOption { return WithRequest(wellknown.NvidiaGPU, strconv.Itoa(count)) }

// WithLabel sets a label.
func WithLabel(key, value string) PodOption {
	return func(pod *corev1.Pod) { metav1.SetMetaDataLabel(&pod.ObjectMeta, key, value) }
}

// WithPriority sets spec.priority.
func WithPriority(priority int32) PodOption {
	return func(pod *corev1.Pod) { pod.Spec.Priority = &priority }
}

// WithNodeSelector adds a label to spec.nodeSelector.
func WithNodeSelector(key, value string) PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.NodeSelector = labels.Merge(pod.Spec.NodeSelector, labels.Set{key: value})
	}
}

// WithNodeAffinity sets the required node affinity.
func WithNodeAffinity(terms ...corev1.NodeSelectorTerm) PodOption {
	return func(pod *corev1.Pod) {
		required := &corev1.NodeSelector{NodeSelectorTerms: terms}
		ensureAffinity(pod).NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}
	}
}

// NewNodeTerm returns a term of one expression.
func NewNodeTerm(key string, operator corev1.NodeSelectorOperator, values ...string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: values}}}
}

// WithToleration tolerates the taints of a key, or all for "".
func WithToleration(key string) PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
}

// WithHostPort adds a TCP host port.
func WithHostPort(port int32) PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Ports = append(pod.Spec.Containers[0].Ports, corev1.ContainerPort{ContainerPort: port, HostPort: port})
	}
}

// WithPodAffinity sets required affinity to the pods whose label "app" has that value.
func WithPodAffinity(topologyKey, app string) PodOption {
	return func(pod *corev1.Pod) {
		ensureAffinity(pod).PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: newAppTerms(topologyKey, app)}
	}
}

// WithAntiAffinity sets required anti-affinity to the pods whose label "app" has that value.
func WithAntiAffinity(topologyKey, app string) PodOption {
	return func(pod *corev1.Pod) {
		terms := newAppTerms(topologyKey, app)
		ensureAffinity(pod).PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}
	}
}

// WithSpread adds a DoNotSchedule spread constraint over the pods whose label "app" has that value.
func WithSpread(topologyKey, app string, maxSkew int32) PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
			TopologyKey: topologyKey, MaxSkew: maxSkew, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: newAppSelector(app),
		})
	}
}

func ensureAffinity(pod *corev1.Pod) *corev1.Affinity {
	pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	return pod.Spec.Affinity
}

func newAppTerms(topologyKey, app string) []corev1.PodAffinityTerm {
	return []corev1.PodAffinityTerm{{TopologyKey: topologyKey, LabelSelector: newAppSelector(app)}}
}

func newAppSelector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}
