package planner

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// group is interchangeable units: they have one shape, mode and gang, and the same terms select them.
type group struct {
	index int
	shape *shape
	mode  mode
	// hash is the shape's, unless terms select only some pods of the shape. Then it is specificHash.
	hash, specificHash string
	gang               *gang
	// pending are those of units that have no bin, oldest first.
	units, pending []*unit
	podsPerUnit    int
	// selectedBy are the terms whose selectors match the pods.
	selectedBy []*term
	// domainKeys are the topology keys, other than the hostname, whose values matter to the pods or to those that select them.
	domainKeys []string
}

// loadGroups partitions the units, and sorts the groups by precedence.
func (p *planner) loadGroups(units []*unit) {
	for _, shapeUnits := range partition(units, func(u *unit) *shape { return u.shape }) {
		parts := partition(shapeUnits, func(u *unit) string { return joinTermHashes(p.listSelectingTerms(u)) })
		for _, part := range parts {
			p.addGroups(part, len(parts) > 1)
		}
	}
	slices.SortStableFunc(p.groups, compareGroups)
	for i, g := range p.groups {
		g.index = i
		if g.mode == mayLaunch && len(g.shape.offers) > 0 && !g.hasTerm(affinity) {
			for _, t := range g.selectedBy {
				t.hasPendingPeer = true
			}
		}
	}
}

// compareGroups places a pod after those that its terms may depend on, and then the most expensive first.
func compareGroups(a, b *group) int {
	return cmp.Or(
		cmp.Compare(b.shape.Priority, a.shape.Priority),
		cmp.Compare(a.mode, b.mode),
		compareTrueFirst(!a.hasTerm(affinity), !b.hasTerm(affinity)),
		compareTrueFirst(!a.hasTerm(spread), !b.hasTerm(spread)),
		cmp.Compare(b.shape.lowestPrice, a.shape.lowestPrice),
	)
}

// addGroups adds one group for each mode and gang of units, which have one shape and are selected by the same terms.
func (p *planner) addGroups(units []*unit, isPartOfShape bool) {
	s := units[0].shape
	template := group{shape: s, hash: s.hash, specificHash: s.hash, podsPerUnit: len(units[0].pods)}
	template.selectedBy = p.listSelectingTerms(units[0])
	if len(template.selectedBy) > 0 {
		template.specificHash = digest.HashJSON([]string{s.hash, joinTermHashes(template.selectedBy)})
	}
	if isPartOfShape {
		template.hash = template.specificHash
	}
	keys := sets.New[string]()
	for _, t := range slices.Concat(s.terms, template.selectedBy) {
		keys.Insert(t.TopologyKey)
	}
	template.domainKeys = sets.List(keys.Delete(wellknown.Hostname))

	var allowed []*unit
	for _, u := range units {
		u.setShapeHash(template.hash)
		if err := p.checkRejections(u); err != nil {
			setError(u.pods, err)
		} else {
			allowed = append(allowed, u)
		}
	}
	type groupKey struct {
		mode mode
		gang *gang
	}
	for _, pending := range partition(allowed, func(u *unit) groupKey { return groupKey{u.mode, u.gang} }) {
		g := template
		g.mode = pending[0].mode
		g.gang = pending[0].gang
		g.units = pending
		g.pending = pending
		p.groups = append(p.groups, &g)
	}
}

func (p *planner) listSelectingTerms(u *unit) []*term {
	return filter(p.terms, func(t *term) bool {
		return slices.ContainsFunc(u.pods, func(result *provisioning.PodResult) bool { return t.selectsPod(result.Pod) })
	})
}

func joinTermHashes(terms []*term) string {
	hashes := make([]string, len(terms))
	for i, t := range terms {
		hashes[i] = t.hash
	}
	slices.Sort(hashes)
	return strings.Join(hashes, ",")
}

func (g *group) hasTerm(kind termKind) bool {
	return slices.ContainsFunc(g.shape.terms, func(t *term) bool { return t.Kind == kind })
}

// dependsOnOtherPods reports whether assigning another pod can make room usable for the group.
func (g *group) dependsOnOtherPods() bool { return g.hasTerm(affinity) || g.hasTerm(spread) }

// needsPeerOnNode reports whether the pods have required affinity on the hostname.
func (g *group) needsPeerOnNode() bool {
	return slices.ContainsFunc(g.shape.terms, func(t *term) bool { return t.Kind == affinity && t.isPerNode() })
}

// getDomainID returns a value that is equal for the locations that have the same domains for the group's domainKeys.
func (g *group) getDomainID(at location) string {
	var id strings.Builder
	for _, key := range g.domainKeys {
		id.WriteString(strings.Join(at.listDomains(key), ","))
		id.WriteByte('/')
	}
	return id.String()
}
