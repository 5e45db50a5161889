package lifecycle

import (
	"context"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/launch"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
	"github.com/gpuclaim/gpuclaim/internal/state"
)

// maxReportedGangSize is the largest incomplete gang whose member count is updated in each member's condition.
// For more, that would be one write per member for each new member.
const maxReportedGangSize = 16

// gangIndex holds the members that are not being deleted, by gang name.
type gangIndex map[string][]*karpenter.NodeClaim

// addGangMembers lists the claims' gangs, and adds their other members that need an instance. The list also replaces the
// batch's copies of members, which may therefore be of any age.
func (c *Controller) addGangMembers(ctx context.Context, states []*launchState) ([]*launchState, gangIndex) {
	gangs, listedByUID := gangIndex{}, map[string]*karpenter.NodeClaim{}
	inBatch := sets.New[string]()
	for _, s := range states {
		inBatch.Insert(s.Claim.Desired.Name)
	}
	for _, s := range states {
		gang := s.Claim.Desired.Labels[wellknown.Gang]
		if gang == "" {
			continue
		}
		if _, isListed := gangs[gang]; !isListed {
			members, err := c.listGangMembers(ctx, gang)
			if err != nil {
				s.Err = err
				continue
			}
			gangs[gang] = members
			for _, member := range members {
				listedByUID[member.UID] = member
			}
			states = append(states, c.newMemberStates(ctx, s.Claim, members, inBatch)...)
		}
		s.Err = refreshMember(s, listedByUID[s.Claim.Original.UID])
	}
	return states, gangs
}

// newMemberStates returns the states of the members of the claim's gang that need an instance and are not in the batch.
func (c *Controller) newMemberStates(
	ctx context.Context, claim *state.NodeClaim, members []*karpenter.NodeClaim, inBatch sets.Set[string],
) (states []*launchState) {
	constraints, err := scheduling.ParseConstraints(claim.Desired)
	if err != nil || (len(members) < constraints.GangSize && len(members) > maxReportedGangSize) {
		return nil
	}
	for _, member := range members {
		if inBatch.Has(member.Name) || member.HasLaunchMetadata() {
			continue
		}
		// A member that is left out makes findGangPlacement return a conflict, so a failed read is retried.
		if isManaged, _ := c.Cache.IsManaged(ctx, member); isManaged {
			request := reconcile.Request{Kind: reconcile.KindNodeClaim, Name: member.Name, RetryCount: claim.Request.RetryCount}
			states = append(states, &launchState{LaunchResult: LaunchResult{Claim: state.NewNodeClaim(request, member), AddedByGang: true}})
		}
	}
	return states
}

// refreshMember replaces the batch's copy of a member with the listed one, which is nil if it has been deleted or has left
// the gang. It returns a conflict if the claim may no longer be one to launch.
func refreshMember(s *launchState, listed *karpenter.NodeClaim) error {
	switch {
	case listed != nil && listed.ResourceVersion == s.Claim.Original.ResourceVersion:
		return nil
	case listed == nil, listed.HasLaunchMetadata(), !listed.HasFinalizer(wellknown.Finalizer),
		listed.Labels[wellknown.Gang] != s.Claim.Original.Labels[wellknown.Gang]:
		return reconcile.ErrConflict
	}
	s.Claim = state.NewNodeClaim(s.Claim.Request, listed)
	return nil
}

func (c *Controller) listGangMembers(ctx context.Context, gang string) ([]*karpenter.NodeClaim, error) {
	members, err := c.Kube.NodeClaims.List(ctx, kubeclient.ListOptions{LabelSelector: labels.Set{wellknown.Gang: gang}.String()})
	return slices.DeleteFunc(members, func(member *karpenter.NodeClaim) bool { return member.IsDeleting() || !c.Scope.IsManaged(member) }), err
}

// checkGangs blocks each gang that cannot launch whole, and gives the others the placement of their running members.
func checkGangs(states []*launchState, gangs gangIndex) {
	byUID, launching := map[string]*launchState{}, map[string][]*launchState{}
	for _, s := range states {
		byUID[s.Claim.Desired.UID] = s
		if s.request != nil && s.request.Constraints.Gang != "" {
			launching[s.request.Constraints.Gang] = append(launching[s.request.Constraints.Gang], s)
		}
	}
	for gang, pending := range launching {
		err := checkGangSize(gang, gangs[gang], pending)
		var placement launch.Placement
		if err == nil {
			placement, err = findGangPlacement(gang, gangs[gang], len(pending), byUID)
		}
		for _, s := range pending {
			s.request.Placement = placement
			s.Err = err
		}
	}
}

func checkGangSize(gang string, members []*karpenter.NodeClaim, pending []*launchState) error {
	first := pending[0].request
	size, specHash := first.Constraints.GangSize, digest.HashJSON(first.Claim.Spec)
	for _, s := range pending {
		hasSameRequirements := reflect.DeepEqual(s.request.Constraints.Requirements, first.Constraints.Requirements)
		if s.request.Constraints.GangSize != size || digest.HashJSON(s.request.Claim.Spec) != specHash || !hasSameRequirements {
			return reconcile.NewTerminalError(wellknown.ReasonGangMismatch,
				"the members of gang %s launch in one call, so they need the same spec, size and well-known labels; %s and %s differ",
				gang, min(first.Claim.Name, s.request.Claim.Name), max(first.Claim.Name, s.request.Claim.Name))
		}
	}
	if len(members) < size {
		return reconcile.NewPendingError(0, wellknown.ReasonGangIncomplete,
			"%d of the %d claims of gang %s exist; nothing launches until all do", len(members), size, gang)
	}
	if len(members) > size {
		return reconcile.NewTerminalError(wellknown.ReasonGangMismatch,
			"gang %s has %d claims and a size of %d; delete the excess NodeClaims, or increase the size", gang, len(members), size)
	}
	return nil
}

// findGangPlacement checks that each member has an instance or a launch request, and returns where the instances run.
func findGangPlacement(gang string, members []*karpenter.NodeClaim, pendingCount int, byUID map[string]*launchState) (launch.Placement, error) {
	placement := launch.FindPlacement(members)
	requestCount := 0
	for _, member := range members {
		switch s := byUID[member.UID]; {
		case member.HasLaunchMetadata():
		case s == nil:
			return placement, reconcile.ErrConflict
		case s.assignment != nil:
			placement = launch.Placement{InstanceType: s.assignment.Type, Zone: s.assignment.Zone}
		case s.request != nil:
			requestCount++
		case reconcile.AsConditionError(s.Err) != nil:
			blocker := reconcile.AsConditionError(s.Err)
			return placement, reconcile.NewPendingError(blocker.RequeueAfter, wellknown.ReasonGangIncomplete,
				"member %s of gang %s cannot launch: %s", member.Name, gang, blocker.Reason)
		default:
			return placement, reconcile.ErrConflict
		}
	}
	if requestCount != pendingCount { // A claim was read before it left the gang, or was deleted.
		return placement, reconcile.ErrConflict
	}
	return placement, nil
}
