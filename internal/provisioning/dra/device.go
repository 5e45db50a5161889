package dra

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// The attributes by which NVIDIA's driver identifies a GPU or a partition of one.
const (
	typeAttribute       = "type"
	profileAttribute    = "profile"
	uuidAttribute       = "uuid"
	parentUUIDAttribute = "parentUUID"
)

type attributes = map[resourcev1.QualifiedName]resourcev1.DeviceAttribute

// Device is a device that a driver has published, or is predicted to publish.
type Device struct {
	Driver     string                                                 `json:"driver"`
	Attributes attributes                                             `json:"attributes,omitempty"`
	Capacity   map[resourcev1.QualifiedName]resourcev1.DeviceCapacity `json:"capacity,omitempty"`

	allocation allocationKind
}

// allocationKind is the kind of ResourceClaim to which a device is allocated.
type allocationKind int

const (
	unallocated allocationKind = iota
	allocatedToClaim
	// allocatedToExtendedResource means that the scheduler generated the claim for a pod's resource request.
	allocatedToExtendedResource
)

func (d *Device) getString(name resourcev1.QualifiedName) string {
	if value := d.Attributes[name].StringValue; value != nil {
		return *value
	}
	return ""
}

// getKind returns a name that interchangeable devices share.
func (d *Device) getKind() string {
	return d.Driver + "/" + cmp.Or(d.getString(profileAttribute), d.getString(typeAttribute), d.getString(pciDeviceAttribute), "device")
}

// getPhysicalID returns the UUID of the GPU that the device is or is a part of, or "".
func (d *Device) getPhysicalID() string {
	return cmp.Or(d.getString(parentUUIDAttribute), d.getString(uuidAttribute))
}

// CountAccelerators returns the number of physical accelerators that devices have of the driver for resource.
func CountAccelerators(devices []Device, resource string) int64 {
	physicalIDs := sets.New[string]()
	for i := range devices {
		if devices[i].Driver == wellknown.GetDRADriver(resource) {
			physicalIDs.Insert(cmp.Or(devices[i].getPhysicalID(), fmt.Sprint(i)))
		}
	}
	return int64(physicalIDs.Len())
}

// GeneralizeDevices returns a Node's devices as another Node would have them: unallocated, and with other UUIDs.
func GeneralizeDevices(devices []Device) []Device {
	placeholders := map[string]*string{}
	var generalized []Device
	for _, device := range devices {
		device.allocation = unallocated
		device.Attributes = maps.Clone(device.Attributes)
		for _, name := range []resourcev1.QualifiedName{uuidAttribute, parentUUIDAttribute} {
			if uuid := device.getString(name); uuid != "" {
				placeholders[uuid] = cmp.Or(placeholders[uuid], formatPlaceholderID(len(placeholders)))
				device.Attributes[name] = resourcev1.DeviceAttribute{StringValue: placeholders[uuid]}
			}
		}
		generalized = append(generalized, device)
	}
	return generalized
}

func formatPlaceholderID(index int) *string { return new(fmt.Sprint("unknown-", index)) }

// ReplicateGPU returns gpuCount GPUs like the first in devices, each with its partitions. They lack the attributes of
// the PCI topology, which depends on the instance type.
func ReplicateGPU(devices []Device, gpuCount int64) []Device {
	first := slices.IndexFunc(devices, func(device Device) bool { return device.Driver == wellknown.NvidiaDRADriver })
	if first < 0 {
		return nil
	}
	var replicas []Device
	for index := range gpuCount {
		for _, device := range devices {
			if device.Driver != wellknown.NvidiaDRADriver || device.getPhysicalID() != devices[first].getPhysicalID() {
				continue
			}
			device.Attributes = maps.Clone(device.Attributes)
			maps.DeleteFunc(device.Attributes, func(name resourcev1.QualifiedName, _ resourcev1.DeviceAttribute) bool {
				return wellknown.IsInDomain(string(name), "resource.kubernetes.io")
			})
			for _, name := range []resourcev1.QualifiedName{uuidAttribute, parentUUIDAttribute} {
				if uuid := device.getString(name); uuid != "" {
					device.Attributes[name] = resourcev1.DeviceAttribute{StringValue: new(fmt.Sprint(uuid, "-", index))}
				}
			}
			replicas = append(replicas, device)
		}
	}
	return replicas
}
