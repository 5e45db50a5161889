package wellknown

// The names of DRA drivers.
const (
	NvidiaDRADriver  = "gpu.nvidia.com"
	NeuronDRADriver  = "neuron.aws.com"
	AMDDRADriver     = "gpu.amd.com"
	NetworkDRADriver = "dra.net"
)

// GetDRADriver returns the driver that publishes the devices of an extended resource, or "".
func GetDRADriver(resource string) string {
	switch resource {
	case NvidiaGPU:
		return NvidiaDRADriver
	case Neuron:
		return NeuronDRADriver
	case AMDGPU:
		return AMDDRADriver
	case EFA:
		return NetworkDRADriver
	}
	return ""
}

// IsAcceleratorDRADriver reports whether a driver publishes accelerators.
func IsAcceleratorDRADriver(driver string) bool {
	return driver == NvidiaDRADriver || driver == NeuronDRADriver || driver == AMDDRADriver
}
