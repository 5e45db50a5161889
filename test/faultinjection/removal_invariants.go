package faultinjection

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// This file has the checks on the removal of a dynamic pool's claims.

const (
	emptyReason     = "Empty"
	withdrawnReason = "Withdrawn"
)

// checkProvisionDeletion permits provision to delete only a dynamic claim, as Withdrawn or as Empty.
func (sim *simulation) checkProvisionDeletion(claim *claimHistory) {
	claim.removalReason = claim.object.GetCondition("DisruptionReason").GetString("reason")
	sim.counters["claims deleted as "+claim.removalReason]++
	switch {
	case !claim.isDynamic:
		sim.recordViolation("provision deletes %s, which is not a member of a dynamic pool", claim.name)
	case claim.removalReason == withdrawnReason && !claim.hasProviderID():
	case claim.removalReason == emptyReason:
		sim.checkEmptyDeletion(claim)
		sim.checkGangRemoval(claim)
	default:
		sim.recordViolation("provision deletes %s with reason %q and instance %q", claim.name, claim.removalReason, claim.instanceID)
	}
}

func (sim *simulation) checkEmptyDeletion(claim *claimHistory) {
	for _, pod := range sim.listRunningPods(claim) {
		if !pod.wasBoundLate {
			sim.recordViolation("%s is deleted as Empty, but its Node runs pod %s", claim.name, pod.name)
		}
	}
	versions := sim.poolVersions[claim.creatorPoolUID]
	if len(versions) == 0 || claim.wasDetached || !isInitialized(claim) {
		return
	}
	budget := 0
	for _, version := range versions {
		budget = max(budget, getEmptyBudget(version.object, len(sim.claimHistories)))
	}
	removalCount := sim.countClaims(func(member *claimHistory) bool {
		instance, _ := sim.findInstance(member)
		return member.creatorPoolUID == claim.creatorPoolUID && member.removalReason == emptyReason && isInitialized(member) &&
			!member.wasDetached && !instance.IsTerminatingOrTerminated()
	})
	if removalCount > budget {
		sim.recordViolation("with %s, %d claims of one pool are being deleted as Empty, but its budget is %d", claim.name, removalCount, budget)
	}
}

func isInitialized(claim *claimHistory) bool {
	return claim.object.GetCondition("Initialized").GetString("status") == "True"
}

// getEmptyBudget returns how many empty Nodes may be removed at once from a pool of nodeCount Nodes.
func getEmptyBudget(pool *apiserver.Object, nodeCount int) int {
	if pool.GetString("spec", "disruption", "consolidateAfter") == "Never" {
		return 0
	}
	nodes := intstr.Parse(pool.GetObjects("spec", "disruption", "budgets")[0].GetString("nodes"))
	budget, _ := intstr.GetScaledValueFromIntOrPercent(&nodes, nodeCount, true) // The harness writes a valid budget.
	return budget
}

// findVoluntaryRemoval returns the claim of instance if provision deleted it and nothing else has since forced the
// instance's termination. Otherwise it returns nil.
func (sim *simulation) findVoluntaryRemoval(instance ec2.Instance) *claimHistory {
	history := sim.getInstanceHistory(instance.ID)
	candidates := []*claimHistory{sim.findOwningClaim(instance.ID)}
	if candidates[0] == nil && history.launch != nil {
		// Until a status names it, the instance of a shared launch may go to any member that has none.
		candidates = slices.DeleteFunc(slices.Clone(history.launch.members), func(member *claimHistory) bool {
			return member.instanceID != "" && member.instanceID != instance.ID
		})
	}
	isForced := slices.ContainsFunc(candidates, func(claim *claimHistory) bool {
		return claim == nil || claim.removalReason == "" || claim.wasForceDeleted
	})
	if len(candidates) == 0 || isForced || history.isInterrupted || instance.IsTerminatingOrTerminated() {
		return nil
	}
	return candidates[0]
}

// checkWorkloadPodRemoval fails if currentCall evicts or deletes a pod because its Node is removed as Empty or Withdrawn.
func (sim *simulation) checkWorkloadPodRemoval(pod *apiserver.Object) {
	providerID := sim.kube.Get("nodes", pod.GetString("spec", "nodeName")).GetString("spec", "providerID")
	instance, exists := sim.ec2.GetInstance(parseInstanceID(providerID))
	if claim := sim.findVoluntaryRemoval(instance); exists && claim != nil && sim.findWorkloadPod(pod.Name()) != nil {
		sim.recordViolation("lost work: #%d calls %s, because %s was deleted as %s",
			sim.currentCall.caller.id, sim.currentCall.name, claim.name, claim.removalReason)
	}
}

// checkNoLostWork fails if caller terminates an instance that is removed as Empty or Withdrawn while it has a workload
// pod. It exempts a pod that bound after the termination was decided, if no taint could have prevented that.
func (sim *simulation) checkNoLostWork(caller *invocation, instance ec2.Instance) {
	claim := sim.findVoluntaryRemoval(instance)
	if claim == nil {
		return
	}
	history := sim.getInstanceHistory(instance.ID)
	decisionIndex := cmp.Or(history.terminatingIndex, caller.startIndex)
	for _, pod := range sim.workloadPods {
		if pod.nodeName != instance.PrivateDNSName || pod.endedIndex != 0 {
			continue
		}
		if pod.boundIndex > decisionIndex && (pod.wasBoundLate || history.registeredIndex > decisionIndex) {
			sim.counters["pods bound after the termination of their instance was decided"]++
			continue
		}
		sim.recordViolation("lost work: #%d terminates %s under pod %s, because %s was deleted as %s",
			caller.id, instance.ID, pod.name, claim.name, claim.removalReason)
	}
}
