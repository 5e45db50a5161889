package faultinjection

import (
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
)

// runProvisioningAction performs one user action or EC2 event. A choice's weight is the number of times that it is listed.
func (r *provisioningRun) runProvisioningAction() {
	choices := []func() bool{
		r.scaleUpWorkload, r.scaleUpWorkload, r.scaleUpWorkload, r.scaleDownWorkload, r.scaleDownWorkload, r.completeRandomPod,
		r.replacePodDuringRemoval, r.replacePodDuringRemoval, r.cancelPodsDuringLaunch, r.startConcurrentPlanners, r.stallPlanner,
	}
	if r.sampleBool(0.35) {
		choices = []func() bool{
			r.editDynamicPool, r.editDynamicPool, r.deleteRandomPool, r.resetPlan, r.changeCapacity, r.changeCapacity, r.exhaustRandomOffering,
			r.deleteRandomClaim, r.forceDeleteRandomClaim, r.replaceDynamicClaim, r.restoreDynamicClaim, r.createRandomClaims,
			r.interruptSpot, r.interruptSpot, r.terminateRandomInstance, r.deleteNode, r.simulateOutage, r.invokeConcurrently,
		}
	}
	for !pickRandom(r.random, choices...)() { // Changing the capacity and starting planners are always possible.
	}
}

func (r *provisioningRun) scaleUpWorkload() bool {
	const maxPodCount = 5
	podCount := len(r.listWorkloadPods((*workloadPod).isActive))
	shape := pickRandom(r.random, r.shapes...)
	addedCount := min(pickRandom(r.random, 1, 1, 1, 2, 4), maxPodCount-podCount)
	if addedCount > 0 {
		r.scaleWorkload(shape, r.getOrCreateWorkload(shape).replicas+addedCount)
	}
	return addedCount > 0
}

func (r *provisioningRun) scaleDownWorkload() bool {
	owner := pickRandom(r.random, r.workloads...)
	if owner.replicas == 0 {
		return false
	}
	r.scaleWorkload(owner.shape, pickRandom(r.random, 0, owner.replicas-1))
	return true
}

func (r *provisioningRun) completeRandomPod() bool {
	pods := r.listWorkloadPods((*workloadPod).isRunning)
	if len(pods) > 0 {
		r.completePod(pickRandom(r.random, pods...))
	}
	return len(pods) > 0
}

// runUntilCall runs until a call of provision whose name has the prefix is pending, and returns it, or nil after a timeout.
func (r *provisioningRun) runUntilCall(prefix string) *call {
	for end := time.Now().Add(30 * time.Second); time.Now().Before(end) && len(r.violations) == 0; r.runSteps(1, time.Until(end)) {
		calls := r.listReadyCalls()
		if index := slices.IndexFunc(calls, func(c *call) bool { return c.isProvisionCall(prefix) }); index >= 0 {
			return calls[index]
		}
	}
	return nil
}

// replacePodDuringRemoval ends a pod, and creates another near the time at which its empty Node is tainted.
func (r *provisioningRun) replacePodDuringRemoval() bool {
	if !r.completeRandomPod() {
		return false
	}
	r.runUntilCall("PATCH nodes/")
	if r.sampleBool(0.5) {
		r.scaleUpWorkload()
	} else { // No planner reads a pod without a GPU before it binds.
		r.scaleWorkload(cpuOnlyShape, r.getOrCreateWorkload(cpuOnlyShape).replicas+1)
	}
	if r.sampleBool(0.7) {
		r.runPodControllers()
	}
	return true
}

// cancelPodsDuringLaunch deletes pods between the decision on their claims and the launch.
func (r *provisioningRun) cancelPodsDuringLaunch() bool {
	if !r.scaleUpWorkload() {
		return false
	}
	if c := r.runUntilCall("POST nodeclaims"); c != nil && r.sampleBool(0.5) {
		r.stallInvocation(c, r.sampleDuration(20*time.Second))
	}
	r.runSteps(r.random.IntN(20), time.Second)
	r.scaleDownWorkload()
	return true
}

func (r *provisioningRun) startConcurrentPlanners() bool {
	r.scaleUpWorkload()
	r.runConcurrentPlanners()
	return true
}

func (r *provisioningRun) runConcurrentPlanners() {
	r.counters["bursts of concurrent planners"]++
	for range 3 {
		r.startProvision()
		r.runSteps(r.random.IntN(12), time.Second)
	}
}

// stallPlanner stalls a planner between its reads and its write of the plan, while more pods arrive.
func (r *provisioningRun) stallPlanner() bool {
	if !r.scaleUpWorkload() {
		return false
	}
	if c := r.runUntilCall("PATCH configmaps/plan"); c != nil {
		r.counters["planners stalled before the write of the plan"]++
		r.stallInvocation(c, r.sampleDuration(10*time.Second))
	}
	r.scaleUpWorkload()
	return true
}

// editDynamicPool changes a pool, or creates it again.
func (r *provisioningRun) editDynamicPool() bool {
	name := pickRandom(r.random, r.pools...).name
	if r.kube.Get("nodepools", name).IsDeleting() {
		return false
	}
	r.applyDynamicPool(r.pickPoolManifest(name))
	return true
}

func (r *provisioningRun) deleteRandomPool() bool {
	manifest := pickRandom(r.random, r.pools...)
	if pool := r.kube.Get("nodepools", manifest.name); pool == nil || pool.IsDeleting() {
		return false
	}
	r.deleteDynamicPool(manifest.name, pickRandom(r.random, metav1.DeletePropagationBackground, metav1.DeletePropagationOrphan))
	r.runRandomSteps()
	if r.kube.Get("nodepools", manifest.name) == nil && r.sampleBool(0.7) {
		r.applyDynamicPool(manifest)
	}
	return true
}

// resetPlan deletes the plan, or rolls it back to an earlier version.
func (r *provisioningRun) resetPlan() bool {
	if !slices.ContainsFunc(r.kube.List("configmaps"), func(configMap *apiserver.Object) bool { return configMap.Name() == "plan" }) {
		return false
	}
	if r.sampleBool(0.5) {
		r.recordUserAction("delete the plan", "")
		r.mustSendRequest(adminUser, http.MethodDelete, planPath, nil)
		return true
	}
	content := pickRandom(r.random, r.planVersions...).content
	r.recordUserAction("roll back the plan", "to %s", content)
	r.mustSendRequest(adminUser, http.MethodPatch, planPath, r.encodeJSON(map[string]map[string]string{"data": {"json": content}}))
	return true
}

func (r *provisioningRun) replaceDynamicClaim() bool {
	return r.withRandomClaim(func(claim *claimHistory) bool { return claim.isDynamic && !claim.isRemoved }, r.replaceMember)
}

// restoreDynamicClaim force-deletes a claim, and restores it from a backup.
func (r *provisioningRun) restoreDynamicClaim() bool {
	return r.withRandomClaim(func(claim *claimHistory) bool { return claim.isDynamic && claim.isActive() }, func(claim *claimHistory) {
		r.forceDeleteClaim(claim.name)
		r.runRandomSteps()
		if r.restoreMember(claim, r.sampleBool(0.5)) && r.sampleBool(0.3) {
			r.restoreStatus(claim)
		}
	})
}
