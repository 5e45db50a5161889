package dra_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/dra"
)

func formatGPU(index int) string {
	return fmt.Sprintf("name: gpu-%d, attributes: {type: {string: gpu}, uuid: {string: GPU-%[1]d}}", index)
}

func formatPartition(name, profile string) string {
	return fmt.Sprintf("name: %s, attributes: {type: {string: mig}, profile: {string: %s}, parentUUID: {string: GPU-0}}", name, profile)
}

func TestGPUIsCountedOnceForClaimsAndPlainRequests(t *testing.T) {
	const ownDimension = "devices.gpu.nvidia.com/gpu"
	for name, test := range map[string]struct {
		extendedName                       *string
		allocatable                        resources
		expectedAllocatable, expectedUsage resources
	}{
		"extended resource name":       {new(gpu), resources{}, resources{gpu: 4}, resources{gpu: 1}},
		"name and a device plugin":     {new(gpu), resources{gpu: 4}, resources{gpu: 4}, resources{gpu: 1}},
		"only claims can use the GPUs": {nil, resources{}, resources{ownDimension: 4}, resources{ownDimension: 1}},
		"device plugin with slices":    {nil, resources{gpu: 12}, resources{gpu: 12}, resources{gpu: 3}},
		"custom name":                  {new("nvidia.com/a"), resources{}, resources{"nvidia.com/a": 4}, resources{"nvidia.com/a": 1}},
	} {
		t.Run(name, func(t *testing.T) {
			objects, pod := newPodWithClaims(t, formatClaim("gpu", 1))
			objects.Classes[0].Spec.ExtendedResourceName = test.extendedName
			resolver := dra.NewResolver(objects)
			demand, err := resolver.ResolvePod(pod)
			require.NoError(t, err)
			inventory := resolver.NewInventory(dra.PredictAccelerators(findInstanceType(t, "g5.12xlarge")), test.allocatable)
			inventory.AddCapacity(test.allocatable)
			usage, _ := demand.GetDeviceUsage(inventory)
			assert.Equal(t, test.expectedAllocatable, test.allocatable)
			assert.Equal(t, test.expectedUsage, usage)
		})
	}
}

func TestAllocatedDevicesAreNotFree(t *testing.T) {
	objects, pod := newPodWithClaims(t, formatClaim("gpu", 2), formatClaim("gpu", 3), "", "", "")
	objects.Slices = append(objects.Slices, newSlice(t, formatGPU(0), formatGPU(1), formatGPU(2), formatGPU(3)))
	objects.Claims[2].Status.Allocation = newAllocation(t, "gpu-0")
	objects.Claims[3].Status.Allocation = newAllocation(t, "gpu-1")
	objects.Claims[3].Annotations = map[string]string{resourcev1.ExtendedResourceClaimAnnotation: "true"}
	objects.Claims[4].Status.Allocation = newAllocation(t, "gpu-2")
	objects.Claims[4].Status.Allocation.Devices.Results[0].AdminAccess = new(true)
	resolver := dra.NewResolver(objects)
	inventory := resolver.NewInventory(resolver.ListNodeDevices("node-1"), nil)

	used := resources{}
	inventory.AddAllocated(used)
	assert.Equal(t, resources{gpu: 1}, used, "the pod of the generated claim requests its GPU itself")
	references := pod.Spec.ResourceClaims
	for i, expected := range []bool{true, false} {
		pod.Spec.ResourceClaims = references[i : i+1]
		demand, err := resolver.ResolvePod(pod)
		require.NoError(t, err)
		_, ok := demand.GetDeviceUsage(inventory)
		assert.Equal(t, expected, ok)
	}
}

func TestNodeDevices(t *testing.T) {
	const counters = ", consumesCounters: [{counterSet: gpu-0}]"
	const ofProfile = "devices.gpu.nvidia.com/"
	newer := newSlice(t, formatGPU(0))
	newer.Spec.Pool.Generation = 2
	incomplete := newSlice(t, formatGPU(0))
	incomplete.Spec.Pool.ResourceSliceCount = 2
	for name, test := range map[string]struct {
		slices                         []*resourcev1.ResourceSlice
		expectedCapacity, expectedUsed resources
	}{
		"newest generation": {[]*resourcev1.ResourceSlice{newSlice(t, formatGPU(0), formatGPU(1)), newer}, resources{gpu: 1}, resources{}},
		"incomplete pool":   {[]*resourcev1.ResourceSlice{incomplete}, resources{}, resources{}},
		"tainted GPU": {
			[]*resourcev1.ResourceSlice{newSlice(t, formatGPU(0), formatGPU(1)+", taints: [{key: xid, effect: NoSchedule}]")},
			resources{gpu: 1}, resources{},
		},
		"static partitions": {
			[]*resourcev1.ResourceSlice{newSlice(t,
				formatPartition("used", "1g.5gb"), formatPartition("b", "1g.5gb"), formatPartition("c", "3g.20gb"))},
			resources{ofProfile + "1g.5gb": 2, ofProfile + "3g.20gb": 1}, resources{ofProfile + "1g.5gb": 1},
		},
		"a partition on demand uses its GPU": {
			[]*resourcev1.ResourceSlice{newSlice(t, formatGPU(0)+counters, formatPartition("used", "1g.5gb")+counters, formatGPU(1))},
			resources{gpu: 2}, resources{gpu: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			claim := &resourcev1.ResourceClaim{Status: resourcev1.ResourceClaimStatus{Allocation: newAllocation(t, "used")}}
			resolver := dra.NewResolver(provisioning.DRA{
				Classes: listClasses(), Slices: test.slices, Claims: []*resourcev1.ResourceClaim{claim},
			})
			inventory := resolver.NewInventory(resolver.ListNodeDevices("node-1"), nil)
			capacity, used := resources{}, resources{}
			inventory.AddCapacity(capacity)
			inventory.AddAllocated(used)
			assert.Equal(t, test.expectedCapacity, capacity)
			assert.Equal(t, test.expectedUsed, used)
		})
	}
}
