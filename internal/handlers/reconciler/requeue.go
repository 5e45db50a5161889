package reconciler

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/controllers/nodeclaim/lifecycle"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// requeueClaims retries a failed gang through one member, which adds the others again. If every added member had a retry
// of its own, each of those would add the rest, and the messages would multiply. Added members come last in outcomes.
func (v *invocation) requeueClaims(ctx context.Context, outcomes []claimOutcome) {
	retriedGangs, timedGangs := sets.New[string](), sets.New[string]()
	for _, outcome := range outcomes {
		if outcome.claim == nil || outcome.claim.Stored.InstanceID() != "" {
			v.requeueClaim(ctx, outcome)
			continue
		}
		gang := outcome.claim.Stored.Labels[wellknown.Gang]
		if reconcile.IsFailure(outcome.Err) {
			if (outcome.isAddedByGang || errors.Is(outcome.Err, lifecycle.ErrGangBeingCreated)) && retriedGangs.Has(gang) {
				continue
			}
			retriedGangs.Insert(gang)
		}
		// The member that added this one has no timer if another invocation wrote its conditions first.
		outcome.isAddedByGang = outcome.isAddedByGang && timedGangs.Has(gang)
		if hasTimer := v.requeueClaim(ctx, outcome); hasTimer {
			timedGangs.Insert(gang)
		}
	}
}

// requeueClaim turns an outcome into the claim's next request. A timer carries a hash of the claim's conditions.
// Only the invocation that changed them, or a timer that still matches, sets the next one, so a claim has about one timer.
func (v *invocation) requeueClaim(ctx context.Context, outcome claimOutcome) (hasTimer bool) {
	request := outcome.request
	before, after := reconcile.AnyConditionsHash, reconcile.AnyConditionsHash
	stored := &karpenter.NodeClaim{}
	if outcome.claim != nil {
		stored = outcome.claim.Stored
		before = hashConditions(outcome.claim.Original)
		after = hashConditions(stored)
		request.InterruptionDrain = isDrainingForInterruption(stored)
	}
	ownsTimer := after != before || request.ConditionsHash == before || request.ConditionsHash == reconcile.AnyConditionsHash
	next := reconcile.Request{Kind: reconcile.KindNodeClaim, Name: request.Name, NodeName: request.NodeName, InterruptionDrain: request.InterruptionDrain}

	switch pending := reconcile.AsConditionError(outcome.Err); {
	case outcome.RequeueImmediately:
		next.ConditionsHash = reconcile.AnyConditionsHash
		next.Interruption = request.Interruption
		next.InterruptedInstanceID = request.InterruptedInstanceID
		v.work.Add(next)
	case pending == nil:
		request.Deleted = false // Otherwise the retry could be dropped as a deletion that has been handled.
		if ownsTimer {
			request.ConditionsHash = after
		}
		if outcome.Err != nil {
			v.retryOnError(ctx, v.Log.With("claim", request.Name, "uid", stored.UID, "instance", stored.InstanceID()), request, outcome.Err)
		}
	case outcome.isAddedByGang && stored.InstanceID() == "": // The timer of another member serves the gang.
	case ownsTimer && pending.RequeueAfter > 0 && pending.RequeueAfter <= reconcile.MaxTimerDelay:
		next.ConditionsHash = after
		v.work.AddAfter(next, pending.RequeueAfter)
		return true
	}
	return false
}

func hashConditions(claim *karpenter.NodeClaim) string {
	return digest.HashJSON(claim.Status.Conditions)
}
