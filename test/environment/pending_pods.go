package environment

import (
	"slices"
	"strconv"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// NewPod returns an unbound pod with one container and the label app=<name>, with options applied.
func NewPod(name string, options ...PodOption) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}
	for _, option := range options {
		option(pod)
	}
	return pod
}

// WithPodResource sets a limit, and so the request, of the pod's container.
func WithPodResource(name corev1.ResourceName, quantity string) PodOption {
	return func(pod *corev1.Pod) {
		resources := &pod.Spec.Containers[0].Resources
		if resources.Limits == nil {
			resources.Limits = corev1.ResourceList{}
		}
		resources.Limits[name] = resource.MustParse(quantity)
	}
}

// WithGPUs requests nvidia.com/gpu. The API server adds the toleration of that key, as on EKS.
func WithGPUs(count int) PodOption { return WithPodResource("nvidia.com/gpu", strconv.Itoa(count)) }

// WithNodeSelector adds an entry to spec.nodeSelector.
func WithNodeSelector(key, value string) PodOption {
	return func(pod *corev1.Pod) {
		if pod.Spec.NodeSelector == nil {
			pod.Spec.NodeSelector = map[string]string{}
		}
		pod.Spec.NodeSelector[key] = value
	}
}

// WithResourceClaimTemplate gives the pod a ResourceClaim from the named template.
func WithResourceClaimTemplate(name string) PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: name, ResourceClaimTemplateName: &name})
		resources := &pod.Spec.Containers[0].Resources
		resources.Claims = append(resources.Claims, corev1.ResourceClaim{Name: name})
	}
}

// CreatePod creates pod in namespace default, and does not wait.
func (s *Scenario) CreatePod(pod *corev1.Pod) {
	s.t.Helper()
	_, err := s.Cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(s.ctx, pod, metav1.CreateOptions{})
	require.NoError(s.t, err)
}

// CreatePendingPod creates NewPod(name, options...). Without Options.RealControllers it also calls MarkUnschedulable.
func (s *Scenario) CreatePendingPod(name string, options ...PodOption) {
	s.t.Helper()
	s.CreatePod(NewPod(name, options...))
	if !s.options.RealControllers {
		s.MarkUnschedulable(name, "no nodes available to schedule pods")
	}
}

// MarkUnschedulable sends kube-scheduler's patch, which has only the fields that change, for a pod that fits no Node.
func (s *Scenario) MarkUnschedulable(name, message string) {
	s.t.Helper()
	condition := map[string]any{"type": corev1.PodScheduled, "message": message}
	isUnschedulable := func(current corev1.PodCondition) bool { return current.Reason == corev1.PodReasonUnschedulable }
	if !slices.ContainsFunc(s.GetPod(name).Status.Conditions, isUnschedulable) {
		condition["status"] = corev1.ConditionFalse
		condition["reason"] = corev1.PodReasonUnschedulable
		condition["lastTransitionTime"] = metav1.NewTime(s.Clock.Now())
	}
	patch := s.encodeJSON(map[string]any{"status": map[string]any{"conditions": []any{condition}}})
	_, err := s.Cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).
		Patch(s.ctx, name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	require.NoError(s.t, err)
}

// BindPod binds a pod to a Node, as kube-scheduler does, and does not wait.
func (s *Scenario) BindPod(name, nodeName string) {
	s.t.Helper()
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: name}, Target: corev1.ObjectReference{Kind: "Node", Name: nodeName}}
	require.NoError(s.t, s.Cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Bind(s.ctx, binding, metav1.CreateOptions{}))
}

// ListPodEvents returns gpuclaim's Events on a pod, and not those of the scheduler.
func (s *Scenario) ListPodEvents(name string) []corev1.Event {
	s.t.Helper()
	return slices.DeleteFunc(s.ListEvents(name), func(event corev1.Event) bool {
		return event.InvolvedObject.Kind != "Pod" || event.Source.Component != "gpuclaim"
	})
}

// WaitForPodEvent waits until gpuclaim has recorded an Event with reason on a pod, and returns it.
func (s *Scenario) WaitForPodEvent(name, reason string) (found corev1.Event) {
	s.t.Helper()
	s.WaitUntil("pod "+name+" has an Event with reason "+reason, func() bool {
		for _, found = range s.ListPodEvents(name) {
			if found.Reason == reason {
				return true
			}
		}
		return false
	})
	return found
}
