package planner

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// maxAlternatives bounds the combinations of one shape's selector terms that are tried.
const maxAlternatives = 64

// listLabelVariants returns the choices of custom label values, other than the defaults, that the shapes ask for and the
// pool's requirements allow.
func (pl *pool) listLabelVariants(shapes []*shape) []labels.Set {
	var open []karpenter.Requirement
	for _, requirement := range nodemodel.ListCustomRequirements(pl.NodePool) {
		open = append(open, requirement.Requirement)
	}
	if len(open) == 0 {
		return nil
	}
	variants := map[string]labels.Set{}
	for _, s := range shapes {
		for _, alternative := range listAlternatives(s, open) {
			requirements, parseErr := scheduling.ParseRequirements(slices.Concat(open, alternative))
			choice, err := requirements.ResolveCustomLabels(nil)
			maps.DeleteFunc(choice, func(key, value string) bool {
				defaultValue, hasDefault := pl.constraints.Labels[key]
				isRequested := slices.ContainsFunc(alternative, func(r karpenter.Requirement) bool { return r.Key == key })
				return !isRequested || (hasDefault && value == defaultValue)
			})
			// After an error, the pod's message names the selector that no offer matches.
			if parseErr == nil && err == nil && len(choice) > 0 {
				variants[labels.Set(choice).String()] = choice
			}
		}
	}
	return slices.SortedFunc(maps.Values(variants), func(a, b labels.Set) int { return cmp.Compare(a.String(), b.String()) })
}

// listAlternatives returns the shape's requirements on the keys of open, in disjunctive normal form. A topology key has
// one alternative for each value that the pool lists.
func listAlternatives(s *shape, open []karpenter.Requirement) [][]karpenter.Requirement {
	alternatives := [][]karpenter.Requirement{nil}
	combine := func(options [][]karpenter.Requirement) {
		var product [][]karpenter.Requirement
		for _, alternative := range alternatives {
			for _, option := range options {
				product = append(product, slices.Concat(alternative, option))
			}
		}
		alternatives = product[:min(len(product), maxAlternatives)]
	}
	for _, selector := range s.Selectors {
		options := make([][]karpenter.Requirement, len(selector.Terms))
		for i, term := range selector.Terms {
			for _, expression := range term.MatchExpressions {
				if slices.ContainsFunc(open, func(r karpenter.Requirement) bool { return r.Key == expression.Key }) {
					options[i] = append(options[i],
						karpenter.Requirement{Key: expression.Key, Operator: string(expression.Operator), Values: expression.Values})
				}
			}
		}
		combine(options)
	}
	for _, requirement := range open {
		if requirement.Operator == "In" && slices.ContainsFunc(s.Terms, func(t termSpec) bool { return t.TopologyKey == requirement.Key }) {
			var options [][]karpenter.Requirement
			for _, value := range requirement.Values {
				options = append(options, []karpenter.Requirement{newInRequirement(requirement.Key, value)})
			}
			combine(options)
		}
	}
	return alternatives
}

func newInRequirement(key string, values ...string) karpenter.Requirement {
	return karpenter.Requirement{Key: key, Operator: "In", Values: values}
}
