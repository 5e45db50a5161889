package dra

import (
	"cmp"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

type poolID struct{ driver, pool string }

type deviceID struct {
	poolID
	name string
}

// indexAllocations returns the devices that claims use exclusively.
func indexAllocations(claims []*resourcev1.ResourceClaim) map[deviceID]allocationKind {
	allocations := map[deviceID]allocationKind{}
	for _, claim := range claims {
		if claim.Status.Allocation == nil {
			continue
		}
		kind := allocatedToClaim
		if claim.Annotations[resourcev1.ExtendedResourceClaimAnnotation] != "" {
			kind = allocatedToExtendedResource
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			if !ptr.Deref(result.AdminAccess, false) {
				allocations[deviceID{poolID{result.Driver, result.Pool}, result.Device}] = kind
			}
		}
	}
	return allocations
}

// indexSlices returns each Node's slices, in the complete pools of the newest generation. The scheduler ignores the others.
func indexSlices(all []*resourcev1.ResourceSlice) map[string][]*resourcev1.ResourceSlice {
	pools := map[poolID][]*resourcev1.ResourceSlice{}
	for _, slice := range all {
		id := poolID{slice.Spec.Driver, slice.Spec.Pool.Name}
		switch current := pools[id]; {
		case len(current) == 0 || slice.Spec.Pool.Generation > current[0].Spec.Pool.Generation:
			pools[id] = []*resourcev1.ResourceSlice{slice}
		case slice.Spec.Pool.Generation == current[0].Spec.Pool.Generation:
			pools[id] = append(current, slice)
		}
	}
	byNode := map[string][]*resourcev1.ResourceSlice{}
	for _, pool := range pools {
		if spec := &pool[0].Spec; spec.NodeName != nil && int64(len(pool)) >= spec.Pool.ResourceSliceCount {
			byNode[*spec.NodeName] = append(byNode[*spec.NodeName], pool...)
		}
	}
	for _, nodeSlices := range byNode {
		slices.SortFunc(nodeSlices, func(a, b *resourcev1.ResourceSlice) int {
			return cmp.Or(cmp.Compare(a.Spec.Driver, b.Spec.Driver), cmp.Compare(a.Name, b.Name))
		})
	}
	return byNode
}

// ListNodeDevices returns the untainted devices that the drivers of a Node have published.
func (r *Resolver) ListNodeDevices(nodeName string) []Device {
	var devices []Device
	allocatedGPUs := map[string]allocationKind{}
	for _, slice := range r.slices[nodeName] {
		for _, published := range slice.Spec.Devices {
			device := Device{Driver: slice.Spec.Driver, Attributes: published.Attributes, Capacity: published.Capacity}
			device.allocation = r.allocations[deviceID{poolID{slice.Spec.Driver, slice.Spec.Pool.Name}, published.Name}]
			// A partition that is created on demand, or a GPU's passthrough form, overlaps the GPU, which represents it here.
			isOnDemandPartition := len(published.ConsumesCounters) > 0 && device.getString(parentUUIDAttribute) != ""
			switch {
			case isOnDemandPartition || device.getString(typeAttribute) == "vfio":
				allocatedGPUs[device.getPhysicalID()] = max(allocatedGPUs[device.getPhysicalID()], device.allocation)
			case !slices.ContainsFunc(published.Taints, blocksAllocation):
				devices = append(devices, device)
			}
		}
	}
	for i := range devices {
		if uuid := devices[i].getString(uuidAttribute); uuid != "" {
			devices[i].allocation = max(devices[i].allocation, allocatedGPUs[uuid])
		}
	}
	return devices
}

func blocksAllocation(taint resourcev1.DeviceTaint) bool {
	return taint.Effect == resourcev1.DeviceTaintEffectNoSchedule || taint.Effect == resourcev1.DeviceTaintEffectNoExecute
}
