package scheduling_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

func TestEstimateResourcesWithDefaults(t *testing.T) {
	capacity, allocatable := scheduling.EstimateResources(
		builders.NewCatalog().FindInstanceType("g5.xlarge"), cloudprovider.LaunchParameters{DiskGiB: 200}, &v1alpha1.GPUNodeClassSpec{})
	assert.Equal(t, core.ResourceList{
		"cpu": "4", "pods": "58", wellknown.NvidiaGPU: "1", "ephemeral-storage": "200Gi",
		"memory": "15155Mi", // 92.5% of 16384
	}, capacity)
	assert.Equal(t, core.ResourceList{
		"pods": "58", wellknown.NvidiaGPU: "1",
		"cpu":               "3920m",   // 4000 - (60 + 10 + 5 + 5)
		"memory":            "14162Mi", // 15155 - (255 + 11 * 58) - 100
		"ephemeral-storage": "178Gi",   // 89.5% of 200 - 1
	}, allocatable)
}

func TestKubeletSettingsChangeAllocatable(t *testing.T) {
	for name, test := range map[string]struct {
		kubelet  v1alpha1.Kubelet
		expected core.ResourceList
	}{
		"maxPods":                   {v1alpha1.Kubelet{MaxPods: 10}, core.ResourceList{"pods": "10", "memory": "14162Mi"}},
		"podsPerCore below maxPods": {v1alpha1.Kubelet{PodsPerCore: 14}, core.ResourceList{"pods": "56"}},
		"podsPerCore above maxPods": {v1alpha1.Kubelet{PodsPerCore: 15}, core.ResourceList{"pods": "58"}},
		"kubeReserved replaces the default": {
			v1alpha1.Kubelet{KubeReserved: core.ResourceList{"cpu": "1", "memory": "55Mi", "ephemeral-storage": "10Gi"}},
			core.ResourceList{"cpu": "3000m", "memory": "15000Mi", "ephemeral-storage": "169Gi"},
		},
		"systemReserved adds to the default": {
			v1alpha1.Kubelet{SystemReserved: core.ResourceList{"memory": "162Mi", "ephemeral-storage": "9Gi"}},
			core.ResourceList{"memory": "14000Mi", "ephemeral-storage": "169Gi"},
		},
		"evictionHard quantities": {
			v1alpha1.Kubelet{EvictionHard: map[string]string{"memory.available": "1Gi", "nodefs.available": "50Gi"}},
			core.ResourceList{"memory": "13238Mi", "ephemeral-storage": "148Gi"},
		},
		"evictionHard percentages": {
			v1alpha1.Kubelet{EvictionHard: map[string]string{"memory.available": "20 %", "nodefs.available": "100%"}},
			core.ResourceList{"memory": "11231Mi", "ephemeral-storage": "198Gi"},
		},
		"reserved amount exceeds capacity": {
			v1alpha1.Kubelet{KubeReserved: core.ResourceList{"cpu": "5", "memory": "1Ti", "ephemeral-storage": "1Ti"}},
			core.ResourceList{"cpu": "0m", "memory": "0Mi", "ephemeral-storage": "0Gi"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			spec := &v1alpha1.GPUNodeClassSpec{InstanceSpec: v1alpha1.InstanceSpec{Kubelet: test.kubelet}}
			_, actual := scheduling.EstimateResources(
				builders.NewCatalog().FindInstanceType("g5.xlarge"), cloudprovider.LaunchParameters{DiskGiB: 200}, spec)
			assert.Subset(t, actual, test.expected)
		})
	}
}

func TestOptionalResourceCapacity(t *testing.T) {
	type parameters = cloudprovider.LaunchParameters
	for name, test := range map[string]struct {
		instanceType          string
		parameters            parameters
		storePolicy, resource string
		expected              core.Quantity
	}{
		"EFA enabled":             {"p5.48xlarge", parameters{EFA: true}, "", wellknown.EFA, "32"},
		"EFA disabled":            {"p5.48xlarge", parameters{}, "", wellknown.EFA, ""},
		"linked, type has EFA":    {"p5.48xlarge", parameters{Linked: true}, "", wellknown.EFA, "32"},
		"linked, type has no EFA": {"g5.xlarge", parameters{Linked: true}, "", wellknown.EFA, ""},
		"linked, unknown disk":    {"g5.xlarge", parameters{Linked: true}, "", "ephemeral-storage", ""},
		"Neuron cores":            {"trn1.32xlarge", parameters{}, "", wellknown.NeuronCore, "32"},
		"RAID0 on 250 GB of NVMe": {"g5.xlarge", parameters{DiskGiB: 200}, "RAID0", "ephemeral-storage", "232Gi"},
		"RAID0 without NVMe":      {"inf2.xlarge", parameters{DiskGiB: 200}, "RAID0", "ephemeral-storage", "200Gi"},
	} {
		t.Run(name, func(t *testing.T) {
			spec := &v1alpha1.GPUNodeClassSpec{InstanceSpec: v1alpha1.InstanceSpec{InstanceStorePolicy: test.storePolicy}}
			capacity, _ := scheduling.EstimateResources(builders.NewCatalog().FindInstanceType(test.instanceType), test.parameters, spec)
			assert.Equal(t, test.expected, capacity[test.resource])
		})
	}
}

func TestFindInsufficientResource(t *testing.T) {
	const mig = "nvidia.com/mig-1g.10gb"
	gpuNode := core.ResourceList{"cpu": "3920m", "memory": "1024Mi", wellknown.NvidiaGPU: "1"}
	for name, test := range map[string]struct {
		requests, allocatable core.ResourceList
		expected              string
	}{
		"equal in another unit":      {core.ResourceList{"memory": "1Gi", "cpu": "3920m"}, gpuNode, ""},
		"one millicore over":         {core.ResourceList{"cpu": "3921m"}, gpuNode, "cpu"},
		"first by name":              {core.ResourceList{wellknown.NvidiaGPU: "2", "memory": "2Gi"}, gpuNode, "memory"},
		"absent resource":            {core.ResourceList{wellknown.Neuron: "1"}, gpuNode, wellknown.Neuron},
		"zero of an absent resource": {core.ResourceList{wellknown.Neuron: "0"}, gpuNode, ""},
		"MIG with an NVIDIA GPU":     {core.ResourceList{mig: "7"}, gpuNode, ""},
		"MIG without an NVIDIA GPU":  {core.ResourceList{mig: "1"}, core.ResourceList{wellknown.Neuron: "1"}, mig},
	} {
		assert.Equal(t, test.expected, scheduling.FindInsufficientResource(test.requests, test.allocatable), name)
	}
}

func TestBottlerocketReservesMemoryForMaxPodsAndIgnoresPodsPerCore(t *testing.T) {
	spec := &v1alpha1.GPUNodeClassSpec{AMIFamily: v1alpha1.Bottlerocket, Kubelet: v1alpha1.Kubelet{MaxPods: 10, PodsPerCore: 1}}
	_, actual := scheduling.EstimateResources(builders.NewCatalog().FindInstanceType("g5.xlarge"), cloudprovider.LaunchParameters{}, spec)
	assert.Subset(t, actual, core.ResourceList{"pods": "10", "memory": "14690Mi"})
}

func TestEFAOnCardZeroLowersMaxPods(t *testing.T) {
	for name, test := range map[string]struct {
		hasEFA           bool
		efaCards         []int32
		podsPerInterface int64
		maxPods          int64
		expected         core.Quantity
	}{
		"no EFA":                        {false, []int32{0, 1}, 49, 0, "100"},
		"EFA on card 0":                 {true, []int32{0, 1}, 49, 0, "51"},
		"EFA on other cards":            {true, []int32{1, 2}, 49, 0, "100"},
		"explicit maxPods":              {true, []int32{0, 1}, 49, 110, "110"},
		"catalog of an earlier release": {true, []int32{0, 1}, 0, 0, "100"},
	} {
		instanceType := &cloudprovider.InstanceType{MaxPods: 100, PodsPerInterface: test.podsPerInterface, EFACards: test.efaCards}
		spec := &v1alpha1.GPUNodeClassSpec{Kubelet: v1alpha1.Kubelet{MaxPods: test.maxPods}}
		capacity, _ := scheduling.EstimateResources(instanceType, cloudprovider.LaunchParameters{EFA: test.hasEFA}, spec)
		assert.Equal(t, test.expected, capacity["pods"], name)
	}
}
