package planner

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// termKind is the kind of a constraint that depends on other pods. Its values appear in messages.
type termKind string

const (
	affinity     termKind = "required pod affinity"
	antiAffinity termKind = "required pod anti-affinity"
	spread       termKind = "topology spread constraint"
)

// termSpec is a required pod affinity or anti-affinity term, or a DoNotSchedule spread constraint. Its JSON is hashed.
type termSpec struct {
	Kind        termKind `json:"kind"`
	TopologyKey string   `json:"topologyKey"`
	// Selectors must all match. The scheduler counts a pod for an affinity term only if it matches all affinity terms.
	Selectors []podSelectorSpec `json:"selectors"`

	MaxSkew             int  `json:"maxSkew,omitempty"`
	MinDomains          int  `json:"minDomains,omitempty"`
	IgnoresNodeAffinity bool `json:"ignoresNodeAffinity,omitempty"`
	HonorsTaints        bool `json:"honorsTaints,omitempty"`
}

// podSelectorSpec selects pods. A nil label selector matches nothing.
type podSelectorSpec struct {
	Labels            *metav1.LabelSelector `json:"labels"`
	Namespaces        []string              `json:"namespaces,omitempty"`
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
}

// ListTopologySelectors returns the label selectors of the bound pods that Snapshot.Topology must have. "" selects all
// pods. The result is empty if no unbound pod has a constraint that depends on other pods.
func ListTopologySelectors(unbound []*corev1.Pod) []string {
	selectors := sets.New[string]()
	for _, pod := range unbound {
		if isRepelledByBoundPod(pod) {
			return []string{""}
		}
		for _, spec := range listTermSpecs(pod) {
			for _, podSelector := range spec.Selectors {
				// Plan reports an invalid selector.
				if selector, err := metav1.LabelSelectorAsSelector(podSelector.Labels); err == nil && podSelector.Labels != nil {
					selectors.Insert(selector.String())
				}
			}
		}
	}
	if selectors.Has("") {
		return []string{""}
	}
	return sets.List(selectors)
}

// isRepelledByBoundPod reads the scheduler's message, because no selector finds the pods whose anti-affinity selects pod.
func isRepelledByBoundPod(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodScheduled && strings.Contains(condition.Message, "existing pods anti-affinity rules")
	})
}

func listTermSpecs(pod *corev1.Pod) []termSpec {
	specs := listAntiAffinitySpecs(pod)
	if pod.Spec.Affinity != nil && pod.Spec.Affinity.PodAffinity != nil {
		terms := pod.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		var selectors []podSelectorSpec
		for _, term := range terms {
			selectors = append(selectors, newPodSelectorSpec(pod, term))
		}
		for _, term := range terms {
			specs = append(specs, termSpec{Kind: affinity, TopologyKey: term.TopologyKey, Selectors: selectors})
		}
	}
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable == corev1.DoNotSchedule {
			specs = append(specs, newSpreadSpec(pod, constraint))
		}
	}
	return specs
}

func listAntiAffinitySpecs(pod *corev1.Pod) []termSpec {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return nil
	}
	var specs []termSpec
	for _, term := range pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		selectors := []podSelectorSpec{newPodSelectorSpec(pod, term)}
		specs = append(specs, termSpec{Kind: antiAffinity, TopologyKey: term.TopologyKey, Selectors: selectors})
	}
	return specs
}

func newSpreadSpec(pod *corev1.Pod, constraint corev1.TopologySpreadConstraint) termSpec {
	selector := addLabelKeys(constraint.LabelSelector, pod, constraint.MatchLabelKeys, metav1.LabelSelectorOpIn)
	if selector != nil && len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		selector = nil // The scheduler counts no pod for an empty selector.
	}
	spec := termSpec{
		Kind: spread, TopologyKey: constraint.TopologyKey, MaxSkew: int(constraint.MaxSkew),
		Selectors:           []podSelectorSpec{{Labels: selector, Namespaces: []string{pod.Namespace}}},
		IgnoresNodeAffinity: constraint.NodeAffinityPolicy != nil && *constraint.NodeAffinityPolicy == corev1.NodeInclusionPolicyIgnore,
		HonorsTaints:        constraint.NodeTaintsPolicy != nil && *constraint.NodeTaintsPolicy == corev1.NodeInclusionPolicyHonor,
	}
	if constraint.MinDomains != nil {
		spec.MinDomains = int(*constraint.MinDomains)
	}
	return spec
}

func newPodSelectorSpec(pod *corev1.Pod, term corev1.PodAffinityTerm) podSelectorSpec {
	spec := podSelectorSpec{Namespaces: term.Namespaces, NamespaceSelector: term.NamespaceSelector}
	if len(spec.Namespaces) == 0 && spec.NamespaceSelector == nil {
		spec.Namespaces = []string{pod.Namespace}
	}
	spec.Labels = addLabelKeys(term.LabelSelector, pod, term.MatchLabelKeys, metav1.LabelSelectorOpIn)
	spec.Labels = addLabelKeys(spec.Labels, pod, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn)
	return spec
}

// addLabelKeys adds a requirement on the pod's value of each key, unless the API server has already done so.
func addLabelKeys(
	selector *metav1.LabelSelector, pod *corev1.Pod, keys []string, operator metav1.LabelSelectorOperator,
) *metav1.LabelSelector {
	if selector == nil || len(keys) == 0 {
		return selector
	}
	selector = selector.DeepCopy()
	for _, key := range keys {
		isMerged := slices.ContainsFunc(selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool {
			return r.Key == key && r.Operator == operator
		})
		if value, isSet := pod.Labels[key]; isSet && !isMerged {
			selector.MatchExpressions = append(selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
		}
	}
	return selector
}
