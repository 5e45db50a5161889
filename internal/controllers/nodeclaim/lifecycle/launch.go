package lifecycle

import (
	"context"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/launch"
	"github.com/gpuclaim/gpuclaim/internal/link"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/policy/readiness"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
	"github.com/gpuclaim/gpuclaim/internal/state"
)

// LaunchResult is the reconciliation result of one claim that had no instance.
type LaunchResult struct {
	Claim *state.NodeClaim
	reconcile.Result
	// AddedByGang marks a gang member that was not in the batch itself.
	AddedByGang bool
}

// launchState is the state of one unlaunched claim. Without an Err, it gets either an assignment or a launch request.
type launchState struct {
	LaunchResult
	record      *v1alpha1.LaunchRecord
	constraints *scheduling.Constraints
	assignment  *cloudprovider.Assignment
	request     *launch.Request
}

// LaunchNodeClaims launches or links an instance for each claim, and saves it. It also returns the gang members that it added.
func (c *Controller) LaunchNodeClaims(ctx context.Context, claims []*state.NodeClaim) []LaunchResult {
	states := make([]*launchState, len(claims))
	for i, claim := range claims {
		states[i] = &launchState{LaunchResult: LaunchResult{Claim: claim}}
	}
	states, gangs := c.addGangMembers(ctx, states)
	records := c.listRecords(ctx, states)
	forEachPending(states, func(s *launchState) error { return c.resolveInstance(ctx, s, records) })
	c.restoreInstances(ctx, states, records, gangs)
	forEachPending(states, func(s *launchState) error { return c.prepareRequest(ctx, s) })
	checkGangs(states, gangs)
	deferIncompletePodGangs(states, gangs, c.Clock.Now())
	c.launchInstances(ctx, states)
	forEachPending(states, func(s *launchState) error { return c.recordInstance(ctx, s) })

	results, _ := parallel.Map(states, func(s *launchState) (LaunchResult, error) {
		s.Result = c.Patcher.Save(ctx, &s.Claim.NodeClaimVersions, s.Result)
		return s.LaunchResult, nil
	})
	return results
}

// forEachPending runs a step for each claim that no earlier step has stopped.
func forEachPending(states []*launchState, step func(*launchState) error) {
	parallel.VisitAll(states, func(s *launchState) {
		if s.Err == nil {
			s.Err = step(s)
		}
	})
}

// resolveInstance finds the instance that a claim already has, or links the one that it names.
func (c *Controller) resolveInstance(ctx context.Context, s *launchState, records recordIndex) error {
	claim := s.Claim
	claim.Desired.RemoveCopiedPoolMetadata()
	record, err := c.getRecordForLaunch(ctx, claim, records)
	if err != nil {
		return err
	}
	if err := c.Cache.LoadClass(ctx, claim); err != nil {
		return err
	}
	if s.assignment, err = c.findAssignment(ctx, claim, record); err != nil || s.assignment != nil {
		return err
	}
	constraints, err := c.checkPreconditions(ctx, claim)
	if err != nil {
		return err
	}
	if err := c.addFinalizer(ctx, claim); err != nil {
		return err
	}
	s.record = record
	s.constraints = constraints
	if providerID, ok := link.GetTarget(claim.Desired); ok {
		s.assignment, err = c.Linker.ForClaim(claim.Desired, record).LinkByProviderID(ctx, providerID, constraints, claim.Class)
		if s.assignment == nil && reconcile.AsConditionError(err) != nil && markRestoredStatus(claim.Desired) {
			s.RequeueImmediately = true
			return reconcile.WithConditionType(karpenter.InstanceOwned, err)
		}
		return err
	}
	return nil
}

func (c *Controller) prepareRequest(ctx context.Context, s *launchState) error {
	if s.assignment != nil {
		return nil
	}
	claim := s.Claim
	if err := c.checkCircuitBreaker(ctx, claim); err != nil {
		return err
	}
	s.request = &launch.Request{
		Claim: claim.Desired, Constraints: s.constraints, Class: claim.Class, Record: s.record, SkipBackoff: claim.Request.SkipBackoff,
	}
	return nil
}

// addFinalizer comes before every link and launch, so that the claim cannot be removed while it may have an instance.
func (c *Controller) addFinalizer(ctx context.Context, claim *state.NodeClaim) error {
	claim.Desired.AddFinalizer(wellknown.Finalizer)
	return c.Patcher.SaveMetadata(ctx, &claim.NodeClaimVersions)
}

func (c *Controller) launchInstances(ctx context.Context, states []*launchState) {
	states = slices.DeleteFunc(slices.Clone(states), func(s *launchState) bool { return s.request == nil || s.Err != nil })
	requests := make([]launch.Request, len(states))
	for i, s := range states {
		requests[i] = *s.request
	}
	existing := map[*launchState]*cloudprovider.Instance{}
	for i, result := range c.Launcher.LaunchInstances(ctx, requests) {
		states[i].assignment = result.Assignment
		states[i].Err = result.Err
		existing[states[i]] = result.Existing
	}
	parallel.VisitAll(states, func(s *launchState) {
		if instance := existing[s]; instance != nil {
			s.assignment, s.Err = c.linkTaggedInstance(ctx, s.Claim, s.request.Record, instance)
			s.request = nil
		}
	})
}

func (c *Controller) recordInstance(ctx context.Context, s *launchState) error {
	if err := c.applyAssignment(ctx, s.Claim, s.assignment); err != nil {
		return err
	}
	s.Claim.Desired.AddFinalizer(wellknown.Finalizer)
	// A new instance has no Node yet. Any other may have one that can be registered at once.
	if s.request == nil {
		s.RequeueImmediately = true
		return nil
	}
	return readiness.CheckRegistration(s.Claim.Observe(c.Clock.Now()))
}
