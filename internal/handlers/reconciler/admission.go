package reconciler

import (
	"context"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// waitForCommits waits briefly for the writes that admission announced to be persisted, and retries those that are not.
// It returns the requests for immediate processing in either case.
func (v *invocation) waitForCommits(ctx context.Context, requests []reconcile.Request) []reconcile.Request {
	current, _ := parallel.Map(requests, func(request reconcile.Request) (reconcile.Request, error) {
		if request.BeforeCommit && !v.isWritePersisted(ctx, request) {
			v.work.AddRateLimited(request)
		}
		request.BeforeCommit = false
		request.PreviousResourceVersion = ""
		return request, nil
	})
	return current
}

func (v *invocation) isWritePersisted(ctx context.Context, request reconcile.Request) bool {
	if request.Name == "" { // There is no object to read, so it gets a short delay and one retry.
		v.handler.clock.Sleep(10 * time.Millisecond)
		return request.RetryCount > 0
	}
	switch request.Kind {
	case reconcile.KindNodeClass:
		return v.Kube.NodeClasses.WaitForCommit(ctx, request)
	case reconcile.KindNodePool:
		return v.Kube.NodePools.WaitForCommit(ctx, request)
	case reconcile.KindNode:
		return v.Kube.Nodes.WaitForCommit(ctx, request)
	}
	return v.Kube.NodeClaims.WaitForCommit(ctx, request)
}
