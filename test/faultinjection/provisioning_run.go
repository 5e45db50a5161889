package faultinjection

import (
	"math/rand/v2"
	"time"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
)

// provisioningRun is a randomizedRun with workloads and dynamic pools. It is a separate family, so that its choices do
// not change the runs of runSeed.
type provisioningRun struct {
	*randomizedRun
	shapes []podShape
	pools  []dynamicPoolManifest
}

// runProvisioningSeed runs the actions and faults of seed in sim, converges without faults, and then scales to zero.
func runProvisioningSeed(sim *simulation, seed uint64) {
	r := &provisioningRun{randomizedRun: &randomizedRun{simulation: sim, random: rand.New(rand.NewPCG(seed, 1))}}
	r.initializeRun(0)
	r.initializeProvisioning()
	r.scaleUpWorkload()
	r.runSteps(pickRandom(r.random, r.random.IntN(60), maxCallCount), 8*time.Second)
	r.runRandomActions(r.runProvisioningAction)
	r.stopFaults()
	r.planBinding = nil
	r.convergeProvisioning()
	if len(r.violations) == 0 {
		for _, owner := range r.workloads {
			r.scaleWorkload(owner.shape, 0)
		}
		r.runUntilConverged()
	}
	r.checkProvisioningHistory()
}

func (r *provisioningRun) initializeProvisioning() {
	r.poolManifest = poolManifest{} // replaceMember would otherwise add a gang.
	for range pickRandom(r.random, 1, 1, 2, 3) {
		r.shapes = append(r.shapes, pickRandom(r.random,
			oneGPUShape, oneGPUShape, oneGPUShape, slowShutdownShape, twoGPUShape, highCPUShape, zonalShape, fixedTypeShape, highPriorityShape))
	}
	if r.sampleBool(0.35) {
		r.shapes = append(r.shapes, pickRandom(r.random, cpuOnlyShape, cpuOnlyShape, oversizedShape, neverBindingShape))
	}
	for _, name := range []string{primaryPoolName, secondaryPoolName}[:pickRandom(r.random, 1, 1, 2)] {
		r.pools = append(r.pools, r.pickPoolManifest(name))
		r.applyDynamicPool(r.pools[len(r.pools)-1])
	}
	r.randomizeBindings()
}

func (r *provisioningRun) randomizeBindings() {
	maxDelay := pickRandom(r.random, time.Millisecond, maxBindingDelay-time.Millisecond, maxBindingDelay-time.Millisecond, 5*time.Second)
	r.planBinding = func(nodes []*apiserver.Object) (*apiserver.Object, time.Duration) {
		return pickRandom(r.random, nodes...), pickRandom(r.random, 0, r.sampleDuration(maxDelay), maxDelay)
	}
}

func (r *provisioningRun) pickPoolManifest(name string) dynamicPoolManifest {
	return dynamicPoolManifest{
		name: name, allowsSpot: r.sampleBool(0.3), weight: pickRandom(r.random, 1, 10),
		types: pickRandom(r.random, []string{defaultType}, []string{defaultType, alternateType}, []string{largeType},
			[]string{defaultType, largeType}, []string{defaultType, alternateType, largeType}),
		nodeLimit: pickRandom(r.random, 0, 0, 0, 1, 2), gpuLimit: pickRandom(r.random, 0, 0, 0, 2, 5),
		consolidateAfter: pickRandom(r.random, "0s", "0s", "0s", "0s", "10s", "10s", "Never"),
		budget:           pickRandom(r.random, "10%", "10%", "10%", "2", "100%", "100%", "0"),
	}
}
