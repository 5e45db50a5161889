package reconciler

import (
	"context"
	"errors"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/handlers/operator"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// maxRounds bounds the follow-ups within one invocation. The rest go back to the queue.
const maxRounds = 8

// invocation processes one batch of requests, and whatever follows from them at once.
type invocation struct {
	*operator.Dependencies
	handler  *Handler
	work     *workQueue
	deadline time.Time
}

// run never lets a failure in one request delay another.
func (v *invocation) run(ctx context.Context, requests []reconcile.Request) {
	isInterruptionBatch := areInterruptions(requests)
	trackInterruptions(v.work, requests)
	v.work.Add(v.waitForCommits(ctx, requests)...)
	// Other work, such as a replacement's launch, must not occupy the interruption queue's few invocations.
	isOtherWork := func(request reconcile.Request) bool { return isInterruptionBatch && !request.IsInterruption() }
	round := 0
	for ; round < maxRounds && v.hasTime() && v.work.HasReady(); round++ {
		v.mapInstances(ctx, v.work.Take(reconcile.KindInstance))
		v.processKind(ctx, reconcile.KindNode, v.mapNode)
		v.processKind(ctx, reconcile.KindNodeClass, v.reconcileNodeClass)
		v.processKind(ctx, reconcile.KindNodePool, v.reconcileNodePool)
		v.processNodeClaims(ctx, v.work.Take(reconcile.KindNodeClaim))
		v.processKind(ctx, reconcile.KindOrphans, v.collectOrphans)
		v.work.Defer(isOtherWork)
	}
	if round > 0 {
		v.work.RetryRemaining(requests)
	}
}

func (v *invocation) hasTime() bool { return v.Clock.Now().Before(v.deadline) }

func (v *invocation) processKind(ctx context.Context, kind reconcile.Kind, process func(context.Context, reconcile.Request) error) {
	parallel.VisitAll(v.work.Take(kind), func(request reconcile.Request) { v.retryOnError(ctx, v.Log, request, process(ctx, request)) })
}

func (v *invocation) reconcileNodeClass(ctx context.Context, request reconcile.Request) error {
	if request.Name == "" {
		return v.enqueueAll(ctx, v.Kube.NodeClasses, reconcile.KindNodeClass)
	}
	hasChanged, err := v.NewNodeClassController().Reconcile(ctx, request.Name)
	if err != nil || !hasChanged {
		return err
	}
	return errors.Join(v.enqueueClaimsOfClass(ctx, request.Name), v.enqueueDynamicPools(ctx, request.Name))
}

func (v *invocation) reconcileNodePool(ctx context.Context, request reconcile.Request) error {
	if request.Name == "" {
		return v.enqueueAll(ctx, v.Kube.NodePools, reconcile.KindNodePool)
	}
	result, err := v.NewNodePoolController().Reconcile(ctx, request.Name)
	if result.NeedsPlanning {
		v.enqueuePlanning()
	}
	for _, name := range result.ChangedNames {
		v.work.Add(reconcile.Request{Kind: reconcile.KindNodeClaim, Name: name})
	}
	return err
}

// collectOrphans runs the sweep's garbage collection without waiting for the sweep.
func (v *invocation) collectOrphans(ctx context.Context, request reconcile.Request) error {
	snapshot, err := v.NewSnapshotReader().ReadSnapshot(ctx)
	if err != nil {
		return err
	}
	collection, err := v.NewGarbageCollector().CollectInstances(ctx, snapshot)
	for _, next := range collection.Next {
		next.RetryCount = request.RetryCount + 1
		v.work.AddAfter(next.Request, next.Delay)
	}
	return err
}
