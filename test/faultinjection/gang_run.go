package faultinjection

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// gangRun is a provisioningRun with gangs of pods. It is a third family of seeds.
type gangRun struct {
	*provisioningRun
	// gangNames are those that are still unused.
	gangNames []string
	// hasCompetition is false if the run has one gang, and no other pod.
	hasCompetition bool
}

// runGangSeed runs the actions and faults of seed in sim. It then converges without faults after the deletion of each
// gang, so every gang that fits a pool must run.
func runGangSeed(sim *simulation, seed uint64) {
	r := &gangRun{provisioningRun: &provisioningRun{randomizedRun: &randomizedRun{simulation: sim, random: rand.New(rand.NewPCG(seed, 2))}}}
	r.initializeRun(0)
	r.initializeGangs()
	if r.sampleBool(0.4) {
		r.limitZoneCapacity()
	}
	r.createRandomGang()
	r.runSteps(pickRandom(r.random, r.random.IntN(60), maxCallCount), 8*time.Second)
	r.runRandomActions(r.runGangAction)
	r.stopFaults()
	r.planBinding = nil
	r.convergeProvisioning()
	for _, owner := range r.workloads {
		r.scaleWorkload(owner.shape, 0)
	}
	slices.SortStableFunc(r.podGangs, func(a, b *podGang) int { return a.countPending() - b.countPending() })
	for _, gang := range r.podGangs {
		if !gang.isDeleted && len(r.violations) == 0 {
			r.deleteGangWorkload(gang)
			r.runUntilConverged()
		}
	}
	r.runUntilConverged()
	r.checkProvisioningHistory()
}

func (r *gangRun) initializeGangs() {
	r.poolManifest = poolManifest{}
	r.shapes = []podShape{oneGPUShape}
	r.gangNames = []string{"first", "second", "third"}[:pickRandom(r.random, 1, 2, 3)]
	r.hasCompetition = len(r.gangNames) > 1
	for _, name := range []string{primaryPoolName, secondaryPoolName}[:pickRandom(r.random, 1, 1, 2)] {
		manifest := r.pickPoolManifest(name)
		manifest.nodeLimit = pickRandom(r.random, 0, 0, 3, 4)
		manifest.gpuLimit = pickRandom(r.random, 0, 0, 0, 4)
		r.pools = append(r.pools, manifest)
		r.applyDynamicPool(manifest)
	}
	r.randomizeBindings()
}

// runGangAction performs one user action or EC2 event. A choice's weight is the number of times that it is listed.
func (r *gangRun) runGangAction() {
	choices := []func() bool{
		r.createRandomGang, r.createRandomGang, r.createRandomGang, r.deleteRandomGang, r.deleteRandomMember,
		r.limitZoneCapacity, r.limitZoneCapacity, r.terminateRandomInstance, r.startGangPlanners, r.stallGangPlanner,
	}
	if r.sampleBool(0.3) {
		choices = []func() bool{
			r.scaleOtherPods, r.scaleOtherPods, r.editDynamicPool, r.resetPlan, r.exhaustRandomOffering, r.deleteRandomClaim,
			r.forceDeleteRandomClaim, r.interruptSpot, r.deleteNode, r.simulateOutage, r.invokeConcurrently,
		}
	}
	for !pickRandom(r.random, choices...)() { // Changing the capacity and editing a pool are always possible.
	}
}

// createRandomGang binds competing gangs together. A scheduler that binds pod by pod can give each of two gangs a part
// of one launch, which no provisioner can prevent.
func (r *gangRun) createRandomGang() bool {
	if len(r.gangNames) == 0 {
		return false
	}
	spec := gangSpec{
		name: r.gangNames[0], source: pickRandom(r.random, workloads.Sources...), size: pickRandom(r.random, 2, 2, 3, 4),
		shape:         pickRandom(r.random, oneGPUShape, oneGPUShape, oneGPUShape, slowShutdownShape, twoGPUShape, highPriorityShape),
		bindsTogether: r.hasCompetition || r.sampleBool(0.5), restartsTogether: r.sampleBool(0.25),
		creationDelay: pickRandom(r.random, 0, 0, 3*time.Second, 2*time.Minute),
		bindingDelay:  pickRandom(r.random, 0, 0, 0, 20*time.Second, 7*time.Minute),
	}
	if r.sampleBool(0.25) {
		spec.source = workloads.ProvisioningRequest
	}
	spec.isPinned = spec.isRequest() && r.sampleBool(0.7)
	r.gangNames = r.gangNames[1:]
	r.createGangWorkload(spec)
	return true
}

func (r *gangRun) deleteRandomGang() bool {
	gang := pickRandom(r.random, r.podGangs...)
	if gang.isDeleted {
		return false
	}
	r.deleteGangWorkload(gang)
	return true
}

func (r *gangRun) deleteRandomMember() bool {
	members := pickRandom(r.random, r.podGangs...).listMembers((*workloadPod).isActive)
	if len(members) > 0 {
		member := pickRandom(r.random, members...)
		r.recordUserAction("delete a gang's pod", "%s", member.name)
		r.deletePods(member)
	}
	return len(members) > 0
}

// limitZoneCapacity gives each zone its own capacity, which is often just below a gang's size.
func (r *gangRun) limitZoneCapacity() bool {
	for _, zone := range []string{ec2.ZoneA, ec2.ZoneB, ec2.ZoneC} {
		capacity := pickRandom(r.random, 0, 1, 1, 2, 3, ec2.Unlimited)
		r.tracef("EC2: capacity of every pool in %s is %d", zone, capacity)
		r.ec2.SetCapacity(ec2.Pool{Zone: zone}, capacity)
	}
	return true
}

func (r *gangRun) scaleOtherPods() bool {
	if r.hasCompetition {
		r.scaleWorkload(oneGPUShape, r.random.IntN(3))
	}
	return r.hasCompetition
}

func (r *gangRun) startGangPlanners() bool {
	r.createRandomGang()
	r.runConcurrentPlanners()
	return true
}

// stallGangPlanner stalls a planner before one of its writes.
func (r *gangRun) stallGangPlanner() bool {
	if !r.createRandomGang() {
		return false
	}
	if c := r.runUntilCall(pickRandom(r.random, "PATCH configmaps/plan", "POST nodeclaims", "PATCH provisioningrequests")); c != nil {
		r.counters["planners of a gang stalled before a write"]++
		r.stallInvocation(c, r.sampleDuration(20*time.Second))
	}
	return true
}
