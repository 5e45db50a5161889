package scheduling

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

const (
	cpuResource              = "cpu"
	memoryResource           = "memory"
	podsResource             = "pods"
	ephemeralStorageResource = "ephemeral-storage"
	mebibyte                 = 1 << 20
	gibibyte                 = 1 << 30
)

// EstimateResources estimates status.capacity and status.allocatable of a Node of instanceType.
// It does not read spec.userData; userdata.GetEffectiveSpec adds those settings.
func EstimateResources(
	instanceType *cloudprovider.InstanceType, parameters cloudprovider.LaunchParameters, spec *v1alpha1.GPUNodeClassSpec,
) (capacity, allocatable core.ResourceList) {
	kubelet := &spec.Kubelet
	isBottlerocket := spec.Family() == v1alpha1.Bottlerocket
	maxPods := cmp.Or(kubelet.MaxPods, GetMaxPodsWithEFA(instanceType, parameters), instanceType.MaxPods)
	if kubelet.PodsPerCore > 0 && !isBottlerocket {
		maxPods = min(maxPods, kubelet.PodsPerCore*instanceType.VCPUs)
	}
	memoryMiB := instanceType.MemoryMiB * 925 / 1000 // The hypervisor and kernel use about 7.5%.

	capacity = core.ResourceList{
		cpuResource:                       core.NewQuantity(instanceType.VCPUs, ""),
		memoryResource:                    core.NewQuantity(memoryMiB, "Mi"),
		podsResource:                      core.NewQuantity(maxPods, ""),
		instanceType.Accelerator.Resource: core.NewQuantity(instanceType.Accelerator.Count, ""),
	}
	if cores := instanceType.Accelerator.Cores; cores > 0 {
		capacity[wellknown.NeuronCore] = core.NewQuantity(cores, "")
	}
	// The interfaces of a linked instance are unknown, so it is assumed to have EFA.
	if (parameters.EFA || parameters.Linked) && len(instanceType.EFACards) > 0 {
		capacity[wellknown.EFA] = core.NewQuantity(int64(len(instanceType.EFACards)), "")
	}
	allocatable = maps.Clone(capacity)

	// The defaults of kubeReserved and the eviction thresholds (100Mi of memory, 10% of the disk) are nodeadm's.
	vCPUs := float64(instanceType.VCPUs)
	reservedCPUs := getReservedAmount(kubelet, cpuResource, 0.07+0.0025*vCPUs)
	allocatable[cpuResource] = core.NewQuantity(max(0, int64(1000*(vCPUs-reservedCPUs))), "m")
	// nodeadm reserves memory for the type's default number of pods, whatever maxPods is.
	reservedPods := instanceType.MaxPods
	if isBottlerocket {
		reservedPods = maxPods
	}
	reservedBytes := getReservedAmount(kubelet, memoryResource, float64(255+11*reservedPods)*mebibyte) +
		getEvictionThreshold(cmp.Or(kubelet.EvictionHard["memory.available"], "100Mi"), memoryMiB*mebibyte)
	allocatable[memoryResource] = core.NewQuantity(subtractBytes(memoryMiB, mebibyte, reservedBytes), "Mi")

	if diskGiB := cmp.Or(GetRAID0GiB(instanceType, spec), parameters.DiskGiB); diskGiB > 0 {
		filesystemBytes := 0.005 * float64(diskGiB*gibibyte) // Other partitions and metadata take 76 MiB of 20 GiB.
		reservedBytes := filesystemBytes + getReservedAmount(kubelet, ephemeralStorageResource, gibibyte) +
			getEvictionThreshold(cmp.Or(kubelet.EvictionHard["nodefs.available"], "10%"), diskGiB*gibibyte)
		capacity[ephemeralStorageResource] = core.NewQuantity(diskGiB, "Gi")
		allocatable[ephemeralStorageResource] = core.NewQuantity(subtractBytes(diskGiB, gibibyte, reservedBytes), "Gi")
	}
	return capacity, allocatable
}

// GetMaxPodsWithEFA returns the type's pod limit if an EFA interface takes a slot of network card 0 from pods, or else 0.
func GetMaxPodsWithEFA(instanceType *cloudprovider.InstanceType, parameters cloudprovider.LaunchParameters) int64 {
	if !parameters.EFA || !slices.Contains(instanceType.EFACards, 0) || instanceType.PodsPerInterface == 0 {
		return 0
	}
	return instanceType.MaxPods - instanceType.PodsPerInterface
}

// GetRAID0GiB returns the size of the instance store if the Node keeps images and pods on it, or else 0.
func GetRAID0GiB(instanceType *cloudprovider.InstanceType, spec *v1alpha1.GPUNodeClassSpec) int64 {
	if !spec.UsesRAID0() {
		return 0
	}
	return instanceType.LocalNVMeGB * 1e9 / gibibyte
}

// subtractBytes returns the whole units that remain of unitCount, or 0.
func subtractBytes(unitCount, bytesPerUnit int64, bytes float64) int64 {
	return int64(max(0, float64(unitCount)-bytes/float64(bytesPerUnit)))
}

// getEvictionThreshold returns a quantity, or a percentage of capacityBytes, in bytes.
func getEvictionThreshold(threshold string, capacityBytes int64) float64 {
	text, isPercentage := strings.CutSuffix(strings.Join(strings.Fields(threshold), ""), "%")
	amount, _ := core.Quantity(text).Float()
	if !isPercentage {
		return amount
	}
	if amount == 100 {
		return 0 // The kubelet reads 100% as disabled.
	}
	return float64(capacityBytes) * amount / 100
}

// getReservedAmount returns kubeReserved plus systemReserved for resource, in its base unit.
func getReservedAmount(kubelet *v1alpha1.Kubelet, resource string, defaultKubeReserved float64) float64 {
	kubeReserved, err := kubelet.KubeReserved[resource].Float()
	if err != nil {
		kubeReserved = defaultKubeReserved
	}
	systemReserved, _ := kubelet.SystemReserved[resource].Float()
	return kubeReserved + systemReserved
}

// FindInsufficientResource returns the first resource, by name, whose request exceeds allocatable, or "".
func FindInsufficientResource(requests, allocatable core.ResourceList) string {
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		// MIG partitions are configured on the Node, so any NVIDIA GPU may provide them.
		if strings.HasPrefix(name, wellknown.NvidiaMIG) && allocatable[wellknown.NvidiaGPU] != "" {
			continue
		}
		requested, _ := requests[name].Float()
		if available, _ := allocatable[name].Float(); requested > available {
			return name
		}
	}
	return ""
}
