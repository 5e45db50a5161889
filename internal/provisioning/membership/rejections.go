package membership

import (
	"maps"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// RecordRejections records the shapes whose pods have not bound to a node that was launched for them. It reports
// whether it added one, which makes the result outdated.
func (s *State) RecordRejections(result *provisioning.Result) (hasChanged bool) {
	assignedClaims := listAssignedClaims(result)
	podsByShape := map[string][]provisioning.PodResult{}
	for _, pod := range result.Pods {
		if pod.Gang == nil {
			podsByShape[pod.Shape] = append(podsByShape[pod.Shape], pod)
		}
	}
	for _, member := range s.Members {
		if !member.isRead || len(member.PodCounts) == 0 || member.Claim.InstanceID() == "" {
			continue
		}
		isUnused := !assignedClaims.Has(member.Claim.Name) && !member.hasWorkload
		hasTimedOut := !s.isNew(member.Claim)
		for shape := range member.PodCounts {
			if !member.HasRunPods && isRejected(member, podsByShape[shape], isUnused, hasTimedOut) {
				hasChanged = s.addRejection(shape, member) || hasChanged
			}
		}
	}
	maps.DeleteFunc(s.Plan.Rejections, func(shape string, _ v1alpha1.Rejection) bool { return len(podsByShape[shape]) == 0 })
	s.Snapshot.Rejections = s.Plan.Rejections
	return hasChanged
}

// isRejected reports whether a pod that the member was launched for fits it and does not bind, or turns out not to fit it.
// The member itself may be what exhausts a limit.
func isRejected(member *Member, pods []provisioning.PodResult, isUnused, hasTimedOut bool) bool {
	for _, pod := range pods {
		isNotBinding := hasTimedOut && pod.ClaimName == member.Claim.Name
		isNotFitting := isUnused && (pod.NewClaim != nil || pod.Reason == wellknown.ReasonLimitExceeded)
		if provisioning.IsUnschedulable(pod.Pod) && predatesClaim(pod.Pod, member.Claim) && (isNotBinding || isNotFitting) {
			return true
		}
	}
	return false
}

// addRejection counts the claims that were created before the shape's last rejection as part of that one.
func (s *State) addRejection(shape string, member *Member) bool {
	rejection := s.Plan.Rejections[shape]
	if member.Sequence <= rejection.Sequence {
		return false
	}
	times := append(rejection.Times, member.Claim.CreationTimestamp)
	if s.Plan.Rejections == nil {
		s.Plan.Rejections = map[string]v1alpha1.Rejection{}
	}
	s.Plan.Rejections[shape] = v1alpha1.Rejection{
		Times: times[max(0, len(times)-v1alpha1.MaxRejections):], Sequence: s.Plan.NameSequence, ConfigHash: s.hashConfig(),
	}
	return true
}

func listAssignedClaims(result *provisioning.Result) sets.Set[string] {
	names := sets.New[string]()
	for _, pod := range result.Pods {
		if pod.Gang == nil {
			names.Insert(pod.ClaimName)
		}
	}
	for _, gang := range result.Gangs {
		names.Insert(gang.ClaimNames...)
	}
	return names
}
