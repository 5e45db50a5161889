package termination

import (
	"context"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/policy"
	"github.com/gpuclaim/gpuclaim/internal/policy/disruption"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/state"
	"github.com/gpuclaim/gpuclaim/internal/termination"
)

// drainNode sets Drained and VolumesDetached. It returns nil once both are done, or the deadline has passed.
func (c *Controller) drainNode(ctx context.Context, claim *state.NodeClaim) error {
	now := c.Clock.Now()
	deadline := getDrainDeadline(claim.Observe(now))
	reason := claim.Desired.GetDisruptionReason()
	stages, err := c.Terminator.DrainNode(ctx, termination.DrainRequest{
		Instance: claim.Instance, Node: claim.Node, StartedAt: getDrainStart(claim.Desired, now), Deadline: deadline,
		WaitsForWorkloads: reason == wellknown.ReasonEmpty || reason == wellknown.ReasonWithdrawn,
	})
	if len(stages) > 0 && !deadline.IsZero() {
		claim.Desired.SetTimeAnnotation(wellknown.TerminationTimestamp, deadline)
	}
	for i, stage := range stages {
		switch {
		case stage.Err == nil:
			claim.Desired.SetCondition(stage.Condition, core.True, stage.Condition, "", now)
		case err == nil || i < len(stages)-1:
			claim.Desired.SetCondition(stage.Condition, core.False, wellknown.ReasonTerminationGracePeriodElapsed, stage.Err.Error(), now)
		default:
			claim.Desired.Status.Conditions.Remove(karpenter.InstanceTerminating) // It may be left from a wait before the drain.
			return reconcile.WithConditionType(stage.Condition, err)
		}
	}
	return nil
}

func getDrainStart(claim *karpenter.NodeClaim, now time.Time) time.Time {
	switch drained := claim.Status.Conditions.Get(karpenter.Drained); {
	case drained.Status == core.True:
		return claim.DeletionTimestamp
	case drained.Type != "":
		return drained.LastTransitionTime
	}
	return now
}

// getDrainDeadline returns the earlier of the claim's own deadline and one in its annotation, or zero.
func getDrainDeadline(observed policy.ObservedState) time.Time {
	claim := observed.Claim
	if disruption.SkipsDrain(observed) {
		return claim.DeletionTimestamp
	}
	annotated := claim.GetTimeAnnotation(wellknown.TerminationTimestamp)
	gracePeriod, hasGracePeriod := claim.Spec.TerminationGracePeriod.Get()
	if deadline := claim.DeletionTimestamp.Add(gracePeriod); hasGracePeriod && (annotated.IsZero() || deadline.Before(annotated)) {
		return deadline
	}
	return annotated
}
