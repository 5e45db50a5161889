package cmd

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/clierror"
	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/controllers/nodeclaim/lifecycle"
	"github.com/gpuclaim/gpuclaim/internal/handlers/operator"
	"github.com/gpuclaim/gpuclaim/internal/prices"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/scheduling/offering"
)

// planner passes a file's objects to the controllers' dry runs. It previews all claims in one batch, because they can
// share a gang, a reservation or a limit.
type planner struct {
	*operator.Dependencies
	controllers operator.NodeClaimControllers
	prices      *prices.Store
	// classes holds the file's classes and the stored ones that it references. A missing class is nil.
	classes map[string]*v1alpha1.GPUNodeClass
	// claims are the file's claims and the members of its pools. removedNames are the members that the pools would delete.
	claims       []*karpenter.NodeClaim
	removedNames sets.Set[string]
	previews     map[string]lifecycle.Preview
}

// itemFunc completes an item after the batch has been previewed.
type itemFunc func(*PlanItem) error

// BuildPlan predicts the result of applying each object. dependencies must be read-only,
// because resolving a class may refresh the instance types ConfigMap.
func BuildPlan(ctx context.Context, dependencies *operator.Dependencies, manifests *ParsedManifests) (*Plan, error) {
	p := &planner{
		Dependencies: dependencies, controllers: dependencies.NewNodeClaimControllers(), classes: map[string]*v1alpha1.GPUNodeClass{},
		prices: newPriceStore(dependencies),
	}
	plan := &Plan{Items: manifests.rejected}
	itemFuncs := map[*PlanItem]itemFunc{}
	addItem := func(object core.Object, addObject func() (itemFunc, error)) {
		item := &PlanItem{Kind: object.Kind, Name: object.Name}
		plan.Items = append(plan.Items, item)
		completeItem, err := addObject()
		if object.IsDeleting() {
			err = clierror.NewCheckFailed("Deleting", "the stored object is being deleted; apply it again once it is gone")
		}
		if err != nil {
			completeItem = func(*PlanItem) error { return err }
		}
		itemFuncs[item] = completeItem
	}
	for _, class := range manifests.classes {
		addItem(class.Object, func() (itemFunc, error) { return p.addNodeClass(ctx, class) })
	}
	for _, pool := range manifests.pools {
		addItem(pool.Object, func() (itemFunc, error) { return p.addNodePool(ctx, pool) })
	}
	for _, claim := range manifests.claims {
		addItem(claim.Object, func() (itemFunc, error) { return p.addNodeClaim(ctx, claim) })
	}

	var err error
	if p.previews, err = p.controllers.Lifecycle.PreviewLaunches(ctx, p.claims, p.removedNames); err != nil {
		return nil, err
	}
	for _, item := range plan.Items[len(manifests.rejected):] {
		err := itemFuncs[item](item)
		if checkErr, ok := clierror.AsCheckFailed(err); ok {
			item.Reason, item.Message, item.WaitsFor = checkErr.Reason, checkErr.Message, ""
		} else if err != nil {
			return nil, err
		}
	}
	return plan, p.planPods(ctx, plan, manifests)
}

func (p *planner) addNodeClass(ctx context.Context, class *v1alpha1.GPUNodeClass) (itemFunc, error) {
	p.classes[class.Name] = class
	p.controllers.Cache.OverrideClass(class)
	err := p.NewNodeClassController().ReconcileDryRun(ctx, class)
	return func(item *PlanItem) error {
		// The output has only what the selectors resolve to, so that it is the same on every run.
		resolved := class.Status
		resolved.Conditions = nil
		resolved.ResolvedAt = time.Time{}
		item.NodeClassStatus = &resolved
		item.Message = class.Status.Conditions.Get(v1alpha1.SelectorsMatched).Message
		return nil
	}, err
}

// loadNodeClass returns nil if there is no such class. It resolves a stored class that the functions have yet to resolve.
func (p *planner) loadNodeClass(ctx context.Context, name string) (*v1alpha1.GPUNodeClass, error) {
	if class, isLoaded := p.classes[name]; isLoaded || !wellknown.IsObjectName(name) {
		return class, nil
	}
	class, err := p.Kube.NodeClasses.Get(ctx, name)
	if err != nil || class == nil {
		return nil, err
	}
	if !class.IsResolved() {
		if err := p.NewNodeClassController().ReconcileDryRun(ctx, class); reconcile.IsFailure(err) {
			return nil, err
		}
	}
	p.classes[name] = class
	p.controllers.Cache.OverrideClass(class)
	return class, nil
}

func (p *planner) addNodeClaim(ctx context.Context, claim *karpenter.NodeClaim) (itemFunc, error) {
	if !p.IsManaged(claim) {
		return nil, newNotManagedError(claim)
	}
	if _, err := p.loadNodeClass(ctx, claim.Spec.NodeClassRef.Name); err != nil {
		return nil, err
	}
	// A backup has both a pool and its members.
	isListed := slices.ContainsFunc(p.claims, func(member *karpenter.NodeClaim) bool { return member.Name == claim.Name })
	if !isListed && !claim.IsDeleting() {
		p.claims = append(p.claims, claim)
	}
	return func(item *PlanItem) error {
		if !claim.HasLaunchMetadata() {
			return p.applyPreview(item, claim, p.previews[claim.Name])
		}
		if _, err := claim.ShouldRetain(); err != nil {
			return clierror.NewCheckFailed(wellknown.ReasonInvalidClaim, "%v", err)
		}
		item.InstanceID = claim.InstanceID()
		return nil
	}, nil
}

// applyPreview returns the preview's error, unless that is only the wait for a reservation's start.
func (p *planner) applyPreview(item *PlanItem, claim *karpenter.NodeClaim, preview lifecycle.Preview) error {
	item.LinkedInstanceID = preview.LinkedInstanceID
	for _, tier := range preview.Tiers {
		item.Tiers = append(item.Tiers, summarizeTier(tier, p.classes[claim.Spec.NodeClassRef.Name]))
	}
	if wait := reconcile.AsConditionError(preview.Err); wait != nil && wait.Reason == wellknown.ReasonReservationNotStarted {
		item.WaitsFor, item.Message = wait.Reason, wait.Message
		return nil
	}
	return preview.Err
}

func summarizeTier(tier offering.Tier, class *v1alpha1.GPUNodeClass) Tier {
	summary := Tier{CapacityType: tier.LaunchParameters.CapacityType, Reservation: tier.LaunchParameters.ReservationID}
	for _, candidate := range tier.Offerings {
		i := slices.IndexFunc(summary.InstanceTypes, func(option InstanceTypeOption) bool { return option.Type == candidate.Type.Name })
		if i < 0 {
			accelerator := candidate.Type.Accelerator
			i = len(summary.InstanceTypes)
			summary.InstanceTypes = append(summary.InstanceTypes, InstanceTypeOption{
				Type: candidate.Type.Name, GPUs: accelerator.Count, Accelerator: accelerator.Name, Image: class.Status.FindAMI(candidate.Type).ID,
			})
		}
		summary.InstanceTypes[i].Zones = append(summary.InstanceTypes[i].Zones, candidate.Subnet.Zone)
	}
	return summary
}
