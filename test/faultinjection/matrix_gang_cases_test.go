package faultinjection

import (
	"math"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// newGangSpec returns a gang with one member on each Node. The sources that have a PodGroup have a gang scheduler.
func newGangSpec(source workloads.Source, size int) gangSpec {
	spec := gangSpec{name: "train", source: source, size: size, shape: oneGPUShape}
	spec.bindsTogether = source.Kind != nil && source.Kind.Name == "PodGroup"
	spec.isPinned = spec.isRequest()
	return spec
}

// waitForStockOut runs until EC2 has rejected the gang's launch and a planning pass has seen that. No instance may exist by then.
func (sim *simulation) waitForStockOut(gang *podGang) {
	const reason = "InsufficientCapacity"
	sim.runUntilResolved(func() []string {
		blockedCount := sim.countClaims(func(claim *claimHistory) bool {
			return claim.isActive() && claim.object.GetCondition("Launched").GetString("reason") == reason
		})
		if blockedCount == gang.size && (!gang.isRequest() || gang.request.GetCondition("Provisioned").GetString("reason") == reason) {
			return nil
		}
		return []string{"gang " + gang.name + " does not wait with reason " + reason}
	})
	sim.startProvision()
	sim.finishInvocations()
	if len(sim.launches) > 0 {
		sim.recordViolation("%v were launched while no zone had capacity for gang %s", sim.launches[0].instanceIDs, gang.name)
	}
}

// newRunningGangCheck returns a check that every member of the last gang runs on instanceType in zone, or in any one zone if that is "".
func newRunningGangCheck(instanceType, zone string) func(*simulation) {
	return func(sim *simulation) {
		gang := sim.podGangs[len(sim.podGangs)-1]
		actual := slices.Compact(sim.listBoundOfferings(gang, math.MaxInt))
		if gang.countPending() > 0 || len(actual) != 1 || actual[0].instanceType != instanceType || (zone != "" && actual[0].zone != zone) {
			sim.recordViolation("gang %s lacks %d members and runs on %v, expected all on %s %s",
				gang.name, gang.countPending(), actual, instanceType, zone)
		}
	}
}

// kubernetes-sigs/karpenter#3138
func newStockOutCase(source workloads.Source) testCase {
	return testCase{
		setup: newWorkloadSetup(0, primaryPool),
		action: func(sim *simulation) {
			sim.ec2.SetCapacity(ec2.Pool{}, 3)
			sim.waitForStockOut(sim.createGangWorkload(newGangSpec(source, 4)))
			sim.tracef("EC2: %s has capacity for 4", ec2.ZoneB)
			sim.ec2.SetCapacity(ec2.Pool{Zone: ec2.ZoneB}, 4)
		},
		expected: expectedState{ready: 4, launched: 4}, checkResult: newRunningGangCheck(defaultType, ec2.ZoneB),
	}
}

func listGangCases() map[string]testCase {
	limitedPool, keepingPool, twoTypePool := primaryPool, primaryPool, primaryPool
	limitedPool.nodeLimit = 3
	keepingPool.consolidateAfter = "Never"
	twoTypePool.types = []string{defaultType, alternateType}
	request := newGangSpec(workloads.ProvisioningRequest, 2)
	testCases := map[string]testCase{
		"gang of pods served by the next pool": {
			setup: newWorkloadSetup(0, primaryPool, dynamicPoolManifest{name: secondaryPoolName, types: []string{alternateType}}),
			action: func(sim *simulation) {
				sim.ec2.SetCapacity(ec2.Pool{Type: defaultType}, 1)
				sim.createGangWorkload(newGangSpec(workloads.JobSet, 2))
			},
			expected: expectedState{ready: 2, launched: 2}, checkResult: newRunningGangCheck(alternateType, ""),
		},
		"gang of pods that loses a Node while a cheaper type is available": {
			setup: func(sim *simulation) {
				newWorkloadSetup(0, twoTypePool)(sim)
				sim.ec2.SetCapacity(ec2.Pool{}, 0)
				sim.ec2.SetCapacity(ec2.Pool{Type: defaultType, Zone: ec2.ZoneB}, 2)
				sim.createGangWorkload(newGangSpec(workloads.RayCluster, 2))
				sim.runUntilConverged()
				sim.ec2.SetCapacity(ec2.Pool{}, ec2.Unlimited)
				sim.advanceClock(idlePeriod)
			},
			action: func(sim *simulation) {
				require.NoError(sim.t, sim.ec2.TerminateInstance(sim.launches[0].instanceIDs[1], "Client.UserInitiatedShutdown"))
			},
			expected: expectedState{ready: 2, launched: 3, terminated: 1}, checkResult: newRunningGangCheck(defaultType, ec2.ZoneB),
		},
		"gangs of pods that compete for a limit": {
			setup: newWorkloadSetup(0, limitedPool), action: runCompetingGangs, hasMultipleOutcomes: true,
			expected: expectedState{ready: 2}, checkResult: func(sim *simulation) { checkRunningGangs(sim, "early") },
		},
		"request that takes over empty Nodes": {
			setup: func(sim *simulation) {
				sim.applyDynamicPool(keepingPool)
				sim.scaleWorkload(zonalShape, 2)
				sim.runUntilConverged()
				sim.scaleWorkload(zonalShape, 0)
			},
			action:   func(sim *simulation) { sim.createGangWorkload(newGangSpec(workloads.ProvisioningRequest, 3)) },
			expected: expectedState{ready: 3, launched: 3}, checkResult: newRunningGangCheck(defaultType, ec2.ZoneB),
		},
		"request deleted while it waits": {
			setup: newWorkloadSetup(0, primaryPool),
			action: func(sim *simulation) {
				sim.ec2.SetCapacity(ec2.Pool{}, 1)
				sim.waitForStockOut(sim.createGangWorkload(request))
				sim.deleteGangWorkload(sim.podGangs[0])
			},
			checkResult: func(sim *simulation) {
				sim.ec2.SetCapacity(ec2.Pool{}, ec2.Unlimited)
				sim.convergeProvisioning()
			},
		},
		"request deleted while its Nodes start": {
			setup: newWorkloadSetup(0, primaryPool), expected: expectedState{launched: 2, terminated: 2},
			action: func(sim *simulation) {
				gang := sim.createGangWorkload(request)
				sim.beforeCall = func(*call) {
					if len(sim.launches) > 0 && !gang.isDeleted {
						sim.deleteGangWorkload(gang)
					}
				}
			},
		},
	}
	// An odd interval rotates through the two faults of a read and the four of a write.
	for name, test := range testCases {
		test.sample = sample{interval: 13}
		testCases[name] = test
	}
	for index, source := range workloads.Sources {
		test := newStockOutCase(source)
		test.sample = sample{interval: 41, offset: 4 * index}
		testCases["gang of 4 pods with capacity for 3 and then 4: "+source.Name] = test
	}
	return testCases
}

// runCompetingGangs creates two gangs of which the limit holds one, and deletes the one that must run first.
func runCompetingGangs(sim *simulation) {
	early, urgent := newGangSpec(workloads.Volcano, 2), newGangSpec(workloads.Volcano, 2)
	early.name = "early"
	urgent.name = "urgent"
	urgent.shape = highPriorityShape
	sim.createGangWorkload(early)
	gang := sim.createGangWorkload(urgent)
	sim.runUntilConverged()
	checkRunningGangs(sim, gang.name)
	if len(sim.launches) != 1 {
		sim.recordViolation("there were %d launches for the one gang that the limit holds", len(sim.launches))
	}
	sim.deleteGangWorkload(gang)
}

func checkRunningGangs(sim *simulation, expected ...string) {
	var actual []string
	for _, gang := range sim.podGangs {
		if gang.countPending() == 0 {
			actual = append(actual, gang.name)
		}
	}
	if !slices.Equal(expected, actual) {
		sim.recordViolation("the running gangs are %v, expected %v", actual, expected)
	}
}
