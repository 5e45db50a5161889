package wellknown

import (
	"strings"
)

// EFAPresent is the label by which the EFA device plugin's charts select Nodes.
const EFAPresent = EFA + ".present"

// NvidiaGPUReplicas is the label that has the number of time slices of each GPU.
const NvidiaGPUReplicas = NvidiaGPU + ".replicas"

// GetPresenceRequirement returns the well-known label that an instance type must have for key=true to be correct.
func GetPresenceRequirement(key string) (wellKnownKey, value string, ok bool) {
	switch key {
	case NvidiaGPU, NvidiaGPU + ".present", "feature.node.kubernetes.io/pci-10de.present":
		return InstancePrefix + "gpu-manufacturer", "nvidia", true
	case AMDGPU, AMDGPU + ".present", "feature.node.kubernetes.io/amd-gpu":
		return InstancePrefix + "gpu-manufacturer", "amd", true
	case Neuron, Neuron + ".present":
		return InstancePrefix + "accelerator-manufacturer", "aws", true
	}
	return "", "", false
}

// IsDiscoveredHardwareKey reports whether a label is a hardware property that only an agent on the Node can discover,
// so that it cannot be matched against an instance type.
func IsDiscoveredHardwareKey(key string) bool {
	_, _, isPresenceKey := GetPresenceRequirement(key)
	if isPresenceKey || isDeviceConfigurationKey(key) {
		return false
	}
	return key == "k8s.amazonaws.com/accelerator" ||
		hasAnyPrefix(key, Neuron, "eks.amazonaws.com/instance-") ||
		isInAnyDomain(key, "nvidia.com", "amd.com", "habana.ai", "neuron.amazonaws.com", "feature.node.kubernetes.io")
}

// isDeviceConfigurationKey reports whether a vendor's label is one that users set, to configure its operator.
func isDeviceConfigurationKey(key string) bool {
	return strings.HasSuffix(key, ".config") || key == NvidiaGPUReplicas ||
		hasAnyPrefix(key, "nvidia.com/gpu.deploy.", "nvidia.com/gpu-driver-upgrade", "nvidia.com/dra-", "nvidia.com/cc.mode")
}
