package dra

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// Demand is what the ResourceClaims of one pod need from a Node.
type Demand struct {
	key string
	// claims are the unallocated ones.
	claims                  []*parsedClaim
	sharedClaims            []string
	nodeSelector            *corev1.NodeSelector
	hasAllocatedAccelerator bool
}

// Key is equal for demands that need the same devices and share the same claims.
func (d *Demand) Key() string { return d.key }

// SharedClaims returns namespace/name of the unallocated claims that other pods may refer to as well.
func (d *Demand) SharedClaims() []string { return d.sharedClaims }

// NodeSelector selects the Nodes that have the devices of the allocated claims. nil selects all.
func (d *Demand) NodeSelector() *corev1.NodeSelector { return d.nodeSelector }

// Drivers returns the drivers that a Node must run, sorted. A request that several drivers can satisfy adds none.
func (d *Demand) Drivers() []string {
	required := sets.New[string]()
	for _, drivers := range d.listRequestDrivers() {
		if len(drivers) == 1 {
			required.Insert(drivers...)
		}
	}
	return sets.List(required)
}

// IsAccelerator reports whether a claim is for GPUs or Neuron devices.
func (d *Demand) IsAccelerator() bool {
	return d.hasAllocatedAccelerator || slices.ContainsFunc(slices.Concat(d.listRequestDrivers()...), wellknown.IsAcceleratorDRADriver)
}

func (d *Demand) listRequestDrivers() [][]string {
	var byRequest [][]string
	for _, claim := range d.claims {
		for _, alternatives := range claim.requests {
			drivers := sets.New[string]()
			for _, alternative := range alternatives {
				maps.Copy(drivers, alternative.drivers)
			}
			byRequest = append(byRequest, drivers.UnsortedList())
		}
	}
	return byRequest
}

func (d *Demand) addAllocation(allocation *resourcev1.AllocationResult) {
	for _, result := range allocation.Devices.Results {
		d.hasAllocatedAccelerator = d.hasAllocatedAccelerator || wellknown.IsAcceleratorDRADriver(result.Driver)
	}
	switch {
	case d.nodeSelector == nil:
		d.nodeSelector = allocation.NodeSelector
	case allocation.NodeSelector != nil:
		d.nodeSelector = intersectNodeSelectors(d.nodeSelector, allocation.NodeSelector)
	}
}

func intersectNodeSelectors(a, b *corev1.NodeSelector) *corev1.NodeSelector {
	intersection := &corev1.NodeSelector{}
	for _, termA := range a.NodeSelectorTerms {
		for _, termB := range b.NodeSelectorTerms {
			intersection.NodeSelectorTerms = append(intersection.NodeSelectorTerms, corev1.NodeSelectorTerm{
				MatchExpressions: slices.Concat(termA.MatchExpressions, termB.MatchExpressions),
				MatchFields:      slices.Concat(termA.MatchFields, termB.MatchFields),
			})
		}
	}
	return intersection
}

// GetDeviceUsage returns what the unallocated claims use of a Node's allocatable resources. The devices of allocated
// claims are a part of their Node's overhead instead. ok is false if the free devices cannot satisfy the claims.
// The caller must not modify usage.
func (d *Demand) GetDeviceUsage(inventory *Inventory) (usage map[corev1.ResourceName]int64, ok bool) {
	if !slices.ContainsFunc(d.claims, func(claim *parsedClaim) bool { return len(claim.requests) > 0 }) {
		return nil, true
	}
	if inventory == nil {
		return nil, false
	}
	usage, isCached := inventory.usages[d.key]
	if !isCached {
		usage = computeUsage(d.claims, inventory.devices)
		inventory.usages[d.key] = usage
	}
	return usage, usage != nil
}

// computeUsage returns nil if the claims cannot be allocated. Selectors and constraints can leave devices over, as 3 in
// one group of 4 do, so the usage is raised to the least at which only the pods that can be allocated fit by count.
// If no integer does that, too many fit, which the Node's real allocations later correct without a wasted launch.
func computeUsage(claims []*parsedClaim, devices []*inventoryDevice) resources {
	allocator := newAllocator(claims, devices)
	usage := allocator.allocatePod()
	if len(usage) == 0 {
		return usage
	}
	podCount := int64(1)
	for maps.Equal(allocator.allocatePod(), usage) {
		podCount++
	}
	free := resources{}
	for _, device := range devices {
		if device.allocation == unallocated {
			free[device.name] += device.unitsPerDevice
		}
	}
	for name, units := range usage {
		if free[name]/units <= podCount {
			return usage
		}
	}
	name := slices.Min(slices.Collect(maps.Keys(usage)))
	usage[name] = min(free[name]/(podCount+1)+1, free[name]/podCount)
	return usage
}
