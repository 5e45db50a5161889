package planner

import (
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// bin is an existing or new claim, with the units that the plan assigns to it.
type bin struct {
	location
	placements []placement
	// plannedPods is the number of pods of each shape hash that the bin was packed for and has yet to receive.
	plannedPods map[string]*int
	// usage is what the claim uses of each limit. It is deducted from them while isCharged.
	usage     usage
	isCharged bool

	// site is that of the instance, or the one to which a gang's new claim is restricted.
	site site

	// host is set for an existing claim. isBlocked means that it has failed to launch, and is withdrawn unless a pod is assigned.
	host      *provisioning.Host
	isBlocked bool
	// heldBy is the gang that keeps the claim from other gangs.
	heldBy *gang
	// selection and results are set for a new claim.
	selection *selection
	results   []*provisioning.PodResult
}

// location is where a pod would run.
type location struct {
	// hostname identifies the Node. It is empty for a Node that is yet to be chosen.
	hostname string
	// nodes are all the Nodes that it could be.
	nodes []*node
}

// placement is a number of units of one group.
type placement struct {
	group *group
	count int
}

// addPlacement returns a copy of placements with one more unit of g.
func addPlacement(placements []placement, g *group) []placement {
	placements = slices.Clone(placements)
	index, isFound := slices.BinarySearchFunc(placements, g, func(placed placement, g *group) int { return placed.group.index - g.index })
	if !isFound {
		placements = slices.Insert(placements, index, placement{group: g})
	}
	placements[index].count++
	return placements
}

// hasRoom reports whether one more unit of the shape fits on every Node that the bin could be.
func (b *bin) hasRoom(s *shape) bool {
	for _, n := range b.nodes {
		size := n.getSize(s)
		if size == nil {
			return false
		}
		for name, amount := range size {
			if amount > 0 && amount+n.sumUsage(b.placements, name) > n.free[name] {
				return false
			}
		}
	}
	return len(b.nodes) > 0 && !b.hasPortConflict(s)
}

func (b *bin) hasPortConflict(s *shape) bool {
	return slices.ContainsFunc(b.placements, func(placed placement) bool {
		return findPortConflict(s.HostPorts, placed.group.shape.HostPorts) != nil
	})
}

// accepts checks everything but the group's topology terms.
func (b *bin) accepts(g *group) bool {
	if g.mode == mayUseLaunchedHost && b.host.Claim.InstanceID() == "" {
		return false
	}
	return b.hasRoom(g.shape) && (b.isCharged || b.usage.findExceededLimit() == nil)
}

// assignUnit moves the group's oldest pending unit to the bin.
func (b *bin) assignUnit(g *group) {
	b.chargeLimits()
	b.placements = addPlacement(b.placements, g)
	g.recordUnits(b.location, 1)
	for _, result := range g.pending[0].pods {
		if b.host != nil {
			result.ClaimName = b.host.Claim.Name
		} else {
			b.results = append(b.results, result)
		}
	}
	g.pending = g.pending[1:]
}

func (b *bin) chargeLimits() {
	if !b.isCharged {
		b.usage.deduct(1)
		b.isCharged = true
	}
}

func (b *bin) releaseLimits() {
	if b.isCharged {
		b.usage.deduct(-1)
		b.isCharged = false
	}
}

// setSelection makes the bin a claim for the selection's offers.
func (b *bin) setSelection(selected *selection) {
	b.releaseLimits()
	b.selection = selected
	b.nodes = selected.nodes
	b.usage = selected.usage
	b.chargeLimits()
}
