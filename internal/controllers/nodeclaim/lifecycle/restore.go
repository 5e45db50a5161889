package lifecycle

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/launch"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

const placementPollInterval = 5 * time.Second

// restoreInstances links the instances that earlier claims of the same identity or pool left behind.
func (c *Controller) restoreInstances(ctx context.Context, states []*launchState, records recordIndex, gangs gangIndex) {
	parallel.VisitAll(groupByGang(states), func(group []*launchState) {
		running := launch.FindPlacement(gangs[group[0].Claim.Desired.Labels[wellknown.Gang]])
		for _, s := range group {
			if !mayHavePreviousInstance(s, records) {
				continue
			}
			placement, isKnown := findAssignedPlacement(running, group)
			if !isKnown {
				s.Err = reconcile.NewPendingError(placementPollInterval, wellknown.ReasonGangIncomplete,
					"another member of gang %q may have an instance, whose type and zone are not known yet", s.constraints.Gang)
				continue
			}
			s.assignment, s.Err = c.Linker.ForClaim(s.Claim.Desired, s.record).LinkByIdentity(ctx, s.constraints, s.Claim.Class, placement)
		}
	})
}

// mayHavePreviousInstance keeps a new claim from requiring a lookup in EC2.
func mayHavePreviousInstance(s *launchState, records recordIndex) bool {
	claim := s.Claim.Desired
	return s.Err == nil && s.assignment == nil && (claim.Labels[wellknown.InstanceID] != "" || s.constraints.Retain || records.mayBeRecreated(claim))
}

// groupByGang returns each other claim alone, and each gang's members by name. Concurrent invocations therefore restore
// the same member first, and the compare-and-set on its launch record decides the gang's placement.
func groupByGang(states []*launchState) [][]*launchState {
	var groups [][]*launchState
	indexByGang := map[string]int{}
	compareNames := func(a, b *launchState) int { return cmp.Compare(a.Claim.Desired.Name, b.Claim.Desired.Name) }
	for _, s := range slices.SortedFunc(slices.Values(states), compareNames) {
		gang := s.Claim.Desired.Labels[wellknown.Gang]
		if i, hasGroup := indexByGang[gang]; hasGroup && gang != "" {
			groups[i] = append(groups[i], s)
			continue
		}
		indexByGang[gang] = len(groups)
		groups = append(groups, []*launchState{s})
	}
	return groups
}

// findAssignedPlacement returns the placement of the running members, or else of an instance that no status shows yet.
// It is not known while a member may have an instance that could not be read.
func findAssignedPlacement(running launch.Placement, members []*launchState) (placement launch.Placement, isKnown bool) {
	if running != (launch.Placement{}) {
		return running, true
	}
	isKnown = true
	for _, s := range members {
		if s.assignment != nil {
			return launch.Placement{InstanceType: s.assignment.Type, Zone: s.assignment.Zone}, true
		}
		pending := reconcile.AsConditionError(s.Err)
		isLaunching := pending != nil && (pending.Reason == wellknown.ReasonLaunchOutcomeUnknown || pending.Reason == wellknown.ReasonRequestLimitExceeded)
		isKnown = isKnown && !isLaunching && !reconcile.IsFailure(s.Err)
	}
	return launch.Placement{}, isKnown
}
