package faultinjection

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// runWithSweeps runs without faults for duration, with a scheduled pass every minute.
func (sim *simulation) runWithSweeps(duration time.Duration) {
	for end := time.Now().Add(duration); time.Now().Before(end) && len(sim.violations) == 0; sim.advanceClock(time.Minute) {
		sim.startSweep()
		sim.finishInvocations()
	}
}

// newSlowGangCase has a gang whose Nodes stay empty for longer than those of a pod by itself would be kept.
func newSlowGangCase(source workloads.Source, creationDelay, bindingDelay time.Duration) testCase {
	spec := newGangSpec(source, 2)
	spec.creationDelay = creationDelay
	spec.bindingDelay = bindingDelay
	return testCase{
		setup: newWorkloadSetup(0, primaryPool), expected: expectedState{ready: 2, launched: 2},
		checkResult: newRunningGangCheck(defaultType, ""),
		action: func(sim *simulation) {
			sim.createGangWorkload(spec)
			sim.runWithSweeps(creationDelay + bindingDelay)
		},
	}
}

// newUnrecordedLaunchCase injects injectedFault into the first call with the prefix after the launch that ends a stock-out.
func newUnrecordedLaunchCase(source workloads.Source, callPrefix string, injectedFault fault) testCase {
	test := newStockOutCase(source)
	waitForCapacity := test.action
	test.action = func(sim *simulation) {
		waitForCapacity(sim)
		sim.selectFault = func(c *call) fault {
			if len(sim.launches) == 0 || !strings.HasPrefix(c.name, callPrefix) {
				return noFault
			}
			sim.selectFault = nil
			return injectedFault
		}
		sim.runUntilResolved(func() []string {
			if sim.selectFault != nil {
				return []string{"no call after a launch has the prefix " + callPrefix}
			}
			return nil
		})
		sim.advanceClock(bootDuration)
		sim.startProvision()
	}
	return test
}

func TestGangRacesPreserveInvariants(t *testing.T) {
	runCasesWithoutFaults(t, map[string]testCase{
		"Nodes are kept for a gang that binds late":         newSlowGangCase(workloads.Volcano, 0, 8*time.Minute),
		"a Node is kept for a member that is created late":  newSlowGangCase(workloads.LeaderWorkerSet, 8*time.Minute, 0),
		"Nodes are kept for a request whose pods come late": newSlowGangCase(workloads.ProvisioningRequest, 8*time.Minute, 0),

		"a claim that still shows a stock-out is kept once its siblings have launched": newUnrecordedLaunchCase(
			workloads.ProvisioningRequest, "PATCH nodeclaims", dropRequest),
		"claims are kept if the members bind before the launch is recorded": newUnrecordedLaunchCase(
			workloads.Label, "PATCH gpufleetrequests", killBefore),
		"nothing is launched for a part of a gang whose bound member has lost its Node": {
			setup: func(sim *simulation) {
				sim.applyDynamicPool(primaryPool)
				sim.createGangWorkload(newGangSpec(workloads.Label, 2))
			},
			action: func(sim *simulation) {
				for _, id := range sim.launches[0].instanceIDs {
					require.NoError(sim.t, sim.ec2.TerminateInstance(id, "Client.UserInitiatedShutdown"))
				}
				sim.runUntilIdle()
				sim.startProvision()
				sim.runUntilIdle()
				sim.mustSendRequest(kubeletUser, http.MethodDelete, podsPath+"/train-0", []byte(`{"gracePeriodSeconds":0}`))
				sim.runUntilIdle()
			},
			expected: expectedState{ready: 2, launched: 4, terminated: 2}, checkResult: newRunningGangCheck(defaultType, ""),
		},
	})
}

// Each case corrupts the writes of provision while no zone has capacity for a request.
func TestCheckerReportsCorruptedGangWrites(t *testing.T) {
	const statusCall = "PATCH provisioningrequests"
	setCondition := func(conditionType string) string {
		return fmt.Sprintf(`{"status":{"conditions":[{"type":%q,"status":"True"}]}}`, conditionType)
	}
	fixture := newSharedFixture(t)
	for _, test := range []struct{ expected, callPrefix, patch string }{
		{"partial gang", "POST nodeclaims", `{"metadata":{"labels":{"gpuclaim.dev/gang":null},"annotations":{"gpuclaim.dev/gang-size":null}}}`},
		{"is Provisioned, but its Ready Nodes hold 0 of 4", statusCall, setCondition("Provisioned")},
		{"has Failed=True, although a pool can serve it", statusCall, setCondition("Failed")},
	} {
		t.Run(test.expected, func(t *testing.T) {
			sim := runSimulation(t, fixture, func(sim *simulation) {
				testCase{setup: newWorkloadSetup(0, primaryPool)}.runSetup(sim)
				sim.beforeCall = func(c *call) {
					if c.isProvisionCall(test.callPrefix) {
						var err error
						c.body, err = jsonpatch.MergePatch(c.body, []byte(test.patch))
						require.NoError(sim.t, err)
					}
				}
				sim.ec2.SetCapacity(ec2.Pool{}, 3)
				sim.waitForStockOut(sim.createGangWorkload(newGangSpec(workloads.ProvisioningRequest, 4)))
			})
			requireViolation(t, sim, test.expected)
		})
	}
}

// The documentation lists this deadlock as not prevented: only an eviction could resolve it.
func TestCheckerReportsDeadlockCausedByAPodByPodScheduler(t *testing.T) {
	sim := runSimulation(t, newSharedFixture(t), func(sim *simulation) {
		limitedPool := primaryPool
		limitedPool.nodeLimit = 2
		testCase{setup: newWorkloadSetup(0, limitedPool)}.runSetup(sim)
		running := sim.createGangWorkload(newGangSpec(workloads.Label, 2))
		sim.runUntilConverged()
		sim.createGangWorkload(gangSpec{name: "other", source: workloads.Label, size: 2, shape: oneGPUShape})
		sim.runUntilConverged()
		require.Empty(t, sim.violations)
		sim.deletePods(running.members[0])
		sim.runUntilConverged()
	})
	requireViolation(t, sim, "deadlock: gangs train and other each hold a part")
}

func requireViolation(t *testing.T, sim *simulation, expected string) {
	t.Helper()
	isExpected := func(violation string) bool { return strings.Contains(violation, expected) }
	require.True(t, slices.ContainsFunc(sim.violations, isExpected), strings.Join(sim.trace, "\n"))
}
