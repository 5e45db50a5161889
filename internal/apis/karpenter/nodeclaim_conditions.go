package karpenter

import (
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

func listPhases() []string { return []string{Launched, Registered, Initialized} }

// IsConditionTrue reports whether the claim's condition is True.
func (c *NodeClaim) IsConditionTrue(conditionType string) bool {
	return c.Status.Conditions.IsTrue(conditionType)
}

func (c *NodeClaim) hasCondition(conditionType string) bool {
	return c.Status.Conditions.Get(conditionType).Type != ""
}

// SetCondition sets one of the claim's conditions.
func (c *NodeClaim) SetCondition(conditionType string, status core.Status, reason, message string, now time.Time) {
	c.Status.Conditions.Set(core.Condition{
		Type: conditionType, Status: status, Reason: reason, Message: message, ObservedGeneration: c.Generation,
	}, now)
}

// GetPendingPhase returns the first of Launched, Registered and Initialized that is not True, or Ready.
func (c *NodeClaim) GetPendingPhase() string {
	for _, phase := range listPhases() {
		if !c.IsConditionTrue(phase) {
			return phase
		}
	}
	return core.Ready
}

// UpdateReadyCondition sets missing phase conditions to Unknown, and derives Ready as Karpenter does.
func (c *NodeClaim) UpdateReadyCondition(now time.Time) {
	for _, phase := range listPhases() {
		if !c.hasCondition(phase) {
			c.SetCondition(phase, core.Unknown, wellknown.ReasonAwaitingReconciliation, "object is awaiting reconciliation", now)
		}
	}
	pendingPhase := c.GetPendingPhase()
	blocker := c.Status.Conditions.Get(pendingPhase)
	switch {
	case pendingPhase == core.Ready:
		c.SetCondition(core.Ready, core.True, core.Ready, "", now)
	case blocker.Status == core.False:
		c.SetCondition(core.Ready, core.False, wellknown.ReasonUnhealthyDependents, blocker.Type+"=False: "+blocker.Message, now)
	default:
		c.SetCondition(core.Ready, core.Unknown, wellknown.ReasonReconcilingDependents, blocker.Type+"=Unknown: "+blocker.Message, now)
	}
}

// GetPrimaryCondition returns the latest termination condition of a deleting claim, and otherwise that of the pending phase.
func (c *NodeClaim) GetPrimaryCondition() core.Condition {
	if c.IsDeleting() {
		for _, stage := range []string{InstanceTerminating, VolumesDetached, Drained} {
			if condition := c.Status.Conditions.Get(stage); condition.Type != "" {
				return condition
			}
		}
	}
	return c.Status.Conditions.Get(c.GetPendingPhase())
}

// IsUnhealthy reports whether the claim's conditions show a failed Node or missing accelerators.
func (c *NodeClaim) IsUnhealthy() bool {
	conditions := c.Status.Conditions
	return conditions.Get(NodeHealthy).Status == core.False || conditions.Get(AcceleratorsHealthy).Status == core.False
}

// GetDisruptionReason returns the reason for which gpuclaim has decided to delete the claim, or "".
func (c *NodeClaim) GetDisruptionReason() string {
	if !c.IsConditionTrue(DisruptionReason) {
		return ""
	}
	return c.Status.Conditions.Get(DisruptionReason).Reason
}

// IsLaunchBlocked reports whether the claim has no instance, and its Launched reason is a failure, not a step in progress.
func (c *NodeClaim) IsLaunchBlocked() bool {
	return c.InstanceID() == "" && !slices.Contains([]string{
		"", wellknown.ReasonAwaitingReconciliation, wellknown.ReasonCallFailed, wellknown.ReasonLaunchOutcomeUnknown,
		wellknown.ReasonNotInPool, wellknown.ReasonReleaseInProgress,
	}, c.Status.Conditions.Get(Launched).Reason)
}
