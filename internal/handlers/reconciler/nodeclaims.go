package reconciler

import (
	"context"
	"errors"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/handlers/operator"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/state"
)

// maxClaimsPerBatch bounds one batch. The other claims wait for the next round, or go back to the queue.
const maxClaimsPerBatch = 500

// claimRequest is a request for one claim.
type claimRequest struct {
	reconcile.Request
	// listed saves a read if the caller has just read the claim.
	listed *karpenter.NodeClaim
	// unnamed is the request without a name that found the claim, if no request named it.
	unnamed *reconcile.Request
}

// claimOutcome is the result of one request.
type claimOutcome struct {
	request reconcile.Request
	// claim is nil if it could not be read, does not exist, or is not managed.
	claim *state.NodeClaim
	reconcile.Result

	isNotFound, isAddedByGang, isInterruptionDismissed, isFinalizerRemoved, isInstanceTerminated bool
}

func (v *invocation) processNodeClaims(ctx context.Context, requests []reconcile.Request) {
	var deleted, others []claimRequest
	mayBeNew := false
	for i, request := range v.resolveUnnamedRequest(ctx, requests) {
		if i >= maxClaimsPerBatch {
			v.work.Add(request.Request)
			continue
		}
		if request.Deleted {
			deleted = append(deleted, request)
			continue
		}
		others = append(others, request)
		// A timer, a Node or an interruption is never a claim's first request.
		mayBeNew = mayBeNew || (request.ConditionsHash == "" && request.NodeName == "" && !request.IsInterruption())
	}
	parallel.RunTasks(func() {
		if len(deleted) > 0 {
			v.newDeletionBatcher(len(deleted)).run(ctx, deleted)
		}
	}, func() {
		if mayBeNew {
			v.newCreationBatcher().run(ctx, others)
		} else {
			v.reconcileBatch(ctx, others)
		}
	})
}

// reconcileBatch runs the controllers on some claims, and enqueues what follows from the outcomes.
func (v *invocation) reconcileBatch(ctx context.Context, requests []claimRequest) {
	if len(requests) == 0 {
		return
	}
	controllers := v.NewNodeClaimControllers()
	var removedNames []string
	isCapacityFreed := false
	outcomes := v.runControllers(ctx, controllers, requests)
	v.requeueClaims(ctx, outcomes)
	for _, outcome := range outcomes {
		v.closeHandledInterruption(outcome)
		v.enqueueOwners(outcome)
		isCapacityFreed = isCapacityFreed || outcome.isInstanceTerminated
		if outcome.isNotFound {
			removedNames = append(removedNames, outcome.request.Name)
		}
	}
	if controllers.Launcher.HasUnassignedInstances() {
		v.work.Add(reconcile.Request{Kind: reconcile.KindOrphans})
	}
	err := errors.Join(v.enqueueOrphanCheck(ctx, removedNames), v.enqueuePlanningIfAffected(ctx, controllers.Cache, outcomes))
	if isCapacityFreed {
		err = errors.Join(err, v.enqueueCapacityBlockedClaims(ctx))
	}
	if err != nil {
		v.Log.WarnContext(ctx, "follow-up left to the sweep", "error", err)
	}
}

// runControllers gives each claim to the controller for its state.
func (v *invocation) runControllers(ctx context.Context, controllers operator.NodeClaimControllers, requests []claimRequest) []claimOutcome {
	loaded, _ := parallel.Map(requests, func(request claimRequest) (claimOutcome, error) {
		return v.loadClaim(ctx, controllers.Cache, request), nil
	})
	var skipped, launchOutcomes, runningOutcomes, terminationOutcomes []claimOutcome
	var unlaunched, running, deleting []*state.NodeClaim
	for _, outcome := range loaded {
		switch claim := outcome.claim; {
		case claim == nil:
			skipped = append(skipped, outcome)
		case claim.Original.IsDeleting():
			deleting = append(deleting, claim)
		case claim.Original.HasLaunchMetadata():
			running = append(running, claim)
		default:
			unlaunched = append(unlaunched, claim)
		}
	}
	// In parallel, so that a slow launch does not use up a spot instance's two minutes.
	parallel.RunTasks(func() {
		for _, result := range controllers.Lifecycle.LaunchNodeClaims(ctx, unlaunched) {
			launchOutcomes = append(launchOutcomes, claimOutcome{
				request: result.Claim.Request, claim: result.Claim, Result: result.Result, isAddedByGang: result.AddedByGang,
			})
		}
	}, func() {
		runningOutcomes = reconcileRunning(ctx, controllers, running)
	}, func() {
		for _, result := range controllers.Termination.Reconcile(ctx, deleting) {
			terminationOutcomes = append(terminationOutcomes, claimOutcome{
				request: result.Claim.Request, claim: result.Claim, Result: result.Result,
				isFinalizerRemoved: result.FinalizerRemoved, isInstanceTerminated: result.InstanceTerminated,
			})
		}
	})
	return slices.Concat(skipped, launchOutcomes, runningOutcomes, terminationOutcomes)
}

func reconcileRunning(ctx context.Context, controllers operator.NodeClaimControllers, claims []*state.NodeClaim) []claimOutcome {
	loadErr := controllers.Cache.LoadInstances(ctx, claims)
	outcomes, _ := parallel.Map(claims, func(claim *state.NodeClaim) (claimOutcome, error) {
		lifecycleResult := reconcile.Result{Err: loadErr}
		if loadErr == nil {
			lifecycleResult = controllers.Lifecycle.ReconcileLaunched(ctx, claim)
		}
		result := controllers.Disruption.Reconcile(ctx, claim, lifecycleResult)
		return claimOutcome{request: claim.Request, claim: claim, Result: result.Result, isInterruptionDismissed: result.InterruptionDismissed}, nil
	})
	return outcomes
}

func (v *invocation) loadClaim(ctx context.Context, cache *state.Cache, request claimRequest) claimOutcome {
	outcome := claimOutcome{request: request.Request}
	claim := request.listed
	if claim == nil || needsFreshRead(claim) {
		claim, outcome.Err = v.Kube.NodeClaims.Get(ctx, request.Name)
	}
	if claim == nil {
		outcome.isNotFound = outcome.Err == nil
		return outcome
	}
	isManaged, err := cache.IsManaged(ctx, claim)
	outcome.Err = err
	if isManaged {
		outcome.claim = state.NewNodeClaim(request.Request, claim)
	}
	return outcome
}

// needsFreshRead reports whether a listed copy, which may be of any age, could be acted on although it is stale. Adding the
// finalizer is a compare-and-set, and the lifecycle controller lists a gang again before it launches a member.
func needsFreshRead(claim *karpenter.NodeClaim) bool {
	isUnlaunchedMember := claim.Labels[wellknown.Gang] != "" && !claim.HasLaunchMetadata()
	return claim.HasFinalizer(wellknown.Finalizer) && !claim.IsDeleting() && !isUnlaunchedMember
}
