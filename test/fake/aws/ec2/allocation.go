package ec2

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
)

// allocator allocates the slots of one fleet. It records each allocation failure in the candidate's err field.
type allocator struct {
	service     *Service
	request     *gateway.Request
	tags        tagsByType
	options     fleetOptions
	targetCount int
	isAborted   bool
}

func (a *allocator) allocateSlots(candidates []*poolCandidate) []slot {
	s := a.service
	candidates = a.sortByStrategy(candidates)
	throttled := s.settings.Throttle && s.settings.ThrottleFleetInstances
	if allowed := int(s.getBucket(launchedInstancesBucket).tokens); throttled && allowed < a.targetCount {
		a.targetCount = allowed
		candidates[0].err = newRequestLimitError()
	}
	slots := a.allocateFromBestGroup(a.groupCandidates(candidates))
	if len(slots) < a.options.MinTargetCapacity {
		s.releaseSlots(slots...)
		setMinCapacityErrors(candidates)
		return nil
	}
	if throttled {
		s.getBucket(launchedInstancesBucket).tokens -= float64(len(slots))
	}
	return slots
}

func isInsufficientCapacity(err error) bool {
	apiError, ok := errors.AsType[*gateway.Error](err)
	return ok && apiError.Code == "InsufficientInstanceCapacity"
}

// setPlaceholderErrors gives an error to each remaining override of a fleet that launched nothing, as EC2 does.
func setPlaceholderErrors(candidates []*poolCandidate) {
	for _, c := range candidates {
		if c.err == nil {
			c.err = gateway.Errorf("UnfulfillableCapacity", "Failed to fulfill capacity. Please review errors in the response.")
		}
	}
}

// setMinCapacityErrors replaces InsufficientInstanceCapacity with UnfulfillableCapacity, as EC2 does when a fleet
// cannot reach MinTargetCapacity.
func setMinCapacityErrors(candidates []*poolCandidate) {
	for _, c := range candidates {
		if isInsufficientCapacity(c.err) {
			c.err = gateway.Errorf("UnfulfillableCapacity", "Unable to fulfill request due to MinTargetCapacity constraints. Please adjust your request and try again.")
		}
	}
}

// sortByStrategy sorts by the allocation strategy. Ties keep the order of the request.
func (a *allocator) sortByStrategy(candidates []*poolCandidate) []*poolCandidate {
	getRank := func(c *poolCandidate) float64 {
		switch a.options.AllocationStrategy {
		case "prioritized", "capacity-optimized-prioritized":
			return *cmp.Or(c.override.Priority, new(math.Inf(1)))
		case "capacity-optimized":
			return -float64(a.service.capacity.getAvailableCount(c.pool))
		}
		return a.service.getPrice(c.pool)
	}
	return slices.SortedStableFunc(slices.Values(candidates), func(x, y *poolCandidate) int { return cmp.Compare(getRank(x), getRank(y)) })
}

// groupCandidates partitions candidates by SingleAvailabilityZone and SingleInstanceType, preserving their order.
func (a *allocator) groupCandidates(candidates []*poolCandidate) [][]*poolCandidate {
	var groups [][]*poolCandidate
	for _, c := range candidates {
		index := slices.IndexFunc(groups, func(group []*poolCandidate) bool {
			return (!a.options.SingleAvailabilityZone || group[0].pool.Zone == c.pool.Zone) &&
				(!a.options.SingleInstanceType || group[0].pool.Type == c.pool.Type)
		})
		if index < 0 {
			index = len(groups)
			groups = append(groups, nil)
		}
		groups[index] = append(groups[index], c)
	}
	return groups
}

// allocateFromBestGroup allocates from the first group that satisfies targetCount, or else from the group with the most slots.
func (a *allocator) allocateFromBestGroup(groups [][]*poolCandidate) []slot {
	best := groups[0]
	bestSlotCount := 0
	for _, group := range groups {
		slots := a.allocateFromGroup(group)
		if len(slots) == a.targetCount {
			return slots
		}
		a.service.releaseSlots(slots...)
		if len(slots) > bestSlotCount {
			best = group
			bestSlotCount = len(slots)
		}
	}
	return a.allocateFromGroup(best)
}

func (a *allocator) allocateFromGroup(candidates []*poolCandidate) []slot {
	var slots []slot
	if a.options.CapacityReservationOptions.UsageStrategy == "use-capacity-reservations-first" {
		for _, c := range candidates {
			for len(slots) < a.targetCount && a.hasReservation(c) {
				if !a.allocateSlot(c, &slots) {
					break
				}
			}
		}
	}
	// The diversified strategy uses the pools round-robin. The others exhaust each pool in order.
	for queue := slices.Clone(candidates); len(slots) < a.targetCount && len(queue) > 0; {
		if !a.allocateSlot(queue[0], &slots) {
			queue = queue[1:]
		} else if a.options.AllocationStrategy == "diversified" {
			queue = append(queue[1:], queue[0])
		}
	}
	return slots
}

func (a *allocator) hasReservation(c *poolCandidate) bool {
	reserved := slices.ContainsFunc(a.service.reservations, func(r *Reservation) bool {
		return r.Type == c.pool.Type && r.Zone == c.pool.Zone
	})
	if !reserved || !a.prepareCandidate(c) {
		return false
	}
	reservation, _ := a.service.findMatchingReservation(c.launch) // allocateSlot reports the error in the second pass.
	return reservation != nil
}

func (a *allocator) prepareCandidate(c *poolCandidate) bool {
	if c.launch != nil {
		return true
	}
	l, err := a.service.prepareLaunch(a.request, c.spec, a.tags, c.template)
	if err != nil {
		c.err = err
		return false
	}
	c.launch = l
	return true
}

func (a *allocator) allocateSlot(c *poolCandidate, slots *[]slot) bool {
	if a.isAborted || !a.prepareCandidate(c) {
		return false
	}
	allocatedSlot, err := a.service.acquireSlot(c.launch)
	if err != nil {
		c.err = err
		a.isAborted = a.service.settings.AbortFleetOnError && !isInsufficientCapacity(err)
		return false
	}
	*slots = append(*slots, allocatedSlot)
	return true
}
