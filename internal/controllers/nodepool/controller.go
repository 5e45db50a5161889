// Package nodepool keeps spec.replicas claims for each NodePool whose template names a GPUNodeClass, and the status of
// static and dynamic pools.
//
// The names of a pool's claims are first written to its ConfigMap, by compare-and-set, and only then created or adopted.
// So invocations that race create the same claims, and never more than the ConfigMap lists.
package nodepool

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/ownership"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/policy/disruption"
	"github.com/gpuclaim/gpuclaim/internal/policy/precondition"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/state"
	"github.com/gpuclaim/gpuclaim/internal/store"
	"github.com/gpuclaim/gpuclaim/internal/termination"
)

// Controller reconciles NodePools.
type Controller struct {
	Cluster       *cloudprovider.Cluster
	Kube          *kubeclient.Client
	EC2           state.InstanceLister
	InstanceTypes *store.InstanceTypes
	Ownership     *ownership.Manager
	Terminator    *termination.Terminator
	Clock         clock.PassiveClock
}

// reconciliation holds what one reconciliation has read about a pool.
type reconciliation struct {
	*Controller
	pool *karpenter.NodePool
	// class is nil if it was not found.
	class     *v1alpha1.GPUNodeClass
	configMap *kubeclient.ConfigMapValue[v1alpha1.PoolMembers]
	members   []*karpenter.NodeClaim
	Result
}

// Result says what has work to do after a reconciliation.
type Result struct {
	// ChangedNames are the claims that were created, adopted or deleted.
	ChangedNames []string
	// NeedsPlanning means that the pool is dynamic, and that its spec or its readiness has changed.
	NeedsPlanning bool
}

// Reconcile brings a static pool to its size, and updates the status of any pool.
func (c *Controller) Reconcile(ctx context.Context, name string) (Result, error) {
	r := &reconciliation{Controller: c}
	err := r.reconcilePool(ctx, name)
	return r.Result, err
}

func (r *reconciliation) reconcilePool(ctx context.Context, name string) (err error) {
	if len(content.IsLabelValue(name)) > 0 {
		return r.reportInvalidName(ctx, name)
	}
	// Read in this order, the list of names is never newer than the pool and claims that it is compared with.
	if r.configMap, err = store.ReadPoolMembers(ctx, r.Kube, name); err != nil {
		return err
	}
	if err := r.readMembersAndPool(ctx, name); err != nil {
		return err
	}
	// The claims may have been listed before this pool replaced an earlier one. If they are gone, their instances are free.
	if pool := r.pool; pool != nil && slices.ContainsFunc(r.members, func(claim *karpenter.NodeClaim) bool { return !claim.IsOwnedBy(pool) }) {
		if err := r.readMembersAndPool(ctx, name); err != nil {
			return err
		}
		if r.pool != nil && r.pool.UID != pool.UID {
			return reconcile.ErrConflict
		}
	}
	switch {
	case r.pool == nil:
		// Claims that were orphaned on purpose have lost their owner reference.
		owned := slices.DeleteFunc(r.members, func(claim *karpenter.NodeClaim) bool { return claim.PoolOwner() == nil })
		decision := disruption.Decision{Reason: wellknown.ReasonNodePoolDeleted, Message: "NodePool " + name + " was deleted"}
		err = errors.Join(r.deleteClaims(ctx, owned, decision), r.configMap.Delete(ctx))
	case r.pool.HasMisspelledClassReference():
		err = r.reportMisspelledReference(ctx)
	case r.pool.IsManaged() && !r.pool.IsDeleting():
		err = r.reconcileActivePool(ctx)
	}
	return err
}

func (r *reconciliation) readMembersAndPool(ctx context.Context, name string) (err error) {
	if r.members, err = r.listMembers(ctx, name, &r.configMap.Value); err != nil {
		return err
	}
	r.pool, err = r.Kube.NodePools.Get(ctx, name)
	return err
}

func (r *reconciliation) readClass(ctx context.Context) (err error) {
	r.class, err = r.Kube.NodeClasses.Get(ctx, r.pool.Spec.Template.Spec.NodeClassRef.Name)
	return err
}

func (r *reconciliation) reportInvalidName(ctx context.Context, name string) (err error) {
	r.pool, err = r.Kube.NodePools.Get(ctx, name)
	if err != nil || r.pool == nil || !r.pool.IsManaged() {
		return err
	}
	if err := r.readClass(ctx); err != nil {
		return err
	}
	return r.updateStatus(ctx)
}

func (r *reconciliation) reconcileActivePool(ctx context.Context) error {
	if err := r.readClass(ctx); err != nil {
		return err
	}
	wasReady := r.pool.Status.Conditions.Get(core.Ready)
	err := errors.Join(r.reconcileMembers(ctx), r.updateStatus(ctx))
	r.NeedsPlanning = r.pool.IsDynamic() && r.pool.Status.Conditions.Get(core.Ready) != wasReady
	return err
}

func (r *reconciliation) reconcileMembers(ctx context.Context) error {
	if r.pool.Spec.Replicas == nil {
		return nil
	}
	if err := r.adoptMembers(ctx); err != nil || mayIntendRetain(r.pool) {
		return err
	}
	kept, err := r.resize(ctx)
	if err != nil || !canCreateClaims(r.pool, r.class) {
		return err
	}
	return r.deleteOutdatedMembers(ctx, kept)
}

// mayIntendRetain reports whether the pool or its template has a misspelled key or deletion policy, which blocks a scale-down.
func mayIntendRetain(pool *karpenter.NodePool) bool {
	_, templateErr := pool.NewNodeClaim(pool.Name).ShouldRetain()
	return templateErr != nil || pool.CheckKeys() != nil
}

// canCreateClaims is false for an invalid pool, and for a class whose deletion new claims would block.
func canCreateClaims(pool *karpenter.NodePool, class *v1alpha1.GPUNodeClass) bool {
	return (class == nil || !class.IsDeleting()) && precondition.ValidateNodePool(pool) == nil
}

func (r *reconciliation) deleteClaims(ctx context.Context, claims []*karpenter.NodeClaim, decision disruption.Decision) error {
	return r.deleteClaimsUnless(ctx, claims, decision, func(context.Context, *karpenter.NodeClaim) (bool, error) { return false, nil })
}

func (r *reconciliation) deleteClaimsUnless(
	ctx context.Context, claims []*karpenter.NodeClaim, decision disruption.Decision,
	shouldKeep func(context.Context, *karpenter.NodeClaim) (bool, error),
) error {
	claims = slices.DeleteFunc(claims, (*karpenter.NodeClaim).IsDeleting)
	mayBeDeleted, err := parallel.Map(claims, func(claim *karpenter.NodeClaim) (bool, error) {
		if isKept, err := shouldKeep(ctx, claim); err != nil || isKept {
			return false, err
		}
		isDeleted, err := r.Terminator.DisruptNodeClaim(ctx, claim, decision)
		return isDeleted || err != nil, err // A call that failed may have been applied.
	})
	for i, claim := range claims {
		if mayBeDeleted[i] {
			r.ChangedNames = append(r.ChangedNames, claim.Name)
		}
	}
	return err
}

func listNames(claims []*karpenter.NodeClaim) []string {
	claimNames := make([]string, len(claims))
	for i, claim := range claims {
		claimNames[i] = claim.Name
	}
	return claimNames
}
