package dra

import (
	"cmp"
	"slices"
	"strconv"

	resourcev1 "k8s.io/api/resource/v1"
	draapi "k8s.io/dynamic-resource-allocation/api"

	"github.com/gpuclaim/gpuclaim/internal/digest"
)

// maxSearchSteps bounds the backtracking for one pod on one Node. The scheduler has a timeout instead.
const maxSearchSteps = 5000

// allocator finds devices for a pod's claims by depth-first search, in the scheduler's order.
type allocator struct {
	requests []claimRequest
	devices  []*inventoryDevice
	// candidates has the indexes of the devices that each alternative selects.
	candidates map[*alternative][]int
	// values has each device's value of a constraint's attribute, or "".
	values map[*resourcev1.DeviceConstraint][]string
	// signatures are equal for devices that no selector or constraint distinguishes.
	signatures []string
	hasError   bool

	isUsed         []bool
	choices        []choice
	remainingSteps int
}

type claimRequest struct {
	claimIndex   int
	claim        *parsedClaim
	alternatives []*alternative
}

// choice is a device that the search has assigned to a request.
type choice struct {
	claimIndex, deviceIndex int
	alternative             *alternative
}

func newAllocator(claims []*parsedClaim, devices []*inventoryDevice) *allocator {
	a := &allocator{
		devices: devices, candidates: map[*alternative][]int{}, values: map[*resourcev1.DeviceConstraint][]string{},
		signatures: make([]string, len(devices)), isUsed: make([]bool, len(devices)),
	}
	for i, device := range devices {
		a.isUsed[i] = device.allocation != unallocated
	}
	for claimIndex, claim := range claims {
		for _, alternatives := range claim.requests {
			a.requests = append(a.requests, claimRequest{claimIndex, claim, alternatives})
			for _, alternative := range alternatives {
				a.addCandidates(alternative)
			}
		}
		for i := range claim.constraints {
			a.addValues(&claim.constraints[i])
		}
	}
	return a
}

func (a *allocator) addCandidates(alternative *alternative) {
	var candidates []int
	selectors := slices.Concat(alternative.classSelectors, alternative.selectors)
	for i, device := range a.devices {
		if !alternative.drivers.Has(device.Driver) {
			continue
		}
		isMatch, err := device.matchSelectors(selectors)
		// The scheduler abandons the allocation if a selector fails for any device.
		a.hasError = a.hasError || err != nil
		a.signatures[i] += device.Driver + strconv.FormatBool(isMatch)
		if isMatch {
			candidates = append(candidates, i)
		}
	}
	a.candidates[alternative] = candidates
}

func (a *allocator) addValues(constraint *resourcev1.DeviceConstraint) {
	values := make([]string, len(a.devices))
	for i, device := range a.devices {
		if attribute, ok := draapi.LookupByQualifiedName(device.Attributes, getConstraintAttribute(constraint), device.Driver); ok {
			values[i] = digest.HashJSON(attribute)
		}
		a.signatures[i] += "/" + values[i]
	}
	a.values[constraint] = values
}

// allocatePod allocates the claims once more, and returns what they use, or nil if they do not fit.
func (a *allocator) allocatePod() resources {
	a.choices = nil
	a.remainingSteps = maxSearchSteps
	if !a.allocateRequest(0) {
		return nil
	}
	usage := resources{}
	for _, choice := range a.choices {
		if device := a.devices[choice.deviceIndex]; !choice.alternative.isAdmin {
			usage[device.name] += device.unitsPerDevice
		}
	}
	return usage
}

// allocateRequest allocates the requests from requestIndex on.
func (a *allocator) allocateRequest(requestIndex int) bool {
	if requestIndex == len(a.requests) {
		return true
	}
	request := a.requests[requestIndex]
	claimDeviceCount := 0
	for _, choice := range a.choices {
		if choice.claimIndex == request.claimIndex {
			claimDeviceCount++
		}
	}
	return slices.ContainsFunc(request.alternatives, func(alternative *alternative) bool {
		candidates := a.candidates[alternative]
		count := cmp.Or(alternative.count, len(candidates))
		return count > 0 && count <= resourcev1.AllocationResultsMaxSize-claimDeviceCount &&
			a.allocateDevices(requestIndex, alternative, candidates, count)
	})
}

// allocateDevices chooses count of candidates for a request, and then allocates the following requests.
func (a *allocator) allocateDevices(requestIndex int, alternative *alternative, candidates []int, count int) bool {
	if count == 0 {
		return a.allocateRequest(requestIndex + 1)
	}
	var failedSignatures []string
	for position, deviceIndex := range candidates {
		if len(candidates)-position < count || a.remainingSteps == 0 || a.hasError {
			break
		}
		wasUsed := a.isUsed[deviceIndex]
		signature := a.signatures[deviceIndex] + strconv.FormatBool(wasUsed)
		next := choice{a.requests[requestIndex].claimIndex, deviceIndex, alternative}
		if slices.Contains(failedSignatures, signature) || !a.isAvailable(next) {
			continue
		}
		if !a.satisfiesConstraints(a.requests[requestIndex].claim, next) {
			a.hasError = alternative.count == 0 // The scheduler then tries no other alternative.
			continue
		}
		a.remainingSteps--
		a.choices = append(a.choices, next)
		a.isUsed[deviceIndex] = wasUsed || !alternative.isAdmin
		if a.allocateDevices(requestIndex, alternative, candidates[position+1:], count-1) {
			return true
		}
		a.isUsed[deviceIndex] = wasUsed
		a.choices = a.choices[:len(a.choices)-1]
		failedSignatures = append(failedSignatures, signature)
	}
	return false
}

// isAvailable lets admin access share a device with other claims, but not within its own.
func (a *allocator) isAvailable(next choice) bool {
	isInSameClaim := func(c choice) bool { return c.claimIndex == next.claimIndex && c.deviceIndex == next.deviceIndex }
	return (next.alternative.isAdmin || !a.isUsed[next.deviceIndex]) && !slices.ContainsFunc(a.choices, isInSameClaim)
}

func (a *allocator) satisfiesConstraints(claim *parsedClaim, next choice) bool {
	for i := range claim.constraints {
		constraint := &claim.constraints[i]
		values := a.values[constraint]
		conflicts := func(c choice) bool {
			isViolated := (values[c.deviceIndex] == values[next.deviceIndex]) != (constraint.MatchAttribute != nil)
			return isViolated && c.claimIndex == next.claimIndex && c.alternative.isConstrainedBy(constraint)
		}
		if next.alternative.isConstrainedBy(constraint) && (values[next.deviceIndex] == "" || slices.ContainsFunc(a.choices, conflicts)) {
			return false
		}
	}
	return true
}
