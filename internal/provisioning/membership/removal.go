package membership

import (
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/policy/disruption"
	"github.com/gpuclaim/gpuclaim/internal/policy/eviction"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// removalDelay lets the scheduler observe the taint, and a controller replace the pod that has just gone.
const removalDelay = 2 * time.Second

// DecideRemovals advances or cancels the removal of each member whose pods were read.
func (s *State) DecideRemovals(result *provisioning.Result) {
	assignedClaims := listAssignedClaims(result)
	s.setRestartDeadlines()
	var due []*Member
	for _, member := range s.Members {
		claim := member.Claim
		isCommitted := member.Removal == v1alpha1.RemovalCommitted && (claim.InstanceID() == "" || s.findKeepCause(member) == "")
		if !member.isRead || isCommitted {
			continue
		}
		// Any pod that fits a usable Node may bind to it, whatever the planner has assigned.
		isNeeded := assignedClaims.Has(claim.Name) || (claim.IsConditionTrue(karpenter.Initialized) && result.FittingClaims.Has(claim.Name))
		switch {
		case claim.InstanceID() != "":
			s.updateTimers(member, isNeeded)
			if s.isRemovalDue(member, isNeeded) {
				due = append(due, member)
			} else {
				member.Removal = ""
			}
		case !isNeeded && member.canWithdraw(s.Snapshot.Now):
			s.withdraw(member, len(result.NewClaims) > 0 || member.Gang != "")
		}
	}
	for _, member := range s.reserveBudgets(due) {
		s.advanceRemoval(member)
	}
}

func (s *State) commitRemoval(member *Member) {
	member.IsNewlyCommitted = member.Removal != v1alpha1.RemovalCommitted
	member.Removal = v1alpha1.RemovalCommitted
}

func (s *State) updateTimers(member *Member, isNeeded bool) {
	now := s.Snapshot.Now
	isInitialized := member.Claim.IsConditionTrue(karpenter.Initialized)
	switch {
	// The time that a starting node waits for its pods does not count towards consolidateAfter.
	case !isInitialized && isNeeded:
		member.EmptySince = time.Time{}
	case !isInitialized && member.EmptySince.IsZero() && !member.hasWorkload:
		member.EmptySince = now
	case member.EmptySince.IsZero() || !member.IsCandidate:
	case !isNeeded:
		member.AwaitingPodsSince = time.Time{}
	case member.AwaitingPodsSince.IsZero():
		member.AwaitingPodsSince = now
	}
	if !isNeeded {
		member.VacatedAt = time.Time{}
	}
	if !member.VacatedAt.IsZero() {
		s.ScheduleRequeue(member.VacatedAt.Add(rescheduleTimeout))
	}
	if len(member.PodCounts) > 0 && !s.isNew(member.Claim) {
		member.PodCounts = nil
		member.HasRunPods = false
		member.Sequence = 0
	}
}

// isRemovalDue reports whether the member has been empty for long enough. If it is kept, it sets KeepCause.
func (s *State) isRemovalDue(member *Member, isNeeded bool) bool {
	if member.EmptySince.IsZero() || isNeeded {
		return false
	}
	if member.KeepCause = s.findKeepCause(member); member.KeepCause != "" {
		return false
	}
	delay, _ := member.NodePool.Spec.Disruption.GetConsolidateAfter()
	if member.Node == nil { // There is no taint to wait for.
		delay = max(delay, removalDelay)
	}
	dueAt := member.getRemovalTime(delay)
	if s.Snapshot.Now.Before(dueAt) {
		s.ScheduleRequeue(dueAt)
		return false
	}
	return true
}

func (m *Member) getRemovalTime(delay time.Duration) time.Time {
	return slices.MaxFunc([]time.Time{m.EmptySince.Add(delay), m.restartDeadline}, time.Time.Compare)
}

// advanceRemoval commits once the Node has been tainted for removalDelay.
func (s *State) advanceRemoval(member *Member) {
	now := s.Snapshot.Now
	if member.Node == nil {
		s.commitRemoval(member)
		return
	}
	taintedAt := eviction.GetRemovingTaintTime(member.Node)
	switch {
	case taintedAt.IsZero():
		s.ScheduleRequeue(eviction.RoundUpTaintTime(now).Add(removalDelay))
	case member.Removal == v1alpha1.RemovalReserved && now.Sub(taintedAt) >= removalDelay:
		s.commitRemoval(member)
		return
	default:
		s.ScheduleRequeue(taintedAt.Add(removalDelay))
	}
	member.Removal = v1alpha1.RemovalReserved
}

// GetRemovalDecision returns the reason and message with which a committed member is deleted.
func (m *Member) GetRemovalDecision() disruption.Decision {
	switch {
	case m.Claim.InstanceID() != "":
		return disruption.Decision{Reason: wellknown.ReasonEmpty, Message: "the node has no workload pod, and no pending pod needs it"}
	case m.Claim.IsLaunchBlocked():
		cause := m.Claim.Status.Conditions.Get(karpenter.Launched).Reason
		return disruption.Decision{Reason: wellknown.ReasonWithdrawn, Message: "its pods are gone, or use other capacity after " + cause}
	}
	return disruption.Decision{Reason: wellknown.ReasonWithdrawn, Message: "no pending pod needs the NodeClaim"}
}
