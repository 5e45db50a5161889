package planner

import (
	"cmp"
	"math"
	"slices"
)

// recordUnits updates the counts of the group's terms. unitCount is negative to undo that.
func (g *group) recordUnits(at location, unitCount int) {
	for _, t := range g.selectedBy {
		t.recordSelected(at, unitCount*g.podsPerUnit)
	}
	for _, t := range g.shape.terms {
		t.recordOwners(at, unitCount*g.podsPerUnit)
	}
}

// findViolatedTerm returns a term that forbids one more unit at the location, or nil.
func (g *group) findViolatedTerm(at location) *term {
	return g.findViolatedTermOf(at, func(*term) bool { return true })
}

// findViolatedTermOf considers only the terms that isRelevant accepts.
func (g *group) findViolatedTermOf(at location, isRelevant func(*term) bool) *term {
	for _, t := range g.shape.terms {
		if isRelevant(t) && !g.satisfiesOwnTerm(t, at) {
			return t
		}
	}
	for _, t := range g.selectedBy {
		for _, domain := range at.listDomains(t.TopologyKey) {
			// The scheduler may bind this pod before the owner of a spread constraint.
			exceedsSkew := t.Kind == spread && t.isPerNode() && t.selectedCounts[domain]+g.podsPerUnit > t.MaxSkew
			if isRelevant(t) && t.ownerCounts[domain] > 0 && (t.Kind == antiAffinity || exceedsSkew) {
				return t
			}
		}
	}
	return nil
}

func (g *group) satisfiesOwnTerm(t *term, at location) bool {
	domains := at.listDomains(t.TopologyKey)
	if t.Kind == antiAffinity {
		return !slices.ContainsFunc(domains, func(domain string) bool { return t.selectedCounts[domain] > 0 })
	}
	if len(domains) != 1 || (domains[0] == "" && !t.isPerNode()) {
		return false
	}
	selectsItself := slices.Contains(g.selectedBy, t)
	count := t.selectedCounts[domains[0]]
	if t.Kind == affinity {
		// The first pod of a set that selects itself may go anywhere, unless a peer may bind before it.
		return count > 0 || (selectsItself && t.selectedTotal == 0 && !t.hasPendingPeer)
	}
	if selectsItself {
		count++
	}
	return count-t.getMinimumCount() <= t.MaxSkew
}

// getMaxPerNode returns 0 for no maximum.
func (g *group) getMaxPerNode() int {
	if len(g.shape.HostPorts) > 0 {
		return 1
	}
	maximum := 0
	for _, t := range g.shape.terms {
		if t.isPerNode() && t.Kind != affinity && slices.Contains(g.selectedBy, t) {
			maximum = min(cmp.Or(maximum, math.MaxInt), max(1, t.MaxSkew))
		}
	}
	return maximum
}

// excludesFromNode reports whether the group's ports or terms limit the pods of other on its Node.
func (g *group) excludesFromNode(other *group) bool {
	return findPortConflict(g.shape.HostPorts, other.shape.HostPorts) != nil || slices.ContainsFunc(g.shape.terms, func(t *term) bool {
		return t.Kind != affinity && t.isPerNode() && slices.Contains(other.selectedBy, t)
	})
}
