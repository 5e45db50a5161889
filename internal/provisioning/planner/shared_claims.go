package planner

import (
	"cmp"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
)

// mergeSharingUnits replaces the units that are connected by unallocated ResourceClaims with one, because the first pod
// to bind ties a claim to its Node.
func (p *planner) mergeSharingUnits(units []*unit) []*unit {
	parents := map[*unit]*unit{}
	findRoot := func(u *unit) *unit {
		for parents[u] != nil {
			u = parents[u]
		}
		return u
	}
	firstUsers := map[string]*unit{}
	for _, u := range units {
		if u.demand == nil {
			continue
		}
		for _, key := range u.demand.SharedClaims() {
			firstUsers[key] = cmp.Or(firstUsers[key], u)
			if first, root := findRoot(firstUsers[key]), findRoot(u); first != root {
				parents[root] = first
			}
		}
	}
	var merged []*unit
	for _, members := range partition(units, findRoot) {
		if u, err := p.mergeUnits(members); err != nil {
			setError(u.pods, err)
		} else {
			merged = append(merged, u)
		}
	}
	return merged
}

// mergeUnits returns a unit that has all the pods, even with an error.
func (p *planner) mergeUnits(members []*unit) (*unit, error) {
	if len(members) == 1 {
		return members[0], nil
	}
	merged := &unit{mode: members[0].mode, spec: shapeSpec{Priority: members[0].spec.Priority, Requests: nodemodel.Resources{}}}
	spec := &merged.spec
	hasTerms := false
	for _, member := range members {
		merged.pods = append(merged.pods, member.pods...)
		merged.mode = min(merged.mode, member.mode)
		merged.gang = cmp.Or(merged.gang, member.gang)
		spec.Priority = max(spec.Priority, member.spec.Priority)
		addResources(spec.Requests, member.spec.Requests)
		spec.Selectors = append(spec.Selectors, member.spec.Selectors...)
		spec.Tolerations = append(spec.Tolerations, member.spec.Tolerations...)
		spec.HostPorts = append(spec.HostPorts, member.spec.HostPorts...)
		hasTerms = hasTerms || len(member.spec.Terms) > 0
	}
	if hasTerms {
		return merged, newUnsupportedError("pods that share an unallocated ResourceClaim cannot be planned with required pod affinity, " +
			"pod anti-affinity or topology spread; use a ResourceClaimTemplate, or remove the constraint")
	}
	var err error
	if merged.demand, err = p.model.Resolver().ResolvePod(mergeResourceClaims(merged.pods)); err != nil {
		return merged, err
	}
	spec.DemandKey = merged.demand.Key()
	merged.setShapeHash(digest.HashJSON(spec))
	return merged, nil
}

// mergeResourceClaims returns a pod that refers once to each ResourceClaim of the pods.
func mergeResourceClaims(results []*provisioning.PodResult) *corev1.Pod {
	merged := &corev1.Pod{ObjectMeta: results[0].Pod.ObjectMeta}
	claimNames := sets.New[string]()
	for _, result := range results {
		for _, reference := range result.Pod.Spec.ResourceClaims {
			for _, status := range result.Pod.Status.ResourceClaimStatuses {
				if status.Name == reference.Name && status.ResourceClaimName != nil {
					reference = corev1.PodResourceClaim{ResourceClaimName: status.ResourceClaimName}
				}
			}
			if name := reference.ResourceClaimName; name != nil {
				if claimNames.Has(*name) {
					continue
				}
				claimNames.Insert(*name)
			}
			reference.Name = strconv.Itoa(len(merged.Spec.ResourceClaims))
			merged.Spec.ResourceClaims = append(merged.Spec.ResourceClaims, reference)
		}
	}
	return merged
}
