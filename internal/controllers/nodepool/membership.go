package nodepool

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
)

// listMembers returns the claims that name the pool as theirs, and those in its ConfigMap that have lost that metadata.
func (c *Controller) listMembers(ctx context.Context, poolName string, list *v1alpha1.PoolMembers) ([]*karpenter.NodeClaim, error) {
	claims, err := c.Kube.NodeClaims.List(ctx, kubeclient.ListOptions{LabelSelector: labels.Set{wellknown.Pool: poolName}.String()})
	if err != nil {
		return nil, err
	}
	listedSet := sets.New(list.Names...)
	unlabelledNames := listedSet.Union(sets.KeySet(list.Removing)).Difference(sets.New(listNames(claims)...))
	unlabelled, err := parallel.Map(sets.List(unlabelledNames), func(name string) (*karpenter.NodeClaim, error) {
		return c.Kube.NodeClaims.Get(ctx, name)
	})
	return slices.DeleteFunc(append(claims, unlabelled...), func(claim *karpenter.NodeClaim) bool {
		return claim == nil || !claim.Spec.NodeClassRef.IsGPUNodeClass() || (claim.PoolName() != poolName && !listedSet.Has(claim.Name) && !list.IsRemoving(claim))
	}), err
}

// adoptMembers takes over the claims of an earlier pool of this name, and restores the metadata of listed claims.
// A claim is listed before it is owned, because one that is owned and not listed is deleted.
func (r *reconciliation) adoptMembers(ctx context.Context) error {
	list := &r.configMap.Value
	listed := sets.New(list.Names...)
	var incomplete []*karpenter.NodeClaim
	for _, claim := range r.members {
		wasListed := list.IsRemoving(claim) || (claim.IsOwnedBy(r.pool) && r.configMap.Exists())
		isRemoved := wasListed && !listed.Has(claim.Name) && !claim.IsDeletionProtected()
		if claim.IsDeleting() {
			continue
		}
		if isRemoved {
			list.MarkRemoving(claim)
			continue
		}
		if !listed.Has(claim.Name) {
			list.Names = append(list.Names, claim.Name)
		}
		if !claim.HasPoolMetadata(r.pool) {
			incomplete = append(incomplete, claim)
		}
	}
	if len(incomplete) == 0 {
		return nil
	}
	targets, err := r.assignRestoreTargets(ctx, incomplete)
	if err != nil {
		return err
	}
	list.Revision++
	if err := r.configMap.Save(ctx); err != nil {
		return err
	}
	err = parallel.ForEach(incomplete, func(claim *karpenter.NodeClaim) error {
		return r.Kube.NodeClaims.Update(ctx, claim, func(next *karpenter.NodeClaim) {
			next.Adopt(r.pool, r.Clock.Now())
			if instance := targets[claim.Name]; instance != nil {
				setRestoreTarget(next, instance)
			}
		})
	})
	// A claim that is still unowned would enqueue the pool again, in a loop.
	adopted := slices.DeleteFunc(incomplete, func(claim *karpenter.NodeClaim) bool { return !claim.HasPoolMetadata(r.pool) })
	r.ChangedNames = append(r.ChangedNames, listNames(adopted)...)
	return err
}
