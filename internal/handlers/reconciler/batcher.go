package reconciler

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/store"
)

const (
	// unreconciledSelector selects the claims that neither gpuclaim nor Karpenter has written to.
	unreconciledSelector = "!" + wellknown.NodeClass + ",!" + wellknown.EC2NodeClass
	minBurstSize         = 3
	// leaseDuration is how long claims wait for a lease holder that has crashed.
	leaseDuration = 10 * time.Second
	// While claims keep appearing, a batch grows until none has for batchIdleTimeout, or for batchMaxDuration in all.
	batchIdleTimeout = 50 * time.Millisecond
	batchMaxDuration = time.Second
)

// batcher lets claims that are created, or deleted, in quick succession share their calls to EC2. One invocation takes a lease
// and reconciles those that exist at once, and then those that appeared meanwhile, so a single claim never waits.
// The lease only saves calls: no invariant depends on it.
type batcher struct {
	*invocation
	kind store.BurstKind
	// isNew selects, among the claims that listOptions matches, those that nobody has acted on.
	listOptions kubeclient.ListOptions
	isNew       func(*karpenter.NodeClaim) bool
	// shouldList is false where a list would cost more than a single claim can gain.
	shouldList bool
}

func (v *invocation) newCreationBatcher() batcher {
	return batcher{
		invocation: v, kind: store.CreationBurst, shouldList: true,
		listOptions: kubeclient.ListOptions{LabelSelector: unreconciledSelector, Cached: true},
		isNew: func(claim *karpenter.NodeClaim) bool {
			return v.IsManaged(claim) && claim.IsUnreconciled() && !claim.IsDeleting()
		},
	}
}

// newDeletionBatcher lists every claim, because the API server cannot select by deletion, and uncached, because it acts on the result.
func (v *invocation) newDeletionBatcher(requestCount int) batcher {
	previous := v.handler.lastDeletionAt.Swap(new(v.Clock.Now()))
	return batcher{
		invocation: v, kind: store.DeletionBurst,
		shouldList: requestCount > 1 || (previous != nil && v.Clock.Since(*previous) < batchMaxDuration),
		isNew: func(claim *karpenter.NodeClaim) bool {
			return claim.HasFinalizer(wellknown.Finalizer) && claim.IsTerminationPending()
		},
	}
}

// run reconciles the requests alone or as the lease's holder, or leaves them to its holder.
func (b batcher) run(ctx context.Context, requests []claimRequest) {
	var lease *kubeclient.ConfigMapValue[v1alpha1.BurstLease]
	var leaseErr error
	parallel.RunTasks(
		func() { lease, leaseErr = store.ReadBurstLease(ctx, b.Kube, b.kind) },
		func() { requests = b.filterHandledRequests(ctx, requests) },
	)
	if len(requests) == 0 {
		return
	}
	if leaseErr == nil && b.Clock.Now().Before(lease.Value.Until) {
		b.reconcileBatch(ctx, b.deferNewClaims(requests))
		return
	}
	var newClaims []*karpenter.NodeClaim
	if leaseErr == nil && b.shouldList {
		newClaims = b.listNewClaims(ctx, nil)
	}
	switch {
	case len(newClaims) < minBurstSize:
		b.reconcileBatch(ctx, requests)
	case b.renewLease(ctx, lease, leaseDuration) != nil:
		b.reconcileBatch(ctx, b.deferNewClaims(requests))
	default:
		b.runAsHolder(ctx, lease, requests, newClaims)
	}
}

func (b batcher) runAsHolder(ctx context.Context, lease *kubeclient.ConfigMapValue[v1alpha1.BurstLease], requests []claimRequest, newClaims []*karpenter.NodeClaim) {
	seen := sets.New[string]()
	for _, request := range requests {
		seen.Insert(request.Name)
	}
	for {
		for _, claim := range newClaims {
			if !seen.Has(claim.Name) {
				seen.Insert(claim.Name)
				requests = append(requests, claimRequest{Request: reconcile.Request{Kind: reconcile.KindNodeClaim, Name: claim.Name}, listed: claim})
			}
		}
		b.reconcileBatch(ctx, requests)
		requests = nil
		newClaims = b.collectBatch(ctx, seen)
		if len(newClaims) == 0 || !b.hasTime() {
			break
		}
		if lease.Value.Until.Sub(b.Clock.Now()) < leaseDuration/2 && b.renewLease(ctx, lease, leaseDuration) != nil {
			return
		}
	}
	if err := b.renewLease(ctx, lease, 0); err != nil {
		b.Log.WarnContext(ctx, "failed to release the burst lease", "error", err)
	}
}

func (b batcher) renewLease(ctx context.Context, lease *kubeclient.ConfigMapValue[v1alpha1.BurstLease], duration time.Duration) error {
	lease.Value.Until = b.Clock.Now().Add(duration)
	return lease.Save(ctx)
}

// filterHandledRequests reads the claims, and drops the request for a deletion that has been acted on, and so has a timer.
func (b batcher) filterHandledRequests(ctx context.Context, requests []claimRequest) []claimRequest {
	requests, _ = parallel.Map(requests, func(request claimRequest) (claimRequest, error) {
		if request.listed == nil {
			request.listed, _ = b.Kube.NodeClaims.Get(ctx, request.Name) // loadClaim reads it again, and reports a failure.
		}
		return request, nil
	})
	return slices.DeleteFunc(requests, func(request claimRequest) bool {
		claim := request.listed
		return request.Deleted && request.ConditionsHash == "" && claim != nil && claim.IsDeleting() && !claim.IsTerminationPending()
	})
}

// collectBatch lists new claims until none appears for batchIdleTimeout or batchMaxDuration elapses.
func (b batcher) collectBatch(ctx context.Context, seen sets.Set[string]) []*karpenter.NodeClaim {
	startedAt := b.Clock.Now()
	claims := b.listNewClaims(ctx, seen)
	for previousCount := 0; len(claims) > previousCount && len(claims) < maxClaimsPerBatch && b.Clock.Since(startedAt) < batchMaxDuration; {
		b.handler.clock.Sleep(batchIdleTimeout)
		previousCount = len(claims)
		claims = b.listNewClaims(ctx, seen)
	}
	return claims
}

// listNewClaims returns the oldest first. A list error only prevents batching.
func (b batcher) listNewClaims(ctx context.Context, seen sets.Set[string]) []*karpenter.NodeClaim {
	var claims []*karpenter.NodeClaim
	_ = b.Kube.NodeClaims.ForEach(ctx, b.listOptions, func(claim *karpenter.NodeClaim) {
		if b.isNew(claim) && !seen.Has(claim.Name) {
			claims = append(claims, claim)
		}
	})
	slices.SortStableFunc(claims, func(x, y *karpenter.NodeClaim) int { return x.CreationTimestamp.Compare(y.CreationTimestamp) })
	return claims[:min(len(claims), maxClaimsPerBatch)]
}

// deferNewClaims returns the requests that the lease's holder will not handle. The others are retried, in case it misses them.
func (b batcher) deferNewClaims(requests []claimRequest) []claimRequest {
	var remaining []claimRequest
	for _, request := range requests {
		retry := cmp.Or(request.unnamed, &request.Request) // One message stands for all the claims that it found.
		if request.listed != nil && b.isNew(request.listed) && retry.RetryCount < maxRetries {
			b.work.AddRateLimited(*retry)
		} else {
			remaining = append(remaining, request)
		}
	}
	return remaining
}
