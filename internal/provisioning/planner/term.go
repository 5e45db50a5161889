package planner

import (
	"cmp"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// term is a compiled termSpec, with the number of bound and assigned pods in each domain.
type term struct {
	termSpec
	hash      string
	selectors []podSelector
	// selectedCounts counts the pods that the term selects, and ownerCounts those that have the term.
	selectedCounts, ownerCounts map[string]int
	selectedTotal               int
	// hasPendingPeer means that an affinity term selects a pending pod that has no affinity itself.
	hasPendingPeer bool

	// owner is the first shape that has the term, or nil if only bound pods have it. It decides which Nodes a spread
	// constraint counts. domains are the values that those Nodes have or may have.
	owner   *shape
	domains sets.Set[string]
}

type podSelector struct {
	labelSelector, namespaceSelector labels.Selector
	namespaces                       sets.Set[string]
}

func (p *planner) compileTerm(spec termSpec) (*term, error) {
	t := &term{termSpec: spec, selectedCounts: map[string]int{}, ownerCounts: map[string]int{}, domains: sets.New[string]()}
	for _, selectorSpec := range spec.Selectors {
		labelSelector, labelErr := metav1.LabelSelectorAsSelector(selectorSpec.Labels)
		namespaceSelector, namespaceErr := metav1.LabelSelectorAsSelector(selectorSpec.NamespaceSelector)
		if err := cmp.Or(labelErr, namespaceErr); err != nil {
			return nil, newUnsupportedError("the selector of the %s on %s is invalid: %v", spec.Kind, spec.TopologyKey, err)
		}
		selector := podSelector{labelSelector, namespaceSelector, sets.New(selectorSpec.Namespaces...)}
		for _, namespace := range p.snapshot.Topology.Namespaces {
			if namespaceSelector.Matches(labels.Set(namespace.Labels)) {
				selector.namespaces.Insert(namespace.Name)
			}
		}
		t.selectors = append(t.selectors, selector)
	}
	return t, nil
}

// validateTerm returns an UnsupportedConstraint error if the term's effect on a new Node is unknown.
func (p *planner) validateTerm(spec termSpec) error {
	t, err := p.compileTerm(spec)
	if err != nil || t.Kind == spread || !t.isPerNode() {
		return err
	}
	for _, daemonSet := range p.snapshot.DaemonSets {
		metadata := metav1.ObjectMeta{Namespace: daemonSet.Namespace, Labels: daemonSet.Spec.Template.Labels}
		if t.selectsPod(&corev1.Pod{ObjectMeta: metadata}) {
			return newUnsupportedError("the %s on %s selects the pods of DaemonSet %s/%s; select Nodes by their labels instead",
				t.Kind, t.TopologyKey, daemonSet.Namespace, daemonSet.Name)
		}
	}
	return nil
}

func (t *term) isPerNode() bool { return t.TopologyKey == wellknown.Hostname }

func (t *term) selectsPod(pod *corev1.Pod) bool {
	for _, selector := range t.selectors {
		isInNamespace := selector.namespaces.Has(pod.Namespace) || selector.namespaceSelector.Empty()
		if !isInNamespace || !selector.labelSelector.Matches(labels.Set(pod.Labels)) {
			return false
		}
	}
	return true
}

// countsNode applies a spread constraint's node inclusion policies.
func (t *term) countsNode(object *corev1.Node) bool {
	if t.Kind != spread {
		return true
	}
	for _, other := range t.owner.Terms {
		if other.Kind == spread && other.TopologyKey != wellknown.Hostname && object.Labels[other.TopologyKey] == "" {
			return false
		}
	}
	for i, selector := range t.owner.Selectors {
		isFromPodSpec := selector.Source == sourceNodeSelector || selector.Source == sourceNodeAffinity
		if isFromPodSpec && !t.IgnoresNodeAffinity && !t.owner.matchesSelector(i, object) {
			return false
		}
	}
	return !t.HonorsTaints || t.owner.findUntoleratedTaint(object) == nil
}

// listDomains returns the distinct values that the location could have for key, sorted. "" means that it may lack the label.
func (l location) listDomains(key string) []string {
	if key == wellknown.Hostname {
		return []string{l.hostname}
	}
	var domains []string
	for _, n := range l.nodes {
		if index, isFound := slices.BinarySearch(domains, n.object.Labels[key]); !isFound {
			domains = slices.Insert(domains, index, n.object.Labels[key])
		}
	}
	return domains
}

// recordSelected counts selected pods. Where their domain is undecided, they repel from each one and attract to none.
func (t *term) recordSelected(at location, podCount int) {
	domains := at.listDomains(t.TopologyKey)
	if !slices.ContainsFunc(at.nodes, func(n *node) bool { return t.countsNode(n.object) }) {
		return
	}
	for _, domain := range domains {
		if domain != "" {
			t.selectedTotal += podCount
		}
		if domain != "" && (len(domains) == 1 || t.Kind == antiAffinity) {
			t.selectedCounts[domain] += podCount
		}
	}
}

func (t *term) recordOwners(at location, podCount int) {
	for _, domain := range at.listDomains(t.TopologyKey) {
		if domain != "" {
			t.ownerCounts[domain] += podCount
		}
	}
}

// getMinimumCount returns the count from which a spread constraint measures skew. Another Node can always be added, so
// it is 0 for the hostname.
func (t *term) getMinimumCount() int {
	if t.isPerNode() || len(t.domains) < max(1, t.MinDomains) {
		return 0
	}
	minimum := math.MaxInt
	for domain := range t.domains {
		minimum = min(minimum, t.selectedCounts[domain])
	}
	return minimum
}
