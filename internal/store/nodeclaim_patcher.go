package store

import (
	"cmp"
	"context"

	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/events"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// NodeClaimVersions are the copies of a claim during one reconciliation.
type NodeClaimVersions struct {
	// Original is the claim as it was read, and Stored as it was last written.
	Original, Stored *karpenter.NodeClaim
	// Desired is the copy that controllers change.
	Desired *karpenter.NodeClaim
}

// NewNodeClaimVersions starts a reconciliation of the claim.
func NewNodeClaimVersions(claim *karpenter.NodeClaim) NodeClaimVersions {
	return NodeClaimVersions{Original: claim, Stored: core.DeepCopy(claim), Desired: core.DeepCopy(claim)}
}

// NodeClaimPatcher makes all writes to a claim's metadata and status.
type NodeClaimPatcher struct {
	Kube   *kubeclient.Client
	Events *events.Recorder
	Clock  clock.PassiveClock
}

// Save reports result.Err in a condition, and stores claim.Desired. It returns result, or the error of the write.
func (p *NodeClaimPatcher) Save(ctx context.Context, claim *NodeClaimVersions, result reconcile.Result) reconcile.Result {
	if reconcile.IsContention(result.Err) {
		return result
	}
	p.SetErrorCondition(claim.Desired, result.Err)
	// An earlier failure takes precedence over a failure to report it.
	if err := p.patchNodeClaim(ctx, claim); err != nil && !reconcile.IsFailure(result.Err) {
		return reconcile.Result{Err: err}
	}
	return result
}

// SetErrorCondition reports err in the condition that it names, or else in the claim's pending phase.
func (p *NodeClaimPatcher) SetErrorCondition(claim *karpenter.NodeClaim, err error) {
	conditionType := cmp.Or(reconcile.GetConditionType(err), claim.GetPendingPhase())
	conditionErr := reconcile.AsConditionError(err)
	isRunning := !claim.IsDeleting() && claim.GetPendingPhase() == core.Ready
	// A failed call does not replace a False condition, which may record a timeout.
	if reconcile.IsFailure(err) && !isRunning && claim.Status.Conditions.Get(conditionType).Status != core.False {
		conditionErr = reconcile.NewPendingError(0, wellknown.ReasonCallFailed,
			"%s; the call will be retried", cloudprovider.FormatAPIError(err))
	}
	if conditionErr != nil && conditionType != core.Ready {
		claim.SetCondition(conditionType, conditionErr.Status, conditionErr.Reason, conditionErr.Message, p.Clock.Now())
	}
}

// patchNodeClaim writes the metadata before the status, so that a client that sees the provider ID also sees the
// labels.
func (p *NodeClaimPatcher) patchNodeClaim(ctx context.Context, claim *NodeClaimVersions) error {
	desired := claim.Desired
	// The label removes the claim from the list of unreconciled claims.
	class := desired.Spec.NodeClassRef
	if class.HasValidName() && (class.IsGPUNodeClass() || desired.HasFinalizer(wellknown.Finalizer)) {
		desired.SetLabel(wellknown.NodeClass, class.Name)
	}
	desired.UpdateReadyCondition(p.Clock.Now())
	if err := p.SaveMetadata(ctx, claim); err != nil {
		return err
	}
	previous := claim.Stored.Status.Conditions
	err := p.Kube.NodeClaims.UpdateStatus(ctx, claim.Stored, func(next *karpenter.NodeClaim) { next.Status = desired.Status })
	if err != nil {
		return err
	}
	p.Events.RecordConditionEvents(ctx, claim.Stored, previous)
	return nil
}

// SaveMetadata stores the desired labels, annotations, finalizers and owners.
func (p *NodeClaimPatcher) SaveMetadata(ctx context.Context, claim *NodeClaimVersions) error {
	claims := p.Kube.NodeClaims
	// Field tracking nearly doubles the API server's work for the status write of a launch, which a whole gang waits for.
	// No manifest describes a claim that provision has created, so nothing depends on its field managers.
	isLaunch := claim.Stored.Annotations[wellknown.Origin] == "" && claim.Desired.Annotations[wellknown.Origin] == karpenter.OriginLaunched
	if isLaunch && claim.Desired.Labels[wellknown.PodGang] != "" {
		claims = claims.WithoutManagedFields()
	}
	return claims.Update(ctx, claim.Stored, func(next *karpenter.NodeClaim) {
		next.Labels = claim.Desired.Labels
		next.Annotations = claim.Desired.Annotations
		next.Finalizers = claim.Desired.Finalizers
		next.OwnerReferences = claim.Desired.OwnerReferences
	})
}
