package faultinjection

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/lambda"
	"github.com/gpuclaim/gpuclaim/test/invariants"
)

// maxCallCount bounds the calls of a run. Only an infinite loop reaches it.
const maxCallCount = 20000

// maxSleepDuration is the longest sleep of a function that ignores the cancellation of its context.
const maxSleepDuration = 100 * time.Millisecond

// scheduler runs in the test's goroutine, and only while all other goroutines are blocked.
type scheduler struct {
	interceptor     interceptor
	running         []*invocation
	invocationCount int
	// delayedCalls have not been applied yet, although their callers have timed out or been killed.
	delayedCalls []*call
	// injectedAWSError, if set, is returned for the current AWS call, which is then not applied.
	injectedAWSError *gateway.Error
	// selectFault returns the fault for each call that runUntilIdle serves. If it is nil, no fault is injected.
	selectFault func(*call) fault
	// beforeCall, if set, is called before runUntilIdle serves a call. It may stall the caller.
	beforeCall func(*call)
}

// startInvocation runs delivery until its first calls block. The result is reported to the event source only if
// isOriginal is true, which it is not for a duplicate.
func (sim *simulation) startInvocation(delivery *lambda.Delivery, isOriginal bool) *invocation {
	sim.invocationCount++
	config := delivery.Function.Config
	started := &invocation{
		id: sim.invocationCount, function: config.LogicalID, done: make(chan struct{}), startIndex: len(sim.trace), startTime: time.Now(),
		deadline: time.Now().Add(time.Duration(config.Timeout) * time.Second), observedState: newObservedState(),
	}
	var ctx context.Context
	ctx, started.cancel = context.WithCancel(context.WithValue(context.Background(), invocationKey{}, started))
	sim.running = append(sim.running, started)
	sim.counters["invocations"]++
	sim.tracef("#%d starts: %s%s", started.id, config.LogicalID, formatMessageBodies(delivery))
	go func() {
		defer close(started.done)
		result := delivery.Invoke(ctx)
		started.result = result
		if isOriginal {
			delivery.Complete(result)
		}
		sim.recordViolations(invariants.CheckNoPanic(fmt.Sprint("invocation #", started.id), result.Err))
	}()
	sim.reapInvocations()
	return started
}

// formatMessageBodies returns the message bodies of delivery without the EventBridge envelope.
func formatMessageBodies(delivery *lambda.Delivery) string {
	var text strings.Builder
	for _, message := range delivery.Messages {
		_, detail, isEvent := strings.Cut(message.Body, `"detail":`)
		if !isEvent {
			detail = message.Body
		}
		text.WriteString(" " + detail)
	}
	return text.String()
}

// reapInvocations waits until all goroutines are blocked, and removes the finished invocations from running.
func (sim *simulation) reapInvocations() {
	synctest.Wait()
	sim.running = slices.DeleteFunc(sim.running, func(runningInvocation *invocation) bool {
		select {
		case <-runningInvocation.done:
			runningInvocation.cancel()
			sim.observeInvocationEnd(runningInvocation)
			return true
		default:
			return false
		}
	})
}

// killInvocation cancels target and fails its pending and future calls. The caller must then call reapInvocations.
func (sim *simulation) killInvocation(target *invocation) {
	target.isKilled.Store(true)
	target.cancel()
	for _, c := range sim.interceptor.takeCalls(func(c *call) bool { return c.caller == target }) {
		c.reply <- reply{err: errors.Join(errKilled, context.Canceled)}
	}
}

// listReadyCalls returns the pending calls of invocations that are not stalled, in deterministic order.
func (sim *simulation) listReadyCalls() []*call {
	now := time.Now()
	calls := slices.DeleteFunc(sim.interceptor.listPendingCalls(), func(c *call) bool { return now.Before(c.caller.stalledUntil) })
	slices.SortFunc(calls, (*call).compare)
	return calls
}

// stallInvocation delays next, and every other call of its invocation, by duration.
func (sim *simulation) stallInvocation(next *call, duration time.Duration) {
	next.caller.stalledUntil = time.Now().Add(duration)
	sim.counters["stalls"]++
	sim.tracef("#%d STALLS for %s before %s", next.caller.id, duration, next.formatName())
}

// advanceClock advances the clock by duration. Pods are created and bound on time even if no call is served.
func (sim *simulation) advanceClock(duration time.Duration) {
	end := time.Now().Add(duration)
	sim.runPodControllers()
	for {
		next := slices.MinFunc(append(sim.listControllerEventTimes(), end), time.Time.Compare)
		if next.Equal(end) {
			break
		}
		sim.advanceClockTo(next)
		sim.runPodControllers()
	}
	sim.advanceClockTo(end)
}

// advanceClockTo applies each delayed call just before its caller's deadline, and kills the invocations that reach theirs.
func (sim *simulation) advanceClockTo(end time.Time) {
	for len(sim.delayedCalls) > 0 {
		first := slices.MinFunc(sim.delayedCalls, func(a, b *call) int { return a.caller.deadline.Compare(b.caller.deadline) })
		if first.caller.deadline.After(end) {
			break
		}
		sim.sleepUntil(first.caller.deadline.Add(-time.Millisecond))
		sim.applyDelayedCall(first)
	}
	sim.sleepUntil(end)
	sim.ec2.FireDueTimers()
	sim.runKubelets()
}

func (sim *simulation) sleepUntil(end time.Time) {
	// running is sorted by deadline. Invocations are killed one at a time to keep their exit order deterministic.
	for len(sim.running) > 0 && !sim.running[0].deadline.After(end) {
		timedOut := sim.running[0]
		time.Sleep(time.Until(timedOut.deadline) - time.Nanosecond)
		sim.tracef("#%d times out", timedOut.id)
		sim.counters["function timeouts"]++
		sim.killInvocation(timedOut)
		sim.reapInvocations()
		if slices.Contains(sim.running, timedOut) {
			time.Sleep(maxSleepDuration)
			sim.reapInvocations()
		}
		if slices.Contains(sim.running, timedOut) {
			sim.recordViolation("invocation #%d did not return after its context was canceled", timedOut.id)
			break
		}
	}
	time.Sleep(time.Until(end))
	sim.reapInvocations()
}

// runUntilIdle delivers every event and message, and serves every call, until progress requires a clock advance.
func (sim *simulation) runUntilIdle() {
	for len(sim.violations) == 0 {
		sim.runPodControllers()
		if calls := sim.listReadyCalls(); len(calls) > 0 {
			if sim.beforeCall != nil {
				sim.beforeCall(calls[0])
			}
			if time.Now().Before(calls[0].caller.stalledUntil) {
				continue
			}
			injectedFault := noFault
			if sim.selectFault != nil {
				injectedFault = sim.selectFault(calls[0])
			}
			sim.serveCall(calls[0], injectedFault)
			continue
		}
		if sim.collectGarbage() {
			continue
		}
		for _, deliver := range sim.takeEvents() {
			deliver()
		}
		delivery := sim.TakeDelivery()
		if delivery == nil {
			return
		}
		sim.startInvocation(delivery, true)
	}
}

// startSweep fires every schedule once.
func (sim *simulation) startSweep() {
	for _, delivery := range sim.TakeScheduledDeliveries() {
		if delivery.Function.Config.LogicalID == environment.ProvisionFunction && !sim.hasProvisionSchedule {
			delivery.Drop()
			continue
		}
		sim.startInvocation(delivery, true)
	}
}

// buildReconcilePayload returns an SQS batch with one reconcile request for the named claim.
func buildReconcilePayload(claim string) []byte {
	return fmt.Appendf(nil, `{"Records":[{"messageId":"reconcile","body":%q}]}`, fmt.Sprintf(`{"kind":"nodeclaims","name":%q}`, claim))
}
