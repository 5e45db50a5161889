package environment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

const (
	// maxIterations bounds RunUntilIdle. Only an infinite reconcile loop reaches it.
	maxIterations = 2000
	pollInterval  = 20 * time.Millisecond
	// maxSweepInterval is the longest time between two sweeps that the functions do not treat as an outage.
	maxSweepInterval = 2 * time.Minute
)

var (
	errRealClock = errors.New("advancing the clock requires Options.FakeClock")
	errTimeout   = errors.New("timed out")
)

// fakeClockState is the state of an Environment with Options.FakeClock.
type fakeClockState struct {
	clock            *clocktesting.FakeClock
	scheduleInterval time.Duration
	// nextSweepTime is the time of the next scheduled sweep, or zero if the schedule is disabled.
	nextSweepTime time.Time

	// progress is the result of the node simulator's latest step, and the counts are those from before that step.
	progress                kubelet.SyncResult
	writeCount, changeCount int
}

func newFakeClockState(clock *clocktesting.FakeClock, scheduleInterval time.Duration) *fakeClockState {
	s := &fakeClockState{clock: clock, scheduleInterval: cmp.Or(scheduleInterval, time.Minute)}
	s.restartSchedule()
	return s
}

func (s *fakeClockState) restartSchedule() {
	if s.scheduleInterval > 0 {
		s.nextSweepTime = s.clock.Now().Add(s.scheduleInterval)
	}
}

func (s *fakeClockState) isDue(due time.Time) bool { return !due.IsZero() && !due.After(s.clock.Now()) }

// RunUntilIdle runs until no delivery is due and no audit record is in flight. It does not advance the fake clock. With
// the real clock it waits until the functions are idle; the node simulator may still be active.
func (e *Environment) RunUntilIdle(ctx context.Context) error {
	if e.fakeClock == nil {
		return e.PollUntil(ctx, e.getDefaultTimeout(), func() (bool, error) {
			wasIdle := e.IsIdle()
			err := e.FlushEvents(ctx)
			return wasIdle && e.IsIdle(), err
		})
	}
	for range maxIterations {
		if err := e.FlushEvents(ctx); err != nil {
			return err
		}
		delivered := e.RunDueDeliveries(ctx)
		hasChanged, err := e.stepNodes(ctx)
		if err != nil || (!delivered && !hasChanged) {
			return err
		}
	}
	return fmt.Errorf("not idle after maxIterations=%d without a clock advance, which indicates a reconcile loop", maxIterations)
}

// stepNodes steps the node simulator. It skips the step and its list calls if nothing has changed, which is true for
// most of a long AdvanceClock.
func (e *Environment) stepNodes(ctx context.Context) (hasChanged bool, err error) {
	last := e.fakeClock
	writeCount := e.Cluster.WriteCount()
	changeCount := e.Nodes.ChangeCount()
	unchanged := !last.progress.HasWritten && !last.isDue(last.progress.NextDueTime) && writeCount == last.writeCount && changeCount == last.changeCount
	if unchanged || e.options.NoNodes {
		return false, nil
	}
	last.writeCount = writeCount
	last.changeCount = changeCount
	last.progress, err = e.Nodes.Step(ctx)
	return last.progress.HasWritten, err
}

// AdvanceClock advances the fake clock by duration, and runs until idle at each delayed message, EC2 event and
// scheduled sweep.
func (e *Environment) AdvanceClock(ctx context.Context, duration time.Duration) error {
	if e.fakeClock == nil {
		return errRealClock
	}
	_, err := e.advanceUntil(ctx, duration, func() (bool, error) { return false, nil })
	return err
}

func (e *Environment) advanceUntil(ctx context.Context, timeout time.Duration, predicate func() (bool, error)) (bool, error) {
	end := e.Clock.Now().Add(timeout)
	for {
		if err := e.RunUntilIdle(ctx); err != nil {
			return false, err
		}
		if e.fakeClock.isDue(e.fakeClock.nextSweepTime) {
			e.fakeClock.restartSchedule()
			if err := e.RunSweep(ctx); err != nil {
				return false, err
			}
		}
		ok, err := predicate()
		if ok || err != nil || e.fakeClock.isDue(end) {
			return ok, err
		}
		e.moveToNextEvent(end)
	}
}

func (e *Environment) moveToNextEvent(deadline time.Time) {
	messageDueTime, _ := e.GetNextDueTime()
	for _, due := range []time.Time{messageDueTime, e.fakeClock.nextSweepTime, e.fakeClock.progress.NextDueTime} {
		if due.After(e.Clock.Now()) && due.Before(deadline) {
			deadline = due
		}
	}
	// The EC2 simulator does not expose the time of its next state change, so poll it every second.
	eventCount := e.history.getEventCount()
	for !e.fakeClock.isDue(deadline) && eventCount == e.history.getEventCount() {
		e.fakeClock.clock.Step(min(time.Second, deadline.Sub(e.Clock.Now())))
		e.EC2.FireDueTimers()
	}
}

// AdvanceClockBySweeps advances the clock in steps of at most maxSweepInterval. It is faster than AdvanceClock. Unlike
// one long AdvanceClockAndSweep it leaves no gap in the sweep's heartbeat, so duration counts towards deadlines.
func (e *Environment) AdvanceClockBySweeps(ctx context.Context, duration time.Duration) error {
	for remaining := duration; remaining > 0; remaining -= maxSweepInterval {
		if err := e.AdvanceClockAndSweep(ctx, min(remaining, maxSweepInterval)); err != nil {
			return err
		}
	}
	return nil
}

// AdvanceClockAndSweep advances the clock in one step, then delivers overdue messages and runs one sweep. The functions
// treat a duration over maxSweepInterval as an outage.
func (e *Environment) AdvanceClockAndSweep(ctx context.Context, duration time.Duration) error {
	if err := e.RunUntilIdle(ctx); err != nil {
		return err
	}
	if err := e.StepClock(duration); err != nil {
		return err
	}
	e.fakeClock.restartSchedule()
	return e.RunSweep(ctx)
}

// StepClock advances the fake clock and runs nothing. A hook may call it during an invocation.
func (e *Environment) StepClock(duration time.Duration) error {
	if e.fakeClock == nil {
		return errRealClock
	}
	e.fakeClock.clock.Step(duration)
	return nil
}

// RunSweep fires the schedules of provision and sweep once, with RunUntilIdle before and after.
func (e *Environment) RunSweep(ctx context.Context) error {
	if err := e.RunUntilIdle(ctx); err != nil {
		return err
	}
	e.RunSchedule(ctx)
	return e.RunUntilIdle(ctx)
}

// PollUntil waits until predicate returns true or an error, or timeout elapses on Clock. It advances a fake clock.
func (e *Environment) PollUntil(ctx context.Context, timeout time.Duration, predicate func() (bool, error)) error {
	var ok bool
	var err error
	if e.fakeClock != nil {
		ok, err = e.advanceUntil(ctx, timeout, predicate)
	} else {
		end := time.Now().Add(timeout)
		err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
			ok, err = predicate()
			return ok || time.Now().After(end), err
		})
	}
	if err == nil && !ok {
		return fmt.Errorf("%w after %s", errTimeout, timeout)
	}
	return err
}

// getDefaultTimeout returns the timeout of waits that take none. With the real clock it exceeds the schedule interval.
func (e *Environment) getDefaultTimeout() time.Duration {
	if e.fakeClock != nil {
		return 30 * time.Minute
	}
	return 90 * time.Second
}
