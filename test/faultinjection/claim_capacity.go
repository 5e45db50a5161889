package faultinjection

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// This file relates a dynamic claim to its instance, and to the pods that run on it or need it.

// isUsableCapacity reports whether the cluster's state obliges a planner to count on the claim for pending pods.
func (sim *simulation) isUsableCapacity(claim *claimHistory) bool {
	pool := sim.findOwnerPool(claim)
	if !claim.isActive() || pool == nil || pool.IsDeleting() {
		return false
	}
	if claim.instanceID == "" {
		isBlocked := !slices.Contains([]string{"", "AwaitingReconciliation"}, claim.object.GetCondition("Launched").GetString("reason"))
		return !isBlocked && !sim.wasTemplateEdited(claim, pool)
	}
	instance, _ := sim.ec2.GetInstance(claim.instanceID)
	if node := sim.kube.Get("nodes", instance.PrivateDNSName); node != nil {
		return isSchedulable(node) && !node.IsDeleting()
	}
	return !sim.registeredInstances[instance.ID]
}

// wasTemplateEdited reports whether the pool's template has changed since claim was decided. The claim is then replaced,
// unless its status already has an instance.
func (sim *simulation) wasTemplateEdited(claim *claimHistory, pool *apiserver.Object) bool {
	return slices.ContainsFunc(sim.poolVersions[claim.creatorPoolUID], func(version poolVersion) bool {
		return version.endIndex >= claim.planning.startIndex &&
			!reflect.DeepEqual(version.object.GetField("spec", "template"), pool.GetField("spec", "template"))
	})
}

// findLaunchedInstance returns the instance that was launched for claim, even if its status does not name it yet.
func (sim *simulation) findLaunchedInstance(claim *claimHistory) (ec2.Instance, bool) {
	for _, earlier := range sim.launches {
		if index := slices.Index(earlier.members, claim); index >= 0 && index < len(earlier.instanceIDs) {
			return sim.ec2.GetInstance(cmp.Or(claim.instanceID, earlier.instanceIDs[index]))
		}
	}
	return ec2.Instance{}, false
}

// findInstance returns the instance that claim has by launch or by link.
func (sim *simulation) findInstance(claim *claimHistory) (ec2.Instance, bool) {
	if claim.instanceID != "" {
		return sim.ec2.GetInstance(claim.instanceID)
	}
	return sim.findLaunchedInstance(claim)
}

// listRunningPods returns the workload pods on the claim's Node that are neither finished nor being deleted.
func (sim *simulation) listRunningPods(claim *claimHistory) []*workloadPod {
	instance, hasInstance := sim.findInstance(claim)
	return sim.listWorkloadPods(func(pod *workloadPod) bool {
		return hasInstance && pod.isRunning() && pod.nodeName == instance.PrivateDNSName
	})
}

// listDemand returns the GPU pods of no gang that were unbound during period, and that fit an offering that claim allows.
func (sim *simulation) listDemand(claim *claimHistory, period interval) []*workloadPod {
	offerings := listAllowedOfferings(claim.object.GetObjects("spec", "requirements"))
	return sim.listWorkloadPods(func(pod *workloadPod) bool {
		return pod.gang == nil && pod.shape.requests.gpus > 0 && pod.wasUnboundDuring(period) &&
			slices.ContainsFunc(offerings, pod.shape.fitsOffering)
	})
}
