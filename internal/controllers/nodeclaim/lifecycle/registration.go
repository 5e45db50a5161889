package lifecycle

import (
	"context"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/policy/eviction"
	"github.com/gpuclaim/gpuclaim/internal/policy/readiness"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
	"github.com/gpuclaim/gpuclaim/internal/scheduling/offering"
	"github.com/gpuclaim/gpuclaim/internal/state"
)

// canUseNode reports whether the claim has a Node that is not about to be deleted. Otherwise the disruption controller deletes the claim.
func canUseNode(claim *state.NodeClaim) bool {
	return claim.Node != nil && !claim.Node.IsDeleting() && (claim.Instance == nil || !claim.Instance.IsTerminatingOrTerminated())
}

// register sets Registered once the Node exists, and from then on keeps the Node's metadata current.
func (c *Controller) register(ctx context.Context, claim *state.NodeClaim) error {
	isRegistered := claim.Desired.IsConditionTrue(karpenter.Registered)
	if claim.Node == nil && !isRegistered {
		return readiness.CheckRegistration(claim.Observe(c.Clock.Now()))
	}
	if !canUseNode(claim) {
		return nil
	}
	err := c.Kube.Nodes.Update(ctx, claim.Node, func(node *core.Node) {
		node.AddFinalizer(wellknown.Finalizer)
		scheduling.DisablePruning(node, claim.Desired)
		node.SyncProtection(claim.Desired.IsDeletionProtected())
		offering.SetCapacityLabels(&node.ObjectMeta, claim.Desired.Labels)
		if !isRegistered {
			registerNode(node, claim.Desired, claim.Class)
		} else if eviction.HasDrainMarkers(node) { // A write for an orphan can reach its Node after the instance was linked.
			eviction.UncordonNode(node)
			restoreLabels(node, claim.Desired)
		}
	})
	if err != nil {
		return err
	}
	claim.Desired.Status.NodeName = claim.Node.Name
	claim.Desired.SetCondition(karpenter.Registered, core.True, wellknown.ReasonRegistered, "", c.Clock.Now())
	return nil
}

// isNodeCurrent reports whether register would leave the Node of a registered claim unchanged.
func isNodeCurrent(node *core.Node, claim *karpenter.NodeClaim) bool {
	return node.HasFinalizer(wellknown.Finalizer) && scheduling.IsPruningDisabled(node, claim) &&
		node.IsProtectionSynced(claim.IsDeletionProtected()) && !eviction.HasDrainMarkers(node) &&
		offering.HasCapacityLabels(&node.ObjectMeta, claim.Labels)
}

// registerNode sets what user data could not. The Node gets no owner reference: with one, a forced deletion
// of the claim would have the garbage collector delete the Node and its pods before anyone could restore the claim.
func registerNode(node *core.Node, claim *karpenter.NodeClaim, class *v1alpha1.GPUNodeClass) {
	copyLabels(node, claim)
	addGPUPresentLabel(node, claim)
	for key, value := range claim.Annotations {
		if scheduling.ShouldPropagateToNode(key) && !wellknown.IsInDomain(key, wellknown.Group) {
			node.SetAnnotation(key, value)
		}
	}
	node.SetLabel(wellknown.Registered, "true")
	node.RemoveTaint(wellknown.UnregisteredTaint)
	if claim.IsLinked() { // Pods already run here, so it gets no new taint.
		eviction.UncordonNode(node)
		removeKarpenterMetadata(node)
		return
	}
	if node.Labels[wellknown.DoNotSyncTaints] == "true" {
		return
	}
	taints := claim.Spec.Taints
	// Startup taints that came from our user data may already have been removed, and must not come back.
	if class != nil && class.Spec.Family() == v1alpha1.Custom {
		taints = slices.Concat(taints, claim.Spec.StartupTaints)
	}
	for _, taint := range taints {
		node.AddTaint(taint)
	}
}

func copyLabels(node *core.Node, claim *karpenter.NodeClaim) {
	for key, value := range claim.Labels {
		if scheduling.ShouldPropagateToNode(key) {
			node.SetLabel(key, value)
		}
	}
}

// restoreLabels keeps the Node's wellknown.PodGang, which provision may have changed since the claim was read.
func restoreLabels(node *core.Node, claim *karpenter.NodeClaim) {
	podGang := node.Labels[wellknown.PodGang]
	copyLabels(node, claim)
	if podGang != "" {
		node.SetLabel(wellknown.PodGang, podGang)
	}
}

// removeKarpenterMetadata removes what would let Karpenter, or the garbage collector on its behalf, drain the Node.
func removeKarpenterMetadata(node *core.Node) {
	delete(node.Labels, wellknown.EC2NodeClass)
	node.RemoveFinalizer(wellknown.KarpenterFinalizer)
	node.OwnerReferences = slices.DeleteFunc(node.OwnerReferences, func(owner core.OwnerReference) bool { return owner.Kind == "NodeClaim" })
}
