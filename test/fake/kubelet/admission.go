package kubelet

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// rejection is the status of a pod that the kubelet does not admit.
type rejection struct{ reason, message string }

// startPod runs a bound pod, or fails it if its requests do not fit. Unlike a real kubelet, it does not check selectors,
// taints or host ports, and does not preempt for a critical pod.
func (s *Simulator) startPod(ctx context.Context, pod *corev1.Pod, state instanceState, behaviour Behaviour) (SyncResult, error) {
	// The cached Node can be older than the one that the scheduler saw.
	node, err := s.client.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
	if err != nil {
		return newWriteProgress(err)
	}
	plugins, err := s.findDevicePlugins(ctx, node, state, behaviour)
	if err != nil {
		return SyncResult{}, err
	}
	rejected := s.admitPod(pod, node, plugins.gpuSharing)
	if rejected == nil {
		return s.patchPodStatus(ctx, pod, newRunningPod(pod, s.config.Clock.Now()))
	}
	failed := newStartedPod(pod, s.config.Clock.Now())
	failed.Status.Phase = corev1.PodFailed
	failed.Status.Reason = rejected.reason
	failed.Status.Message = "Pod was rejected: " + rejected.message
	return s.patchPodStatus(ctx, pod, failed)
}

// admitPod decides once for each pod, and counts the admitted pods that the cache still shows as Pending.
func (s *Simulator) admitPod(pod *corev1.Pod, node *corev1.Node, sharing GPUSharing) *rejection {
	s.mu.Lock()
	defer s.mu.Unlock()
	if rejected, isDecided := s.rejections[pod.UID]; isDecided {
		return rejected
	}
	used := corev1.ResourceList{}
	for _, other := range listByIndex[*corev1.Pod](s, podKind, nodeIndex, node.Name) {
		rejected, isDecided := s.rejections[other.UID]
		isAdmitted := other.Status.Phase == corev1.PodRunning || (isDecided && rejected == nil)
		if !isAdmitted || isPodFinished(other) {
			continue
		}
		for name, quantity := range getPodRequests(other) {
			quantity.Add(used[name])
			used[name] = quantity
		}
	}
	s.rejections[pod.UID] = checkPodFits(pod, used, node.Status.Allocatable, sharing)
	return s.rejections[pod.UID]
}

func getPodRequests(pod *corev1.Pod) corev1.ResourceList {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	requests[corev1.ResourcePods] = resource.MustParse("1")
	return requests
}

func checkPodFits(pod *corev1.Pod, used, allocatable corev1.ResourceList, sharing GPUSharing) *rejection {
	const allocationFailed = "UnexpectedAdmissionError"
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if count := container.Resources.Limits[sharing.getResourceName()]; sharing.FailRequestsGreaterThanOne && count.Value() > 1 {
			return &rejection{allocationFailed, fmt.Sprintf(
				"Allocate failed due to request for '%s: %s' too large: maximum request size for shared resources is 1",
				sharing.getResourceName(), &count)}
		}
	}
	requests := getPodRequests(pod)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		requested, inUse := requests[name], used[name]
		capacity, isListed := allocatable[name]
		available := capacity
		available.Sub(inUse)
		// A kubelet ignores an extended resource that its Node does not list, such as one that DRA provides.
		if !isListed || requested.IsZero() || requested.Cmp(available) <= 0 {
			continue
		}
		switch name {
		case corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage, corev1.ResourcePods:
			return &rejection{"OutOf" + string(name), fmt.Sprintf(
				"Node didn't have enough resource: %s, requested: %s, used: %s, capacity: %s", name, &requested, &inUse, &capacity)}
		default:
			return &rejection{allocationFailed, fmt.Sprintf(
				"Allocate failed due to requested number of devices unavailable for %s. Requested: %s, Available: %s",
				name, &requested, &available)}
		}
	}
	return nil
}
