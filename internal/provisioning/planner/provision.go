package planner

import (
	"math"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"
)

// maxPackingAttempts bounds the search for the number of units with topology terms that the limits allow.
const maxPackingAttempts = 16

// provision creates bins for the groups' pending units. It repeats, because one pod can satisfy the terms of another,
// which may then fit on one of hosts.
func (p *planner) provision(groups []*group, hosts []*bin, allowsUnavailable bool) {
	for previousCount := math.MaxInt; countPendingUnits(groups) > 0 && countPendingUnits(groups) < previousCount; {
		assignToFreeRoom(groups, p.newBins)
		p.growBins(groups)
		previousCount = countPendingUnits(groups)
		existing := slices.Concat(hosts, p.newBins)
		packed := p.packGroups(groups, existing, allowsUnavailable)
		// Packing does not know all terms, so assignment checks them again.
		isPacked := sets.New(packed...)
		fillSlots(groups, slices.Concat(existing, packed), func(g *group, b *bin) (slot, bool) {
			if isPacked.Has(b) {
				return findPlannedSlot(g, b)
			}
			return slot{bin: b}, g.dependsOnOtherPods() && b.hasRoom(g.shape)
		})
		for _, b := range packed {
			if len(b.placements) == 0 {
				b.releaseLimits()
			} else {
				p.newBins = append(p.newBins, b)
			}
		}
	}
}

func countPendingUnits(groups []*group) int {
	count := 0
	for _, g := range groups {
		count += len(g.pending)
	}
	return count
}

// packGroups returns charged, empty bins whose plannedPods are the packing.
func (p *planner) packGroups(groups []*group, existing []*bin, allowsUnavailable bool) []*bin {
	quotas := map[*group]int{}
	for _, g := range groups {
		quotas[g] = len(g.pending)
		if g.needsPeerOnNode() {
			quotas[g] = min(1, quotas[g]) // growBins adds the others.
		}
	}
	for attempt := 1; ; attempt++ {
		items := p.listItems(groups, quotas, allowsUnavailable)
		deductExistingRoom(items, existing)
		bins := p.packItems(items)
		if attempt == maxPackingAttempts || !reduceQuotas(quotas, items) {
			return bins
		}
		for _, b := range bins {
			b.releaseLimits()
		}
	}
}

// reduceQuotas lowers the quota of each spread group that was packed only in part, which leaves its domains uneven.
func reduceQuotas(quotas map[*group]int, items []*item) (isReduced bool) {
	for _, groupItems := range partition(items, func(it *item) *group { return it.group }) {
		count, packedCount := 0, 0
		for _, it := range groupItems {
			count += it.count
			packedCount += it.packedCount
		}
		if g := groupItems[0].group; len(groupItems) > 1 && g.hasTerm(spread) && packedCount > 0 && packedCount < count {
			quotas[g] = packedCount
			isReduced = true
		}
	}
	return isReduced
}

// packItems uses the pools in order of weight, and within one weight the reservations first.
func (p *planner) packItems(items []*item) []*bin {
	var bins []*bin
	for _, pools := range partition(p.pools, func(pl *pool) int32 { return pl.Spec.Weight }) {
		for _, isReserved := range []bool{true, false} {
			isInStage := func(o *offer) bool {
				return o.pool.Spec.Weight == pools[0].Spec.Weight && (o.Reservation != nil) == isReserved
			}
			for hasProgress := true; hasProgress; {
				hasProgress = false
				for _, packed := range solveStage(items, isInStage) {
					b, isChanged := p.openBin(packed)
					hasProgress = hasProgress || isChanged
					if b != nil {
						bins = append(bins, b)
					}
				}
			}
		}
	}
	return bins
}

// openBin returns a bin for as many of the packed units as the pool's minValues allow, or nil. If they allow none of an
// item, it removes the pool from the item's offers. isChanged reports whether either happened.
func (p *planner) openBin(packed packedBin) (b *bin, isChanged bool) {
	if packed.offer.usage.findExceededLimit() != nil {
		return nil, false // The minValues of earlier bins have used more than the solver assumed.
	}
	for len(packed.items) > 0 {
		if selected := newContent(packed.listPlacements(), packed.offer).selectOffers(packed.offer); selected != nil {
			p.binSequence++
			b = &bin{location: location{hostname: "new/" + strconv.Itoa(p.binSequence)}, plannedPods: map[string]*int{}}
			b.setSelection(selected)
			for i, it := range packed.items {
				it.packedCount += packed.counts[i]
				b.plannedPods[it.group.specificHash] = new(packed.counts[i] * it.group.podsPerUnit)
			}
			return b, true
		}
		last := len(packed.items) - 1
		packed.counts[last]--
		if it := packed.items[0]; last == 0 && packed.counts[0] == 0 {
			it.offers = filter(it.offers, func(o *offer) bool { return o.pool != packed.offer.pool || o.Type != packed.offer.Type })
		}
		if packed.counts[last] == 0 {
			packed.items = packed.items[:last]
		}
	}
	return nil, true
}

// growBins moves new bins to larger types for the pods that must share a Node with a pod in them.
func (p *planner) growBins(groups []*group) {
	for _, g := range filter(groups, (*group).needsPeerOnNode) {
		for _, b := range p.newBins {
			for len(g.pending) > 0 && !b.hasPortConflict(g.shape) && g.findViolatedTerm(b.location) == nil {
				b.releaseLimits()
				selected := newContent(addPlacement(b.placements, g), b.selection.anchor).selectCheapestOffers()
				if selected == nil {
					b.chargeLimits()
					break
				}
				b.setSelection(selected)
				b.assignUnit(g)
			}
		}
	}
}
