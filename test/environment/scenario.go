package environment

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"
)

// T is the subset of testing.T that Scenario uses.
type T interface {
	require.TestingT
	Helper()
}

// Scenario wraps an Environment with methods that fail the test instead of returning errors.
type Scenario struct {
	*Environment
	// Log is the functions' output. Suite sets it.
	Log *LogBuffer

	t                 T
	ctx               context.Context
	allowedViolations []ViolationKind
}

// NewScenario binds e to the test t. Most tests get a Scenario from a Suite instead.
func NewScenario(ctx context.Context, t T, e *Environment) *Scenario {
	return &Scenario{Environment: e, t: t, ctx: ctx}
}

// RunUntilIdle calls Environment.RunUntilIdle, and fails the test on an error.
func (s *Scenario) RunUntilIdle() {
	s.t.Helper()
	require.NoError(s.t, s.Environment.RunUntilIdle(s.ctx))
}

// FlushEvents calls Environment.FlushEvents, and fails the test on an error.
func (s *Scenario) FlushEvents() {
	s.t.Helper()
	require.NoError(s.t, s.Environment.FlushEvents(s.ctx))
}

// AdvanceClock calls Environment.AdvanceClock, and fails the test on an error.
func (s *Scenario) AdvanceClock(duration time.Duration) {
	s.t.Helper()
	require.NoError(s.t, s.Environment.AdvanceClock(s.ctx, duration))
}

// AdvanceClockBySweeps calls Environment.AdvanceClockBySweeps, and fails the test on an error.
func (s *Scenario) AdvanceClockBySweeps(duration time.Duration) {
	s.t.Helper()
	require.NoError(s.t, s.Environment.AdvanceClockBySweeps(s.ctx, duration))
}

// AdvanceClockAndSweep calls Environment.AdvanceClockAndSweep, and fails the test on an error.
func (s *Scenario) AdvanceClockAndSweep(duration time.Duration) {
	s.t.Helper()
	require.NoError(s.t, s.Environment.AdvanceClockAndSweep(s.ctx, duration))
}

// StepClock calls Environment.StepClock, and fails the test on an error.
func (s *Scenario) StepClock(duration time.Duration) {
	s.t.Helper()
	require.NoError(s.t, s.Environment.StepClock(duration))
}

// RunSweep calls Environment.RunSweep, and fails the test on an error.
func (s *Scenario) RunSweep() {
	s.t.Helper()
	require.NoError(s.t, s.Environment.RunSweep(s.ctx))
}

// RunProvision fires only the schedule of provision, with RunUntilIdle before and after.
func (s *Scenario) RunProvision() {
	s.t.Helper()
	s.RunUntilIdle()
	s.RunFunctionSchedule(s.ctx, ProvisionFunction)
	s.RunUntilIdle()
}

// WaitUntil waits until predicate returns true. The timeout is 30 minutes on the fake clock, or 90 seconds on the real
// clock.
func (s *Scenario) WaitUntil(description string, predicate func() bool) {
	s.t.Helper()
	s.WaitUntilWithTimeout(s.getDefaultTimeout(), description, predicate)
}

// WaitUntilWithTimeout is WaitUntil with an explicit timeout.
func (s *Scenario) WaitUntilWithTimeout(timeout time.Duration, description string, predicate func() bool) {
	s.t.Helper()
	require.NoError(s.t, s.PollUntil(s.ctx, timeout, func() (bool, error) { return predicate(), nil }), "waiting until %s", description)
}

// AssertConsistently fails the test unless predicate returns true at every poll for duration.
func (s *Scenario) AssertConsistently(duration time.Duration, description string, predicate func() bool) {
	s.t.Helper()
	start := s.Clock.Now()
	err := s.PollUntil(s.ctx, duration, func() (bool, error) { return !predicate(), nil })
	if err == nil {
		err = fmt.Errorf("predicate returned false after %s", s.Clock.Since(start))
	} else if errors.Is(err, errTimeout) {
		return
	}
	require.NoError(s.t, err, "checking that %s", description)
}

// WaitForClaim waits until predicate accepts the named claim, and returns it. A missing claim is the zero Object.
func (s *Scenario) WaitForClaim(name, description string, predicate func(Object) bool) Object {
	s.t.Helper()
	var claim Object
	err := s.PollUntil(s.ctx, s.getDefaultTimeout(), func() (bool, error) {
		claim = s.GetClaim(name)
		return predicate(claim), nil
	})
	require.NoError(s.t, err, "waiting until claim %s %s: %s", name, description, claim)
	return claim
}

// WaitForCondition waits until a claim's condition is True.
func (s *Scenario) WaitForCondition(name, conditionType string) Object {
	s.t.Helper()
	return s.WaitForClaim(name, "is "+conditionType, func(claim Object) bool { return claim.IsConditionTrue(conditionType) })
}

// WaitForReason waits until the claim's condition of conditionType has the given reason.
func (s *Scenario) WaitForReason(name, conditionType, reason string) Object {
	s.t.Helper()
	return s.WaitForClaim(name, "has reason "+reason+" for "+conditionType, func(claim Object) bool {
		return claim.GetCondition(conditionType).Reason == reason
	})
}

// WaitForDeletion waits until a claim does not exist.
func (s *Scenario) WaitForDeletion(name string) {
	s.t.Helper()
	s.WaitForClaim(name, "is deleted", func(claim Object) bool { return !claim.Exists() })
}

// WaitForInstanceState waits until the instance has the given EC2 state.
func (s *Scenario) WaitForInstanceState(instanceID, state string) {
	s.t.Helper()
	s.WaitUntil(instanceID+" is "+state, func() bool { return s.GetInstance(instanceID).State == state })
}
