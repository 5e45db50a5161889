package faultinjection

import (
	"fmt"
	"math"
	"slices"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
)

// findPodGangViolations reports how the gangs of pods differ from their converged state.
func (sim *simulation) findPodGangViolations() []string {
	var violations []string
	for _, gang := range sim.podGangs {
		if violation := findRequestViolation(gang); violation != "" {
			violations = append(violations, fmt.Sprintf("request %s %s", gang.name, violation))
		}
		if len(gang.listMembers(func(pod *workloadPod) bool { return pod.isRunning() && sim.kube.Get("nodes", pod.nodeName) == nil })) > 0 {
			violations = append(violations, fmt.Sprintf("gang %s has a pod whose Node is gone", gang.name))
		}
		if !gang.isPending() {
			continue
		}
		if sim.canCompleteNow(gang) && !sim.isQueued(gang) {
			violations = append(violations, fmt.Sprintf("gang %s lacks %d members, although a pool can launch for them",
				gang.name, gang.countPending()))
		}
		for _, other := range sim.podGangs {
			isThirdParty := func(claim *claimHistory) bool { return !sim.isSpareOf(claim, gang) && !sim.isHeldBy(claim, other) }
			if other != gang && sim.holdsPart(gang) && sim.holdsPart(other) && sim.canComplete(gang, isThirdParty) {
				violations = append(violations, fmt.Sprintf("deadlock: gangs %s and %s each hold a part", gang.name, other.name))
			}
		}
	}
	return violations
}

// isQueued reports whether gang has no bound member, and one that is not behind it waits for a limit.
func (sim *simulation) isQueued(gang *podGang) bool {
	return gang.countPending() == gang.size && slices.ContainsFunc(sim.podGangs, func(other *podGang) bool {
		isRunning := other.countPending() < other.size
		// A pod's creationTimestamp has whole seconds, and a restart replaces it, so the order within a priority is not judged.
		isAhead := isRunning || other.shape.priority >= gang.shape.priority
		return other != gang && isAhead && sim.isWaitingForLimit(other)
	})
}

// isBehindGang reports whether the limits are kept for a gang of a higher priority than pod's.
func (sim *simulation) isBehindGang(pod *workloadPod) bool {
	return slices.ContainsFunc(sim.podGangs, func(gang *podGang) bool {
		return gang.shape.priority > pod.shape.priority && sim.isWaitingForLimit(gang)
	})
}

func (sim *simulation) isWaitingForLimit(gang *podGang) bool {
	return gang.isPending() && sim.canComplete(gang, func(*claimHistory) bool { return false }) && !sim.canCompleteNow(gang)
}

// holdsPart reports whether a gang that cannot run has an instance.
func (sim *simulation) holdsPart(gang *podGang) bool {
	return gang.isPending() && sim.countClaims(func(claim *claimHistory) bool { return sim.isHeldBy(claim, gang) }) > 0
}

// isHeldBy reports whether the claim's instance runs a member of gang, or is empty and has its label.
func (sim *simulation) isHeldBy(claim *claimHistory, gang *podGang) bool {
	return sim.hostsMember(claim, gang) || (sim.isSpareOf(claim, gang) && claim.instanceID != "")
}

// isSpareOf reports whether the claim has the gang's label, and runs no pod.
func (sim *simulation) isSpareOf(claim *claimHistory, gang *podGang) bool {
	return claim.gang == gang && len(sim.listRunningPods(claim)) == 0
}

func (sim *simulation) hostsMember(claim *claimHistory, gang *podGang) bool {
	return slices.ContainsFunc(sim.listRunningPods(claim), func(pod *workloadPod) bool { return pod.gang == gang })
}

// canCompleteNow is canComplete beside every claim that the gang cannot give up.
func (sim *simulation) canCompleteNow(gang *podGang) bool {
	return sim.canComplete(gang, func(claim *claimHistory) bool {
		pool := sim.findOwnerPool(claim)
		isKeptByPool := claim.instanceID != "" && pool != nil && getEmptyBudget(pool, 1) == 0
		return isKeptByPool || !sim.isSpareOf(claim, gang)
	})
}

// canComplete reports whether a pool can launch for the gang's pending members, with the offering of its bound ones.
// The limits count the claims of those, and the claims that match.
func (sim *simulation) canComplete(gang *podGang, matches func(*claimHistory) bool) bool {
	isCounted := func(claim *claimHistory) bool { return matches(claim) || sim.hostsMember(claim, gang) }
	bound := sim.listBoundOfferings(gang, math.MaxInt)
	return slices.ContainsFunc(sim.kube.List("nodepools"), func(pool *apiserver.Object) bool {
		remainingNodes, remainingGPUs := sim.getRemainingLimits(pool, isCounted)
		offerings := listAllowedOfferings(pool.GetObjects("spec", "template", "spec", "requirements"))
		return !pool.IsDeleting() && slices.ContainsFunc(offerings, func(candidate offering) bool {
			slotCount := gang.shape.countEmptySlots(candidate)
			if slotCount == 0 || slices.ContainsFunc(bound, func(other offering) bool { return other != candidate }) {
				return false
			}
			nodeCount := (gang.countPending() + slotCount - 1) / slotCount
			return nodeCount <= remainingNodes && nodeCount*getCapacity(candidate.instanceType).gpus <= remainingGPUs
		})
	})
}

// getRemainingLimits returns what the limits of pool and of the class leave beside the claims that match.
func (sim *simulation) getRemainingLimits(pool *apiserver.Object, matches func(*claimHistory) bool) (nodeCount, gpuCount int) {
	nodeCount, gpuCount = getPoolLimit(pool, "nodes"), getPoolLimit(pool, gpuResource)
	for _, member := range sim.listPoolClaims(pool) {
		if matches(member) {
			instance, _ := sim.findInstance(member)
			nodeCount--
			gpuCount -= getCapacity(instance.Type).gpus
		}
	}
	if sim.instanceLimit > 0 {
		nodeCount = min(nodeCount, sim.instanceLimit-sim.countClaims(matches))
	}
	return nodeCount, gpuCount
}
