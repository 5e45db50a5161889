package faultinjection

import (
	"flag"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// testCase is a user action and its expected result. The fault matrix injects a fault into each call that follows the
// action.
type testCase struct {
	hasCapacityBlock bool
	instanceLimit    int
	// setup runs without faults. afterFault runs after action, as soon as the functions are idle.
	setup, action, afterFault func(*simulation)
	expected                  expectedState
	// hasMultipleOutcomes means that the instance counts depend on the fault, so only the invariants and expected.ready
	// are checked.
	hasMultipleOutcomes bool
	// isTarget, if set, selects the calls that get a fault. checkResult, if set, runs after convergence.
	isTarget    func(*call) bool
	checkResult func(*simulation)
	// sample selects the runs of the matrix, unless the flag -all-faults is set.
	sample sample
}

// sample selects every interval-th run, from offset. Its zero value selects every run.
type sample struct{ interval, offset int }

var injectsAllFaults = flag.Bool("all-faults", false, "run the whole matrix of the test cases that are sampled by default")

func (s sample) includesRun(runIndex int) bool {
	return *injectsAllFaults || s.interval == 0 || runIndex%s.interval == s.offset%s.interval
}

// expectedState counts Ready claims, and launched, terminated and released instances.
type expectedState struct{ ready, launched, terminated, released int }

func (sim *simulation) getFinalState() expectedState {
	actual := expectedState{ready: sim.countClaims(func(claim *claimHistory) bool { return claim.instanceID != "" })}
	for _, instance := range sim.ec2.Instances() {
		if instance.LaunchedBy != "" {
			actual.launched++
		}
		if instance.IsTerminatingOrTerminated() {
			actual.terminated++
		} else if instance.Tags[environment.TagLinkable] != "" && instance.Tags[environment.TagCluster] == "" {
			actual.released++
		}
	}
	return actual
}

func newCreateAction(count int, options ...environment.ClaimOption) func(*simulation) {
	return func(sim *simulation) {
		for _, name := range []string{"a", "b", "c"}[:count] {
			sim.createClaim(name, options...)
		}
	}
}

func newRestoreAction(restore func(*simulation, *claimHistory)) func(*simulation) {
	return func(sim *simulation) {
		deletedClaim := sim.getClaimHistory("a")
		sim.forceDeleteClaim("a")
		sim.runUntilIdle()
		restore(sim, deletedClaim)
	}
}

func listTestCases() map[string]testCase {
	deleteAction := func(sim *simulation) { sim.deleteClaim("a") }
	forceDeleteAction := func(sim *simulation) { sim.forceDeleteClaim("a") }
	linkAction := func(sim *simulation) {
		sim.createClaim("a", environment.WithLinkTarget(sim.seedLinkableInstance(ec2.Stopped).ProviderID()))
	}
	createClaimWithPod := func(sim *simulation) {
		sim.createClaim("a")
		sim.runUntilConverged()
		sim.runPod(sim.kube.List("nodes")[0], podSpec{})
	}
	testCases := map[string]testCase{
		"launch":                           {action: newCreateAction(1), expected: expectedState{ready: 1, launched: 1}},
		"launch, with concurrent deletion": {action: newCreateAction(1), afterFault: deleteAction, hasMultipleOutcomes: true},
		"shared launch":                    {action: newCreateAction(3), expected: expectedState{ready: 3, launched: 3}},
		"gang":                             {action: newCreateAction(2, environment.WithGang("pair", 2)), expected: expectedState{ready: 2, launched: 2}},
		"partial gang launch in a Capacity Block": {
			hasCapacityBlock: true, setup: func(sim *simulation) { sim.contendForReservation = true },
			action: newCreateAction(3, environment.WithGang("trio", 3), withCapacityBlock(), environment.WithRetainPolicy()), expected: expectedState{launched: 2, terminated: 2},
		},
		"link, with concurrent deletion": {action: linkAction, afterFault: deleteAction, hasMultipleOutcomes: true},
		"link":                           {action: linkAction, expected: expectedState{ready: 1}},
		"release":                        {setup: newCreateAction(1, environment.WithRetainPolicy()), action: deleteAction, expected: expectedState{launched: 1, released: 1}},
		"restore":                        {setup: createClaimWithPod, action: newRestoreAction((*simulation).restoreClaim), expected: expectedState{ready: 1, launched: 1}},
		"restore with status":            {setup: createClaimWithPod, action: newRestoreAction((*simulation).restoreClaimWithStatus), expected: expectedState{ready: 1, launched: 1}},
		"drain":                          {setup: createClaimWithPod, action: deleteAction, expected: expectedState{launched: 1, terminated: 1}},
		"termination":                    {setup: newCreateAction(1), action: deleteAction, expected: expectedState{launched: 1, terminated: 1}},
		"sweep":                          {setup: newCreateAction(2), action: withDroppedEvents(forceDeleteAction), expected: expectedState{ready: 1, launched: 2, terminated: 1}},
		"sweep of an orphan with a pod":  {setup: createClaimWithPod, action: withDroppedEvents(forceDeleteAction), expected: expectedState{launched: 1, terminated: 1}},
		"sweep of a copy of a claim's instance": {
			setup: newCreateAction(1), action: withDroppedEvents(func(sim *simulation) { sim.copyInstance(sim.ec2.Instances()[1]) }),
			expected: expectedState{ready: 1, launched: 1, terminated: 1},
		},
		"sweep of a retained instance": {setup: newCreateAction(1, environment.WithRetainPolicy()), action: withDroppedEvents(forceDeleteAction), expected: expectedState{launched: 1, released: 1}},
	}
	maps.Copy(testCases, listPoolCases())
	maps.Copy(testCases, listSafeguardCases())
	maps.Copy(testCases, listProvisioningCases())
	maps.Copy(testCases, listGangCases())
	return testCases
}

// withDroppedEvents returns an action that runs action, discards its events, and starts a sweep.
func withDroppedEvents(action func(*simulation)) func(*simulation) {
	return func(sim *simulation) {
		action(sim)
		sim.takeEvents()
		sim.startSweep()
	}
}

func (tc testCase) runSetup(sim *simulation) {
	sim.createClass(tc.hasCapacityBlock, tc.instanceLimit)
	sim.seedInstance(ec2.Instance{Tags: sim.newForeignTags()[0]})
	if tc.setup != nil {
		tc.setup(sim)
		sim.runUntilConverged()
	}
	// With eventually consistent reads, a retry cannot find its instance through DescribeInstances.
	sim.ec2.Configure(func(settings *ec2.Settings) {
		settings.InstanceLag = 2 * time.Second
		settings.TagLag = 2 * time.Second
	})
}

// runCase runs the action, injects injectedFault into the call at callIndex, and returns the calls that were served.
func (tc testCase) runCase(sim *simulation, callIndex int, injectedFault fault) (calls []*call) {
	sim.selectFault = func(c *call) fault {
		calls = append(calls, c)
		if len(calls) == callIndex+1 {
			return injectedFault
		}
		return noFault
	}
	tc.action(sim)
	if tc.afterFault != nil {
		sim.runUntilIdle()
		tc.afterFault(sim)
	}
	tc.checkFinalState(sim)
	sim.selectFault = nil
	return calls
}

func (tc testCase) checkFinalState(sim *simulation) {
	sim.runUntilConverged()
	if tc.checkResult != nil {
		tc.checkResult(sim)
	}
	sim.checkProvisioningHistory()
	actual := sim.getFinalState()
	if tc.hasMultipleOutcomes {
		actual = expectedState{ready: actual.ready}
	}
	if actual != tc.expected && len(sim.violations) == 0 {
		sim.recordViolation("the final state is %+v, expected %+v", actual, tc.expected)
	}
}

func requireNoViolations(t *testing.T, sim *simulation) {
	t.Helper()
	if len(sim.violations) > 0 {
		t.Fatal("\n" + strings.Join(sim.trace, "\n"))
	}
}

func TestCasesConvergeWithDroppedOrDuplicatedEvents(t *testing.T) {
	fixture := newSharedFixture(t)
	for name, test := range listTestCases() {
		t.Run(name, func(t *testing.T) {
			for _, deliveryCount := range []int{0, 3} {
				requireNoViolations(t, runSimulation(t, fixture, func(sim *simulation) {
					test.runSetup(sim)
					sim.eventDeliveryCount = deliveryCount
					test.runCase(sim, 0, noFault)
				}))
			}
		})
	}
}

func TestCasesConvergeAfterFaultAtEveryCall(t *testing.T) {
	fixture := newSharedFixture(t)
	for name, test := range listTestCases() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var calls []*call
			requireNoViolations(t, runSimulation(t, fixture, func(sim *simulation) {
				test.runSetup(sim)
				calls = test.runCase(sim, 0, noFault)
				sim.checkStaleRecordsDeleted()
			}))
			require.True(t, slices.ContainsFunc(calls, func(c *call) bool { return !c.isRead() }))

			simulationCount, runIndex := 0, -1
			for callIndex, recorded := range calls {
				if test.isTarget != nil && !test.isTarget(recorded) {
					continue
				}
				injectedFaults := []fault{killBefore, killAfter, dropResponse, delayRequest}
				if recorded.isRead() { // A read has no effect, so killBefore and killAfter are equivalent.
					injectedFaults = []fault{killAfter, dropResponse}
				}
				for _, injectedFault := range injectedFaults {
					runIndex++
					if !test.sample.includesRun(runIndex) {
						continue
					}
					simulationCount++
					requireNoViolations(t, runSimulation(t, fixture, func(sim *simulation) {
						test.runSetup(sim)
						assert.Equal(t, recorded.name, test.runCase(sim, callIndex, injectedFault)[callIndex].name, "the fault was injected into a different call")
					}))
				}
			}
			t.Logf("%d calls, %d of %d runs", len(calls), simulationCount, runIndex+1)
		})
	}
}
