package planner

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

const sourceGangZone = "gang's zone"

// gangMembership says which gang an unbound pod belongs to.
type gangMembership struct {
	gang      *gang
	isSurplus bool
}

func (p *planner) indexGangMembers() map[*corev1.Pod]gangMembership {
	memberships := map[*corev1.Pod]gangMembership{}
	for _, g := range p.gangs {
		for _, pod := range g.Pods {
			memberships[pod] = gangMembership{gang: g}
		}
		for _, pod := range g.Surplus {
			memberships[pod] = gangMembership{gang: g, isSurplus: true}
		}
	}
	return memberships
}

// addUnit makes the unit one of those that the gang needs room for.
func (g *gang) addUnit(u *unit) {
	u.gang = g
	u.mode = mayLaunch
	u.pods[0].Gang = g.Gang
	g.members = append(g.members, u.pods[0])
}

// removePins returns the pod without its selector for the gang's label, which every claim of the gang satisfies. Kueue's
// topology-aware scheduling also selects a Node for each consumer of a request, but any of the booked ones is as good.
func (g *gang) removePins(pod *corev1.Pod) *corev1.Pod {
	unpinned := new(*pod)
	unpinned.Spec.NodeSelector = maps.Clone(pod.Spec.NodeSelector)
	maps.DeleteFunc(unpinned.Spec.NodeSelector, func(key, value string) bool {
		return (key == wellknown.PodGang && value == g.ID) || (key == wellknown.Hostname && g.IsRequest)
	})
	return unpinned
}

// restrictSurplusUnit lets a member beyond the gang's size launch only after the others have bound, and in the zone
// of the gang's own Nodes.
func (g *gang) restrictSurplusUnit(u *unit) {
	if g.Err != nil || g.CountPending() > 0 {
		u.mode = max(u.mode, mayUseAnyHost)
		u.surplusOf = g
	}
	if g.boundSite.instanceType != "" {
		u.spec.Selectors = append(u.spec.Selectors, newLabelSelector(sourceGangZone, wellknown.Zone, g.boundSite.zone))
	}
}

// listMissingUnits returns a unit for each member that does not exist yet. Those of one shape are one object.
func (p *planner) listMissingUnits(volumes *volumeIndex) []*unit {
	var units []*unit
	for _, g := range p.gangs {
		for _, missing := range g.Missing {
			// The missing pod will have its own ResourceClaims, ephemeral volumes and Node.
			pod := &corev1.Pod{ObjectMeta: missing.Pod.ObjectMeta, Spec: g.removePins(missing.Pod).Spec}
			pod.Name = ""
			delete(pod.Spec.NodeSelector, wellknown.Hostname)
			u, err := p.newUnit(pod, volumes)
			if u == nil {
				continue
			}
			u.pods = []*provisioning.PodResult{{Pod: pod, Shape: digest.HashJSON(u.spec)}}
			g.addUnit(u)
			if err != nil {
				setError(u.pods, err)
				continue
			}
			units = append(units, slices.Repeat([]*unit{u}, missing.Count)...)
		}
	}
	return units
}
