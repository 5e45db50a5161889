package gangs

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
)

const kueuePodSetLabel = "kueue.x-k8s.io/podset"

// The ranks of a pod set for a consumer, best last.
const (
	rankFull = iota
	rankNotFull
	rankFullWithEqualAccelerators
	rankEqualAccelerators
	rankEqualRequests
	rankNamed
)

// podSet is a role of a request while its consumers are matched.
type podSet struct {
	*rolePods
	requests, accelerators nodemodel.Resources
}

// matchPodSets gives each accelerator consumer to one pod set. Bound ones choose first, and succeeded ones last.
func matchPodSets(g *group, consumers []*corev1.Pod) []*rolePods {
	var roles []*rolePods
	var podSets []podSet
	for i, r := range g.roles {
		roles = append(roles, &rolePods{role: r})
		requests := nodemodel.GetPodRequests(&corev1.Pod{Spec: r.template.Spec})
		podSets = append(podSets, podSet{roles[i], requests, selectAccelerators(requests)})
	}
	consumers = filterPods(consumers, provisioning.MayRequestAccelerator)
	running := filterPods(consumers, func(pod *corev1.Pod) bool { return isLive(pod) && isBound(pod) })
	for _, pod := range slices.Concat(running, filterPods(consumers, isUnboundAccelerator), filterPods(consumers, hasSucceeded)) {
		// Kueue names a PodTemplate after the request and the pod set, unless the result is too long.
		templateName := "ppt-" + g.key.name + "-" + pod.Labels[kueuePodSetLabel]
		requests := nodemodel.GetPodRequests(pod)
		accelerators := selectAccelerators(requests)
		best, bestRank := podSets[0], rankFull
		for _, set := range podSets {
			if rank := set.computeRank(templateName, requests, accelerators); rank > bestRank {
				best, bestRank = set, rank
			}
		}
		best.members = append(best.members, pod)
	}
	return roles
}

// computeRank accepts unequal requests, because admission may have added to a consumer's.
func (s podSet) computeRank(templateName string, requests, accelerators nodemodel.Resources) int {
	isFull, hasEqualAccelerators := len(s.members) >= s.count, maps.Equal(accelerators, s.accelerators)
	switch {
	case s.name == templateName:
		return rankNamed
	case isFull && hasEqualAccelerators:
		return rankFullWithEqualAccelerators
	case isFull:
		return rankFull
	case maps.Equal(requests, s.requests):
		return rankEqualRequests
	case hasEqualAccelerators:
		return rankEqualAccelerators
	}
	return rankNotFull
}

func selectAccelerators(requests nodemodel.Resources) nodemodel.Resources {
	accelerators := maps.Clone(requests)
	for name := range accelerators {
		if !wellknown.IsAcceleratorResource(string(name)) {
			delete(accelerators, name)
		}
	}
	return accelerators
}
