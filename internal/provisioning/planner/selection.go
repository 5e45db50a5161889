package planner

import (
	"maps"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// The highest price that a claim allows, relative to its cheapest available offering.
const (
	priceMargin         = 1.1
	shortagePriceMargin = 2.0
)

// content is what a new claim must hold.
type content struct {
	placements []placement
	// layouts divides placements among the claimCount claims of a gang. Any other content is one layout for one claim.
	layouts    [][]placement
	claimCount int
	// isPinned means that the claims must match running ones, so minValues does not apply.
	isPinned bool
	// current is the offer that the units were packed for. The claim keeps its pool, and its values of domainKeys.
	current    *offer
	domainKeys []string
	// spreadTerms select the pods. Each must count every offer's Node or none.
	spreadTerms []*term
}

// selection is the offers that a claim allows. Requirements can express only a product of instance types, zones and
// capacity types, so each offer in that product must hold the content.
type selection struct {
	content *content
	// anchor is the offer that is expected to launch.
	anchor                      *offer
	types, zones, capacityTypes []string
	// isReservationPinned restricts the product to the anchor's reservation.
	isReservationPinned bool
	nodes               []*node
	usage               usage
}

func newContent(placements []placement, current *offer) *content {
	c := &content{placements: placements, layouts: [][]placement{placements}, claimCount: 1, current: current}
	for _, placed := range placements {
		c.domainKeys = append(c.domainKeys, placed.group.domainKeys...)
		c.spreadTerms = append(c.spreadTerms, filter(placed.group.selectedBy, func(t *term) bool { return t.Kind == spread })...)
	}
	return c
}

func (c *content) fitsOffer(o *offer) bool {
	isInOtherDomain := slices.ContainsFunc(c.domainKeys, func(key string) bool { return o.Labels[key] != c.current.Labels[key] })
	if isInOtherDomain || slices.ContainsFunc(c.layouts, func(layout []placement) bool { return !o.node.canHold(layout) }) {
		return false
	}
	return !slices.ContainsFunc(c.spreadTerms, func(t *term) bool {
		return t.countsNode(o.node.object) != t.countsNode(c.current.node.object)
	})
}

// selectCheapestOffers is selectOffers for the pool's preferred offer that holds the content.
func (c *content) selectCheapestOffers() *selection {
	offers := c.placements[0].group.shape.offers[c.current.pool]
	if c.current.Reservation != nil {
		offers = filter(offers, func(o *offer) bool { return o.Labels[wellknown.ReservationID] == c.current.Reservation.ID })
	}
	for _, o := range offers {
		isSameKind := (o.Reservation == nil) == (c.current.Reservation == nil) && (o.isAvailable() || !c.current.isAvailable())
		if isSameKind && c.fitsOffer(o) {
			if selected := c.selectOffers(o); selected != nil {
				return selected
			}
		}
	}
	return nil
}

// selectOffers returns the smallest selection that has the anchor and satisfies the pool's minValues and limits, or nil.
func (c *content) selectOffers(anchor *offer) *selection {
	hasMinValues := anchor.pool.hasMinValues() && !c.isPinned
	s := &selection{content: c, anchor: anchor, isReservationPinned: anchor.Reservation != nil && !hasMinValues}
	if !s.addOffer(anchor) {
		return nil
	}
	for _, requirement := range anchor.pool.constraints.Requirements {
		if hasMinValues && requirement.MinValues > 1 && !s.addValues(requirement.Key, requirement.MinValues) {
			return nil
		}
	}
	return s
}

func (pl *pool) hasMinValues() bool {
	return slices.ContainsFunc(pl.constraints.Requirements, func(r scheduling.Requirement) bool { return r.MinValues > 1 })
}

// listCandidates returns the unreserved offers that the selection might add, in order of preference.
func (s *selection) listCandidates() []*offer {
	return filter(s.content.placements[0].group.shape.offers[s.anchor.pool], func(o *offer) bool {
		return o.variant == s.anchor.variant && o.Reservation == nil
	})
}

// addValues adds the cheapest offers until the label key has valueCount values, and reports whether it has.
func (s *selection) addValues(key string, valueCount int) bool {
	listValues := func() []string {
		return slices.DeleteFunc(location{nodes: s.nodes}.listDomains(key), func(value string) bool { return value == "" })
	}
	values := listValues()
	for _, o := range s.listCandidates() {
		if value := o.Labels[key]; len(values) < valueCount && value != "" && !slices.Contains(values, value) && s.addOffer(o) {
			values = listValues()
		}
	}
	return len(values) >= valueCount
}

// addOffer extends the product to include the offer, unless that adds one that cannot hold the content or exceeds a limit.
func (s *selection) addOffer(added *offer) bool {
	if s.hasOffer(added) {
		return true
	}
	if !s.content.fitsOffer(added) {
		return false
	}
	extended := *s
	extended.types = insertSorted(s.types, added.Type.Name)
	extended.zones = insertSorted(s.zones, added.Zone)
	extended.capacityTypes = insertSorted(s.capacityTypes, string(added.CapacityType))
	extended.nodes = slices.Clone(s.nodes)
	extended.usage = usage{}
	maps.Copy(extended.usage, s.usage)
	for _, name := range extended.types {
		for _, o := range s.anchor.variant.offersByType[name] {
			if s.hasOffer(o) || !extended.hasOffer(o) {
				continue
			}
			if !s.content.fitsOffer(o) || o.usage.findLimitExceededBy(s.content.claimCount) != nil {
				return false
			}
			extended.nodes = append(extended.nodes, o.node)
			for l, amount := range o.usage {
				extended.usage[l] = max(extended.usage[l], amount)
			}
		}
	}
	*s = extended
	return true
}

func (s *selection) hasOffer(o *offer) bool {
	if s.isReservationPinned && (o.Reservation == nil || o.Reservation.ID != s.anchor.Reservation.ID) {
		return false
	}
	return slices.Contains(s.zones, o.Zone) && slices.Contains(s.capacityTypes, string(o.CapacityType)) &&
		slices.Contains(s.types, o.Type.Name)
}

// insertSorted does not modify values.
func insertSorted(values []string, value string) []string {
	index, isFound := slices.BinarySearch(values, value)
	if isFound {
		return values
	}
	return slices.Insert(slices.Clone(values), index, value)
}
