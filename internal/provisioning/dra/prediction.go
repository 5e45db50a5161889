package dra

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// The attribute by which the driver dra.net distinguishes network interfaces, and its value for EFA.
const (
	pciDeviceAttribute = "pciDevice"
	efaDeviceName      = "Elastic Fabric Adapter (EFA)"
)

// PredictAccelerators returns the devices that the driver of the type's accelerator publishes, with the attributes that
// the type determines. It returns nil if that driver's attributes are unknown.
func PredictAccelerators(instanceType *cloudprovider.InstanceType) []Device {
	var devices []Device
	for index := range int(instanceType.Accelerator.Count) {
		switch instanceType.Accelerator.Resource {
		case wellknown.NvidiaGPU:
			devices = append(devices, predictGPU(instanceType, index))
		case wellknown.Neuron:
			devices = append(devices, predictNeuronDevice(instanceType, index))
		}
	}
	return devices
}

func predictGPU(instanceType *cloudprovider.InstanceType, index int) Device {
	model, isKnown := FindGPUModel(instanceType)
	memory := resource.NewQuantity(cmp.Or(model.MemoryMiB, instanceType.Accelerator.MemoryMiB)<<20, resource.BinarySI)
	device := Device{
		Driver:     wellknown.NvidiaDRADriver,
		Attributes: attributes{typeAttribute: {StringValue: new("gpu")}, uuidAttribute: {StringValue: formatPlaceholderID(index)}},
		Capacity:   map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"memory": {Value: *memory}},
	}
	if isKnown {
		version := fmt.Sprintf("%d.%d.0", model.ComputeMajor, model.ComputeMinor)
		device.Attributes["productName"] = resourcev1.DeviceAttribute{StringValue: &model.ProductName}
		device.Attributes["brand"] = resourcev1.DeviceAttribute{StringValue: &model.Brand}
		device.Attributes["architecture"] = resourcev1.DeviceAttribute{StringValue: &model.Architecture}
		device.Attributes["cudaComputeCapability"] = resourcev1.DeviceAttribute{VersionValue: &version}
	}
	return device
}

func predictNeuronDevice(instanceType *cloudprovider.InstanceType, index int) Device {
	device := Device{Driver: wellknown.NeuronDRADriver, Attributes: attributes{"instanceType": {StringValue: &instanceType.Name}}}
	// The driver documents its groups of connected devices only for this hardware.
	if instanceType.Accelerator.Count == 16 && strings.HasPrefix(instanceType.Family(), "trn2") {
		for _, size := range []int{1, 4, 8, 16} {
			name := resourcev1.QualifiedName(fmt.Sprintf("resource.aws.com/devicegroup%d_id", size))
			device.Attributes[name] = resourcev1.DeviceAttribute{StringValue: formatPlaceholderID(index / size)}
		}
	}
	return device
}

// PredictEFAInterfaces returns the devices that the driver dra.net publishes for count EFA interfaces.
func PredictEFAInterfaces(count int) []Device {
	return slices.Repeat([]Device{{
		Driver:     wellknown.NetworkDRADriver,
		Attributes: attributes{pciDeviceAttribute: {StringValue: new(efaDeviceName)}, "rdma": {BoolValue: new(true)}},
	}}, count)
}

// listSampleDevices returns a device of each driver that can be predicted, with every attribute that can.
func listSampleDevices() []Device {
	return append(PredictEFAInterfaces(1),
		predictGPU(&cloudprovider.InstanceType{Name: "p5.48xlarge"}, 0),
		predictNeuronDevice(&cloudprovider.InstanceType{Name: "trn2.48xlarge", Accelerator: cloudprovider.Accelerator{Count: 16}}, 0))
}
