package membership

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/policy/readiness"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

const (
	// bindTimeout is how long pods have to bind to a new or empty Node that they fit.
	bindTimeout = 5 * time.Minute
	// terminationWindow is how close to its deletionTimestamp a pod's resources count as free. A new node takes longer.
	terminationWindow = time.Minute
	// rescheduleTimeout exceeds kube-scheduler's longest backoff. A pod stays Unschedulable until it is tried again.
	rescheduleTimeout = 15 * time.Second
)

// NeedsPods reports whether every pass must read the pods of the host's Node.
func (s *State) NeedsPods(host *provisioning.Host) bool {
	member := s.members[host.Claim.Name]
	switch {
	case host.Claim.IsDeleting():
		return false
	case member == nil:
		_, hasTimedOut := readiness.FindTimeout(host.Claim)
		return s.isNew(host.Claim) && !hasTimedOut
	}
	return s.isStarting(member) || member.hasFreedRoom() || member.IsAdopted || !member.EmptySince.IsZero() ||
		member.IsStopping || s.awaitsMissingMembers(member.Gang)
}

func (m *Member) hasFreedRoom() bool { return m.IsVacating || !m.VacatedAt.IsZero() }

// MarkVacated records that an accelerator pod has left the member's Node. It must precede ObservePods.
func (s *State) MarkVacated(member *Member) {
	if member.VacatedAt.IsZero() {
		member.VacatedAt = s.Snapshot.Now
	}
	if member.Removal == "" {
		member.EmptySince = time.Time{} // The pod may have run between two passes.
	}
}

func (s *State) isNew(claim *karpenter.NodeClaim) bool {
	return !claim.IsConditionTrue(karpenter.Initialized) || s.Snapshot.Now.Before(getBindDeadline(claim))
}

func getBindDeadline(claim *karpenter.NodeClaim) time.Time {
	return claim.Status.Conditions.Get(karpenter.Initialized).LastTransitionTime.Add(bindTimeout)
}

// isStarting stays true past the timeout until a pass has checked whether the member's pods bound.
func (s *State) isStarting(member *Member) bool {
	return s.isNew(member.Claim) || len(member.PodCounts) > 0
}

// ObservePods records the unfinished pods of a host, and decides whether unbound pods may be assigned to it.
// That depends only on what the plan stores, so passes that read different hosts make the same decisions.
func (s *State) ObservePods(host *provisioning.Host, pods []*corev1.Pod) {
	now := s.Snapshot.Now
	isAboutToTerminate := func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil && pod.DeletionTimestamp.Sub(now).Abs() <= terminationWindow
	}
	host.Pods = slices.DeleteFunc(slices.Clone(pods), isAboutToTerminate)
	member := s.members[host.Claim.Name]
	if member == nil {
		host.IsCandidate = true
		host.IsStarting = true
		return
	}
	member.isRead = true
	wasVacating := member.IsVacating
	member.IsVacating = slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return isAboutToTerminate(pod) && provisioning.MayRequestAccelerator(pod)
	})
	if wasVacating && !member.IsVacating {
		member.VacatedAt = now
	}
	if now.Sub(member.VacatedAt) >= rescheduleTimeout {
		member.VacatedAt = time.Time{}
	}
	if len(member.PodCounts) > 0 && !member.HasRunPods {
		member.HasRunPods = slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
			return isWorkload(pod) && provisioning.MayRequestAccelerator(pod) && predatesClaim(pod, host.Claim)
		})
	}
	member.hasWorkload = HasWorkload(host.Node, pods, now)
	member.IsStopping = member.Gang != "" && host.Node.IsReady() && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) <= terminationWindow && provisioning.MayRequestAccelerator(pod)
	})
	switch {
	case member.hasWorkload:
		member.EmptySince = time.Time{}
		member.AwaitingPodsSince = time.Time{}
		member.Removal = ""
	case member.EmptySince.IsZero() && host.Claim.IsConditionTrue(karpenter.Initialized):
		member.EmptySince = now
	}
	isAwaitingPods := member.AwaitingPodsSince.IsZero() || now.Sub(member.AwaitingPodsSince) < bindTimeout
	hasRoom := s.isStarting(member) || member.hasFreedRoom() || (!member.EmptySince.IsZero() && isAwaitingPods)
	_, hasTimedOut := readiness.FindTimeout(host.Claim)
	isUsable := !hasTimedOut && member.Removal != v1alpha1.RemovalCommitted
	host.IsCandidate = hasRoom && isUsable
	host.IsReusable = isUsable && host.Claim.InstanceID() != ""
	host.IsIdle = host.IsReusable && !member.hasWorkload
	host.IsStarting = s.isStarting(member)
}

// HasWorkload reports whether one of a Node's unfinished pods keeps it from being empty. A terminating pod does,
// until terminationWindow after its grace period. On a Node that is not Ready, its containers may still be running.
func HasWorkload(node *core.Node, pods []*corev1.Pod, now time.Time) bool {
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		isStuck := node.IsReady() && pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) > terminationWindow
		return isWorkload(pod) && !isStuck
	})
}

func isWorkload(pod *corev1.Pod) bool {
	_, isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return !isMirror && !slices.ContainsFunc(pod.OwnerReferences, func(owner metav1.OwnerReference) bool {
		return owner.Kind == "DaemonSet" || owner.Kind == "Node"
	})
}

func predatesClaim(pod *corev1.Pod, claim *karpenter.NodeClaim) bool {
	return !pod.CreationTimestamp.After(claim.CreationTimestamp)
}
