package dra

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

type resources = map[corev1.ResourceName]int64

// Inventory is the devices of one Node that some DeviceClass selects. A nil Inventory has none.
type Inventory struct {
	devices []*inventoryDevice
	// usages caches GetDeviceUsage by Demand.Key. A nil entry is a demand that the devices do not satisfy.
	usages map[string]resources
}

type inventoryDevice struct {
	selectableDevice
	*dimension
}

// dimension is the resource as which the devices of one kind are counted.
type dimension struct {
	name corev1.ResourceName
	// unitsPerDevice exceeds 1 if a device plugin also offers the devices, in time slices.
	unitsPerDevice int64
	// isAdvertised means that the Node's allocatable resources already include the devices.
	isAdvertised bool
}

// NewInventory returns the inventory of a Node with these devices, whose device plugins advertise allocatable.
func (r *Resolver) NewInventory(devices []Device, allocatable map[corev1.ResourceName]int64) *Inventory {
	var selected []*inventoryDevice
	dimensions := map[string]*dimension{}
	counts := resources{}
	for _, device := range devices {
		entry := &inventoryDevice{selectableDevice: selectableDevice{Device: device}}
		kind := device.getKind()
		if dimensions[kind] == nil {
			dimensions[kind] = r.findDimension(&entry.selectableDevice, allocatable)
		}
		entry.dimension = dimensions[kind]
		if entry.dimension != nil {
			selected = append(selected, entry)
			counts[entry.name]++
		}
	}
	if len(selected) == 0 {
		return nil
	}
	for _, device := range selected {
		device.isAdvertised = allocatable[device.name] > 0
		device.unitsPerDevice = max(1, allocatable[device.name]/counts[device.name])
	}
	return &Inventory{devices: selected, usages: map[string]resources{}}
}

// findDimension returns nil if no class selects the device. A device that a plain resource request can also get is
// counted as that resource, so that it is not planned twice.
func (r *Resolver) findDimension(device *selectableDevice, allocatable resources) *dimension {
	var isSelected bool
	var extendedNames []corev1.ResourceName
	for _, class := range r.classes {
		if isMatch, _ := device.matchSelectors(class.Spec.Selectors); isMatch {
			isSelected = true
			if name := class.Spec.ExtendedResourceName; name != nil {
				extendedNames = append(extendedNames, corev1.ResourceName(*name))
			}
		}
	}
	pluginName := getPluginResource(&device.Device)
	switch {
	case !isSelected:
		return nil
	case slices.Contains(extendedNames, pluginName), len(extendedNames) == 0 && allocatable[pluginName] > 0:
		return &dimension{name: pluginName}
	case len(extendedNames) > 0:
		return &dimension{name: slices.Min(extendedNames)}
	}
	return &dimension{name: corev1.ResourceName("devices." + device.getKind())}
}

// getPluginResource returns the resource as which a device plugin would advertise the device, or "".
func getPluginResource(device *Device) corev1.ResourceName {
	switch profile := device.getString(profileAttribute); {
	case device.Driver == wellknown.NvidiaDRADriver && profile != "":
		return corev1.ResourceName(wellknown.NvidiaMIG + profile)
	case device.Driver == wellknown.NvidiaDRADriver:
		return wellknown.NvidiaGPU
	case device.Driver == wellknown.NeuronDRADriver:
		return wellknown.Neuron
	case device.Driver == wellknown.AMDDRADriver:
		return wellknown.AMDGPU
	case device.getString(pciDeviceAttribute) == efaDeviceName:
		return wellknown.EFA
	}
	return ""
}

func (i *Inventory) listDevices() []*inventoryDevice { return cmp.Or(i, &Inventory{}).devices }

// HasDriver reports whether the inventory has a device of the driver.
func (i *Inventory) HasDriver(driver string) bool {
	return slices.ContainsFunc(i.listDevices(), func(device *inventoryDevice) bool { return device.Driver == driver })
}

// AddCapacity adds the devices that no device plugin advertises to allocatable.
func (i *Inventory) AddCapacity(allocatable map[corev1.ResourceName]int64) {
	for _, device := range i.listDevices() {
		if !device.isAdvertised {
			allocatable[device.name]++
		}
	}
}

// AddAllocated adds the devices of allocated ResourceClaims to used. It omits those that a pod's resource requests include.
func (i *Inventory) AddAllocated(used map[corev1.ResourceName]int64) {
	for _, device := range i.listDevices() {
		if device.allocation == allocatedToClaim {
			used[device.name] += device.unitsPerDevice
		}
	}
}
