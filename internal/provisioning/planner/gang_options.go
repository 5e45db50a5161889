package planner

import (
	"cmp"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// gangOption is one way to launch the units that a foothold has no room for.
type gangOption struct {
	base  foothold
	offer *offer
	// layouts are the distinct contents of the claims.
	layouts    [][]placement
	claimCount int
	// heldUsage is what the gang's existing nodes use of the limits.
	heldUsage usage
}

func (o *gangOption) isAvailable() bool { return o.offer.isAvailableFor(o.claimCount) }

// listOptions returns the options of every foothold, best first.
func (p *planner) listOptions(g *gang, footholds []foothold) []*gangOption {
	var options []*gangOption
	for _, base := range footholds {
		g.assignTo(base.hosts)
		atSite := p.listSiteOptions(g, base)
		// A member may need a larger type than those that run, such as the workers of a small leader.
		if len(atSite) == 0 && g.isRunning() && p.isOffered(base.site) {
			atSite = p.listSiteOptions(g, base.withAnyType())
		}
		options = append(options, atSite...)
		g.unassign()
	}
	slices.SortStableFunc(options, func(a, b *gangOption) int {
		return cmp.Or(
			compareTrueFirst(a.base.isOwn, b.base.isOwn),
			compareTrueFirst(a.isInPoolOf(g), b.isInPoolOf(g)),
			compareOfferRanks(a.offer, b.offer),
			cmp.Compare(a.offer.cost*float64(a.claimCount), b.offer.cost*float64(b.claimCount)),
			cmp.Compare(a.claimCount, b.claimCount),
		)
	})
	return options
}

func (p *planner) isOffered(at site) bool {
	return slices.ContainsFunc(p.pools, func(pl *pool) bool {
		return slices.ContainsFunc(pl.offers, func(o *offer) bool { return at.allows(o.Labels) })
	})
}

// isInPoolOf reports whether the option adds to the gang's hosts from their pool, whose class may have a placement group.
func (o *gangOption) isInPoolOf(g *gang) bool {
	return len(o.base.hosts) > 0 && g.owns(o.base.hosts[0]) && o.base.hosts[0].host.Claim.PoolName() == o.offer.pool.Name
}

func (p *planner) listSiteOptions(g *gang, base foothold) []*gangOption {
	groups := filter(g.groups, func(member *group) bool { return len(member.pending) > 0 })
	if len(groups) == 0 {
		return nil
	}
	var options []*gangOption
	heldUsage := p.sumHeldUsage(g)
	for _, pl := range p.pools {
		for _, o := range groups[0].shape.offers[pl] {
			fitsEach := !slices.ContainsFunc(groups, func(member *group) bool { return o.node.getSize(member.shape) == nil })
			if fitsEach && base.site.allows(o.Labels) {
				option := &gangOption{base: base, offer: o, heldUsage: heldUsage}
				option.layouts, option.claimCount = packIdenticalNodes(groups, o.node)
				options = append(options, option)
			}
		}
	}
	return options
}

// sumHeldUsage adds up the Nodes of the bound members and of the assigned ones.
func (p *planner) sumHeldUsage(g *gang) usage {
	nodeNames := sets.New[string]()
	for _, boundNode := range g.BoundNodes {
		nodeNames.Insert(boundNode.Name)
	}
	for _, b := range g.listUsedBins() {
		nodeNames.Insert(b.hostname)
	}
	total := usage{}
	for name := range nodeNames {
		for l, amount := range p.usageByNode[name] {
			total[l] += amount
		}
	}
	return total
}

// packIdenticalNodes counts the copies of n that assignToFreeRoom would use. Each group must fit n.
func packIdenticalNodes(groups []*group, n *node) (layouts [][]placement, nodeCount int) {
	remaining := map[*group]int{}
	for _, g := range groups {
		remaining[g] = len(g.pending)
	}
	for len(remaining) > 0 {
		var layout []placement
		repeatCount := 0
		for _, g := range groups {
			if count := countFittingUnits(g, remaining[g], n, layout); count > 0 {
				layout = append(layout, placement{g, count})
				repeatCount = min(cmp.Or(repeatCount, remaining[g]), remaining[g]/count)
			}
		}
		for _, placed := range layout {
			if remaining[placed.group] -= repeatCount * placed.count; remaining[placed.group] == 0 {
				delete(remaining, placed.group)
			}
		}
		layouts = append(layouts, layout)
		nodeCount += repeatCount
	}
	return layouts, nodeCount
}

// countFittingUnits returns how many of unitCount units fit on n beside the layout.
func countFittingUnits(g *group, unitCount int, n *node, layout []placement) int {
	if unitCount == 0 || slices.ContainsFunc(layout, func(placed placement) bool {
		return g.excludesFromNode(placed.group) || placed.group.excludesFromNode(g)
	}) {
		return 0
	}
	count := min(unitCount, cmp.Or(g.getMaxPerNode(), unitCount))
	for name, amount := range n.getSize(g.shape) {
		if amount > 0 {
			count = int(min(int64(count), (n.free[name]-n.sumUsage(layout, name))/amount))
		}
	}
	return count
}

// openLaunch assigns every unit to the option's foothold and to new, charged bins. It returns nil, and assigns none, if
// minValues or a topology term does not allow that.
func (p *planner) openLaunch(g *gang, option *gangOption) *gangLaunch {
	selected := newGangContent(option.layouts, option.offer, option.claimCount, option.base.site).selectOffers(option.offer)
	if selected == nil {
		return nil
	}
	launch := &gangLaunch{isWhole: true}
	for range option.claimCount {
		p.binSequence++
		b := &bin{location: location{hostname: "new/" + strconv.Itoa(p.binSequence)}, site: option.base.site}
		b.setSelection(selected)
		launch.bins = append(launch.bins, b)
	}
	g.assignTo(option.base.hosts)
	if !g.assignTo(launch.bins) {
		g.unassign()
		return nil
	}
	// The packing does not know all terms, and may have kept apart pods that can share a Node.
	for _, b := range filter(launch.bins, func(b *bin) bool { return !g.usesBin(b) }) {
		b.releaseLimits()
	}
	launch.bins = filter(launch.bins, g.usesBin)
	return launch
}

// newGangContent returns the content of claimCount identical claims, each of which may get any of the layouts.
func newGangContent(layouts [][]placement, current *offer, claimCount int, at site) *content {
	c := newContent(slices.Concat(layouts...), current)
	c.layouts = layouts
	c.claimCount = claimCount
	c.isPinned = at != site{}
	if at.zone != "" {
		c.domainKeys = append(c.domainKeys, wellknown.Zone)
	}
	if at.instanceType != "" {
		c.domainKeys = append(c.domainKeys, wellknown.InstanceType)
	}
	return c
}

// widen gives every claim of a new launch the same alternatives.
func (launch *gangLaunch) widen() {
	var layouts [][]placement
	for _, b := range launch.bins {
		b.releaseLimits()
		if len(layouts) == 0 || !slices.Equal(layouts[len(layouts)-1], b.placements) {
			layouts = append(layouts, b.placements)
		}
	}
	first := launch.bins[0]
	selected := first.selection
	selected.content = newGangContent(layouts, selected.anchor, len(launch.bins), first.site)
	selected.widen(launch.isInShortage)
	for _, b := range launch.bins {
		b.setSelection(selected)
	}
}
