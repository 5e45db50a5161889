package kubeclient

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// WaitForCommit polls briefly for the write that admission announced in request, and reports whether it is persisted.
func (r Resource[T, P]) WaitForCommit(ctx context.Context, request reconcile.Request) bool {
	pollBackoff := wait.Backoff{Duration: time.Millisecond, Factor: 1.5, Steps: 8}
	err := wait.ExponentialBackoffWithContext(ctx, pollBackoff, func(ctx context.Context) (bool, error) {
		object, err := r.Get(ctx, request.Name)
		switch {
		case err != nil:
			return false, err
		case object == nil:
			return request.PreviousResourceVersion != "", nil
		case request.Deleted:
			return P(object).GetObjectMeta().IsDeleting(), nil
		}
		return P(object).GetObjectMeta().ResourceVersion != request.PreviousResourceVersion, nil
	})
	return err == nil
}
