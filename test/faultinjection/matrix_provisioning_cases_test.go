package faultinjection

import (
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

var primaryPool = dynamicPoolManifest{name: primaryPoolName, types: []string{defaultType}, weight: 10}

// newWorkloadSetup returns a setup that creates the pools, and a workload of oneGPUShape.
func newWorkloadSetup(replicas int, pools ...dynamicPoolManifest) func(*simulation) {
	return func(sim *simulation) {
		for _, pool := range pools {
			sim.applyDynamicPool(pool)
		}
		sim.runUntilIdle()
		sim.scaleWorkload(oneGPUShape, replicas)
	}
}

// runBeforeProvisionCall arranges for action to run once, before the first call of provision whose name has the prefix.
func (sim *simulation) runBeforeProvisionCall(prefix string, action func(*call)) {
	sim.beforeCall = func(c *call) {
		if c.isProvisionCall(prefix) {
			sim.beforeCall = nil
			action(c)
			sim.runPodControllers()
		}
	}
}

// delayBindings makes each pod bind to the first Node that fits, after delay.
func (sim *simulation) delayBindings(delay time.Duration) {
	sim.planBinding = func(nodes []*apiserver.Object) (*apiserver.Object, time.Duration) { return nodes[0], delay }
}

// newRunningPodsCheck returns a check that the running pods have these shapes, in order of creation.
func newRunningPodsCheck(expected ...podShape) func(*simulation) {
	return func(sim *simulation) {
		require.Nil(sim.t, sim.beforeCall, "provision never made the call that runBeforeProvisionCall waits for")
		var actual []podShape
		for _, pod := range sim.listWorkloadPods((*workloadPod).isRunning) {
			actual = append(actual, pod.shape)
		}
		if !slices.Equal(expected, actual) {
			sim.recordViolation("the running pods are %+v, expected %+v", actual, expected)
		}
	}
}

// isProvisioningCall selects the writes of provision, and every function's reads of the plan and of pods. A failure of
// any other read of provision has the same effect as one of those, and other cases cover the launch and the drain.
func isProvisioningCall(c *call) bool {
	return (c.isFromProvision() && !c.isRead()) || c.address.Name == "plan" || c.address.Resource == "pods"
}

func listProvisioningCases() map[string]testCase {
	limitedPool := primaryPool
	limitedPool.nodeLimit = 1
	secondaryPool := dynamicPoolManifest{name: secondaryPoolName, types: []string{alternateType}}
	testCases := map[string]testCase{
		"scale from zero": {
			setup: newWorkloadSetup(0, primaryPool), action: func(sim *simulation) { sim.scaleWorkload(oneGPUShape, 2) },
			expected: expectedState{ready: 2, launched: 2}, checkResult: newRunningPodsCheck(oneGPUShape, oneGPUShape),
		},
		"scale to zero": {
			setup: newWorkloadSetup(1, primaryPool), action: func(sim *simulation) { sim.scaleWorkload(oneGPUShape, 0) },
			expected: expectedState{launched: 1, terminated: 1},
		},
		"pod deleted before the launch": {
			setup: newWorkloadSetup(0, primaryPool), hasMultipleOutcomes: true,
			action: func(sim *simulation) {
				sim.scaleWorkload(oneGPUShape, 1)
				sim.runBeforeProvisionCall("POST nodeclaims", func(*call) { sim.scaleWorkload(oneGPUShape, 0) })
				sim.startProvision()
			},
		},
		// aws/karpenter-provider-aws#3043
		"pod served by the next pool after a stock-out": {
			setup: newWorkloadSetup(0, primaryPool, secondaryPool),
			action: func(sim *simulation) {
				sim.ec2.SetCapacity(ec2.Pool{Type: defaultType}, 0)
				sim.scaleWorkload(oneGPUShape, 1)
			},
			expected: expectedState{ready: 1, launched: 1}, checkResult: newRunningPodsCheck(oneGPUShape),
		},
		// kubernetes-sigs/karpenter#2915
		"pool limit with two priorities and two planners": {
			setup: newWorkloadSetup(0, limitedPool),
			action: func(sim *simulation) {
				sim.scaleWorkload(zonalShape, 1)
				sim.scaleWorkload(highPriorityShape, 1)
				sim.runPodControllers()
				sim.runBeforeProvisionCall("PATCH configmaps/plan", func(c *call) { sim.stallInvocation(c, time.Second) })
				sim.startProvision()
				sim.startProvision()
			},
			expected: expectedState{ready: 1, launched: 1}, checkResult: newRunningPodsCheck(highPriorityShape),
		},
		// kubernetes-sigs/karpenter#3185
		"pod bound as its empty Node is chosen": {
			setup: newWorkloadSetup(1, primaryPool),
			action: func(sim *simulation) {
				sim.scaleWorkload(oneGPUShape, 0)
				sim.runBeforeProvisionCall("PATCH nodes/", func(*call) { sim.scaleWorkload(fixedTypeShape, 1) })
			},
			expected: expectedState{ready: 1, launched: 1}, checkResult: newRunningPodsCheck(fixedTypeShape),
		},
		"pod that never binds": {
			setup: newWorkloadSetup(0, primaryPool), action: func(sim *simulation) { sim.scaleWorkload(neverBindingShape, 1) },
			expected: expectedState{launched: 2, terminated: 2}, checkResult: (*simulation).convergeProvisioning,
			isTarget: func(c *call) bool { return c.address.Name == "plan" && !c.isRead() },
		},
	}
	for name, test := range testCases {
		if test.isTarget == nil {
			test.isTarget = isProvisioningCall
			testCases[name] = test
		}
	}
	return testCases
}
