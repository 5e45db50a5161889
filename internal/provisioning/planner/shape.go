package planner

import (
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/dra"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// shapeSpec is everything that decides where a pod fits. Its JSON is hashed.
type shapeSpec struct {
	Priority  int32               `json:"priority,omitempty"`
	Requests  nodemodel.Resources `json:"requests"`
	Selectors []nodeSelectorSpec  `json:"selectors,omitempty"`
	// Tolerations has one list for each pod of a unit.
	Tolerations [][]corev1.Toleration `json:"tolerations,omitempty"`
	HostPorts   []hostPort            `json:"hostPorts,omitempty"`
	DemandKey   string                `json:"demand,omitempty"`
	Terms       []termSpec            `json:"terms,omitempty"`
}

// nodeSelectorSpec is one of the selectors that a Node must match.
type nodeSelectorSpec struct {
	// Source names the selector's origin in messages.
	Source string                    `json:"source"`
	Terms  []corev1.NodeSelectorTerm `json:"terms"`
}

// The values of nodeSelectorSpec.Source.
const (
	sourceNodeSelector  = "spec.nodeSelector"
	sourceNodeAffinity  = "required node affinity"
	sourceVolume        = "volume topology"
	sourceResourceClaim = "ResourceClaim allocation"
)

// shape is a compiled shapeSpec.
type shape struct {
	shapeSpec
	hash   string
	index  int
	demand *dra.Demand
	// matchers is indexed like Selectors.
	matchers []*nodeaffinity.LazyErrorNodeSelector
	// offers has each pool's offers that hold one unit, in the pool's order.
	offers map[*pool][]*offer
	// lowestPrice is that of the cheapest unreserved offer.
	lowestPrice float64
	// isPlaceable means that an offer or a host accepts the shape.
	isPlaceable bool
	terms       []*term
}

// newShapeSpec returns the pod's constraints. After an error, it has those that could be resolved.
func newShapeSpec(pod *corev1.Pod, demand *dra.Demand, volumes *volumeIndex) (shapeSpec, error) {
	spec := shapeSpec{
		Priority:    corev1helpers.PodPriority(pod),
		Requests:    nodemodel.GetPodRequests(pod),
		Selectors:   listPodSelectors(pod),
		Tolerations: [][]corev1.Toleration{pod.Spec.Tolerations},
		HostPorts:   listPodHostPorts(pod),
		Terms:       listTermSpecs(pod),
	}
	if demand != nil {
		spec.DemandKey = demand.Key()
		if selector := demand.NodeSelector(); selector != nil {
			spec.Selectors = append(spec.Selectors, nodeSelectorSpec{sourceResourceClaim, selector.NodeSelectorTerms})
		}
	}
	volumeSelectors, err := volumes.listSelectors(pod)
	spec.Selectors = append(spec.Selectors, volumeSelectors...)
	return spec, err
}

func listPodSelectors(pod *corev1.Pod) []nodeSelectorSpec {
	var selectors []nodeSelectorSpec
	for _, key := range slices.Sorted(maps.Keys(pod.Spec.NodeSelector)) {
		selectors = append(selectors, newLabelSelector(sourceNodeSelector, key, pod.Spec.NodeSelector[key]))
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		if required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
			selectors = append(selectors, nodeSelectorSpec{sourceNodeAffinity, required.NodeSelectorTerms})
		}
	}
	return selectors
}

func newLabelSelector(source, key string, values ...string) nodeSelectorSpec {
	requirement := corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
	return nodeSelectorSpec{source, []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{requirement}}}}
}

// compileShape returns an UnsupportedConstraint error for a spec that cannot be evaluated.
func (p *planner) compileShape(spec shapeSpec, hash string, demand *dra.Demand) (*shape, error) {
	compiled := &shape{shapeSpec: spec, hash: hash, index: len(p.shapes), demand: demand, offers: map[*pool][]*offer{}}
	for _, selector := range spec.Selectors {
		terms := &corev1.NodeSelector{NodeSelectorTerms: selector.Terms}
		if _, err := nodeaffinity.NewNodeSelector(terms); err != nil {
			return nil, newUnsupportedError("%s is invalid: %v", selector.Source, err)
		}
		compiled.matchers = append(compiled.matchers, nodeaffinity.NewLazyErrorNodeSelector(terms))
	}
	for _, termSpec := range spec.Terms {
		if err := p.validateTerm(termSpec); err != nil {
			return nil, err
		}
	}
	p.shapes = append(p.shapes, compiled)
	return compiled, nil
}

func newUnsupportedError(format string, args ...any) error {
	return reconcile.NewTerminalError(wellknown.ReasonUnsupportedConstraint, format, args...)
}

// matchShapes finds the offers of each shape.
func (p *planner) matchShapes() {
	for _, s := range p.shapes {
		s.lowestPrice = math.MaxFloat64
		for _, pool := range p.pools {
			s.matchPool(pool)
		}
		hasRoom := func(host *bin) bool { return host.hasRoom(s) }
		s.isPlaceable = len(s.offers) > 0 || slices.ContainsFunc(p.gangHosts, hasRoom) || slices.ContainsFunc(p.blockedHosts, hasRoom)
	}
}

// matchPool keeps only the least exotic offers. It ignores availability, because an image that needs x86 and CUDA
// does not run on Arm or Neuron in a shortage either.
func (s *shape) matchPool(pool *pool) {
	fitting := filter(pool.offers, func(o *offer) bool { return o.node.getSize(s) != nil })
	lowestRank := math.MaxInt
	for _, o := range fitting {
		if o.Reservation == nil {
			lowestRank = min(lowestRank, o.ExoticRank)
		}
	}
	for _, o := range fitting {
		if o.ExoticRank > lowestRank {
			o.node.rejectShape(s)
			continue
		}
		s.offers[pool] = append(s.offers[pool], o)
		if o.Reservation == nil {
			s.lowestPrice = min(s.lowestPrice, o.Price)
		}
	}
}
