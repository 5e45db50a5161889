package planner

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// gangLaunch is identical claims that launch in one CreateFleet call.
type gangLaunch struct {
	bins []*bin
	// isWhole is false if a claim is missing, so that the others cannot launch.
	isWhole bool
	// isBlocked means that it has failed, and that the gang should look elsewhere.
	isBlocked bool
	// isInShortage means that a preferred option is unavailable. It is set for a new launch.
	isInShortage bool
}

// foothold is existing hosts for some of a gang's units, and the site at which the others must then launch.
type foothold struct {
	hosts []*bin
	site  site
	// isOwn means that the gang has claims there, or bound members.
	isOwn bool
}

// loadGangLaunches groups the claims of gangs by launch. Until one has an instance, a launch is kept or withdrawn as a
// whole, and has no room for other pods.
func (p *planner) loadGangLaunches(bins []*bin) {
	for _, siblings := range partition(bins, func(b *bin) string { return b.host.Claim.Labels[wellknown.Gang] }) {
		launched := filter(siblings, (*bin).isLaunched)
		unlaunched := filter(siblings, func(b *bin) bool { return !b.isLaunched() && b.host.IsCandidate })
		if len(unlaunched) == 0 {
			continue
		}
		size, _ := strconv.Atoi(unlaunched[0].host.Claim.Annotations[wellknown.GangSize]) // No launch has the size 0.
		launch := &gangLaunch{
			bins: unlaunched, isWhole: len(launched)+len(unlaunched) == size,
			isBlocked: slices.ContainsFunc(unlaunched, func(b *bin) bool { return b.isBlocked }),
		}
		for _, b := range unlaunched {
			switch {
			// The instances of one call are recorded one claim at a time, so the others still show their previous failure.
			case len(launched) > 0 && launch.isWhole && (!b.isBlocked || p.isRecordingLaunch(launched[0])):
				b.isBlocked = false
				b.chargeLimits()
				b.site = launched[0].site
				p.gangHosts = append(p.gangHosts, b)
			case launch.isBlocked:
				b.isBlocked = true
				b.releaseLimits()
			}
		}
		if g := p.gangsByID[unlaunched[0].host.GangID]; g != nil && len(launched) == 0 {
			g.launches = append(g.launches, launch)
		}
	}
}

// isRecordingLaunch reports whether the other claims of b's CreateFleet call may still get their instances from it.
func (p *planner) isRecordingLaunch(b *bin) bool {
	const recordingTimeout = 10 * time.Minute // It exceeds the redelivery of a message whose invocation has crashed.
	return p.snapshot.Now.Sub(b.host.Claim.Status.Conditions.Get(karpenter.Launched).LastTransitionTime) < recordingTimeout
}

func (b *bin) isLaunched() bool { return b.host != nil && b.host.Claim.InstanceID() != "" }

func (b *bin) isReady() bool {
	return b.isLaunched() && b.host.Claim.IsConditionTrue(karpenter.Initialized) && b.host.Node.IsReady()
}

// mayServeGang reports whether a host's room matters to a gang, although other pods may not be assigned to it.
func (p *planner) mayServeGang(host *provisioning.Host) bool {
	if g := p.gangsByID[host.GangID]; g != nil && host.IsReusable {
		isTerminating := func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }
		return host.IsIdle || g.NeedsPodsOf(host) || slices.ContainsFunc(host.Pods, isTerminating)
	}
	return len(p.gangs) > 0 && host.IsIdle
}

func (g *gang) owns(b *bin) bool { return b.host.GangID == g.ID }

// listGangHosts returns the gang's own hosts, and then the others that it may use. A request's pods select its label,
// and a Node has one value of that, so a request takes over only whole, empty Nodes.
func (p *planner) listGangHosts(g *gang) []*bin {
	others := filter(p.gangHosts, func(b *bin) bool {
		isFree := b.heldBy == nil && !g.owns(b) && (b.isLaunched() || b.host.GangID == "")
		return isFree && ((b.host.IsIdle && len(b.placements) == 0) || (!g.IsRequest && b.host.IsCandidate))
	})
	return append(p.listOwnHosts(g), others...)
}

func (p *planner) listOwnHosts(g *gang) []*bin {
	return filter(p.gangHosts, func(b *bin) bool { return g.owns(b) && (b.heldBy == nil || b.heldBy == g) })
}

// listFootholds returns those on hosts, best first. The last one has no host, unless members are bound.
func (g *gang) listFootholds(hosts []*bin) []foothold {
	if g.isRunning() {
		hosts = filter(hosts, func(b *bin) bool { return g.owns(b) || b.site.zone == g.boundSite.zone })
		return []foothold{{hosts: hosts, site: g.boundSite, isOwn: true}}
	}
	var footholds []foothold
	unitCounts := map[site]int{}
	for _, atSite := range partition(filter(hosts, func(b *bin) bool { return b.site != site{} }), func(b *bin) site { return b.site }) {
		g.assignTo(atSite)
		if used := g.listUsedBins(); len(used) > 0 {
			footholds = append(footholds, foothold{hosts: used, site: used[0].site, isOwn: slices.ContainsFunc(used, g.owns)})
			unitCounts[used[0].site] = g.countAssignedUnits()
		}
		g.unassign()
	}
	slices.SortStableFunc(footholds, func(a, b foothold) int { return cmp.Compare(unitCounts[b.site], unitCounts[a.site]) })
	return append(footholds, foothold{})
}

// assignTo assigns as many pending units as fit, and reports whether none remains.
func (g *gang) assignTo(bins []*bin) bool {
	g.bins = append(g.bins, bins...)
	assignToFreeRoom(g.groups, bins)
	return countPendingUnits(g.groups) == 0
}

// unassign reverses every assignTo.
func (g *gang) unassign() {
	for _, b := range g.bins {
		for _, placed := range filter(b.placements, g.hasPlacement) {
			placed.group.recordUnits(b.location, -placed.count)
		}
		b.placements = filter(b.placements, func(placed placement) bool { return !g.hasPlacement(placed) })
		if b.host == nil || b.isBlocked {
			b.releaseLimits()
		}
	}
	g.bins = nil
	for _, member := range g.groups {
		member.pending = member.units
	}
	for _, member := range g.members {
		member.ClaimName = ""
	}
}

func (g *gang) hasPlacement(placed placement) bool { return placed.group.gang == g }

func (g *gang) usesBin(b *bin) bool { return slices.ContainsFunc(b.placements, g.hasPlacement) }

func (g *gang) listUsedBins() []*bin { return filter(g.bins, g.usesBin) }

func (g *gang) countAssignedUnits() int {
	count := 0
	for _, member := range g.groups {
		count += len(member.units) - len(member.pending)
	}
	return count
}

// assignAll assigns every unit to the foothold and the launch, which may be nil, or assigns none. A launch has a fixed
// size, so each of its claims must be needed.
func (g *gang) assignAll(base foothold, launch *gangLaunch) bool {
	isAssigned := g.assignTo(base.hosts)
	if launch != nil {
		isAtSite := !slices.ContainsFunc(launch.bins[0].nodes, func(n *node) bool { return !base.site.allows(n.object.Labels) })
		isAssigned = !isAssigned && isAtSite && launch.isWhole && g.assignTo(launch.bins) &&
			len(filter(launch.bins, g.usesBin)) == len(launch.bins)
	}
	if !isAssigned {
		g.unassign()
	}
	return isAssigned
}

// assignToExisting assigns every unit to a foothold, alone or with one of the launches. It reports whether that is possible.
func (g *gang) assignToExisting(footholds []foothold, launches []*gangLaunch) bool {
	for _, launch := range launches {
		for _, base := range footholds {
			if g.assignAll(base, launch) || (base.site.instanceType != "" && g.isRunning() && g.assignAll(base.withAnyType(), launch)) {
				return true
			}
		}
	}
	return false
}

func (f foothold) withAnyType() foothold {
	f.site.instanceType = ""
	return f
}

// listLaunches returns the gang's existing launches that have, or have not, failed.
func (g *gang) listLaunches(isBlocked bool) []*gangLaunch {
	return filter(g.launches, func(launch *gangLaunch) bool { return launch.isBlocked == isBlocked })
}
