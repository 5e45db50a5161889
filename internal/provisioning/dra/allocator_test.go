package dra_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"

	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/dra"
)

// The scheduler's allocator decides whether a pod fits, and how many such pods do.
func TestUsageAgreesWithTheSchedulersAllocator(t *testing.T) {
	celCache := cel.NewCache(32, cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true})
	countsByResult := map[int64]int{}
	for seed := range uint64(600) {
		random := rand.New(rand.NewPCG(seed, 0))
		claims := []string{formatRandomClaim(random)}
		if random.IntN(3) == 0 {
			claims = append(claims, formatRandomClaim(random))
		}
		objects, pod := newPodWithClaims(t, claims...)
		objects.Slices = append(objects.Slices, newRandomSlice(t, random))
		resolver := dra.NewResolver(objects)
		demand, err := resolver.ResolvePod(pod)
		require.NoError(t, err, "seed %d", seed)
		usage, ok := demand.GetDeviceUsage(resolver.NewInventory(resolver.ListNodeDevices("node-1"), nil))

		deviceCounts := allocateRepeatedly(t, objects, celCache)
		require.Equal(t, len(deviceCounts) > 0, ok, "seed %d: %s", seed, claims)
		if !ok || deviceCounts[0] == 0 {
			assert.Empty(t, usage, "seed %d: %s", seed, claims)
			countsByResult[0]++
			continue
		}
		// Later pods may fit with another alternative, which one usage cannot express.
		podCount := int64(slices.IndexFunc(append(deviceCounts, 0), func(count int64) bool { return count != deviceCounts[0] }))
		countsByResult[min(podCount, 2)]++
		deviceCount := int64(len(objects.Slices[0].Spec.Devices))
		assert.GreaterOrEqual(t, usage[gpu], deviceCounts[0], "seed %d: %s", seed, claims)
		// This is podCount, unless no integer usage gives it.
		assert.Equal(t, deviceCount/(deviceCount/podCount), deviceCount/usage[gpu], "seed %d: %s", seed, claims)
	}
	for podCount := range int64(3) {
		assert.Greater(t, countsByResult[podCount], 30, "cases in which %d pods fit", podCount)
	}
}

func newRandomSlice(t *testing.T, random *rand.Rand) *resourcev1.ResourceSlice {
	devices := make([]string, 1+random.IntN(8))
	for i := range devices {
		devices[i] = fmt.Sprintf("name: gpu-%d, attributes: {type: {string: gpu}, group: {int: %d}, size: {int: %d}}",
			i, random.IntN(3), random.IntN(4))
	}
	return newSlice(t, devices...)
}

func formatRandomClaim(random *rand.Rand) string {
	formatSelector := func() string { return fmt.Sprintf(`device.attributes["gpu.nvidia.com"].size >= %d`, random.IntN(3)) }
	pickCount := func() int { return []int{0, 1, 1, 1, 2, 3}[random.IntN(6)] }
	var requests []string
	names := []string{"", "r0"}
	for i := range 1 + random.IntN(2) {
		if random.IntN(3) == 0 {
			requests = append(requests, fmt.Sprintf("{name: r%d, firstAvailable: [%s, %s]}",
				i, formatSubRequest("a", pickCount(), formatSelector()), formatSubRequest("b", pickCount(), formatSelector())))
			names = append(names, fmt.Sprintf("r%d/a", i))
		} else {
			requests = append(requests, fmt.Sprintf("{name: r%d, exactly: {%s, adminAccess: %t}}",
				i, formatRequestFields("gpu", pickCount(), formatSelector()), random.IntN(8) == 0))
		}
	}
	claim := "requests: [" + strings.Join(requests, ", ") + "]"
	if kind := []string{"", "", "matchAttribute", "distinctAttribute"}[random.IntN(4)]; kind != "" {
		claim += fmt.Sprintf(", constraints: [{requests: [%s], %s: gpu.nvidia.com/group}]", names[random.IntN(len(names))], kind)
	}
	return claim
}

// allocateRepeatedly allocates the claims until they no longer fit, and returns the number of devices that each round used.
func allocateRepeatedly(t *testing.T, objects provisioning.DRA, celCache *cel.Cache) (deviceCounts []int64) {
	var slice draapi.ResourceSlice
	require.NoError(t, draapi.Convert_v1_ResourceSlice_To_api_ResourceSlice(objects.Slices[0], &slice, nil))
	state := structured.AllocatedState{AllocatedDevices: sets.New[structured.DeviceID]()}
	features := structured.Features{AdminAccess: true, PrioritizedList: true, ConsumableCapacity: true}
	for !slices.Contains(deviceCounts, 0) {
		published := []*draapi.ResourceSlice{&slice}
		allocator, err := structured.NewAllocator(t.Context(), features, state, classLister(objects.Classes), published, celCache)
		require.NoError(t, err)
		allocations, err := allocator.Allocate(t.Context(), &corev1.Node{Name: "node-1"}, objects.Claims)
		if err != nil {
			require.ErrorContains(t, err, "claim constraint would not be satisfied")
		}
		if len(allocations) == 0 {
			break
		}
		previousCount := state.AllocatedDevices.Len()
		for _, allocation := range allocations {
			for _, result := range allocation.Devices.Results {
				if !ptr.Deref(result.AdminAccess, false) {
					state.AllocatedDevices.Insert(structured.MakeDeviceID(result.Driver, result.Pool, result.Device))
				}
			}
		}
		deviceCounts = append(deviceCounts, int64(state.AllocatedDevices.Len()-previousCount))
	}
	return deviceCounts
}

type classLister []*resourcev1.DeviceClass

func (l classLister) List() ([]*resourcev1.DeviceClass, error) { return l, nil }

func (l classLister) Get(name string) (*resourcev1.DeviceClass, error) {
	return l[slices.IndexFunc(l, func(class *resourcev1.DeviceClass) bool { return class.Name == name })], nil
}
