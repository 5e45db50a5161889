package readiness

import (
	"fmt"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// wasPluginRegistered ignores quantities, because the kubelet still lists the resource of a failed plugin, with zero.
func wasPluginRegistered(node *core.Node, resource string) bool {
	for name := range node.Status.Capacity {
		// The prefix also matches time slices and Neuron cores.
		if (resource != "" && strings.HasPrefix(name, resource)) || isMIGPartition(name, resource) {
			return true
		}
	}
	return false
}

func isMIGPartition(name, resource string) bool {
	return resource == wellknown.NvidiaGPU && strings.HasPrefix(name, wellknown.NvidiaMIG)
}

// deviceCounts are the totals that a device plugin reports for one accelerator resource.
type deviceCounts struct{ capacity, allocatable, migCapacity, migAllocatable int64 }

func countPluginDevices(node *core.Node, resource string) deviceCounts {
	var counts deviceCounts
	for name, quantity := range node.Status.Capacity {
		switch {
		case name == resource || name == resource+".shared":
			counts.capacity += quantity.Count()
			counts.allocatable += node.Status.Allocatable[name].Count()
		case isMIGPartition(name, resource):
			counts.migCapacity += quantity.Count()
			counts.migAllocatable += node.Status.Allocatable[name].Count()
		}
	}
	return counts
}

// getExpectedDevices returns the resource that the device plugin reports, and the instance type's count of it.
func getExpectedDevices(claim *karpenter.NodeClaim, node *core.Node) (resource string, count int64) {
	resource, count = claim.Accelerators()
	// The Neuron plugin can be configured to report only cores.
	if resource == wellknown.Neuron && countPluginDevices(node, resource).capacity == 0 &&
		countPluginDevices(node, wellknown.NeuronCore).capacity > 0 {
		// If the number of cores is unknown, each device has at least one.
		return wellknown.NeuronCore, max(claim.Status.Capacity[wellknown.NeuronCore].Count(), count)
	}
	return resource, count
}

// checkDevicePluginCount returns a message if the Node has fewer allocatable accelerators than its instance type.
func checkDevicePluginCount(claim *karpenter.NodeClaim, node *core.Node) (message string, isMissing bool) {
	if _, acceleratorCount := claim.Accelerators(); acceleratorCount == 0 {
		return "", false
	}
	resource, count := getExpectedDevices(claim, node)
	reported := countPluginDevices(node, resource)
	// Time-slicing multiplies the GPU count by this label of GPU feature discovery.
	replicas := max(core.Quantity(node.Labels[wellknown.NvidiaGPUReplicas]).Count(), 1)
	// The number of MIG partitions per GPU varies, so the only check is that every partition is allocatable.
	isMIG := reported.migCapacity > 0 || strings.Contains(node.Labels[wellknown.NvidiaGPU+".product"], "-MIG-")
	capacity := reported.capacity + reported.migCapacity
	allocatable := reported.allocatable + reported.migAllocatable

	const remediation = "check the device plugin's log for hardware errors"
	switch {
	case capacity == 0:
		return fmt.Sprintf("the Node reports 0 of %d %s; install the device plugin or DRA driver, with tolerations for the Node's taints",
			count, resource), true
	case allocatable < capacity:
		return fmt.Sprintf("only %d of %d %s are allocatable; %s", allocatable, capacity, resource, remediation), true
	case !isMIG && (allocatable < count*replicas || allocatable%count != 0):
		expected := count * max(replicas, (allocatable+count-1)/count)
		return fmt.Sprintf("the Node reports %d of %d %s; %s", allocatable, expected, resource, remediation), true
	}
	return "", false
}
