package readiness

import (
	"maps"
	"slices"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/policy"
)

// findMissingDevices requires every accelerator of the instance type, requested or not, from a device plugin or DRA driver.
func findMissingDevices(claim *karpenter.NodeClaim, node *core.Node, resourceSlices []*core.ResourceSlice) (blocker, bool) {
	resource, count := claim.Accelerators()
	published := countPublishedDevices(resourceSlices)
	acceleratorDriver := wellknown.GetDRADriver(resource)

	for _, driver := range listRequestedDrivers(claim) {
		required := int64(1)
		if driver == acceleratorDriver {
			required = count
		}
		if published[driver].usableCount < required {
			return blocker{wellknown.ReasonDRADriverPoolsNotPublished, published[driver].describeShortfall(driver, required)}, true
		}
	}
	accelerators, hasCompletePool := published[acceleratorDriver]
	isPublishedByDRA := accelerators.usableCount >= count
	if message, isMissing := checkDevicePluginCount(claim, node); isMissing && !isPublishedByDRA {
		if hasCompletePool && !wasPluginRegistered(node, resource) {
			message = accelerators.describeShortfall(acceleratorDriver, count)
		}
		return blocker{wellknown.ReasonResourceNotRegistered, message}, true
	}

	requests := claim.Spec.Resources.Requests
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		isExtendedResource := strings.Contains(name, "/")
		isAccelerator := name == resource || (resource == wellknown.Neuron && name == wellknown.NeuronCore && isPublishedByDRA)
		if isExtendedResource && !isAccelerator && node.Status.Allocatable[name].Count() < requests[name].Count() {
			return describeUnmetRequest(name, requests[name].Count(), node.Status.Allocatable[name].Count()), true
		}
	}
	return blocker{}, false
}

func describeUnmetRequest(resource string, requestedCount, allocatableCount int64) blocker {
	if allocatableCount == 0 {
		return newBlocker(wellknown.ReasonResourceNotRegistered,
			"the Node has no allocatable %s, which is in spec.resources.requests; check that its device plugin is running", resource)
	}
	return newBlocker(wellknown.ReasonResourceNotRegistered,
		"the Node has %d allocatable %s, but spec.resources.requests has %d; check its device plugin's log",
		allocatableCount, resource, requestedCount)
}

// DescribeLostAccelerators describes the accelerators that an initialized Node no longer has, or returns "".
// It does not check accelerators that a DRA driver publishes.
func DescribeLostAccelerators(observed policy.ObservedState) string {
	claim, node := observed.Claim, observed.Node
	resource, _ := claim.Accelerators()
	if !claim.IsConditionTrue(karpenter.Initialized) || node == nil || !wasPluginRegistered(node, resource) || RequestsDRADriver(claim, resource) {
		return ""
	}
	message, _ := checkDevicePluginCount(claim, node)
	return message
}
