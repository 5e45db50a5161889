package faultinjection

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
)

// This file records the history of dynamic pools, their claims and workload pods. The plan is never decoded: its
// versions are only searched for a claim's name, to find when the claim was decided.

// provisioningHistory is the invariantChecker's state for dynamic pools.
type provisioningHistory struct {
	workloadPods []*workloadPod
	planVersions []planVersion
	// planContent is the current plan, which a user may have written.
	planContent string
	// poolVersions is indexed by pool UID.
	poolVersions map[string][]poolVersion
	// completedPasses are the invocations of provision that listed pods and returned with no failed call, in order of return.
	completedPasses []interval
	// configChangeCount is the number of users' writes to pools and to the plan.
	configChangeCount int
}

// interval is a range of trace indexes.
type interval struct{ startIndex, endIndex int }

// planVersion is one write of the plan. Its interval is from the start of the writing invocation to the write.
type planVersion struct {
	interval
	content string
}

type poolVersion struct {
	object *apiserver.Object
	// endIndex is the trace index at which the next version replaced it.
	endIndex int
}

// dynamicMembership is a claim's relation to a dynamic pool.
type dynamicMembership struct {
	// isDynamic means that provision created the claim, or that it was restored from such a claim.
	isDynamic bool
	// creatorPoolUID is the pool for which provision created it. It is "" for a restored claim.
	creatorPoolUID string
	// planning is from the start of the invocation that decided on the claim to its first write of the name.
	planning interval
	// unusableIndex is the first trace index at which isUsableCapacity was false, or 0.
	unusableIndex int
	// wasDetached means that it has at some time had no owner pool.
	wasDetached bool
	// isUnidentifiable means that a user's write left it with neither the pool label nor its name in the plan.
	isUnidentifiable bool
	// removalReason is the DisruptionReason with which provision deleted it, or "".
	removalReason string
}

func (c *call) isFromProvision() bool { return c.caller.function == environment.ProvisionFunction }

// isProvisionCall reports whether c is from provision, and its name has the prefix.
func (c *call) isProvisionCall(prefix string) bool {
	return c.isFromProvision() && strings.HasPrefix(c.name, prefix)
}

func (sim *simulation) isProvisionWrite(write apiserver.Write) bool {
	return write.User == functionUser && sim.currentCall.isFromProvision()
}

// observeProvisioningWrite must run after claimHistories has been updated for write.
func (sim *simulation) observeProvisioningWrite(write apiserver.Write) {
	switch {
	case write.Resource == "pods":
		sim.observePodWrite(write)
	case write.Resource == "nodepools":
		sim.observePoolVersion(write)
	case write.Resource == "configmaps" && write.Name == "plan":
		sim.observePlanWrite(write)
	case write.Resource == "nodeclaims" && write.Before == nil && sim.isProvisionWrite(write):
		sim.observeDynamicClaim(sim.claimsByUID[write.After.UID()])
	}
	for _, claim := range sim.claimHistories {
		if claim.isDynamic && claim.unusableIndex == 0 && !sim.isUsableCapacity(claim) {
			claim.unusableIndex = len(sim.trace)
		}
		if !claim.isDynamic || claim.isRemoved {
			continue
		}
		claim.wasDetached = claim.wasDetached || sim.findOwnerPool(claim) == nil
		if write.User == adminUser && claim.object.GetString("metadata", "labels", poolKey) == "" && !mentionsClaim(sim.planContent, claim) {
			claim.isUnidentifiable = true
		}
	}
}

func (sim *simulation) observePlanWrite(write apiserver.Write) {
	sim.planContent = write.After.GetString("data", "json")
	sim.tracef("  the plan is %s", sim.planContent)
	if write.User != functionUser {
		sim.configChangeCount++
		return
	}
	sim.planVersions = append(sim.planVersions, planVersion{interval{sim.currentCall.caller.startIndex, len(sim.trace)}, sim.planContent})
}

func mentionsClaim(planContent string, claim *claimHistory) bool {
	return strings.Contains(planContent, `"`+claim.name+`"`)
}

func (sim *simulation) observePodWrite(write apiserver.Write) {
	pod := sim.findWorkloadPod(write.Name)
	if pod == nil {
		return
	}
	if nodeName := write.After.GetString("spec", "nodeName"); pod.nodeName == "" && nodeName != "" {
		sim.tracef("pod %s binds to %s", pod.name, nodeName)
		sim.counters["pods bound"]++
		pod.nodeName = nodeName
		pod.boundIndex = len(sim.trace)
		sim.podStartIndexes[pod.name] = pod.boundIndex
	}
	if pod.deletedIndex == 0 && write.After.IsDeleting() {
		sim.tracef("pod %s is terminating", pod.name)
		pod.deletedIndex = len(sim.trace)
		pod.deletedAt = time.Now()
	}
	if pod.endedIndex == 0 && (write.After == nil || write.After.IsFinished()) {
		sim.tracef("pod %s has ended", pod.name)
		pod.endedIndex = len(sim.trace)
	}
}

func (sim *simulation) observePoolVersion(write apiserver.Write) {
	if write.User != functionUser {
		sim.configChangeCount++
	}
	if write.After == nil {
		return
	}
	versions := sim.poolVersions[write.After.UID()]
	if len(versions) > 0 {
		versions[len(versions)-1].endIndex = len(sim.trace)
	}
	sim.poolVersions[write.After.UID()] = append(versions, poolVersion{write.After, math.MaxInt})
}

func (sim *simulation) observeDynamicClaim(claim *claimHistory) {
	sim.counters["claims created for pods"]++
	claim.isDynamic = true
	for _, owner := range claim.object.OwnerReferences() {
		claim.creatorPoolUID = owner.GetString("uid")
	}
	// The claim was decided by the first of the consecutive versions that have its name.
	claim.planning = interval{sim.currentCall.caller.startIndex, len(sim.trace)}
	isNamed := false
	for _, version := range slices.Backward(sim.planVersions) {
		hasName := mentionsClaim(version.content, claim)
		if isNamed && !hasName {
			break
		}
		if hasName {
			isNamed = true
			claim.planning = version.interval
		}
	}
	// If an earlier claim had the name, any of those versions may have decided on this one.
	if slices.ContainsFunc(sim.claimHistories, func(other *claimHistory) bool { return other != claim && other.name == claim.name }) {
		claim.planning.endIndex = len(sim.trace)
	}
}

// observeInvocationEnd records a completed planning pass.
func (sim *simulation) observeInvocationEnd(ended *invocation) {
	if ended.function == environment.ProvisionFunction && ended.hasListedPods && !ended.hasFailedCall && !ended.isKilled.Load() {
		sim.completedPasses = append(sim.completedPasses, interval{ended.startIndex, len(sim.trace)})
	}
}
