// Package reconciler is the reconcile function. It maps queue messages to objects, runs their controllers, and
// queues what has to happen later.
package reconciler

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	lambdaevents "github.com/aws/aws-lambda-go/events"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/clients/eventbus"
	"github.com/gpuclaim/gpuclaim/internal/clients/lambdaenv"
	"github.com/gpuclaim/gpuclaim/internal/clients/queue"
	"github.com/gpuclaim/gpuclaim/internal/handlers/operator"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// Handler is the reconcile function.
type Handler struct {
	connector *operator.Connector
	queue     *queue.Queue
	bus       *eventbus.Bus
	clock     lambdaenv.Clock
	log       *slog.Logger
	// lastDeletionAt is when this process last got a claim's deletion. It only helps to detect a burst.
	lastDeletionAt atomic.Pointer[time.Time]
}

// New makes no call.
func New(runtime lambdaenv.Runtime) *Handler {
	return &Handler{connector: operator.NewConnector(runtime), queue: runtime.NewQueue(), bus: runtime.NewBus(), clock: runtime.Clock, log: runtime.NewLogger()}
}

// Handle reports a message as failed only if its follow-ups could not be queued. SQS then delivers it again.
func (h *Handler) Handle(ctx context.Context, batch lambdaevents.SQSEvent) (lambdaevents.SQSEventResponse, error) {
	return h.queue.HandleBatch(ctx, h.log, batch, func(requests []reconcile.Request) error { return h.handleRequests(ctx, requests) }), nil
}

func (h *Handler) handleRequests(ctx context.Context, requests []reconcile.Request) error {
	if len(requests) == 0 {
		return nil
	}
	work := newWorkQueue(h.clock)
	dependencies, err := h.connector.Connect(ctx, operator.ClusterMaxAge)
	// SQS delivers a failed batch again after a minute, which is too late for an interruption.
	if err != nil && areInterruptions(requests) {
		h.log.ErrorContext(ctx, "reconcile failed", "error", err)
		trackInterruptions(work, requests)
		for _, request := range requests {
			work.AddRateLimited(request)
		}
		return h.queue.Send(ctx, work.Drain()...)
	}
	if err != nil {
		return err
	}
	current := &invocation{Dependencies: dependencies, handler: h, work: work, deadline: h.clock.Now().Add(getTimeLimit(ctx))}
	current.run(ctx, requests)
	err = h.queue.Send(ctx, work.Drain()...)
	dependencies.Events.Flush(ctx, dependencies.Kube, h.bus, dependencies.Clock.Now())
	return err
}

// getTimeLimit is how long new work is started. The rest of the function's timeout is for the calls in flight.
func getTimeLimit(ctx context.Context) time.Duration {
	remaining := v1alpha1.FunctionTimeout
	if deadline, ok := ctx.Deadline(); ok {
		remaining = min(remaining, time.Until(deadline))
	}
	return remaining / 3
}
