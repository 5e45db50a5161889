package planner

import (
	"cmp"
	"maps"
	"slices"
)

// item is the units of a group that are to be packed in one topology domain.
type item struct {
	group *group
	// offers are those in the domain that the item may use.
	offers []*offer
	// best is the preferred one of the original offers. It represents the domain.
	best *offer
	// count is the number of units, and packedCount the number that have a bin.
	count, packedCount int
}

// listItems chooses a domain for as many pending units as the terms and quotas allow. The counts of the terms are unchanged.
func (p *planner) listItems(groups []*group, quotas map[*group]int, allowsUnavailable bool) []*item {
	candidates := map[*group][]*item{}
	remaining := maps.Clone(quotas)
	for _, g := range groups {
		if quotas[g] > 0 {
			candidates[g] = p.listDomainItems(g, allowsUnavailable)
		}
	}
	for hasProgress := true; hasProgress; {
		hasProgress = false
		for _, g := range groups {
			for ; remaining[g] > 0; remaining[g]-- {
				chosen := chooseDomain(candidates[g])
				if chosen == nil {
					break
				}
				chosen.count++
				g.recordUnits(chosen.best.getLocation(), 1)
				hasProgress = true
			}
		}
	}
	var items []*item
	for _, g := range groups {
		for _, it := range filter(candidates[g], func(it *item) bool { return it.count > 0 }) {
			g.recordUnits(it.best.getLocation(), -it.count)
			items = append(items, it)
		}
	}
	return items
}

// listDomainItems returns an empty item for each domain in which the group has a usable offer.
func (p *planner) listDomainItems(g *group, allowsUnavailable bool) []*item {
	var usable []*offer
	for _, pl := range p.pools {
		usable = append(usable, filter(g.shape.offers[pl], func(o *offer) bool {
			return (o.isAvailable() || allowsUnavailable) && o.usage.findExceededLimit() == nil
		})...)
	}
	var items []*item
	for _, offers := range partition(usable, func(o *offer) string { return g.getDomainID(o.getLocation()) }) {
		items = append(items, &item{group: g, offers: offers, best: slices.MinFunc(offers, compareOffers)})
	}
	slices.SortStableFunc(items, func(a, b *item) int {
		return cmp.Or(compareTrueFirst(a.suitsFollowers(), b.suitsFollowers()), compareOffers(a.best, b.best))
	})
	return items
}

// suitsFollowers reports whether the pods that have affinity to the item's pods have an offer in its domain too.
func (it *item) suitsFollowers() bool {
	for _, t := range filter(it.group.selectedBy, func(t *term) bool { return t.Kind == affinity && !t.isPerNode() }) {
		isInDomain := func(o *offer) bool { return o.Labels[t.TopologyKey] == it.best.Labels[t.TopologyKey] }
		hasOffer := func(offers []*offer) bool { return slices.ContainsFunc(offers, isInDomain) }
		if !slices.ContainsFunc(slices.Collect(maps.Values(t.owner.offers)), hasOffer) {
			return false
		}
	}
	return true
}

func compareOffers(a, b *offer) int {
	return cmp.Or(compareOfferRanks(a, b), cmp.Compare(a.Price, b.Price))
}

// compareOfferRanks compares what takes precedence over the price.
func compareOfferRanks(a, b *offer) int {
	return cmp.Or(
		cmp.Compare(b.pool.Spec.Weight, a.pool.Spec.Weight),
		compareTrueFirst(a.Reservation != nil, b.Reservation != nil),
		cmp.Compare(a.typeRank, b.typeRank),
	)
}

// chooseDomain returns the preferred item that the terms allow one more unit in, or nil. Filling one domain first lets
// units share Nodes.
func chooseDomain(items []*item) *item {
	for _, it := range items {
		if it.group.findViolatedTerm(it.best.getLocation()) == nil {
			return it
		}
	}
	return nil
}

// deductExistingRoom counts as packed the units that fit on existing bins once the other domains have caught up.
// Otherwise the loss of one zone's claims would replace those of every zone.
func deductExistingRoom(items []*item, existing []*bin) {
	for _, groupItems := range partition(items, func(it *item) *group { return it.group }) {
		g := groupItems[0].group
		if !g.dependsOnOtherPods() || g.needsPeerOnNode() {
			continue
		}
		roomByDomain := map[string]int{}
		for _, b := range existing {
			if unitCount := b.countRoom(g); unitCount > 0 {
				roomByDomain[g.getDomainID(b.location)] += unitCount
			}
		}
		for _, it := range groupItems {
			it.packedCount = min(it.count, roomByDomain[g.getDomainID(it.best.getLocation())])
		}
	}
}

// countRoom returns the number of units that the bin could take, were it not for the terms on domainKeys.
func (b *bin) countRoom(g *group) int {
	if !b.accepts(g) {
		return 0
	}
	trial := *b
	unitCount := 0
	for ; unitCount < len(g.pending) && trial.hasRoom(g.shape) && g.findViolatedTermOf(b.location, (*term).isPerNode) == nil; unitCount++ {
		trial.placements = addPlacement(trial.placements, g)
		g.recordUnits(b.location, 1)
	}
	g.recordUnits(b.location, -unitCount)
	return unitCount
}
