package deployment

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/gpuclaim/gpuclaim/test/fake/aws/lambda"
)

// Run delivers each message when it is due and fires the schedules, until ctx is cancelled. A scheduleInterval of 0
// uses the template's rates, and a negative value disables the schedules.
func (d *Deployment) Run(ctx context.Context, scheduleInterval time.Duration) {
	d.pollEventSources(ctx, ctx, scheduleInterval)
}

// StartPolling is like Run, but runs in the background. stop prevents new invocations and waits for the running ones.
func (d *Deployment) StartPolling(ctx context.Context, scheduleInterval time.Duration) (stop func()) {
	pollCtx, cancel := context.WithCancel(ctx)
	var waitGroup sync.WaitGroup
	waitGroup.Go(func() { d.pollEventSources(pollCtx, ctx, scheduleInterval) })
	return func() {
		cancel()
		waitGroup.Wait()
	}
}

func (d *Deployment) pollEventSources(pollCtx, invokeCtx context.Context, scheduleInterval time.Duration) {
	var waitGroup sync.WaitGroup
	defer waitGroup.Wait()
	for _, s := range d.schedules {
		if scheduleInterval >= 0 {
			waitGroup.Go(func() { d.runScheduleTicker(pollCtx, invokeCtx, s, cmp.Or(scheduleInterval, s.interval)) })
		}
	}
	d.Lambda.Poll(pollCtx, invokeCtx)
}

// runScheduleTicker allows invocations to overlap, as AWS does.
func (d *Deployment) runScheduleTicker(pollCtx, invokeCtx context.Context, s schedule, interval time.Duration) {
	var waitGroup sync.WaitGroup
	defer waitGroup.Wait()
	ticker := d.options.Clock.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C():
			waitGroup.Go(func() { d.newScheduledDelivery(s).Run(invokeCtx) })
		case <-pollCtx.Done():
			return
		}
	}
}

// RunDueDeliveries runs the due deliveries sequentially, and reports whether there were any. Messages that they send
// are delivered by the next call, so it terminates even if the functions requeue indefinitely.
func (d *Deployment) RunDueDeliveries(ctx context.Context) bool {
	var dueDeliveries []*lambda.Delivery
	for delivery := d.TakeDelivery(); delivery != nil; delivery = d.TakeDelivery() {
		dueDeliveries = append(dueDeliveries, delivery)
	}
	for _, delivery := range dueDeliveries {
		delivery.Run(ctx)
	}
	return len(dueDeliveries) > 0
}

// TakeDelivery removes one delivery that is due, or returns nil. Until the caller runs, drops or abandons
// it, it counts against its function's maximum concurrency.
func (d *Deployment) TakeDelivery() *lambda.Delivery { return d.Lambda.TakeDelivery() }

// GetNextDueTime returns the earliest time, possibly past, at which TakeDelivery may return a delivery. It ignores schedules.
func (d *Deployment) GetNextDueTime() (time.Time, bool) { return d.Lambda.NextDueTime() }

// IsIdle reports whether no delivery is in flight or due. Delayed messages may remain.
func (d *Deployment) IsIdle() bool { return d.Lambda.IsIdle() }

// TakeScheduledDeliveries fires each schedule once, and returns the deliveries for the caller to run.
func (d *Deployment) TakeScheduledDeliveries() []*lambda.Delivery {
	var deliveries []*lambda.Delivery
	for _, s := range d.schedules {
		deliveries = append(deliveries, d.newScheduledDelivery(s))
	}
	return deliveries
}

// RunFunctionSchedule fires only the schedules of the function with logicalID, and waits for it.
func (d *Deployment) RunFunctionSchedule(ctx context.Context, logicalID string) {
	for _, s := range d.schedules {
		if s.function.Config.LogicalID == logicalID {
			d.newScheduledDelivery(s).Run(ctx)
		}
	}
}

// RunSchedule fires each schedule once and waits for its function.
func (d *Deployment) RunSchedule(ctx context.Context) []lambda.Invocation {
	var invocations []lambda.Invocation
	for _, delivery := range d.TakeScheduledDeliveries() {
		invocations = append(invocations, delivery.Run(ctx))
	}
	return invocations
}
