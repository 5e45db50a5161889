package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// widenBins gives each new claim its alternatives. It runs last, because a claim is charged its largest type, and so
// alternatives may use only what no pod needs of the limits.
func (p *planner) widenBins() {
	for _, g := range p.gangs {
		if g.newLaunch != nil {
			g.newLaunch.widen()
		}
	}
	// Identical bins get one selection, so that their claims share a CreateFleet call.
	type contentKey struct {
		current    *offer
		placements string
	}
	selections := map[contentKey]*selection{}
	for _, b := range p.newBins {
		key := contentKey{current: b.selection.anchor}
		for _, placed := range b.placements {
			key.placements += fmt.Sprintf("%d:%d,", placed.group.index, placed.count)
		}
		b.releaseLimits()
		if selected := selections[key]; selected == nil || selected.usage.findExceededLimit() != nil {
			c := newContent(b.placements, b.selection.anchor)
			selections[key] = cmp.Or(c.selectCheapestOffers(), b.selection)
			selections[key].content = c
			selections[key].widen(selections[key].isInShortage())
		}
		b.setSelection(selections[key])
	}
}

// widen adds the offers within the price margin. It includes those that are unavailable now, so that a claim that waits
// in a shortage also retries the cheaper types.
func (s *selection) widen(isInShortage bool) {
	anchor := s.anchor
	if anchor.Reservation != nil {
		return // A prepaid type may be far larger than the pods need.
	}
	candidates := s.listCandidates()
	maxPrice := anchor.Price * priceMargin
	if isInShortage {
		maxPrice = anchor.Price * shortagePriceMargin
	}
	for _, o := range candidates {
		if o.CapacityType == anchor.CapacityType && o.Price <= maxPrice {
			s.addOffer(o)
		}
	}
	// A launch tries spot first, so on-demand is a fallback at any price, but spot must be within the margin.
	for _, o := range candidates {
		isOtherCapacityType := slices.Contains(s.types, o.Type.Name) && slices.Contains(s.zones, o.Zone) && !s.hasOffer(o)
		if isOtherCapacityType && (o.CapacityType == cloudprovider.OnDemand || o.Price <= maxPrice) {
			s.addOffer(o)
		}
	}
}

// isInShortage reports whether the claim replaces an unavailable offer that is cheaper, or of a higher weight.
func (s *selection) isInShortage() bool {
	if !s.anchor.isAvailable() {
		return true
	}
	weight := s.anchor.pool.Spec.Weight
	for pl, offers := range s.content.placements[0].group.shape.offers {
		if slices.ContainsFunc(offers, func(o *offer) bool {
			isPreferred := pl.Spec.Weight > weight || (pl.Spec.Weight == weight && o.Price < s.anchor.Price)
			return !o.isAvailable() && isPreferred && o.Reservation == nil
		}) {
			return true
		}
	}
	return false
}
