package faultinjection

import (
	"math"
	"slices"
	"strconv"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
)

// This file has invariants 8, 9 and 11: no double provisioning, no unused capacity, and the limits of dynamic pools.

// maxLaunchesPerUnbindablePod is the documented number of rounds of launches for a pod that never binds.
const maxLaunchesPerUnbindablePod = 2

// checkDynamicLaunch checks the members of a launch that provision created.
func (sim *simulation) checkDynamicLaunch(fleetLaunch *launchHistory) {
	for _, member := range fleetLaunch.members[:len(fleetLaunch.instanceIDs)] {
		if member.creatorPoolUID == "" || member.wasDetached {
			continue
		}
		sim.counters["instances launched for pods"]++
		if member.creatorGang == nil {
			sim.checkStillNeeded(member, sim.requestIndexes[fleetLaunch.token])
		}
		sim.checkPoolLimit(member, "nodes", func(string) int { return 1 })
		sim.checkPoolLimit(member, gpuResource, func(instanceType string) int { return getCapacity(instanceType).gpus })
	}
}

// getUnreviewedPeriod starts with the last planning pass that decided on claim, or that completed before decisionIndex.
func (sim *simulation) getUnreviewedPeriod(claim *claimHistory, decisionIndex int) interval {
	period := interval{claim.planning.startIndex, len(sim.trace)}
	for _, pass := range sim.completedPasses {
		if pass.endIndex <= decisionIndex {
			period.startIndex = max(period.startIndex, pass.startIndex)
		}
	}
	return period
}

// checkStillNeeded fails if a planning pass completed before decisionIndex, and no pod has needed claim since it started.
// So it also fails a claim that is launched for a gang's member as if that were a pod by itself.
func (sim *simulation) checkStillNeeded(claim *claimHistory, decisionIndex int) {
	if len(sim.listDemand(claim, sim.getUnreviewedPeriod(claim, decisionIndex))) == 0 {
		sim.recordViolation("unused capacity: %s is launched, but no pod outside a gang has needed it since before the last planning pass",
			claim.name)
	}
}

// checkPoolLimit compares the live instances of the claim's pool with the highest limit since the claim was decided.
// It does not count the instance of a claim that a user has force-deleted or detached, because provision sees only members.
func (sim *simulation) checkPoolLimit(claim *claimHistory, resourceName string, getUsage func(instanceType string) int) {
	limit := 0
	for _, version := range sim.poolVersions[claim.creatorPoolUID] {
		if version.endIndex >= claim.planning.startIndex {
			limit = max(limit, getPoolLimit(version.object, resourceName))
		}
	}
	usage := 0
	for _, member := range sim.claimHistories {
		if member.creatorPoolUID != claim.creatorPoolUID || member.wasForceDeleted || member.wasDetached {
			continue
		}
		instance, isLaunched := sim.findLaunchedInstance(member)
		if isLaunched && !instance.IsTerminatingOrTerminated() && sim.isOwnedByCluster(instance) {
			usage += getUsage(instance.Type)
		}
	}
	if usage == limit {
		sim.counters["launches that reach a dynamic pool's limit"]++
	}
	if usage > limit {
		sim.recordViolation("limit exceeded: after the launch of %s, its pool has %s=%d with a limit of %d",
			claim.name, resourceName, usage, limit)
	}
}

// getPoolLimit returns math.MaxInt if the pool does not limit the resource.
func getPoolLimit(pool *apiserver.Object, resourceName string) int {
	limit, err := strconv.Atoi(pool.GetString("spec", "limits", resourceName))
	if err != nil {
		return math.MaxInt
	}
	return limit
}

// checkProvisioningHistory judges the decision on each claim that was launched. It runs last, because a claim counts as
// capacity only if it too was launched.
func (sim *simulation) checkProvisioningHistory() {
	var futileNames []string
	for index, claim := range sim.claimHistories {
		if claim.creatorPoolUID == "" || !sim.wasLaunchedFor(claim) {
			continue
		}
		if claim.creatorGang != nil {
			sim.checkGangDecision(index)
			continue
		}
		demand := sim.listDemand(claim, claim.planning)
		hosts := slices.DeleteFunc(sim.listEarlierHosts(index), func(host *claimHistory) bool { return host.gang != nil })
		if !slices.ContainsFunc(demand, func(pod *workloadPod) bool { return sim.exceedsCapacity(pod.shape, hosts, claim.planning) }) {
			sim.recordViolation("double provisioning: %s was decided for %d pods, for which %d other claims already had room",
				claim.name, len(demand), len(hosts))
		}
		instance, _ := sim.findLaunchedInstance(claim)
		wasUsed := slices.ContainsFunc(sim.workloadPods, func(pod *workloadPod) bool { return pod.nodeName == instance.PrivateDNSName })
		hasBindablePod := slices.ContainsFunc(demand, func(pod *workloadPod) bool { return !pod.shape.neverBinds })
		if claim.removalReason == emptyReason && !wasUsed && !hasBindablePod {
			futileNames = append(futileNames, claim.name)
		}
	}
	sim.counters["launches for pods that never bind"] = len(futileNames)
	// Each change to a pool, and each loss of the plan, permits new attempts.
	podCount := len(sim.listWorkloadPods(func(pod *workloadPod) bool { return pod.shape.neverBinds }))
	if maxCount := maxLaunchesPerUnbindablePod * podCount * sim.configChangeCount; len(futileNames) > maxCount {
		sim.recordViolation("unused capacity: %v were launched for %d pods that never bind, which exceeds %d", futileNames, podCount, maxCount)
	}
}

// listEarlierHosts returns the other launched claims that were decided no later than claimHistories[index], and that
// were usable until then. Within one decision it compares only claims of one pool, because a pool's weight outranks cost.
func (sim *simulation) listEarlierHosts(index int) []*claimHistory {
	claim := sim.claimHistories[index]
	decisionIndex := claim.planning.endIndex
	var hosts []*claimHistory
	for hostIndex, host := range sim.claimHistories {
		isSibling := host.planning.endIndex == decisionIndex && host.creatorPoolUID == claim.creatorPoolUID
		isEarlier := host.planning.endIndex < decisionIndex || (isSibling && hostIndex < index)
		wasUsable := (host.unusableIndex == 0 || host.unusableIndex > decisionIndex) && host.removalReason != withdrawnReason
		if host.creatorPoolUID != "" && isEarlier && wasUsable && sim.wasLaunchedFor(host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// exceedsCapacity reports whether some placement of the pods that were unbound during period leaves one of this shape
// without room on hosts. Every uncertainty counts as less room, so a correct planner cannot fail the check.
func (sim *simulation) exceedsCapacity(shape podShape, hosts []*claimHistory, period interval) bool {
	slotCount := 0
	var offerings []offering
	// A pod stays Unschedulable after room is freed for it, and only an event, which may be lost, reports that room.
	occupancy := interval{period.startIndex, period.startIndex}
	for _, pod := range sim.workloadPods {
		if pod.shape == shape && pod.wasUnboundDuring(period) {
			occupancy.startIndex = min(occupancy.startIndex, pod.createdIndex)
		}
	}
	for _, host := range hosts {
		instance, _ := sim.findLaunchedInstance(host)
		if registeredIndex := sim.getInstanceHistory(instance.ID).registeredIndex; shape.neverBinds && registeredIndex <= period.endIndex {
			continue // The scheduler has rejected its Node.
		}
		hostOfferings := sim.listPossibleOfferings(host, period)
		hostSlotCount := math.MaxInt
		for _, candidate := range hostOfferings {
			hostSlotCount = min(hostSlotCount, sim.countFreeSlots(shape, candidate, instance.PrivateDNSName, occupancy))
		}
		if hostSlotCount > 0 {
			slotCount += hostSlotCount
			offerings = append(offerings, hostOfferings...)
		}
	}
	for _, pod := range sim.workloadPods {
		if pod.wasUnboundDuring(period) && (pod.shape == shape || slices.ContainsFunc(offerings, pod.shape.fitsOffering)) {
			slotCount -= pod.shape.requests.countDisplacedSlots(shape.requests)
		}
	}
	return slotCount < 0
}

// listPossibleOfferings returns the offering of a launched claim, or all that it allows if a planner during period could not know it.
func (sim *simulation) listPossibleOfferings(claim *claimHistory, period interval) []offering {
	if claim.instanceID == "" || claim.assignedIndex >= period.startIndex {
		return listAllowedOfferings(claim.object.GetObjects("spec", "requirements"))
	}
	instance, _ := sim.findLaunchedInstance(claim)
	return []offering{{instance.Type, instance.Zone}}
}

// countFreeSlots returns the number of pods of shape that fit a Node of candidate beside those that it had during period.
func (sim *simulation) countFreeSlots(shape podShape, candidate offering, nodeName string, period interval) int {
	if !shape.fitsOffering(candidate) {
		return 0
	}
	free := candidate.getAllocatable()
	for _, pod := range sim.workloadPods {
		if pod.nodeName == nodeName && pod.boundIndex < period.endIndex && pod.existedSince(period.startIndex) {
			free = free.subtract(pod.shape.requests)
		}
	}
	return free.countSlots(shape.requests)
}
