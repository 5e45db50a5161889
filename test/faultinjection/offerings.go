package faultinjection

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// This file decides where a pod fits, for the pod scheduler and the invariant checker. It uses no product code.

// resources counts whole GPUs and vCPUs.
type resources struct{ gpus, cpus int }

func (r resources) subtract(other resources) resources {
	return resources{gpus: r.gpus - other.gpus, cpus: r.cpus - other.cpus}
}

// countSlots returns the number of pods with these requests that fit in r.
func (r resources) countSlots(requests resources) int {
	slotCount := r.cpus / requests.cpus
	if requests.gpus > 0 {
		slotCount = min(slotCount, r.gpus/requests.gpus)
	}
	return max(0, slotCount)
}

// countDisplacedSlots returns the most slots for a GPU pod with these requests that one pod with requests r can take.
func (r resources) countDisplacedSlots(requests resources) int {
	return max((r.gpus+requests.gpus-1)/requests.gpus, (r.cpus+requests.cpus-1)/requests.cpus)
}

// getCapacity returns the hardware of one of the simulation's instance types.
func getCapacity(instanceType string) resources {
	switch instanceType {
	case largeType:
		return resources{gpus: 4, cpus: 48}
	case blockType:
		return resources{gpus: 1, cpus: 16}
	}
	return resources{gpus: 1, cpus: 4}
}

// offering is an instance type in a zone.
type offering struct{ instanceType, zone string }

// getAllocatable omits one vCPU, of which the kubelet reserves a fraction.
func (o offering) getAllocatable() resources {
	return getCapacity(o.instanceType).subtract(resources{cpus: 1})
}

// fitsOffering reports whether a pod of this shape fits an empty Node of candidate.
func (s podShape) fitsOffering(candidate offering) bool {
	return (s.instanceType == "" || s.instanceType == candidate.instanceType) && (s.zone == "" || s.zone == candidate.zone) &&
		candidate.getAllocatable().countSlots(s.requests) > 0
}

// countEmptySlots returns the number of pods of this shape that an empty Node of candidate holds.
func (s podShape) countEmptySlots(candidate offering) int {
	if !s.fitsOffering(candidate) {
		return 0
	}
	return candidate.getAllocatable().countSlots(s.requests)
}

func getNodeOffering(node *apiserver.Object) offering {
	return offering{
		instanceType: node.GetString("metadata", "labels", corev1.LabelInstanceTypeStable),
		zone:         node.GetString("metadata", "labels", corev1.LabelTopologyZone),
	}
}

// listAllowedOfferings returns the offerings that satisfy the In requirements on instance type and zone. It ignores
// other requirements, so the result may be a superset.
func listAllowedOfferings(requirements []*apiserver.Object) []offering {
	allowsValue := func(key, value string) bool {
		return !slices.ContainsFunc(requirements, func(requirement *apiserver.Object) bool {
			values, _ := requirement.GetField("values").([]any)
			return requirement.GetString("key") == key && requirement.GetString("operator") == "In" && !slices.Contains(values, any(value))
		})
	}
	var offerings []offering
	for _, instanceType := range []string{defaultType, alternateType, largeType} {
		for _, zone := range []string{ec2.ZoneA, ec2.ZoneB, ec2.ZoneC} {
			if allowsValue(corev1.LabelInstanceTypeStable, instanceType) && allowsValue(corev1.LabelTopologyZone, zone) {
				offerings = append(offerings, offering{instanceType, zone})
			}
		}
	}
	return offerings
}
