package kubelet

import (
	"context"
	"fmt"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1apply "k8s.io/client-go/applyconfigurations/meta/v1"
	resourceapply "k8s.io/client-go/applyconfigurations/resource/v1"
)

const draDriverName = "gpu.nvidia.com"

// syncResourceSlice publishes the Node's GPUs as NVIDIA's DRA driver does: one slice, in a pool named for the Node.
func (s *Simulator) syncResourceSlice(ctx context.Context, node *corev1.Node, instance Instance, gpuCount int64) (SyncResult, error) {
	s.mu.Lock()
	publishedCount := s.publishedGPUCounts[node.UID]
	s.mu.Unlock()
	if gpuCount == publishedCount {
		return SyncResult{}, nil
	}
	client := s.client.ResourceV1().ResourceSlices()
	slice := newResourceSlice(node, instance, gpuCount)
	var err error
	if gpuCount == 0 {
		err = client.Delete(ctx, *slice.Name, metav1.DeleteOptions{})
	} else {
		_, err = client.Apply(ctx, slice, metav1.ApplyOptions{FieldManager: draDriverName, Force: true})
	}
	if err == nil {
		s.mu.Lock()
		s.publishedGPUCounts[node.UID] = gpuCount
		s.mu.Unlock()
	}
	return newWriteProgress(err)
}

// countDRAGPUs returns the number of GPUs that the Node's DRA driver detects.
func countDRAGPUs(instance Instance, behaviour Behaviour, plugins devicePlugins) int64 {
	if !plugins.hasDRADriver {
		return 0
	}
	if count, ok := behaviour.Allocatable[nvidiaGPU]; ok {
		return min(count, instance.Devices[nvidiaGPU])
	}
	return instance.Devices[nvidiaGPU]
}

func newResourceSlice(node *corev1.Node, instance Instance, gpuCount int64) *resourceapply.ResourceSliceApplyConfiguration {
	spec := resourceapply.ResourceSliceSpec().WithDriver(draDriverName).WithNodeName(node.Name).
		WithPool(resourceapply.ResourcePool().WithName(node.Name).WithGeneration(1).WithResourceSliceCount(1))
	for index := range gpuCount {
		spec.WithDevices(newGPUDevice(instance, fmt.Sprint("gpu-", index)))
	}
	owner := metav1apply.OwnerReference().WithAPIVersion("v1").WithKind("Node").WithName(node.Name).WithUID(node.UID).WithController(true)
	return resourceapply.ResourceSlice(node.Name + "-" + draDriverName).WithOwnerReferences(owner).WithSpec(spec)
}

func newGPUDevice(instance Instance, name string) *resourceapply.DeviceApplyConfiguration {
	attributes := map[resourcev1.QualifiedName]resourceapply.DeviceAttributeApplyConfiguration{
		"type":              {StringValue: new("gpu")},
		"uuid":              {StringValue: new("GPU-" + uuid.NewSHA1(uuid.Nil, []byte(instance.ID+name)).String())},
		"productName":       {StringValue: new(getProductName(instance))},
		"brand":             {StringValue: new("Nvidia")},
		"driverVersion":     {VersionValue: new("580.95.5")},
		"cudaDriverVersion": {VersionValue: new("13.0.0")},
	}
	if instance.GPUName == "V100" {
		attributes["brand"] = resourceapply.DeviceAttributeApplyConfiguration{StringValue: new("Tesla")}
	}
	if architecture, computeCapability := getGPUArchitecture(instance.GPUName); architecture != "" {
		attributes["architecture"] = resourceapply.DeviceAttributeApplyConfiguration{StringValue: &architecture}
		attributes["cudaComputeCapability"] = resourceapply.DeviceAttributeApplyConfiguration{VersionValue: &computeCapability}
	}
	return resourceapply.Device().WithName(name).WithAttributes(attributes).
		WithCapacity(map[resourcev1.QualifiedName]resourceapply.DeviceCapacityApplyConfiguration{
			"memory": {Value: resource.NewQuantity(getReportedMemoryMiB(instance)<<20, resource.BinarySI)},
		})
}

func getGPUArchitecture(gpuName string) (architecture, computeCapability string) {
	switch gpuName {
	case "V100":
		return "Volta", "7.0.0"
	case "T4", "T4g":
		return "Turing", "7.5.0"
	case "A100":
		return "Ampere", "8.0.0"
	case "A10G":
		return "Ampere", "8.6.0"
	case "L4", "L40S":
		return "Ada Lovelace", "8.9.0"
	case "H100", "H200":
		return "Hopper", "9.0.0"
	case "B200":
		return "Blackwell", "10.0.0"
	case "B300":
		return "Blackwell", "10.3.0"
	case "RTX PRO Server 6000":
		return "Blackwell", "12.0.0"
	}
	return "", ""
}
