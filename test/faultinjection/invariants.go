package faultinjection

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/invariants"
)

// This file has the checks that run at every call and write. The rules that need no call history are in package
// invariants.

func (sim *simulation) checkStatus(claim *claimHistory) {
	sim.recordViolations(invariants.CheckWaitReasons(claim.name, listObservedConditions(claim.object)))
	id := parseInstanceID(claim.object.GetString("status", "providerID"))
	if id != "" && id != claim.instanceID && id != claim.restoredInstanceID {
		sim.checkAssignment(claim, id)
	}
}

func (sim *simulation) checkAssignment(claim *claimHistory, id string) {
	if claim.instanceID != "" {
		// The lifetimes are unbounded, because a claim may not get a second instance even after the first has terminated.
		lifetimes := []invariants.Lifetime{{InstanceID: claim.instanceID}, {InstanceID: id}}
		sim.recordViolations(invariants.CheckOneInstancePerClaim(claim.name, lifetimes))
	}
	history := sim.getInstanceHistory(id)
	switch {
	case history.launch != nil && history.launch.isPartial():
		sim.recordViolation("claim %s was assigned %s from a partial gang launch", claim.name, id)
	case history.launch != nil && slices.Contains(history.launch.members, claim):
	case claim.object.GetString("metadata", "annotations", linkedKey) != "":
		sim.counters["instances linked"]++
	default:
		sim.counters["instances restored"]++
	}
	if claim.isMember && !claim.isRestored && !sim.wasLaunchedFor(claim) {
		sim.counters["instances recovered by a pool"]++
	}
	claim.instanceID = id
	claim.assignedIndex = len(sim.trace)
	history.lastClaim = claim
	sim.recordViolations(invariants.CheckOneClaimPerInstance(sim.listObservedClaims()))
}

func (sim *simulation) checkLink(claim *claimHistory, id string) {
	sim.checkClaimActive(claim, "linked")
	if sim.wasLaunchedFor(claim) && id != claim.instanceID {
		sim.recordViolation("claim %s was linked to %s after an instance was launched for it", claim.name, id)
	}
	if id == claim.restoredInstanceID && id != claim.instanceID && !claim.isRemoved {
		sim.checkAssignment(claim, id)
	}
}

// checkClaimActive checks currentCall, which launches or links an instance for claim.
func (sim *simulation) checkClaimActive(claim *claimHistory, operation string) {
	readIndex := sim.currentCall.caller.deletionReadIndexes[claim]
	switch {
	case readIndex != 0 && readIndex <= sim.currentCall.servedCountAtStart:
		sim.recordViolation("#%d %s for %s after reading its deletionTimestamp", sim.currentCall.caller.id, operation, claim.name)
	case claim.isRemoved && !claim.wasForceDeleted:
		sim.recordViolation("#%d %s for %s after its finalizer was removed", sim.currentCall.caller.id, operation, claim.name)
	case claim.hasNeverHadValidOwner:
		sim.recordViolation("#%d %s for %s, whose owner pool does not exist", sim.currentCall.caller.id, operation, claim.name)
	}
}

// wasLaunchedFor reports whether an instance was launched for claim. A launch assigns instances in member order.
func (sim *simulation) wasLaunchedFor(claim *claimHistory) bool {
	return slices.ContainsFunc(sim.launches, func(earlier *launchHistory) bool {
		index := slices.Index(earlier.members, claim)
		return index >= 0 && index < len(earlier.instanceIDs) && !earlier.isPartial()
	})
}

func (sim *simulation) checkLaunch(launched []ec2.Instance) {
	fleetLaunch := &launchHistory{token: launched[0].Tags["gpuclaim.dev/launch"], index: len(sim.trace)}
	for _, member := range sim.kube.Get("gpufleetrequests", fleetLaunch.token).GetObjects("spec", "members") {
		fleetLaunch.members = append(fleetLaunch.members, sim.claimsByUID[member.GetString("uid")])
	}
	for _, instance := range launched {
		fleetLaunch.instanceIDs = append(fleetLaunch.instanceIDs, instance.ID)
		sim.getInstanceHistory(instance.ID).launch = fleetLaunch
	}
	sim.tracef("  EC2 launches %v", fleetLaunch.instanceIDs)
	if len(launched) > len(fleetLaunch.members) {
		sim.recordViolation("%d instances were launched for %d claims", len(launched), len(fleetLaunch.members))
		return
	}
	for _, member := range fleetLaunch.members {
		sim.checkMember(fleetLaunch, member)
	}
	sim.launches = append(sim.launches, fleetLaunch)
	sim.checkLimit()
	sim.checkGangPlacement(fleetLaunch, launched)
	sim.checkPoolLaunch(fleetLaunch)
	sim.checkGangLaunch(fleetLaunch)
	sim.checkDynamicLaunch(fleetLaunch)

	sim.counters["instances launched"] += len(launched)
	switch {
	case fleetLaunch.isPartial() && launched[0].Market != ec2.CapacityBlock:
		sim.recordViolation("a launch for %d gang members returned %d instances", len(fleetLaunch.members), len(launched))
	case fleetLaunch.isPartial():
		sim.counters["partial gang launches"]++
	case fleetLaunch.members[0].gangName() != "":
		sim.counters["gangs launched"]++
	case len(fleetLaunch.members) > 1:
		sim.counters["shared launches"]++
	}
}

func (sim *simulation) checkMember(fleetLaunch *launchHistory, member *claimHistory) {
	sim.checkClaimActive(member, "launched")
	isTokenReused := slices.ContainsFunc(sim.launches, func(earlier *launchHistory) bool { return earlier.token == fleetLaunch.token })
	switch {
	case isTokenReused || sim.wasLaunchedFor(member) || member.hasProviderID():
		sim.recordViolation("claim %s already had an instance when %v were launched", member.name, fleetLaunch.instanceIDs)
	case member.object.GetString("metadata", "annotations", linkedKey) != "":
		sim.recordViolation("an instance was launched for claim %s, which has annotation %s", member.name, linkedKey)
	}
}

// checkLimit counts every live instance that the functions launched and never released, including orphaned and
// unassigned ones. A released instance returns only through a link, to which limits do not apply.
func (sim *simulation) checkLimit() {
	if sim.instanceLimit == 0 {
		return
	}
	instanceCount := sim.countInstances(func(instance ec2.Instance) bool {
		history := sim.getInstanceHistory(instance.ID)
		return history.launch != nil && !history.wasReleased
	})
	if instanceCount > sim.instanceLimit {
		sim.recordViolation("%d instances are alive with spec.limits.instances=%d", instanceCount, sim.instanceLimit)
	}
}

// countInstances counts the cluster's live instances that match.
func (sim *simulation) countInstances(matches func(ec2.Instance) bool) int {
	return len(slices.DeleteFunc(sim.ec2.Instances(), func(instance ec2.Instance) bool {
		return instance.IsTerminatingOrTerminated() || !sim.isOwnedByCluster(instance) || !matches(instance)
	}))
}

// checkGangPlacement compares a gang's launched instances with each other, and with those that were assigned to its
// members before the launch was decided.
func (sim *simulation) checkGangPlacement(fleetLaunch *launchHistory, launched []ec2.Instance) {
	gang := fleetLaunch.members[0].gangName()
	if gang == "" {
		return
	}
	instances := slices.Clone(launched)
	for _, peer := range sim.claimHistories {
		instance, _ := sim.ec2.GetInstance(peer.instanceID)
		if peer.isActive() && peer.gangName() == gang && instance.State == ec2.Running && peer.assignedIndex < sim.requestIndexes[fleetLaunch.token] {
			instances = append(instances, instance)
		}
	}
	if len(instances) > len(launched) {
		sim.counters["gang members replaced"]++
	}
	if placements := listPlacements(instances); len(placements) > 1 {
		sim.recordViolation("gang %s has more than one instance type and zone after the launch of %v: %v", gang, fleetLaunch.instanceIDs, placements)
	}
}

// listPlacements returns the distinct pairs of instance type and zone.
func listPlacements(instances []ec2.Instance) []string {
	var placements []string
	for _, instance := range instances {
		placements = append(placements, instance.Type+"/"+instance.Zone)
	}
	slices.Sort(placements)
	return slices.Compact(placements)
}

// observeCall checks a call before it is applied, so an attempt counts even if IAM denies it.
func (sim *simulation) observeCall(c *call) {
	sim.checkNoDeleteAfterListError(c)
	if c.isRead() {
		return
	}
	for _, id := range c.parseInstanceIDs() {
		instance, _ := sim.ec2.GetInstance(id)
		violations := invariants.CheckMutation(sim.cluster, c.action, sim.toObservedInstance(instance))
		for _, violation := range violations {
			sim.recordViolation("#%d calls %s: %s", c.caller.id, c.formatName(), violation)
		}
		if len(violations) > 0 || c.action != invariants.TerminateAction || instance.IsTerminatingOrTerminated() {
			continue
		}
		sim.checkNoLostWork(c.caller, instance)
		if reason := sim.checkTermination(c.caller, instance); reason != "" {
			sim.recordViolation("#%d terminates %s, %s", c.caller.id, id, reason)
		} else if sim.findOwningClaim(id) == nil {
			sim.counters["orphans terminated"]++
		} else {
			sim.counters["claimed instances terminated"]++
		}
	}
}

// checkTermination returns why caller must not terminate instance, which the cluster owns, or "" if it may.
func (sim *simulation) checkTermination(caller *invocation, instance ec2.Instance) string {
	history := sim.getInstanceHistory(instance.ID)
	protectedPod := sim.findProtectedPod(instance, cmp.Or(history.terminatingIndex, caller.startIndex))
	switch {
	case caller.failedList != "":
		return "after the failed list call " + caller.failedList
	case protectedPod != nil && !history.isInterrupted:
		return "which runs the protected pod " + protectedPod.Name()
	case history.launch != nil && history.launch.isPartial():
		return ""
	case sim.mustRetainInstance(instance):
		return "which has deletion policy Retain"
	case history.lastClaim == nil:
		return ""
	case history.lastClaim.isActive():
		return "which belongs to the active claim " + history.lastClaim.name
	}
	for _, pod := range sim.listPods(instance) {
		if !toleratesDrainTaint(pod) && sim.podStartIndexes[pod.Name()] < history.lastClaim.deletionStartIndex {
			return "without evicting pod " + pod.Name()
		}
	}
	if readSucceeded, wasRequested := caller.readSucceeded[history.lastClaim.name]; wasRequested && !readSucceeded {
		return "after a failed read of claim " + history.lastClaim.name
	}
	return ""
}

// mustRetainInstance reports whether deletion policy Retain applies to instance. It does not apply if the claim was
// force-deleted before the functions copied a newly added policy to the instance's tags.
func (sim *simulation) mustRetainInstance(instance ec2.Instance) bool {
	history := sim.getInstanceHistory(instance.ID)
	if lastClaim := history.lastClaim; lastClaim != nil {
		return lastClaim.hasRetainPolicy() && (!lastClaim.wasForceDeleted || instance.Tags[deletionPolicyKey] == "Retain" || lastClaim.wasCreatedWithRetain)
	}
	return history.launch != nil && !slices.ContainsFunc(history.launch.members, func(member *claimHistory) bool { return !member.wasCreatedWithRetain })
}

// checkDeletion permits the functions to delete a Node only if its instance is terminating or terminated. They may also
// delete a claim if its instance is interrupted, its Node was deleted, or a pool's rules permit it.
func (sim *simulation) checkDeletion(write apiserver.Write) {
	providerID := write.Before.GetString("spec", "providerID") + write.Before.GetString("status", "providerID")
	instance, _ := sim.ec2.GetInstance(parseInstanceID(providerID))
	switch {
	case write.Resource == "nodeclaims" && sim.currentCall.isFromProvision():
		sim.checkProvisionDeletion(sim.claimsByUID[write.Before.UID()])
	case instance.IsTerminatingOrTerminated():
	case write.Resource == "nodes":
		sim.recordViolation("the Node of live instance %s was deleted", instance.ID)
	case sim.getInstanceHistory(instance.ID).isInterrupted:
	case write.Resource == "nodeclaims":
		if node := sim.kube.Get("nodes", instance.PrivateDNSName); !sim.registeredInstances[instance.ID] || (node != nil && !node.IsDeleting()) {
			sim.checkPoolDeletion(sim.claimsByUID[write.Before.UID()])
		}
	}
}

// checkNoDeleteAfterListError records a violation if a sweep deletes or evicts after a list call has failed.
func (sim *simulation) checkNoDeleteAfterListError(c *call) {
	if c.caller.failedList != "" && (c.request.Method == http.MethodDelete || c.address.Subresource == "eviction") {
		sim.recordViolation("#%d calls %s after the failed list call %s", c.caller.id, c.name, c.caller.failedList)
	}
}
