package nodepool

import (
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// checkShortfall returns what keeps the pool below spec.replicas, given that nodeCount members have an instance.
// A launch in progress is no shortfall.
func checkShortfall(pool *karpenter.NodePool, members []*karpenter.NodeClaim, nodeCount int64) error {
	if pool.Spec.Replicas == nil || nodeCount >= *pool.Spec.Replicas {
		return nil
	}
	replicas := *pool.Spec.Replicas
	var firstBlocked *karpenter.NodeClaim
	var activeCount int64
	for _, claim := range members {
		if claim.IsDeleting() {
			continue
		}
		activeCount++
		if claim.IsLaunchBlocked() && (firstBlocked == nil || claim.Name < firstBlocked.Name) {
			firstBlocked = claim
		}
	}
	if firstBlocked != nil {
		cause := firstBlocked.Status.Conditions.Get(karpenter.Launched)
		return reconcile.NewPendingError(0, cause.Reason,
			"%d of %d replicas have an instance; NodeClaim %s: %s", nodeCount, replicas, firstBlocked.Name, cause.Message)
	}
	if limit, isLimited := pool.Spec.Limits["nodes"]; isLimited && activeCount < replicas && int64(len(members)) >= limit.Count() {
		return reconcile.NewPendingError(0, wellknown.ReasonLimitExceeded,
			"%d of %d replicas have an instance; spec.limits.nodes=%d is reached, counting NodeClaims that are being deleted",
			nodeCount, replicas, limit.Count())
	}
	return nil
}
