package faultinjection

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/invariants"
)

// convergenceTimeout exceeds the longest delay in the functions, the one-hour suspension of garbage collection.
const convergenceTimeout = 3 * time.Hour

func (sim *simulation) runUntilConverged() { sim.runUntilResolved(sim.listViolations) }

// runUntilResolved runs until listViolations is empty, and records the violations that remain after
// convergenceTimeout. The clock step grows exponentially to save time, which the functions must tolerate.
func (sim *simulation) runUntilResolved(listViolations func() []string) {
	startTime := time.Now()
	lastSweepTime := startTime
	for delay := time.Second; ; delay = min(2*delay, 16*time.Minute) {
		sim.finishInvocations()
		violations := listViolations()
		if len(violations) == 0 || len(sim.violations) > 0 {
			return
		}
		if time.Since(startTime) > convergenceTimeout {
			for _, violation := range violations {
				sim.recordViolation("not converged after %s without faults: %s", convergenceTimeout, violation)
			}
			return
		}
		sim.advanceClock(delay)
		if time.Since(lastSweepTime) >= time.Minute {
			sim.finishInvocations()
			lastSweepTime = time.Now()
			sim.startSweep()
		}
	}
}

// finishInvocations serves the invocations that sleep between two calls. No call is served while the clock advances, so
// a step longer than the function timeout would fail such an invocation on every delivery.
func (sim *simulation) finishInvocations() {
	const pollInterval, timeout = 50 * time.Millisecond, 2 * time.Second
	sim.runUntilIdle()
	for elapsed := time.Duration(0); len(sim.running) > 0 && len(sim.violations) == 0 && elapsed < timeout; elapsed += pollInterval {
		sim.advanceClock(pollInterval)
		sim.runUntilIdle()
	}
}

// listViolations returns the differences between the current state and a converged state.
func (sim *simulation) listViolations() []string {
	var violations []string
	for _, claim := range sim.claimHistories {
		if !claim.isRemoved && !sim.isConverged(claim) {
			violations = append(violations, fmt.Sprintf("claim %s has not converged: %s", claim.name, claim.object.JSON()))
		}
	}
	claims := sim.listObservedClaims()
	var sharedViolations []invariants.Violation
	for _, instance := range sim.ec2.Instances() {
		sharedViolations = append(sharedViolations, invariants.CheckNoLeak(sim.cluster, sim.toObservedInstance(instance), claims)...)
		if violation := sim.findInstanceViolation(instance); violation != "" {
			violations = append(violations, fmt.Sprintf("%s %s: %v", instance.ID, violation, instance.Tags))
		}
	}
	for _, fleetLaunch := range sim.launches {
		sharedViolations = append(sharedViolations, fleetLaunch.checkAssigned()...)
	}
	for _, violation := range sharedViolations {
		violations = append(violations, violation.String())
	}
	violations = slices.Concat(violations, sim.findPoolViolations(), sim.findGangViolations(),
		sim.findPodGangViolations(), sim.findProvisioningViolations())
	// A blocked drain is polled for as long as it is blocked.
	_, hasQueuedMessage := sim.GetNextDueTime()
	if (hasQueuedMessage && sim.countBlockedDrains()+sim.countClaims(sim.isWaitingForPods) == 0) || len(sim.running)+len(sim.delayedCalls) > 0 {
		violations = append(violations, "the queue has not drained")
	}
	return violations
}

// countClaims counts the existing claims that match.
func (sim *simulation) countClaims(matches func(*claimHistory) bool) int {
	count := 0
	for _, claim := range sim.claimHistories {
		if !claim.isRemoved && matches(claim) {
			count++
		}
	}
	return count
}

// isConverged reports whether claim is Ready, or is waiting for a reason that matches the simulation's state.
func (sim *simulation) isConverged(claim *claimHistory) bool {
	switch {
	case sim.isWaitingForPods(claim):
		return true
	case claim.object.IsDeleting():
		instance, _ := sim.ec2.GetInstance(claim.instanceID)
		return slices.Contains(sim.listDrainBlockers(instance), claim.object.GetCondition("Drained").GetString("reason"))
	case claim.instanceID == "" && claim.restoredInstanceID != "":
		return claim.object.GetCondition("InstanceOwned").GetString("status") == "False" && sim.isUnlinkable(claim.restoredInstanceID)
	case claim.instanceID == "":
		return sim.hasValidWaitReason(claim)
	}
	instance, _ := sim.ec2.GetInstance(claim.instanceID)
	node := sim.kube.Get("nodes", instance.PrivateDNSName)
	ownsInstance := claim.object.GetField("metadata", "finalizers") != nil && instance.State == ec2.Running && sim.isOwnedByCluster(instance) &&
		instance.Tags[environment.TagClaimUID] == claim.uid && claim.hasRetainPolicy() == (instance.Tags[deletionPolicyKey] == "Retain")
	if node == nil { // A user deleted the Node before the link, and a kubelet registers only once.
		return ownsInstance && sim.registeredInstances[instance.ID] && claim.object.GetCondition("Registered").GetString("reason") == "RegistrationTimeout"
	}
	return ownsInstance && claim.object.GetCondition("Ready").GetString("status") == "True" && !node.IsDeleting() &&
		node.GetField("spec", "unschedulable") != true && len(node.GetObjects("spec", "taints")) == 0 &&
		node.GetString("metadata", "labels", "gpuclaim.dev/instance-id") == instance.ID
}

func (sim *simulation) hasValidWaitReason(claim *claimHistory) bool {
	requiredCount := 1
	if gang := claim.gangName(); gang != "" {
		size, _ := strconv.Atoi(claim.object.GetString("metadata", "annotations", "gpuclaim.dev/gang-size")) // The harness writes a valid integer.
		if reasons := sim.listGangBlockers(claim, size); len(reasons) > 0 {
			return slices.Contains(reasons, claim.object.GetCondition("Launched").GetString("reason"))
		}
		requiredCount = sim.countClaims(func(other *claimHistory) bool {
			return other.isActive() && other.gangName() == gang && !other.hasProviderID()
		})
	}
	target, _ := sim.ec2.GetInstance(parseInstanceID(claim.object.GetString("metadata", "annotations", linkedKey)))
	switch claim.object.GetCondition("Launched").GetString("reason") {
	case "LimitExceeded":
		orphanCount := sim.countInstances(func(instance ec2.Instance) bool { return sim.findOwningClaim(instance.ID) == nil })
		return sim.instanceLimit > 0 && sim.countClaims((*claimHistory).hasProviderID)+orphanCount+requiredCount > sim.instanceLimit
	case "ReservationFull":
		reservedInstances := slices.DeleteFunc(sim.ec2.Instances(), func(instance ec2.Instance) bool {
			return instance.ReservationID != sim.capacityBlockID || instance.State == ec2.Terminated
		})
		return len(reservedInstances)+requiredCount > blockInstanceCount
	case "InstanceNotFound":
		return !claim.isMember && target.IsTerminatingOrTerminated()
	case "LinkRefused":
		return !claim.isMember && (sim.isUnlinkable(target.ID) || target.IsTerminatingOrTerminated() || target.Type != defaultType || target.Market == ec2.Spot)
	}
	return false
}

// listGangBlockers returns the valid wait reasons of a gang member whose launch is blocked by the other members.
func (sim *simulation) listGangBlockers(claim *claimHistory, size int) []string {
	var reasons []string
	memberCount := 0
	for _, peer := range sim.claimHistories {
		if !peer.isActive() || peer.gangName() != claim.gangName() {
			continue
		}
		memberCount++
		instance, _ := sim.ec2.GetInstance(parseInstanceID(peer.object.GetString("status", "providerID")))
		if !peer.hasProviderID() && !slices.Equal(sim.listAllowedTypes(peer), sim.listAllowedTypes(claim)) {
			reasons = append(reasons, "GangMismatch")
		}
		if peer.hasProviderID() && !slices.Contains(sim.listAllowedTypes(claim), instance.Type) {
			reasons = append(reasons, "NoMatchingOffering")
		}
	}
	switch {
	case memberCount < size:
		reasons = append(reasons, "GangIncomplete")
	case memberCount > size:
		reasons = append(reasons, "GangMismatch")
	}
	return reasons
}

// listAllowedTypes returns the values of the claim's instance type requirement.
func (sim *simulation) listAllowedTypes(claim *claimHistory) []string {
	for _, requirement := range sim.exportClaim(claim).Spec.Requirements {
		if requirement.Key == corev1.LabelInstanceTypeStable {
			return requirement.Values
		}
	}
	return nil
}

// listGangInstances returns the instances of a gang's members that are not being deleted. It is empty if gang is "".
func (sim *simulation) listGangInstances(gang string) []ec2.Instance {
	var instances []ec2.Instance
	for _, claim := range sim.claimHistories {
		if gang != "" && claim.isActive() && claim.gangName() == gang && claim.instanceID != "" {
			instance, _ := sim.ec2.GetInstance(claim.instanceID)
			instances = append(instances, instance)
		}
	}
	return instances
}

// findGangViolations reports each claim whose gang has instances that differ in type or zone.
func (sim *simulation) findGangViolations() []string {
	var violations []string
	for _, claim := range sim.claimHistories {
		placements := listPlacements(sim.listGangInstances(claim.gangName()))
		if claim.isActive() && len(placements) > 1 {
			violations = append(violations, fmt.Sprintf("gang %s of %s has more than one instance type and zone: %v", claim.gangName(), claim.name, placements))
		}
	}
	return violations
}

func (sim *simulation) isUnlinkable(id string) bool {
	target, _ := sim.ec2.GetInstance(id)
	return !sim.cluster.CanLinkInstance(target.Tags) || sim.findOwningClaim(id) != nil
}

// findInstanceViolation checks the Node of a terminated instance, and the release of a live one. It returns "" if
// both are valid. invariants.CheckNoLeak covers the live instances that the cluster still owns.
func (sim *simulation) findInstanceViolation(instance ec2.Instance) string {
	history := sim.getInstanceHistory(instance.ID)
	node := sim.kube.Get("nodes", instance.PrivateDNSName)
	isNodeManaged := node.GetField("metadata", "finalizers") != nil || node.GetString("metadata", "labels", classKey) != ""
	switch {
	case sim.findOwningClaim(instance.ID) != nil:
		return ""
	case instance.IsTerminatingOrTerminated() && isNodeManaged:
		return "is terminated, but its Node still exists"
	case instance.IsTerminatingOrTerminated(), len(sim.listDrainBlockers(instance)) > 0:
		return ""
	case sim.isOwnedByCluster(instance), history.launch == nil:
		return ""
	case instance.Tags[environment.TagLinkable] != environment.ClusterName:
		return "was released without the linkable tag"
	// If all claims of a launch were force-deleted, its outcome may never be recorded. The deletion policy tag then
	// decides between release and termination.
	case history.launch.isPartial() && slices.ContainsFunc(history.launch.members, func(member *claimHistory) bool { return !member.wasForceDeleted }):
		return "belongs to a partial gang launch and was not terminated"
	case !slices.ContainsFunc(sim.claimHistories, (*claimHistory).hasRetainPolicy):
		return "was released although no claim has deletion policy Retain"
	}
	return ""
}

// checkAssigned skips a partial gang launch, whose instances must not be assigned.
func (l *launchHistory) checkAssigned() []invariants.Violation {
	if l.isPartial() {
		return nil
	}
	unassignedIDs := slices.Clone(l.instanceIDs)
	removedClaimCount := 0
	for _, member := range l.members {
		unassignedIDs = slices.DeleteFunc(unassignedIDs, func(id string) bool { return id == member.instanceID })
		if member.isRemoved && member.instanceID == "" {
			removedClaimCount++
		}
	}
	return invariants.CheckLaunchAssigned(unassignedIDs, removedClaimCount)
}

// checkStaleRecordsDeleted records a violation for each record that outlives its claim or instance.
func (sim *simulation) checkStaleRecordsDeleted() {
	for range 3 {
		sim.advanceClock(convergenceTimeout)
		sim.startSweep()
		sim.runUntilConverged()
	}
	for _, record := range sim.kube.List("gpulaunchrecords") {
		if claim := sim.claimsByUID[record.Name()]; claim.isRemoved && sim.getClaimHistory(claim.name) == nil {
			sim.recordViolation("the launch record of removed claim %s was not deleted", claim.name)
		}
	}
	for _, lock := range sim.kube.List("gpuinstancelocks") {
		instance, _ := sim.ec2.GetInstance(lock.Name())
		isRunning := !instance.IsTerminatingOrTerminated() && instance.Tags[environment.TagCluster] == environment.ClusterName
		if !isRunning && sim.findOwningClaim(lock.Name()) == nil {
			sim.recordViolation("the stale lock of instance %s was not deleted", lock.Name())
		}
	}
	requestCount := len(sim.kube.List("gpufleetrequests"))
	recordCount := len(sim.kube.List("gpulaunchrecords"))
	if requestCount > recordCount {
		sim.recordViolation("%d fleet requests remain for %d launch records", requestCount, recordCount)
	}
}
