package planner

import (
	"cmp"
	"slices"
)

// slot is a bin's room for one group.
type slot struct {
	bin *bin
	// podQuota is nil for no maximum. Groups may share it.
	podQuota *int
}

// slotQueue is a group's slots in one topology domain, in order of preference.
type slotQueue struct {
	group *group
	slots []slot
}

// assignToHosts reproduces the packing for which the hosts were created, and then uses their remaining room.
func assignToHosts(groups []*group, hosts []*bin) {
	if countPendingUnits(groups) == 0 {
		return
	}
	// A pod that the scheduler has refused stays with the claim that is starting for it, even if it seems to fit a Ready Node.
	hosts = slices.SortedStableFunc(slices.Values(hosts), func(a, b *bin) int { return compareTrueFirst(a.isInFlight(), b.isInFlight()) })
	fillSlots(groups, hosts, findPlannedSlot)
	// Claims that were packed for other pods come last, so that creating one does not change where the remaining pods go.
	slices.SortStableFunc(hosts, func(a, b *bin) int {
		return compareTrueFirst(!a.isInFlight() || len(a.plannedPods) == 0, !b.isInFlight() || len(b.plannedPods) == 0)
	})
	assignToFreeRoom(groups, hosts)
}

func findPlannedSlot(g *group, b *bin) (slot, bool) {
	quota := cmp.Or(b.plannedPods[g.specificHash], b.plannedPods[g.shape.hash])
	return slot{bin: b, podQuota: quota}, quota != nil
}

func assignToFreeRoom(groups []*group, bins []*bin) {
	fillSlots(groups, bins, func(g *group, b *bin) (slot, bool) { return slot{bin: b}, b.hasRoom(g.shape) })
}

// fillSlots assigns pending units until none fits. It takes turns among the domains, because a unit in one domain can
// satisfy the spread or affinity term that blocks another.
func fillSlots(groups []*group, bins []*bin, findSlot func(*group, *bin) (slot, bool)) {
	var blocked []*slotQueue
	for _, g := range groups {
		if len(g.pending) == 0 {
			continue
		}
		var slots []slot
		for _, b := range bins {
			if s, ok := findSlot(g, b); ok {
				slots = append(slots, s)
			}
		}
		blocked = append(blocked, drainQueues(newSlotQueues(g, slots))...)
	}
	drainQueues(blocked)
}

func newSlotQueues(g *group, slots []slot) []*slotQueue {
	var queues []*slotQueue
	for _, domainSlots := range partition(slots, func(s slot) string {
		if g.needsPeerOnNode() {
			return s.bin.hostname
		}
		return g.getDomainID(s.bin.location)
	}) {
		queues = append(queues, &slotQueue{group: g, slots: domainSlots})
	}
	return queues
}

// drainQueues returns the queues that a term still blocks.
func drainQueues(queues []*slotQueue) []*slotQueue {
	for hasProgress := true; hasProgress; {
		hasProgress = false
		for _, queue := range queues {
			for queue.assignNextUnit() {
				hasProgress = true
			}
		}
		queues = slices.DeleteFunc(queues, func(q *slotQueue) bool { return len(q.slots) == 0 || len(q.group.pending) == 0 })
	}
	return queues
}

func (q *slotQueue) assignNextUnit() bool {
	g := q.group
	for ; len(g.pending) > 0 && len(q.slots) > 0; q.slots = q.slots[1:] {
		next := q.slots[0]
		if (next.podQuota != nil && *next.podQuota < g.podsPerUnit) || !next.bin.accepts(g) {
			continue
		}
		violated := g.findViolatedTerm(next.bin.location)
		if violated == nil {
			next.bin.assignUnit(g)
			if next.podQuota != nil {
				*next.podQuota -= g.podsPerUnit
			}
			return true
		}
		if !violated.isPerNode() || violated.Kind == affinity {
			return false // It applies to the whole queue, and may be satisfied later.
		}
	}
	return false
}
