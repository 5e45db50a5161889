package provisioning

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// MayRequestAccelerator reports whether the pod requests an accelerator resource, or has a ResourceClaim of any class.
func MayRequestAccelerator(pod *corev1.Pod) bool {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		// An extended resource always has a limit.
		for name, quantity := range container.Resources.Limits {
			if wellknown.IsAcceleratorResource(string(name)) && quantity.Sign() > 0 {
				return true
			}
		}
	}
	return len(pod.Spec.ResourceClaims) > 0
}

// IsUnschedulable reports whether the scheduler has found no Node for the pod, and is not preempting for it.
// Only such a pod causes a launch.
func IsUnschedulable(pod *corev1.Pod) bool {
	return pod.Status.NominatedNodeName == "" && slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable
	})
}
