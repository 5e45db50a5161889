package reconciler

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/launch"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/state"
	"github.com/gpuclaim/gpuclaim/internal/store"
)

// This file maps each kind of change to the objects that it affects.

// mapInstances enqueues the claims of instances. It reads the API server's cache, and calls EC2 only for a warning,
// so the events of unrelated instances cost almost nothing.
func (v *invocation) mapInstances(ctx context.Context, requests []reconcile.Request) {
	if len(requests) == 0 {
		return
	}
	ids := listNames(requests)
	labelled := sets.New[string]()
	selector, err := labels.NewRequirement(wellknown.InstanceID, selection.In, ids)
	if err == nil {
		err = v.Kube.NodeClaims.ForEach(ctx, kubeclient.ListOptions{LabelSelector: selector.String(), Cached: true}, func(claim *karpenter.NodeClaim) {
			// A deleted claim expects its instance to shut down, so it is enqueued only when the instance is terminated.
			if i := slices.Index(ids, claim.InstanceID()); i >= 0 && (!requests[i].ShuttingDown || !claim.IsDeleting()) {
				labelled.Insert(ids[i])
				v.work.Add(reconcile.Request{
					Kind: reconcile.KindNodeClaim, Name: claim.Name, NodeName: requests[i].NodeName,
					Interruption: requests[i].Interruption, InterruptedInstanceID: ids[i],
				})
			}
		})
	}
	if err == nil {
		err = v.mapByOwnership(ctx, slices.DeleteFunc(slices.Clone(requests), func(request reconcile.Request) bool {
			return !request.Interruption.IsImminent() || labelled.Has(request.Name)
		}))
	}
	for _, request := range requests {
		v.retryOnError(ctx, v.Log, request, err)
	}
}

func listNames(requests []reconcile.Request) []string {
	names := make([]string, len(requests))
	for i, request := range requests {
		names[i] = request.Name
	}
	return names
}

func (v *invocation) mapNode(ctx context.Context, request reconcile.Request) error {
	if request.Name == "" {
		return nil
	}
	node, err := v.Kube.Nodes.Get(ctx, request.Name)
	if node != nil && node.InstanceID() != "" {
		v.work.Add(reconcile.Request{Kind: reconcile.KindInstance, Name: node.InstanceID(), NodeName: node.Name})
	}
	return err
}

// enqueueAll is for a write whose audit record names no object.
func (v *invocation) enqueueAll[T any, P kubeclient.Object[T]](ctx context.Context, resource kubeclient.Resource[T, P], kind reconcile.Kind) error {
	return resource.ForEach(ctx, kubeclient.ListOptions{}, func(object *T) {
		v.work.Add(reconcile.Request{Kind: kind, Name: P(object).GetObjectMeta().Name})
	})
}

// enqueueUnlaunched enqueues the matching claims that have no instance, whatever their backoff.
func (v *invocation) enqueueUnlaunched(ctx context.Context, options kubeclient.ListOptions, matches func(*karpenter.NodeClaim) bool) error {
	return v.Kube.NodeClaims.ForEach(ctx, options, func(claim *karpenter.NodeClaim) {
		if v.IsManaged(claim) && claim.InstanceID() == "" && !claim.IsDeleting() && matches(claim) {
			v.work.Add(reconcile.Request{Kind: reconcile.KindNodeClaim, Name: claim.Name, SkipBackoff: true})
		}
	})
}

func (v *invocation) enqueueClaimsOfClass(ctx context.Context, className string) error {
	return v.enqueueUnlaunched(ctx, kubeclient.ListOptions{}, func(claim *karpenter.NodeClaim) bool { return claim.Spec.NodeClassRef.Name == className })
}

// enqueueCapacityBlockedClaims is for when one of our instances has been terminated, which frees capacity and quota.
func (v *invocation) enqueueCapacityBlockedClaims(ctx context.Context) error {
	options := kubeclient.ListOptions{LabelSelector: "!" + wellknown.InstanceID, Cached: true}
	return v.enqueueUnlaunched(ctx, options, func(claim *karpenter.NodeClaim) bool {
		return launch.IsCapacityReason(claim.Status.Conditions.Get(karpenter.Launched).Reason)
	})
}

// resolveUnnamedRequest replaces a request without a name with one for each claim that it may be about.
// It stands for a create with generateName, for a burst from provision, or for the deletion of a collection.
func (v *invocation) resolveUnnamedRequest(ctx context.Context, requests []reconcile.Request) []claimRequest {
	byName := map[string]claimRequest{}
	for _, request := range requests {
		byName[request.Name] = claimRequest{Request: request}
	}
	if unnamed, hasUnnamed := byName[""]; hasUnnamed {
		delete(byName, "")
		options := kubeclient.ListOptions{LabelSelector: unreconciledSelector}
		if unnamed.Deleted {
			options = kubeclient.ListOptions{}
		}
		err := v.Kube.NodeClaims.ForEach(ctx, options, func(claim *karpenter.NodeClaim) {
			if !v.IsManaged(claim) || (!claim.IsUnreconciled() && !claim.IsDeleting()) {
				return
			}
			found := claimRequest{Request: reconcile.Request{Kind: reconcile.KindNodeClaim, Name: claim.Name}, listed: claim}
			if named, isNamed := byName[claim.Name]; isNamed {
				found.Request = mergeRequests(named.Request, found.Request)
			} else {
				found.unnamed = &unnamed.Request
			}
			byName[claim.Name] = found
		})
		v.retryOnError(ctx, v.Log, unnamed.Request, err)
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b claimRequest) int { return compareRequests(a.Request, b.Request) })
}

// enqueueOrphanCheck starts a garbage collection if one of the claims was removed without closing its launch record.
func (v *invocation) enqueueOrphanCheck(ctx context.Context, removedNames []string) error {
	records, err := store.ListLaunchRecordsByClaimName(ctx, v.Kube, removedNames)
	if slices.ContainsFunc(records, func(record *v1alpha1.LaunchRecord) bool { return !record.IsClosed() }) {
		v.work.Add(reconcile.Request{Kind: reconcile.KindOrphans})
	}
	return err
}

// enqueueOwners enqueues a claim's pool when its members have changed, and its class when its finalizer may be removable.
func (v *invocation) enqueueOwners(outcome claimOutcome) {
	if outcome.claim == nil {
		return
	}
	if name := getAffectedPool(outcome.claim); name != "" {
		v.work.Add(reconcile.Request{Kind: reconcile.KindNodePool, Name: name})
	}
	if class := outcome.claim.Original.Spec.NodeClassRef; outcome.isFinalizerRemoved && class.HasValidName() {
		v.work.Add(reconcile.Request{Kind: reconcile.KindNodeClass, Name: class.Name})
	}
}

func getAffectedPool(claim *state.NodeClaim) string {
	before, after := claim.Original, claim.Stored
	name := before.PoolName()
	isExcluded := func(version *karpenter.NodeClaim) bool {
		return version.GetPrimaryCondition().Reason == wellknown.ReasonNotInPool
	}
	switch {
	// kubectl replace may have removed every sign of the pool but the claim's name.
	case name == "" && (isExcluded(after) || (before.InstanceID() != "" && !before.HasLaunchMetadata())):
		return karpenter.ParseMemberName(before.Name)
	case before.IsTerminationPending(), before.InstanceID() != after.InstanceID(), isExcluded(after) && !isExcluded(before):
		return name
	// The pool's status reports why a member cannot launch.
	case before.Status.Conditions.Get(karpenter.Launched).Reason != after.Status.Conditions.Get(karpenter.Launched).Reason:
		return name
	case before.PoolOwner() == nil && claim.Request.ConditionsHash == "" && before.HasLaunchMetadata() && !before.IsDeleting():
		return name
	}
	return ""
}
