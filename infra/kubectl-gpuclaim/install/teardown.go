package install

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/controllers/garbagecollection"
	"github.com/gpuclaim/gpuclaim/internal/handlers/operator"
	"github.com/gpuclaim/gpuclaim/internal/policy/orphan"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/state"
)

// tearDownResources runs one iteration of the teardown, and describes what remains. It runs the controllers in this
// process, like a concurrent Lambda invocation, so that it also works if the stack is broken or deleted.
func (in *Installer) tearDownResources(ctx context.Context, dependencies *operator.Dependencies, confirmed *Inventory) (string, error) {
	// The launch and lock protocols assume that no invocation runs longer than FunctionTimeout.
	ctx, cancel := context.WithTimeout(ctx, v1alpha1.FunctionTimeout)
	defer cancel()
	remaining, err := ReadInventory(ctx, dependencies)
	if err != nil {
		return "", err
	}
	if remaining.snapshot == nil {
		return "", errors.New("a CRD was deleted during the uninstall; run uninstall again")
	}
	if id, ok := remaining.findNewlyLinkedInstance(confirmed, dependencies.Cluster.ClusterIdentity); ok {
		return "", fmt.Errorf("instance %s was linked after the confirmation prompt; run uninstall again", id)
	}
	// Remove the policy after the checks above, so that it stays in effect if they abort the uninstall.
	if err := in.removePolicy(ctx); err != nil {
		return "", err
	}
	// The drains make pods pending, and a pass that has read a pool could create a claim after the last inventory.
	if slices.ContainsFunc(remaining.pools, (*karpenter.NodePool).IsDynamic) {
		if err := in.revokeFunctionRole(ctx, "provision"); err != nil {
			return "", err
		}
	}
	if remaining.IsEmpty() {
		if waitingFor, err := findPendingLaunch(ctx, dependencies, remaining.snapshot); err != nil || waitingFor != "" {
			return waitingFor, err
		}
		return "", releaseNodes(ctx, dependencies, remaining.snapshot)
	}

	// Delete classes first, so that a new claim cannot launch. Their finalizers keep them until their claims are gone.
	err = errors.Join(
		in.deleteObjects(ctx, dependencies.Kube.NodeClasses, remaining.classes),
		in.deleteObjects(ctx, dependencies.Kube.NodePools, remaining.pools),
		in.deleteObjects(ctx, dependencies.Kube.NodeClaims, remaining.Claims),
	)
	if err != nil {
		return "", err
	}
	blockers := slices.Concat(finalizeNodeClaims(ctx, dependencies, remaining.Claims), collectOrphans(ctx, dependencies, remaining.snapshot))
	for _, class := range remaining.classes {
		if class.IsDeleting() {
			_, err := dependencies.NewNodeClassController().Reconcile(ctx, class.Name)
			blockers = append(blockers, formatBlocker("class "+class.Name, err)...)
		}
	}
	if len(blockers) > 0 {
		return fmt.Sprintf("%s (%s)", remaining, blockers[0]), nil
	}
	return remaining.String(), nil
}

func (in *Installer) deleteObjects[T any, P kubeclient.Object[T]](ctx context.Context, resource kubeclient.Resource[T, P],
	objects []*T,
) error {
	for _, object := range objects {
		metadata := P(object).GetObjectMeta()
		if metadata.IsDeleting() {
			continue
		}
		if err := resource.Delete(ctx, object); err == nil {
			in.recordChange("deleted", metadata.Kind, metadata.Name)
		} else if !errors.Is(err, reconcile.ErrConflict) { // The next iteration reads it again.
			return err
		}
	}
	return nil
}

// formatBlocker formats err as progress. It does not abort the uninstall, because a later reconciliation may succeed.
func formatBlocker(subject string, err error) []string {
	if err == nil || reconcile.IsContention(err) {
		return nil
	}
	return []string{subject + ": " + err.Error()}
}

// finalizeNodeClaims runs the termination controller on the claims that are being deleted.
func finalizeNodeClaims(ctx context.Context, dependencies *operator.Dependencies, claims []*karpenter.NodeClaim) (blockers []string) {
	controllers := dependencies.NewNodeClaimControllers()
	var deleting []*state.NodeClaim
	for _, listed := range claims {
		if !listed.IsDeleting() {
			continue
		}
		// The snapshot's copy has filtered metadata, and must not be written back.
		claim, err := dependencies.Kube.NodeClaims.Get(ctx, listed.Name)
		isManaged := false
		if claim != nil && claim.IsDeleting() {
			isManaged, err = controllers.Cache.IsManaged(ctx, claim)
		}
		blockers = append(blockers, formatBlocker("claim "+listed.Name, err)...)
		if isManaged {
			deleting = append(deleting, state.NewNodeClaim(reconcile.Request{Kind: reconcile.KindNodeClaim, Name: claim.Name}, claim))
		}
	}
	for _, result := range controllers.Termination.Reconcile(ctx, deleting) {
		blockers = append(blockers, formatBlocker("claim "+result.Claim.Original.Name, result.Err)...)
	}
	return blockers
}

func collectOrphans(ctx context.Context, dependencies *operator.Dependencies, snapshot *state.Snapshot) (blockers []string) {
	orphans, err := dependencies.NewGarbageCollector().ListOrphans(ctx, snapshot)
	for _, candidate := range orphans {
		switch candidate.Action {
		case orphan.Hold:
			err = errors.Join(err, dependencies.NewGarbageCollector().Confirm(ctx, candidate))
		case orphan.Cordon:
			blockers = append(blockers, fmt.Sprintf("instance %s runs pods without a claim, and will be drained at %s",
				candidate.Instance.ID, core.FormatTimestamp(candidate.Until)))
		}
	}
	if err == nil {
		_, err = dependencies.NewGarbageCollector().CollectInstances(ctx, snapshot)
	}
	return append(formatBlocker("instances with no claim", err), blockers...)
}

// findPendingLaunch describes a recent launch whose instances EC2 may not list yet. They would leak after the uninstall.
func findPendingLaunch(ctx context.Context, dependencies *operator.Dependencies, snapshot *state.Snapshot) (string, error) {
	var ids []string
	for _, request := range snapshot.Requests.ListSorted() {
		switch spec := request.Spec; {
		case !dependencies.Clock.Now().Before(request.LookupDeadline()):
		case spec.Outcome != nil:
			ids = append(ids, spec.Outcome.UnassignedInstanceIDs...)
			for _, launched := range spec.Outcome.Instances {
				ids = append(ids, launched.ID)
			}
		case spec.CallCount > spec.RejectedCallCount:
			return "the outcome of GPUFleetRequest " + request.Name, nil
		}
	}
	instancesByID, err := dependencies.AWS.DescribeInstances(ctx, ids...)
	for _, id := range ids {
		if instance := instancesByID[id]; instance == nil || (dependencies.Cluster.OwnsInstance(instance) && !instance.IsTerminatingOrTerminated()) {
			return "EC2 to list instance " + id, err
		}
	}
	return "", err
}

// releaseNodes deletes the Nodes whose instances are gone, and removes gpuclaim's finalizer from the others.
func releaseNodes(ctx context.Context, dependencies *operator.Dependencies, snapshot *state.Snapshot) error {
	orphanedNodes := garbagecollection.ListOrphanedNodes(snapshot)
	// Include the Nodes of an earlier cluster's instances.
	for _, instance := range snapshot.Instances {
		if node := snapshot.Nodes[instance.ID]; node != nil {
			orphanedNodes[instance.ID] = node
		}
	}
	instances, err := dependencies.AWS.DescribeInstances(ctx, slices.Collect(maps.Keys(orphanedNodes))...)
	if err != nil {
		return err
	}
	for id, orphanedNode := range orphanedNodes {
		err = errors.Join(err, kubeclient.RetryOnConflict(func() error {
			node, err := dependencies.Kube.Nodes.Get(ctx, orphanedNode.Name)
			if err != nil || node == nil || node.UID != orphanedNode.UID {
				return err
			}
			return garbagecollection.CleanUpNode(ctx, dependencies.Kube, node, instances[id], dependencies.Clock.Now())
		}))
	}
	return err
}
