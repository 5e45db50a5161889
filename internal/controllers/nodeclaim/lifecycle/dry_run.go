package lifecycle

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/launch"
	"github.com/gpuclaim/gpuclaim/internal/link"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/state"
)

// maxNamesPerSelector keeps a label selector within the API server's limit on a request line.
const maxNamesPerSelector = 500

// Preview is the predicted result for a claim that has no instance.
type Preview struct {
	launch.Preview
	// LinkedInstanceID is set if the claim would link an existing instance.
	LinkedInstanceID string
}

// PreviewLaunches predicts LaunchNodeClaims as if the claims were stored and those in removedNames were deleted.
// It returns a preview for each claim that has no instance, by name, and writes nothing.
func (c *Controller) PreviewLaunches(
	ctx context.Context, claims []*karpenter.NodeClaim, removedNames sets.Set[string],
) (map[string]Preview, error) {
	claims, gangs, err := c.addStoredGangMembers(ctx, claims, removedNames)
	if err != nil {
		return nil, err
	}
	var states []*launchState
	for _, claim := range claims {
		if !claim.HasLaunchMetadata() {
			claimState := state.NewNodeClaim(reconcile.Request{Kind: reconcile.KindNodeClaim, Name: claim.Name}, claim)
			states = append(states, &launchState{LaunchResult: LaunchResult{Claim: claimState}, record: &v1alpha1.LaunchRecord{}})
		}
	}
	for batch := range slices.Chunk(states, maxNamesPerSelector) {
		records := c.listRecords(ctx, batch)
		forEachPending(batch, func(s *launchState) error { return c.previewLink(ctx, s, records, gangs) })
	}
	rejectDuplicateLinks(states)
	forEachPending(states, func(s *launchState) error { return c.prepareRequest(ctx, s) })
	checkGangs(states, gangs)

	previews := map[string]Preview{}
	var requests []launch.Request
	for _, s := range states {
		switch name := s.Claim.Desired.Name; {
		case s.Err != nil:
			previews[name] = Preview{Preview: launch.Preview{Err: s.Err}}
		case s.assignment != nil:
			previews[name] = Preview{LinkedInstanceID: s.assignment.ID}
		default:
			requests = append(requests, *s.request)
		}
	}
	for i, preview := range c.Launcher.PreviewLaunches(ctx, requests) {
		previews[requests[i].Claim.Name] = Preview{Preview: preview}
	}
	return previews, nil
}

// addStoredGangMembers returns the claims plus the other members of their gangs.
func (c *Controller) addStoredGangMembers(
	ctx context.Context, claims []*karpenter.NodeClaim, removedNames sets.Set[string],
) ([]*karpenter.NodeClaim, gangIndex, error) {
	gangs, overriddenNames := gangIndex{}, removedNames.Clone()
	for _, claim := range claims {
		overriddenNames.Insert(claim.Name)
		if gang := claim.Labels[wellknown.Gang]; gang != "" {
			gangs[gang] = append(gangs[gang], claim)
		}
	}
	for gang := range gangs {
		stored, err := c.listGangMembers(ctx, gang)
		if err != nil {
			return nil, nil, err
		}
		stored = slices.DeleteFunc(stored, func(member *karpenter.NodeClaim) bool { return overriddenNames.Has(member.Name) })
		gangs[gang] = append(gangs[gang], stored...)
		claims = slices.Concat(claims, stored)
	}
	return claims, gangs, nil
}

// previewLink is a dry run of resolveInstance and restoreInstances.
func (c *Controller) previewLink(ctx context.Context, s *launchState, records recordIndex, gangs gangIndex) (err error) {
	claim := s.Claim
	claim.Desired.RemoveCopiedPoolMetadata()
	if err := c.Cache.LoadClass(ctx, claim); err != nil {
		return err
	}
	if s.constraints, err = c.checkPreconditions(ctx, claim); err != nil {
		return err
	}
	var instance *cloudprovider.Instance
	linker := c.Linker.ForClaim(claim.Desired, nil)
	if providerID, isLinking := link.GetTarget(claim.Desired); isLinking {
		if instance, err = linker.FindInstance(ctx, providerID); err != nil {
			return err
		}
		err = linker.ValidateLink(ctx, instance, s.constraints, claim.Class)
	} else if mayHavePreviousInstance(s, records) {
		instance, err = linker.FindRestorableInstance(ctx, s.constraints, claim.Class, launch.FindPlacement(gangs[s.constraints.Gang]))
	}
	if err == nil && instance != nil {
		s.assignment = &cloudprovider.Assignment{ID: instance.ID, Type: instance.Type, Zone: instance.Zone}
	}
	return err
}

// rejectDuplicateLinks replaces the instance lock, which a dry run does not acquire.
func rejectDuplicateLinks(states []*launchState) {
	ownersByInstance := map[string]string{}
	for _, s := range states {
		if s.assignment == nil {
			continue
		}
		if owner, isOwned := ownersByInstance[s.assignment.ID]; isOwned {
			s.Err = reconcile.NewTerminalError(wellknown.ReasonLinkRefused, "NodeClaim %s also links instance %s", owner, s.assignment.ID)
			s.assignment = nil
			continue
		}
		ownersByInstance[s.assignment.ID] = s.Claim.Desired.Name
	}
}
