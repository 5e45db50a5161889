package precondition

import (
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// maxReplicas is the most Nodes that Kubernetes supports.
const maxReplicas = 5000

// ValidateNodePool returns a terminal error if no claim can be created for the pool.
func ValidateNodePool(pool *karpenter.NodePool) error {
	switch {
	case pool.Spec.Replicas == nil && pool.Spec.Template.Metadata.Labels[wellknown.Gang] != "":
		return reconcile.NewTerminalError(wellknown.ReasonNotServed,
			"the template has the label %s, which requires spec.replicas; set spec.replicas, or remove the label", wellknown.Gang)
	case pool.Spec.Replicas != nil && *pool.Spec.Replicas > maxReplicas:
		return reconcile.NewTerminalError(wellknown.ReasonNotServed,
			"spec.replicas=%d exceeds the maximum of %d", *pool.Spec.Replicas, maxReplicas)
	case len(content.IsLabelValue(pool.Name)) > 0:
		return reconcile.NewTerminalError(wellknown.ReasonNotServed,
			"metadata.name is used as a label value, so it must have at most 63 characters")
	}
	if err := pool.CheckKeys(); err != nil {
		return reconcile.NewTerminalError(wellknown.ReasonInvalidMetadata, "%v", err)
	}
	_, err := scheduling.ParseConstraints(pool.NewNodeClaim(pool.Name))
	return err
}

// PoolMembership is a NodePool and the names of its desired members. Pool is nil if it was not found.
type PoolMembership struct {
	Pool  *karpenter.NodePool
	Names sets.Set[string]
}

// IsActive reports whether the pool exists and maintains spec.replicas claims.
func (m *PoolMembership) IsActive() bool {
	return m.Pool != nil && m.Pool.IsManaged() && !m.Pool.IsDeleting() && m.Pool.Spec.Replicas != nil
}

// IsDynamic reports whether the pool exists and follows pending pods. Names is then from the provisioning plan.
func (m *PoolMembership) IsDynamic() bool {
	return m.Pool != nil && m.Pool.IsDynamic() && !m.Pool.IsDeleting()
}

// CheckMember blocks the launch or link of a claim that its pool or the Kubernetes garbage collector is about to delete.
// Deleting the claim after a link would terminate the instance that is being restored.
func (m *PoolMembership) CheckMember(claim *karpenter.NodeClaim) error {
	isMaintained := m.IsActive() || m.IsDynamic()
	isListedMember := claim.PoolName() != "" && isMaintained && claim.IsOwnedBy(m.Pool) && m.Names.Has(claim.Name)
	switch {
	// An instance that launched now would lack the pool's tag, so a restored pool could not find it.
	case claim.PoolName() == "" && isMaintained && m.Names.Has(claim.Name) && claim.Spec.NodeClassRef.IsGPUNodeClass():
		return reconcile.NewPendingError(0, wellknown.ReasonNotInPool,
			"NodeClaim has lost the metadata of NodePool %q, which lists it as a member and will restore that", m.Pool.Name)
	// A pool lists the claims that it adopts before it removes the surplus.
	case isListedMember && m.IsActive() && int64(m.Names.Len()) > *m.Pool.Spec.Replicas && !claim.IsDeletionProtected():
		return reconcile.NewPendingError(0, wellknown.ReasonNotInPool,
			"NodePool %q has more members than spec.replicas=%d, and has yet to select those to delete", m.Pool.Name, *m.Pool.Spec.Replicas)
	case claim.PoolName() == "", isListedMember:
		return nil
	case m.IsDynamic():
		return reconcile.NewPendingError(0, wellknown.ReasonNotInPool,
			"NodePool %q has not planned this NodeClaim for a pending pod, and deletes it unless it restores an instance", claim.PoolName())
	case m.IsActive():
		return reconcile.NewPendingError(0, wellknown.ReasonNotInPool,
			"NodeClaim is not a member of NodePool %q (spec.replicas=%d) and will be deleted unless the NodePool adopts it",
			claim.PoolName(), *m.Pool.Spec.Replicas)
	case claim.PoolOwner() != nil:
		return reconcile.NewPendingError(0, wellknown.ReasonNotInPool,
			"owner NodePool %q is deleted; remove the owner reference to keep this NodeClaim", claim.PoolName())
	}
	return nil
}

// IsDeletedForStaleOwner reports whether a backup was applied over a claim that the pool had already restored. The garbage
// collector then deletes the claim for an owner that no longer exists, although the pool still needs its instance.
func (m *PoolMembership) IsDeletedForStaleOwner(claim *karpenter.NodeClaim) bool {
	if !m.IsActive() || !claim.IsDeleting() || claim.GetDisruptionReason() != "" || claim.IsConditionTrue(karpenter.InstanceTerminating) {
		return false
	}
	return claim.PoolOwner() != nil && !claim.IsOwnedBy(m.Pool) && !claim.CreationTimestamp.Before(m.Pool.CreationTimestamp)
}
