package planner

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
)

// loadTopology compiles the terms of the shapes and the anti-affinity of bound pods, and counts the bound pods.
func (p *planner) loadTopology(expectedNodes []*node) {
	termsByHash := map[string]*term{}
	internTerm := func(spec termSpec, owner *shape) *term {
		hash := digest.HashJSON(spec)
		if spec.Kind == spread {
			hash += owner.hash
		}
		if _, isKnown := termsByHash[hash]; !isKnown {
			t, err := p.compileTerm(spec)
			termsByHash[hash] = t
			if err == nil { // Only a bound pod's term can be invalid, and the scheduler ignores that.
				t.hash = hash
				t.owner = owner
				p.terms = append(p.terms, t)
			}
		}
		return termsByHash[hash]
	}
	// A pod that fits nowhere must not constrain the others.
	for _, s := range filter(p.shapes, func(s *shape) bool { return s.isPlaceable }) {
		for _, spec := range s.Terms {
			if t := internTerm(spec, s); !slices.Contains(s.terms, t) {
				s.terms = append(s.terms, t)
			}
		}
	}
	locations := p.locateNodes()
	boundPods := p.listBoundPods(locations)
	for _, pod := range boundPods {
		for _, spec := range listAntiAffinitySpecs(pod) {
			if t := internTerm(spec, nil); t != nil {
				t.recordOwners(locations[pod.Spec.NodeName], 1)
			}
		}
	}
	// Terms that only bound pods have need no count of the pods that they select.
	for _, t := range filter(p.terms, func(t *term) bool { return t.owner != nil }) {
		for _, pod := range boundPods {
			if t.selectsPod(pod) && (t.Kind != spread || pod.DeletionTimestamp == nil) {
				t.recordSelected(locations[pod.Spec.NodeName], 1)
			}
		}
		if t.Kind == spread && !t.isPerNode() {
			p.loadSpreadDomains(t, locations, expectedNodes)
		}
	}
}

// locateNodes returns the location of each registered Node, by name.
func (p *planner) locateNodes() map[string]location {
	registered := slices.Clone(p.snapshot.Topology.Nodes)
	for _, host := range p.snapshot.Hosts {
		if host.Node != nil && len(host.Pods) > 0 {
			registered = append(registered, host.Node)
		}
	}
	locations := map[string]location{}
	for _, source := range registered {
		taints := nodemodel.ConvertTaints(source.Spec.Taints)
		locations[source.Name] = location{source.Name, []*node{{object: newNodeObject(source.Name, source.Labels, taints)}}}
	}
	return locations
}

// listBoundPods returns each known pod on those Nodes once.
func (p *planner) listBoundPods(locations map[string]location) []*corev1.Pod {
	pods := slices.Clone(p.snapshot.Topology.Pods)
	for _, host := range p.snapshot.Hosts {
		pods = append(pods, host.Pods...)
	}
	// A pod that bound during the reads is in both lists, and must not repel itself.
	seen := sets.New[[2]string]()
	for _, pod := range p.snapshot.UnboundPods {
		seen.Insert([2]string{pod.Namespace, pod.Name})
	}
	return filter(pods, func(pod *corev1.Pod) bool {
		key := [2]string{pod.Namespace, pod.Name}
		isNew := !seen.Has(key)
		seen.Insert(key)
		return isNew && locations[pod.Spec.NodeName].hostname != ""
	})
}

// loadSpreadDomains includes the domains in which the pod could get a Node. The scheduler sees only those that have one,
// but a plan that ignored the others would break as soon as a Node joined there.
func (p *planner) loadSpreadDomains(t *term, locations map[string]location, expectedNodes []*node) {
	addDomains := func(nodes ...*node) {
		for _, n := range nodes {
			if domain := n.object.Labels[t.TopologyKey]; !t.domains.Has(domain) && t.countsNode(n.object) {
				t.domains.Insert(domain)
			}
		}
	}
	addDomains(expectedNodes...)
	for _, at := range locations {
		addDomains(at.nodes...)
	}
	for _, host := range p.hosts {
		addDomains(host.nodes...)
	}
	for _, offers := range t.owner.offers {
		for _, o := range offers {
			addDomains(o.node)
		}
	}
}

// listNodesInUnknownDomains returns the possible Nodes of new claims that would add a domain to a spread constraint.
func (p *planner) listNodesInUnknownDomains() []*node {
	var nodes []*node
	selections := sets.New[*selection]()
	for _, b := range p.newBins {
		selections.Insert(b.selection)
	}
	for _, t := range filter(p.terms, func(t *term) bool { return t.Kind == spread && !t.isPerNode() }) {
		for selected := range selections {
			nodes = append(nodes, filter(selected.nodes, func(n *node) bool {
				return !t.domains.Has(n.object.Labels[t.TopologyKey]) && t.countsNode(n.object)
			})...)
		}
	}
	return nodes
}
