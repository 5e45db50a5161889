package cmd

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/clierror"
	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/launch"
	"github.com/gpuclaim/gpuclaim/internal/policy/precondition"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// addNodePool adds the claims that the pool would have, and returns the function that completes its item.
func (p *planner) addNodePool(ctx context.Context, pool *karpenter.NodePool) (itemFunc, error) {
	if !pool.IsManaged() && !pool.HasMisspelledClassReference() {
		return nil, clierror.NewCheckFailed(wellknown.ReasonNotServed, "spec.template.spec.nodeClassRef does not reference a GPUNodeClass")
	}
	if err := precondition.ValidateNodePool(pool); err != nil {
		return nil, err
	}
	className := pool.Spec.Template.Spec.NodeClassRef.Name
	class, err := p.loadNodeClass(ctx, className)
	if err != nil {
		return nil, err
	}
	if err := precondition.CheckNodeClassReady(className, class); err != nil {
		return nil, err
	}
	if pool.Spec.Replicas == nil {
		return func(item *PlanItem) (err error) {
			if err := p.planReplacement(ctx, &PlanItem{}, pool); err != nil {
				return err
			}
			item.Offerings, err = p.listPoolOfferings(ctx, pool, class)
			return err
		}, nil
	}
	preview, err := p.NewNodePoolController().PreviewMembers(ctx, pool, class)
	if err != nil {
		return nil, err
	}
	membership := &precondition.PoolMembership{Pool: pool, Names: sets.New[string]()}
	for _, member := range preview.Members {
		membership.Names.Insert(member.Name)
		if _, err := p.loadNodeClass(ctx, member.Spec.NodeClassRef.Name); err != nil { // It may be from an earlier template.
			return nil, err
		}
	}
	p.controllers.Cache.OverridePoolMembership(membership)
	p.claims = append(p.claims, preview.Members...)
	p.removedNames = p.removedNames.Union(preview.RemovedNames)

	return func(item *PlanItem) error {
		item.Members = &MemberCounts{Deleted: preview.RemovedNames.Len()}
		return p.summarizeMembers(ctx, item, pool, preview.Members)
	}, nil
}

func (p *planner) summarizeMembers(ctx context.Context, item *PlanItem, pool *karpenter.NodePool, members []*karpenter.NodeClaim) error {
	var blocker error
	for _, member := range members {
		var memberItem PlanItem
		preview, needsInstance := p.previews[member.Name]
		switch err := p.applyPreview(&memberItem, member, preview); {
		case reconcile.IsFailure(err):
			return err
		case err != nil:
			item.Members.Blocked++
			blocker = cmp.Or(blocker, err)
		case !needsInstance:
			item.Members.Running++
		case preview.LinkedInstanceID != "":
			item.Members.Linked++
		default:
			item.Members.Launched++
			// The member with the most tiers is the one that gets the first.
			if len(memberItem.Tiers) > len(item.Tiers) {
				item.Tiers, item.WaitsFor, item.Message = memberItem.Tiers, memberItem.WaitsFor, memberItem.Message
			}
		}
	}
	if limit, isLimited := pool.Spec.Limits["nodes"]; isLimited && int64(len(members)) < *pool.Spec.Replicas {
		return clierror.NewCheckFailed(wellknown.ReasonLimitExceeded,
			"spec.limits.nodes=%s allows only %d of spec.replicas=%d", limit, len(members), *pool.Spec.Replicas)
	}
	if blocker != nil || item.Members.Launched > 0 {
		return blocker
	}
	return p.planReplacement(ctx, item, pool)
}

// planReplacement checks the template of a pool that would launch nothing now.
func (p *planner) planReplacement(ctx context.Context, item *PlanItem, pool *karpenter.NodePool) error {
	claim := pool.NewNodeClaim(pool.Name + "-replacement")
	delete(claim.Labels, wellknown.Gang)
	delete(claim.Annotations, wellknown.GangSize)
	membership, err := p.controllers.Cache.GetPoolMembership(ctx, pool.Name)
	if err != nil {
		return err
	}
	// A surplus member would not launch, so the replacement is checked as the only one.
	membership.Pool = core.DeepCopy(pool)
	membership.Pool.Spec.Replicas = new(int64(1))
	membership.Names = sets.New(claim.Name)
	previews, err := p.controllers.Lifecycle.PreviewLaunches(ctx, []*karpenter.NodeClaim{claim}, nil)
	if err != nil {
		return err
	}
	err = p.applyPreview(item, claim, previews[claim.Name])
	// The member that it replaces would free its share of a limit or reservation.
	if conditionErr := reconcile.AsConditionError(err); conditionErr != nil && launch.IsCapacityReason(conditionErr.Reason) {
		return nil
	}
	return err
}
