package faultinjection

import (
	"strings"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
)

// runFor runs without faults for duration, in steps that are shorter than any delay of the functions.
func (sim *simulation) runFor(duration time.Duration) {
	for end := time.Now().Add(duration); time.Now().Before(end) && len(sim.violations) == 0; sim.advanceClock(100 * time.Millisecond) {
		sim.runUntilIdle()
	}
}

// stallProvisionCall runs until idle, and stalls the first call of provision whose name has the prefix.
func (sim *simulation) stallProvisionCall(prefix string, duration time.Duration) {
	sim.runBeforeProvisionCall(prefix, func(c *call) { sim.stallInvocation(c, duration) })
	sim.runUntilIdle()
	require.Nil(sim.t, sim.beforeCall, "no call of provision has the prefix %q", prefix)
}

// checkPodKeepsItsClaim requires a running pod of cpuOnlyShape, and that no claim is being deleted.
func checkPodKeepsItsClaim(sim *simulation) {
	newRunningPodsCheck(cpuOnlyShape)(sim)
	if sim.countClaims(func(claim *claimHistory) bool { return claim.object.IsDeleting() }) > 0 {
		sim.recordViolation("the claim of a Node with a running pod is being deleted")
	}
}

// raceTwoPlanners makes two planners choose different pools for the pods that are about to be created. The first writes
// the plan after the second.
func raceTwoPlanners(sim *simulation, beforeCall func(*call)) {
	sim.stallProvisionCall("PATCH configmaps/plan", 500*time.Millisecond)
	sim.advanceClock(time.Millisecond) // At one instant, both would give a gang's launch one name, and it would not launch twice.
	sim.beforeCall = beforeCall
	sim.applyDynamicPool(dynamicPoolManifest{name: secondaryPoolName, types: []string{alternateType}, weight: 100})
	sim.startProvision()
	sim.runFor(time.Second)
}

// setUpEmptyPlan creates primaryPool, and runs a pod to completion so that the plan exists.
func setUpEmptyPlan(sim *simulation) {
	newWorkloadSetup(1, primaryPool)(sim)
	sim.runUntilConverged()
	sim.scaleWorkload(oneGPUShape, 0)
}

// setUpFullLargeNode fills a Node of largeType with a pod of twoGPUShape and two of slowShutdownShape, and waits until it
// is no longer new.
func setUpFullLargeNode(sim *simulation) {
	sim.applyDynamicPool(dynamicPoolManifest{name: primaryPoolName, types: []string{largeType}})
	sim.scaleWorkload(twoGPUShape, 1)
	sim.scaleWorkload(slowShutdownShape, 2)
	sim.convergeProvisioning()
	sim.delayBindings(10 * time.Second)
}

func TestProvisioningRacesPreserveInvariants(t *testing.T) {
	oneNode := expectedState{ready: 1, launched: 1}
	runCasesWithoutFaults(t, map[string]testCase{
		"the planner that writes the plan second launches nothing": {
			setup: setUpEmptyPlan,
			action: func(sim *simulation) {
				sim.scaleWorkload(oneGPUShape, 1)
				raceTwoPlanners(sim, nil)
			},
			expected: expectedState{ready: 1, launched: 2, terminated: 1},
		},
		"a claim that is created after its withdrawal is not launched": {
			setup: newWorkloadSetup(0, primaryPool),
			action: func(sim *simulation) {
				sim.scaleWorkload(oneGPUShape, 1)
				sim.stallProvisionCall("POST nodeclaims", 5*time.Second)
				sim.scaleWorkload(oneGPUShape, 0)
				sim.runFor(6 * time.Second)
			},
		},
		"nothing is launched for a pod that is about to replace a terminated pod": {
			setup: setUpFullLargeNode, expected: oneNode,
			action: func(sim *simulation) {
				sim.scaleWorkload(slowShutdownShape, 1)
				sim.runUntilIdle()
				sim.scaleWorkload(slowShutdownShape, 2)
				sim.runFor(35 * time.Second)
			},
		},
		"nothing is launched for a pod that is about to replace a completed pod": {
			setup: setUpFullLargeNode, expected: oneNode,
			action: func(sim *simulation) {
				sim.scaleWorkload(twoGPUShape, 2)
				sim.runPodControllers()
				sim.completePod(sim.workloadPods[0])
				sim.runFor(15 * time.Second)
			},
		},
		"a pod that binds just after the taint cancels the removal": {
			setup: newWorkloadSetup(1, primaryPool), expected: oneNode, checkResult: checkPodKeepsItsClaim,
			action: func(sim *simulation) {
				sim.scaleWorkload(oneGPUShape, 0)
				sim.delayBindings(maxBindingDelay - 50*time.Millisecond)
				sim.runBeforeProvisionCall("PATCH nodes/", func(*call) { sim.scaleWorkload(cpuOnlyShape, 1) })
				sim.runFor(5 * time.Second)
			},
		},
		"a pod that binds just after a stalled taint cancels the removal": {
			setup: newWorkloadSetup(1, primaryPool), expected: oneNode, checkResult: checkPodKeepsItsClaim,
			action: func(sim *simulation) {
				sim.scaleWorkload(oneGPUShape, 0)
				sim.runUntilIdle()
				sim.advanceClock(time.Second)
				sim.stallProvisionCall("PATCH nodes/", 5*time.Second)
				sim.advanceClock(5 * time.Second)
				sim.delayBindings(maxBindingDelay - 50*time.Millisecond)
				sim.scaleWorkload(cpuOnlyShape, 1)
				sim.runUntilIdle()
				sim.startProvision()
				sim.runFor(5 * time.Second)
			},
		},
		"a pod that binds while the removal is being committed cancels it": {
			setup: newWorkloadSetup(1, primaryPool), expected: oneNode, checkResult: checkPodKeepsItsClaim,
			action: func(sim *simulation) {
				sim.scaleWorkload(oneGPUShape, 0)
				sim.delayBindings(8 * time.Second)
				sim.runBeforeProvisionCall("PATCH nodes/", func(*call) {
					sim.scaleWorkload(cpuOnlyShape, 1)
					sim.beforeCall = func(c *call) {
						if c.address.Name == "plan" && strings.Contains(string(c.body), "Committed") {
							sim.beforeCall = nil
							sim.stallInvocation(c, 8*time.Second)
						}
					}
				})
				sim.runFor(15 * time.Second)
			},
		},
		"a claim that is restored during its removal is removed": {
			setup: newWorkloadSetup(1, primaryPool), expected: expectedState{launched: 1, terminated: 1},
			action: func(sim *simulation) {
				sim.scaleWorkload(oneGPUShape, 0)
				sim.runFor(time.Second)
				claim := sim.claimHistories[0]
				sim.forceDeleteClaim(claim.name)
				sim.restoreClaim(claim)
				sim.takeEvents()
				sim.startProvision()
			},
		},
		"a pod that binds during the drain of an empty Node runs to completion": {
			setup: newWorkloadSetup(1, primaryPool), expected: expectedState{launched: 1, terminated: 1},
			action: func(sim *simulation) {
				sim.scaleWorkload(oneGPUShape, 0)
				sim.delayBindings(8 * time.Second)
				sim.runBeforeProvisionCall("PATCH nodes/", func(*call) {
					sim.scaleWorkload(cpuOnlyShape, 1)
					sim.runBeforeProvisionCall("DELETE nodeclaims/", func(c *call) { sim.stallInvocation(c, 8*time.Second) })
				})
				sim.runFor(15 * time.Second)
				sim.runUntilConverged()
				require.Equal(sim.t, 1, sim.countClaims(sim.isWaitingForPods), strings.Join(sim.trace, "\n"))
				sim.completePod(sim.listWorkloadPods((*workloadPod).isRunning)[0])
			},
		},
	})
}

func runCasesWithoutFaults(t *testing.T, testCases map[string]testCase) {
	fixture := newSharedFixture(t)
	for name, test := range testCases {
		t.Run(name, func(t *testing.T) {
			requireNoViolations(t, runSimulation(t, fixture, func(sim *simulation) {
				test.runSetup(sim)
				test.action(sim)
				test.checkFinalState(sim)
			}))
		})
	}
}

func TestCheckerReportsDoubleProvisioningWithoutCompareAndSet(t *testing.T) {
	fixture := newSharedFixture(t)
	for name, createPods := range map[string]func(*simulation){
		"pod":  func(sim *simulation) { sim.scaleWorkload(oneGPUShape, 1) },
		"gang": func(sim *simulation) { sim.createGangWorkload(newGangSpec(workloads.Label, 2)) },
	} {
		t.Run(name, func(t *testing.T) {
			sim := runSimulation(t, fixture, func(sim *simulation) {
				testCase{setup: setUpEmptyPlan}.runSetup(sim)
				createPods(sim)
				raceTwoPlanners(sim, func(c *call) {
					if c.isProvisionCall("PATCH configmaps/plan") {
						var err error
						c.body, err = jsonpatch.MergePatch(c.body, []byte(`{"metadata":{"resourceVersion":null}}`))
						require.NoError(sim.t, err)
					}
				})
				sim.runUntilConverged()
				sim.checkProvisioningHistory()
			})
			requireViolation(t, sim, "double provisioning")
		})
	}
}
