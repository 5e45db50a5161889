package reconciler

import (
	"cmp"
	"context"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/state"
)

// This file sends the provision function the changes that no pod event reports.

func (v *invocation) enqueuePlanning() {
	v.work.AddAfter(reconcile.Request{Kind: reconcile.KindPod}, 0)
}

// enqueueDynamicPools is for a class that has changed.
func (v *invocation) enqueueDynamicPools(ctx context.Context, className string) error {
	return v.Kube.NodePools.ForEach(ctx, kubeclient.ListOptions{}, func(pool *karpenter.NodePool) {
		if pool.IsDynamic() && pool.Spec.Template.Spec.NodeClassRef.Name == className {
			v.work.Add(reconcile.Request{Kind: reconcile.KindNodePool, Name: pool.Name})
			v.enqueuePlanning()
		}
	})
}

func (v *invocation) enqueuePlanningIfAffected(ctx context.Context, cache *state.Cache, outcomes []claimOutcome) error {
	for _, outcome := range outcomes {
		if outcome.claim == nil || !affectsPlan(outcome) {
			continue
		}
		claim := outcome.claim.Original
		membership, err := cache.GetPoolMembership(ctx, cmp.Or(claim.PoolName(), karpenter.ParseMemberName(claim.Name)))
		if err != nil {
			return err
		}
		if membership.IsDynamic() {
			v.enqueuePlanning()
			return nil
		}
	}
	return nil
}

// affectsPlan reports whether the claim has failed, has shown its real capacity, or has freed a limit or a budget.
func affectsPlan(outcome claimOutcome) bool {
	before, after := outcome.claim.Original, outcome.claim.Stored
	hasBecome := func(conditionType string) bool {
		return after.IsConditionTrue(conditionType) && !before.IsConditionTrue(conditionType)
	}
	reason := after.Status.Conditions.Get(karpenter.Launched).Reason
	hasFailed := after.InstanceID() == "" && reason != before.Status.Conditions.Get(karpenter.Launched).Reason
	isInGang := after.Labels[wellknown.PodGang] != ""
	isAwaitingSiblings := isInGang && reason == wellknown.ReasonGangIncomplete
	// A later gang may be waiting for this launch.
	isGangLaunched := isInGang && hasBecome(karpenter.Launched)
	return (hasFailed && !isAwaitingSiblings) || isGangLaunched || before.IsTerminationPending() || outcome.isFinalizerRemoved ||
		hasBecome(karpenter.Initialized) || hasBecome(karpenter.InstanceTerminating)
}
