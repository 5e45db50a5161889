package gangs

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// maxSelectorValues bounds the length of a request's URL.
const maxSelectorValues = 50

// listMembers replaces the members of each valid group with those of one list, and returns the IDs of those pods.
func (f *finder) listMembers() sets.Set[string] {
	listedPods := sets.New[string]()
	groupsBySelector := indexBySelector(f.listValidGroups())
	for _, selector := range slices.Sorted(maps.Keys(groupsBySelector)) {
		groups := groupsBySelector[selector]
		pods, err := f.cluster.ListPods(f.Namespace, selector, func(pod *corev1.Pod) bool {
			return isMember(pod) && slices.ContainsFunc(listKeys(pod), func(k key) bool { return groups[k] != nil })
		})
		for _, g := range groups {
			if err != nil {
				g.err = NewCallError(err)
			} else {
				g.members = nil
			}
		}
		if err == nil {
			f.addMembers(groups, pods, listedPods)
		}
	}
	for _, g := range f.groups {
		slices.SortFunc(g.members, compareAge)
		if g.err == nil {
			g.err = f.checkSizes(g)
		}
	}
	return listedPods
}

func (f *finder) addMembers(groups map[key]*group, pods []*corev1.Pod, listedPods sets.Set[string]) {
	for _, pod := range pods {
		resolved, _ := f.resolvePod(pod)
		for _, k := range listKeys(pod) {
			switch g := groups[k]; {
			case g == nil:
			case k == resolved:
				g.members = append(g.members, pod)
				listedPods.Insert(getPodID(pod))
			case k.source != labelSource && !hasSucceeded(pod):
				g.others = append(g.others, pod)
			}
		}
	}
}

// indexBySelector returns at most one label selector for each source. If any needs the whole namespace, all share it.
func indexBySelector(groups []*group) map[string]map[key]*group {
	values := map[string]sets.Set[string]{}
	for _, g := range groups {
		label := g.key.source.memberLabel
		if label == "" || g.members[0].Labels[label] == "" {
			values = nil
			break
		}
		if values[label] == nil {
			values[label] = sets.New[string]()
		}
		values[label].Insert(g.members[0].Labels[label])
	}
	selectors := map[string]string{}
	for label := range values {
		selectors[label] = label
		if values[label].Len() <= maxSelectorValues {
			selectors[label] += " in (" + strings.Join(sets.List(values[label]), ",") + ")"
		}
	}
	index := map[string]map[key]*group{}
	for _, g := range groups {
		selector := selectors[g.key.source.memberLabel]
		if index[selector] == nil {
			index[selector] = map[key]*group{}
		}
		index[selector][g.key] = g
	}
	return index
}

// checkSizes compares the size annotations of the live members. A succeeded one may be from an earlier run.
func (f *finder) checkSizes(g *group) error {
	annotation := g.key.source.sizeAnnotation
	if annotation == "" {
		return nil
	}
	live := filterPods(g.members, isLive)
	for i, pod := range live {
		declared := f.declareGang(g.key, pod)
		if declared.err != nil {
			return declared.err
		}
		if i == 0 {
			g.declaration = *declared
		} else if declared.size != g.size {
			return wrapError(g.key, fmt.Errorf("annotation %s is %s on pod %q and %s on pod %q; set one value on all members", annotation,
				quoteValue(live[0].Annotations[annotation]), live[0].Name, quoteValue(pod.Annotations[annotation]), pod.Name))
		}
	}
	return nil
}
