package faultinjection

import (
	"math"
	"slices"
	"time"
)

// This file has the checks on the launch and the removal of a gang's Nodes.

// checkGangLaunch checks a launch that provision decided for a gang. It accepts any state since the last complete
// planning pass, so a correct planner cannot fail it.
func (sim *simulation) checkGangLaunch(fleetLaunch *launchHistory) {
	claim := fleetLaunch.members[0]
	gang := claim.creatorGang
	if gang == nil || claim.creatorPoolUID == "" || claim.wasDetached || fleetLaunch.isPartial() {
		return
	}
	sim.counters["launches for a gang: "+gang.source.Name]++
	period := sim.getUnreviewedPeriod(claim, sim.requestIndexes[fleetLaunch.token])
	if !gang.pending.wasTrueSince(period.startIndex) {
		sim.recordViolation("unused capacity: %s is launched, but gang %s has not needed a Node since before the last planning pass",
			claim.name, gang.name)
		return
	}
	instance, _ := sim.ec2.GetInstance(fleetLaunch.instanceIDs[0])
	launched := offering{instance.Type, instance.Zone}
	bound := sim.listBoundOfferings(gang, period.startIndex)
	if len(bound) > 0 {
		sim.counters["launches for a running gang"]++
	}
	if len(bound) > 0 && !slices.Contains(bound, launched) {
		sim.recordViolation("split gang: %s is launched as %v, but the members of %s run on %v", claim.name, launched, gang.name, bound)
	}
	if slotCount := sim.countPossibleSlots(fleetLaunch, launched, period); slotCount < gang.size {
		sim.recordViolation("partial gang: after the launch of %v, %v has room for %d of the %d members of %s",
			fleetLaunch.instanceIDs, launched, slotCount, gang.size, gang.name)
	}
}

// listBoundOfferings returns the offering of each member that has run since index, on a claim that is still active.
func (sim *simulation) listBoundOfferings(gang *podGang, index int) []offering {
	var offerings []offering
	for _, pod := range gang.listMembers((*workloadPod).isRunning) {
		node := sim.kube.Get("nodes", pod.nodeName)
		claim := sim.findOwningClaim(parseInstanceID(node.GetString("spec", "providerID")))
		if pod.boundIndex <= index && claim != nil && claim.isActive() {
			offerings = append(offerings, getNodeOffering(node))
		}
	}
	return offerings
}

// countPossibleSlots is an upper bound on the members that had a Node during period, or room on one of the launched offering.
func (sim *simulation) countPossibleSlots(fleetLaunch *launchHistory, launched offering, period interval) int {
	gang := fleetLaunch.members[0].creatorGang
	slotCount, awaitedCount := 0, 0
	for _, claim := range sim.claimHistories {
		instance, isLaunched := sim.findInstance(claim)
		switch {
		case slices.Contains(fleetLaunch.members, claim), !claim.isActive() && claim.deletionStartIndex < period.startIndex:
		case isLaunched && launched == offering{instance.Type, instance.Zone}:
			slotCount += sim.countGangSlots(gang, launched, instance.PrivateDNSName, func(pod *workloadPod) bool {
				return pod.boundIndex < period.startIndex && pod.isActive()
			})
		case isLaunched:
			slotCount += len(sim.listWorkloadPods(func(pod *workloadPod) bool {
				return pod.gang == gang && pod.nodeName == instance.PrivateDNSName && pod.existedSince(period.startIndex)
			}))
		case claim.gang == gang && claim.gangName() != fleetLaunch.members[0].gangName():
			awaitedCount += gang.shape.countEmptySlots(launched)
		}
	}
	if slotCount > 0 { // Nodes that are lost one after another are replaced by separate launches.
		slotCount += awaitedCount
	}
	for _, id := range fleetLaunch.instanceIDs {
		if instance, _ := sim.ec2.GetInstance(id); launched == (offering{instance.Type, instance.Zone}) {
			slotCount += gang.shape.countEmptySlots(launched)
		}
	}
	return slotCount
}

// countGangSlots returns the number of members that a Node holds beside the other workloads' pods that match.
func (sim *simulation) countGangSlots(gang *podGang, candidate offering, nodeName string, matches func(*workloadPod) bool) int {
	if !gang.shape.fitsOffering(candidate) {
		return 0
	}
	free := candidate.getAllocatable()
	for _, pod := range sim.workloadPods {
		if pod.gang != gang && pod.nodeName == nodeName && matches(pod) {
			free = free.subtract(pod.shape.requests)
		}
	}
	return free.countSlots(gang.shape.requests)
}

// checkGangDecision fails if the gang of claimHistories[index] had room for every member on its earlier claims.
// Every uncertainty counts as less room.
func (sim *simulation) checkGangDecision(index int) {
	claim := sim.claimHistories[index]
	gang := claim.creatorGang
	slotCounts := map[offering]int{}
	for _, host := range sim.listEarlierHosts(index) {
		if host.creatorGang != gang || host.wasReassigned {
			continue
		}
		instance, _ := sim.findLaunchedInstance(host)
		slotCount := math.MaxInt
		for _, candidate := range sim.listPossibleOfferings(host, claim.planning) {
			slotCount = min(slotCount, sim.countGangSlots(gang, candidate, instance.PrivateDNSName, func(pod *workloadPod) bool {
				return pod.createdIndex <= claim.planning.endIndex && pod.existedSince(claim.planning.startIndex)
			}))
		}
		slotCounts[offering{instance.Type, instance.Zone}] += slotCount
	}
	for _, slotCount := range slotCounts {
		if slotCount >= gang.size {
			sim.recordViolation("double provisioning: %s was decided for gang %s, whose other claims had room for all %d members",
				claim.name, gang.name, gang.size)
			return
		}
	}
}

// checkGangRemoval fails if claim is deleted as Empty although its gang has depended on it ever since its launch.
func (sim *simulation) checkGangRemoval(claim *claimHistory) {
	if claim.gang == nil || claim.wasReleasable {
		return
	}
	instance, _ := sim.findInstance(claim)
	if min(time.Since(instance.LaunchTime), time.Since(claim.gang.createdAt)) < gangBindingTimeout {
		sim.recordViolation("%s is deleted as Empty while gang %s is binding", claim.name, claim.gang.name)
	}
}
