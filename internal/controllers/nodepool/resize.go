package nodepool

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/policy/disruption"
	"github.com/gpuclaim/gpuclaim/internal/policy/precondition"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// resize stores the new list of names, and then deletes and creates claims to match it. It returns the
// existing claims that stay.
func (r *reconciliation) resize(ctx context.Context) ([]*karpenter.NodeClaim, error) {
	list := &r.configMap.Value
	active, pending := r.partitionNames()
	var missing []*karpenter.NodeClaim
	var err error
	var reservedNames []string
	switch vacancies := int(*r.pool.Spec.Replicas) - len(active); {
	case vacancies <= 0:
		active, err = r.removeLowestCost(ctx, active, -vacancies)
	case canCreateClaims(r.pool, r.class):
		missing, err = r.planNewClaims(ctx, vacancies, pending)
	default:
		// An earlier invocation may still create these, and an unlisted claim would be deleted with its instance.
		reservedNames = pending[:min(vacancies, len(pending))]
	}
	if err != nil {
		return nil, err
	}
	list.Names = append(listNames(slices.Concat(active, missing)), reservedNames...)

	listed := sets.New(list.Names...)
	extra := slices.DeleteFunc(slices.Clone(r.members), func(claim *karpenter.NodeClaim) bool {
		return listed.Has(claim.Name) || claim.IsDeleting() || claim.IsDeletionProtected()
	})
	list.Removing = nil
	for _, claim := range extra {
		list.MarkRemoving(claim)
	}
	if len(extra)+len(missing) > 0 {
		list.Revision++
	}
	if err := r.configMap.Save(ctx); err != nil {
		return nil, err
	}
	deleteErr := r.deleteClaims(ctx, extra, disruption.Decision{
		Reason: wellknown.ReasonScaledDown, Message: fmt.Sprintf("NodePool %s has spec.replicas=%d", r.pool.Name, *r.pool.Spec.Replicas),
	})
	r.ChangedNames = append(r.ChangedNames, listNames(missing)...)
	return active, errors.Join(deleteErr, parallel.ForEach(missing, func(claim *karpenter.NodeClaim) error {
		if err := r.Kube.NodeClaims.Create(ctx, claim); !errors.Is(err, reconcile.ErrConflict) {
			return err
		}
		return nil // Another invocation created it.
	}))
}

// partitionNames splits the listed names into claims that stay and names with no claim. A claim that is being deleted
// is in neither, so its replacement starts while it drains.
func (r *reconciliation) partitionNames() (active []*karpenter.NodeClaim, pending []string) {
	byName := make(map[string]*karpenter.NodeClaim, len(r.members))
	for _, claim := range r.members {
		byName[claim.Name] = claim
	}
	membership := &precondition.PoolMembership{Pool: r.pool}
	for _, name := range r.configMap.Value.Names {
		switch claim := byName[name]; {
		case claim == nil:
			pending = append(pending, name)
		case !claim.IsDeleting():
			active = append(active, claim)
		// Its instance can be linked only after the claim is gone. A replacement now would leave that instance an orphan.
		case membership.IsDeletedForStaleOwner(claim) && claim.HasFinalizer(wellknown.Finalizer):
			active = append(active, claim)
		}
	}
	return active, pending
}

// planNewClaims plans the missing replicas, first as claims that link the pool's unclaimed instances.
func (r *reconciliation) planNewClaims(ctx context.Context, vacancies int, pending []string) ([]*karpenter.NodeClaim, error) {
	restorable, unusableCount, err := r.findRestorableInstances(ctx)
	if err != nil {
		return nil, err
	}
	// Claims that still drain, and instances with no claim, count against limits.nodes but not against replicas.
	if limit, isLimited := r.pool.Spec.Limits["nodes"]; isLimited {
		vacancies = int(max(0, min(int64(vacancies), limit.Count()-int64(len(r.members)+unusableCount))))
	}
	if restorable, err = r.keepHighestCost(ctx, restorable, vacancies); err != nil {
		return nil, err
	}

	taken := sets.New(listNames(r.members)...)
	claimNames := make([]string, vacancies)
	unnamedCount := vacancies
	// The old name makes a later restore of the old claim collide, so that it adds no second claim.
	for i, instance := range restorable {
		if name := instance.Tags[cloudprovider.TagClaim]; karpenter.ParseMemberName(name) == r.pool.Name && wellknown.IsObjectName(name) && !taken.Has(name) {
			claimNames[i] = name
			unnamedCount--
			taken.Insert(name)
		}
	}
	pending = slices.DeleteFunc(pending, taken.Has)
	taken.Insert(pending...)
	claims := make([]*karpenter.NodeClaim, vacancies)
	for i, name := range claimNames {
		switch {
		case name != "":
		// New names go first, to the restorable instances: another invocation may create a pending name with no instance.
		case unnamedCount > len(pending):
			name = r.pool.GenerateMemberName(&r.configMap.Value.NameSequence, taken)
			taken.Insert(name)
			unnamedCount--
		default:
			name = pending[0]
			pending = pending[1:]
			unnamedCount--
		}
		claims[i] = r.pool.NewNodeClaim(name)
		if i < len(restorable) {
			setRestoreTarget(claims[i], restorable[i])
		}
	}
	return claims, nil
}
