package faultinjection

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// idlePeriod exceeds the time for which an offering is excluded, and the time that a pod has to bind.
const idlePeriod = 6 * time.Minute

// findProvisioningViolations reports how the workloads and the dynamic pools differ from their converged state.
func (sim *simulation) findProvisioningViolations() []string {
	var violations []string
	if len(sim.listPodEventTimes()) > 0 {
		violations = append(violations, "a pod is binding or terminating")
	}
	for _, pod := range sim.listWorkloadPods((*workloadPod).isUnbound) {
		for _, pool := range sim.kube.List("nodepools") {
			if pod.gang == nil && pod.shape.requests.gpus > 0 && !pod.shape.neverBinds && !sim.isBehindGang(pod) &&
				sim.canLaunchFor(pool, pod.shape) {
				violations = append(violations, fmt.Sprintf("pod %s is unbound, although pool %s can launch for it", pod.name, pool.Name()))
			}
		}
	}
	for _, claim := range sim.claimHistories {
		if claim.isDynamic && claim.isActive() && !sim.mayRemain(claim) {
			violations = append(violations, fmt.Sprintf("unused capacity: no pod needs claim %s: %s", claim.name, claim.object.JSON()))
		}
	}
	return violations
}

// listPoolClaims includes a claim that has only the pool's label, as one that was orphaned during its deletion does.
func (sim *simulation) listPoolClaims(pool *apiserver.Object) []*claimHistory {
	return slices.DeleteFunc(slices.Clone(sim.claimHistories), func(claim *claimHistory) bool {
		return claim.isRemoved || (sim.findOwnerPool(claim) != pool && claim.object.GetString("metadata", "labels", poolKey) != pool.Name())
	})
}

// canLaunchFor reports whether pool is dynamic, and has an offering for shape that its limits and the class's allow.
func (sim *simulation) canLaunchFor(pool *apiserver.Object, shape podShape) bool {
	isClassFull := sim.instanceLimit > 0 && sim.countInstances(func(ec2.Instance) bool { return true }) >= sim.instanceLimit
	members := sim.listPoolClaims(pool)
	if pool.GetField("spec", "replicas") != nil || isClassFull || len(members) >= getPoolLimit(pool, "nodes") {
		return false
	}
	remainingGPUs := getPoolLimit(pool, gpuResource)
	for _, member := range members {
		instance, _ := sim.findInstance(member)
		remainingGPUs -= getCapacity(instance.Type).gpus
	}
	offerings := listAllowedOfferings(pool.GetObjects("spec", "template", "spec", "requirements"))
	return slices.ContainsFunc(offerings, func(candidate offering) bool {
		return shape.fitsOffering(candidate) && getCapacity(candidate.instanceType).gpus <= remainingGPUs
	})
}

// mayRemain reports whether a dynamic claim is in use or awaited, or its pool's policy keeps it.
func (sim *simulation) mayRemain(claim *claimHistory) bool {
	pool := sim.findOwnerPool(claim)
	switch {
	case pool == nil:
		return sim.isStandalone(claim)
	case claim.instanceID == "" && claim.gang != nil:
		return claim.gang.isPending()
	case claim.instanceID == "":
		return len(sim.listDemand(claim, interval{len(sim.trace) + 1, len(sim.trace)})) > 0
	case len(sim.listRunningPods(claim)) > 0:
		return true
	}
	members := sim.listPoolClaims(pool)
	budget := getEmptyBudget(pool, len(members))
	return len(slices.DeleteFunc(members, (*claimHistory).isActive)) >= budget
}

// isStandalone reports whether no existing pool has to adopt a dynamic claim that has no owner.
func (sim *simulation) isStandalone(claim *claimHistory) bool {
	if poolName := claim.object.GetString("metadata", "labels", poolKey); poolName != "" {
		return sim.kube.Get("nodepools", poolName) == nil
	}
	return claim.isUnidentifiable || !slices.ContainsFunc(sim.kube.List("nodepools"), func(pool *apiserver.Object) bool {
		return pool.UID() == claim.creatorPoolUID
	})
}

// isWaitingForPods reports whether the drain of an Empty or Withdrawn claim is correctly waiting for workload pods.
// Another client may have deleted the claim after provision stored that reason.
func (sim *simulation) isWaitingForPods(claim *claimHistory) bool {
	reason := claim.object.GetCondition("DisruptionReason").GetString("reason")
	return claim.object.IsDeleting() && (reason == emptyReason || reason == withdrawnReason) && len(sim.listRunningPods(claim)) > 0
}

// convergeProvisioning runs until the cluster has converged and stays so. A pod that never binds is otherwise
// indistinguishable from one whose next launch is not due yet.
func (sim *simulation) convergeProvisioning() {
	const maxRoundCount = 8
	for range maxRoundCount {
		sim.runUntilConverged()
		launchCount := len(sim.launches)
		for range 2 {
			sim.advanceClock(idlePeriod)
			sim.startProvision()
			sim.finishInvocations()
		}
		if len(sim.violations) > 0 || (len(sim.launches) == launchCount && len(sim.listViolations()) == 0) {
			return
		}
	}
	sim.recordViolation("unused capacity: instances are still launched after %d rounds with no change to pods or pools", maxRoundCount)
}
