package gangs

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

func isMember(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed
}

func hasSucceeded(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded }
func isLive(pod *corev1.Pod) bool       { return !hasSucceeded(pod) }
func isBound(pod *corev1.Pod) bool      { return pod.Spec.NodeName != "" }
func isGated(pod *corev1.Pod) bool      { return len(pod.Spec.SchedulingGates) > 0 }
func getPodID(pod *corev1.Pod) string   { return pod.Name + "/" + string(pod.UID) }

func isUnboundAccelerator(pod *corev1.Pod) bool {
	return isLive(pod) && !isBound(pod) && provisioning.MayRequestAccelerator(pod)
}

func isStarting(pod *corev1.Pod) bool {
	return isLive(pod) && isBound(pod) && !slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}

func filterPods(pods []*corev1.Pod, keep func(*corev1.Pod) bool) []*corev1.Pod {
	var kept []*corev1.Pod
	for _, pod := range pods {
		if keep(pod) {
			kept = append(kept, pod)
		}
	}
	return kept
}

// compareAge puts older pods first.
func compareAge(a, b *corev1.Pod) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

// listPresentRun omits the succeeded members of an earlier run with the same key.
func (g *group) listPresentRun() []*corev1.Pod {
	if g.key.source.isKeyUnique {
		return g.members
	}
	live := filterPods(g.members, isLive)
	ownerUIDs := sets.New[string]()
	for _, pod := range live {
		ownerUIDs.Insert(getOwnerUID(pod))
	}
	ownerUIDs.Delete("")
	// A request's run includes the second of its creation, and needs no live member: all its pods may have succeeded.
	start := g.createdAt.Add(-time.Second)
	if g.key.source != requestSource && len(live) > 0 {
		start = live[0].CreationTimestamp.Time
	}
	return filterPods(g.members, func(pod *corev1.Pod) bool {
		return isLive(pod) || ownerUIDs.Has(getOwnerUID(pod)) || getFinishTime(pod).After(start)
	})
}

// getOwnerUID returns the UID of the pod's JobSet, whose initializers finish before its trainers exist, or of its controller.
func getOwnerUID(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return cmp.Or(pod.Labels[jobSetUIDLabel], string(owner.UID))
	}
	return ""
}

// getFinishTime returns when the last container ended, or the pod's creation time if its status does not say.
func getFinishTime(pod *corev1.Pod) time.Time {
	finishedAt := pod.CreationTimestamp.Time
	for _, status := range pod.Status.ContainerStatuses {
		if terminated := status.State.Terminated; terminated != nil && terminated.FinishedAt.After(finishedAt) {
			finishedAt = terminated.FinishedAt.Time
		}
	}
	return finishedAt
}

// findShape returns the accelerator member that best predicts a missing one, or nil.
func findShape(members []*corev1.Pod) *corev1.Pod {
	members = filterPods(members, provisioning.MayRequestAccelerator)
	isSchedulable := func(pod *corev1.Pod) bool { return isUnboundAccelerator(pod) && !isGated(pod) }
	for _, isPreferred := range []func(*corev1.Pod) bool{isSchedulable, isUnboundAccelerator, isLive, hasSucceeded} {
		if index := slices.IndexFunc(members, isPreferred); index >= 0 {
			return members[index]
		}
	}
	return nil
}
