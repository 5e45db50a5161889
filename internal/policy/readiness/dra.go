package readiness

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// publishedDevices are a driver's physical devices in complete pools.
type publishedDevices struct{ usableCount, taintedCount int64 }

// countPublishedDevices counts, for each driver, the devices in pools whose newest generation has all its slices.
func countPublishedDevices(resourceSlices []*core.ResourceSlice) map[string]publishedDevices {
	type poolKey struct{ driver, name string }
	type poolState struct {
		generation                     int64
		sliceCount, expectedSliceCount int
		devices                        []core.Device
	}
	pools := map[poolKey]poolState{}
	for _, slice := range resourceSlices {
		spec := slice.Spec
		key := poolKey{spec.Driver, spec.Pool.Name}
		current, known := pools[key]
		if !known || spec.Pool.Generation > current.generation {
			current = poolState{generation: spec.Pool.Generation, expectedSliceCount: spec.Pool.SliceCount}
		}
		if spec.Pool.Generation == current.generation {
			current.sliceCount++
			current.devices = append(current.devices, spec.Devices...)
		}
		pools[key] = current
	}
	published := map[string]publishedDevices{}
	for key, pool := range pools {
		if pool.sliceCount >= pool.expectedSliceCount {
			published[key.driver] = published[key.driver].addPool(pool.devices)
		}
	}
	return published
}

// addPool counts a GPU once, although its MIG partitions and its VFIO form are separate devices.
// A taint on any of them makes the GPU unusable.
func (p publishedDevices) addPool(devices []core.Device) publishedDevices {
	all, tainted := sets.New[string](), sets.New[string]()
	for _, device := range devices {
		details := device.Details()
		physicalID := cmp.Or(details.Attributes.ParentUUID.Value, details.Attributes.UUID.Value, device.Name)
		all.Insert(physicalID)
		if slices.ContainsFunc(details.Taints, core.Taint.BlocksScheduling) {
			tainted.Insert(physicalID)
		}
	}
	p.usableCount += int64(all.Len() - tainted.Len())
	p.taintedCount += int64(tainted.Len())
	return p
}

func (p publishedDevices) describeShortfall(driver string, requiredCount int64) string {
	message := fmt.Sprintf("DRA driver %s has published %d of %d usable devices in complete pools", driver, p.usableCount, requiredCount)
	if p.taintedCount > 0 {
		message += fmt.Sprintf(", and %d with a taint; check the driver's log for hardware errors", p.taintedCount)
	}
	return message
}

// RequestsDRADriver reports whether the claim's annotation names the DRA driver that publishes resource.
func RequestsDRADriver(claim *karpenter.NodeClaim, resource string) bool {
	return slices.Contains(listRequestedDrivers(claim), wellknown.GetDRADriver(resource))
}

func listRequestedDrivers(claim *karpenter.NodeClaim) []string {
	return strings.FieldsFunc(claim.Annotations[wellknown.DRADrivers], func(r rune) bool { return r == ',' || r == ' ' })
}
