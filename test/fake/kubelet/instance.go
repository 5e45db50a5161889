package kubelet

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Cluster holds the values that an instance's user data must match to join the cluster.
type Cluster struct {
	Name        string
	Endpoint    string
	CA          []byte // PEM
	ServiceCIDR string
	Version     string
}

// Instance holds the properties of a running instance that its kubelet can read.
type Instance struct {
	ID             string
	PrivateDNSName string
	PrivateIP      string
	Type           string
	Region         string
	Zone           string
	ZoneID         string
	// Architecture is the Kubernetes architecture name: amd64 or arm64.
	Architecture string
	VCPUs        int64
	MemoryMiB    int64
	BootParameters
	// Devices holds the counts that device plugins report: GPUs, Neuron devices and cores, and attached EFAs.
	Devices map[corev1.ResourceName]int64
	// GPUName is EC2's name of the GPU model, and GPUMemoryMiB is the memory of one GPU.
	GPUName      string
	GPUMemoryMiB int64
	// Family is the image family, AL2023 or Bottlerocket. If empty, it is inferred from UserData.
	Family string
	// UserData is decoded from base64, and may be gzipped.
	UserData []byte
	// HasNodeAccess is true if the role of the instance profile has an EC2_LINUX access entry.
	HasNodeAccess bool
	// NetworkError is why the instance cannot reach the API server or a service that it needs to boot, or nil.
	NetworkError error
}

// ProviderID returns the spec.providerID of the instance's Node.
func (i Instance) ProviderID() string {
	return "aws:///" + i.Zone + "/" + i.ID
}

// Behaviour specifies the faults and delays of an instance. The zero value is a healthy instance.
type Behaviour struct {
	NeverJoin bool
	// JoinDelay is the time from boot to registration.
	JoinDelay time.Duration
	NotReady  bool
	// NoDevicePlugin omits all devices, as if every device plugin and DRA driver on the Node had failed.
	NoDevicePlugin bool
	// DeviceDelay is the time from registration until the device plugins and DRA drivers report their devices.
	DeviceDelay time.Duration
	// GPUSharing, if set, replaces the configuration of NVIDIA's device plugin.
	GPUSharing GPUSharing
	// FeatureDiscovery adds the labels of NVIDIA's GPU feature discovery, as if its DaemonSet ran on the Node.
	FeatureDiscovery bool
	// FeatureDiscoveryDelay is the time from registration until those labels appear.
	FeatureDiscoveryDelay time.Duration
	// Allocatable overrides the reported quantity of a resource, such as 7 of 8 GPUs.
	Allocatable map[corev1.ResourceName]int64
	// PodTerminationDelay is how long a deleted pod takes to stop, regardless of its grace period.
	PodTerminationDelay time.Duration
}
