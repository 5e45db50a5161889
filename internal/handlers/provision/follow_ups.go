package provision

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	provisioner "github.com/gpuclaim/gpuclaim/internal/controllers/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// maxRetries bounds the retries of a failed pass, because Lambda's loop detection is off. The schedule continues from there.
const maxRetries = 5

// listFollowUps returns the requests for the changed claims, and for a retry or a timer.
func (h *Handler) listFollowUps(received []reconcile.Request, outcome provisioner.Outcome, passErr error) []reconcile.DelayedRequest {
	var next []reconcile.DelayedRequest
	for _, request := range outcome.Requests {
		next = append(next, reconcile.DelayedRequest{Request: request})
	}
	if passErr != nil {
		next = append(next, listRetries(received)...)
	}
	if delay, isNeeded := h.reserveTimer(outcome.RequeueAt); isNeeded {
		next = append(next, reconcile.DelayedRequest{Request: reconcile.Request{Kind: reconcile.KindPod}, Delay: delay})
	}
	return next
}

// reserveTimer returns the delay of a timer for dueAt, unless the schedule or an earlier timer of this process comes first.
// Every pass computes the same dueAt, so their timers would otherwise accumulate.
func (h *Handler) reserveTimer(dueAt time.Time) (delay time.Duration, isNeeded bool) {
	now := h.runtime.Clock.Now()
	delay = max(dueAt.Sub(now), time.Second)
	previous := h.timerDueAt.Load()
	if dueAt.IsZero() || delay >= reconcile.MaxTimerDelay || (previous != nil && previous.After(now) && !previous.After(dueAt)) {
		return 0, false
	}
	h.timerDueAt.Store(&dueAt)
	return delay, true
}

// listRetries returns one request for each Node that was named, and at least one.
func listRetries(received []reconcile.Request) []reconcile.DelayedRequest {
	retryCount := maxRetries
	nodeNames := sets.New[string]()
	for _, request := range received {
		retryCount = min(retryCount, request.RetryCount)
		nodeNames.Insert(request.NodeName)
	}
	if len(received) == 0 {
		retryCount = 0
		nodeNames.Insert("")
	}
	if retryCount >= maxRetries {
		return nil
	}
	var retries []reconcile.DelayedRequest
	for _, nodeName := range sets.List(nodeNames) {
		retries = append(retries, reconcile.DelayedRequest{
			Request: reconcile.Request{Kind: reconcile.KindPod, NodeName: nodeName, RetryCount: retryCount + 1},
			Delay:   reconcile.ComputeBackoff(time.Second, reconcile.MaxTimerDelay, retryCount),
		})
	}
	return retries
}
