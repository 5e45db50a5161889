package planner

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// maxGangShapes bounds the cost of packing a gang, which is quadratic in its shapes.
const maxGangShapes = 100

// gang is the planner's state of a provisioning.Gang.
type gang struct {
	*provisioning.Gang
	// state is the stored one. It is nil until the gang has had claims or has waited.
	state  *v1alpha1.PlanGang
	result *provisioning.GangResult
	// members has a result for each pending pod, and an unreported one for each shape of missing pods.
	members  []*provisioning.PodResult
	groups   []*group
	priority int32
	// boundSite is where the bound members run. It is zero if none does.
	boundSite site
	// err is why the gang gets no new claim.
	err error

	// launches are its unlaunched claims, by CreateFleet call.
	launches []*gangLaunch
	// bins are those that its units are being assigned to.
	bins []*bin
	// newLaunch is set if the plan creates claims for it.
	newLaunch *gangLaunch
	isPlanned bool
}

// site restricts new claims to a zone and an instance type. An empty field allows any.
type site struct{ zone, instanceType string }

func (s site) allows(nodeLabels map[string]string) bool {
	isInZone := s.zone == "" || s.zone == nodeLabels[wellknown.Zone]
	return isInZone && (s.instanceType == "" || s.instanceType == nodeLabels[wellknown.InstanceType])
}

func getSite(nodeLabels map[string]string) site {
	return site{nodeLabels[wellknown.Zone], nodeLabels[wellknown.InstanceType]}
}

func (p *planner) loadGangs() {
	hostsByNode := map[string]*provisioning.Host{}
	for _, host := range p.snapshot.Hosts {
		if host.Node != nil && len(p.snapshot.Gangs) > 0 {
			hostsByNode[host.Node.Name] = host
		}
	}
	for _, source := range p.snapshot.Gangs {
		boundSite, err := p.findBoundSite(source, hostsByNode)
		g := &gang{
			Gang: source, state: p.snapshot.GangStates[source.ID], result: &provisioning.GangResult{Gang: source},
			boundSite: boundSite, err: cmp.Or(source.Err, err),
		}
		p.gangs = append(p.gangs, g)
		p.gangsByID[g.ID] = g
	}
}

// findBoundSite returns the most common site of the gang's own Nodes. On other Nodes it binds only the zone, because a
// member that took one spare GPU of a large type must not make the others launch that type.
// It fails if every bound member is about to lose its Node, because a launch for the others would be a part of the gang.
func (p *planner) findBoundSite(source *provisioning.Gang, hostsByNode map[string]*provisioning.Host) (site, error) {
	const drainTimeout = 5 * time.Minute // A member that is bound for longer is protected from eviction.
	var own, others []site
	for _, boundNode := range source.BoundNodes {
		switch host := hostsByNode[boundNode.Name]; {
		case host != nil && host.Claim.IsDeleting() && p.snapshot.Now.Sub(host.Claim.DeletionTimestamp) < drainTimeout:
		case host != nil && host.GangID == source.ID:
			own = append(own, getSite(host.Claim.Labels))
		default:
			others = append(others, site{zone: boundNode.Labels[wellknown.Zone]})
		}
	}
	if len(own) == 0 {
		own = others
	}
	if len(own) == 0 && source.HasBoundMember && source.CountPending() > 0 {
		return site{}, reconcile.NewPendingError(0, wellknown.ReasonGangIncomplete,
			"the Nodes of its bound members are gone or being deleted; nothing is launched until those pods have ended")
	}
	if len(own) == 0 {
		return site{}, nil
	}
	equalSites := partition(own, func(s site) site { return s })
	return slices.MaxFunc(equalSites, func(a, b []site) int {
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(b[0].zone, a[0].zone), cmp.Compare(b[0].instanceType, a[0].instanceType))
	})[0], nil
}

// prepareGangs gives each gang its groups, and sorts the gangs in the order in which they are served. A running gang is
// first, because it holds its other nodes until it is whole again.
func (p *planner) prepareGangs() {
	for _, member := range p.groups {
		if member.gang != nil {
			member.gang.groups = append(member.gang.groups, member)
		}
	}
	for _, g := range p.gangs {
		// The order decides the packing, so it must not depend on which members exist yet.
		slices.SortStableFunc(g.groups, func(a, b *group) int { return cmp.Or(compareGroups(a, b), cmp.Compare(a.specificHash, b.specificHash)) })
		if len(g.groups) > 0 {
			g.priority = g.groups[0].shape.Priority
			g.dropUnofferedZone()
		}
		g.err = cmp.Or(g.err, g.checkTimeout(), g.checkMembers())
	}
	slices.SortFunc(p.gangs, func(a, b *gang) int {
		return cmp.Or(compareTrueFirst(a.isRunning(), b.isRunning()), cmp.Compare(b.priority, a.priority),
			a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
}

// dropUnofferedZone frees a gang from the zone of other workloads' Nodes if no pool can launch there.
func (g *gang) dropUnofferedZone() {
	for _, offers := range g.groups[0].shape.offers {
		if slices.ContainsFunc(offers, func(o *offer) bool { return o.Zone == g.boundSite.zone }) {
			return
		}
	}
	if g.boundSite.instanceType == "" {
		g.boundSite = site{}
	}
}

func (g *gang) isRunning() bool { return g.boundSite != site{} }

func (g *gang) checkTimeout() error {
	if !g.state.HasTimedOut() {
		return nil
	}
	const advice = "so nothing more is launched; to retry, recreate the pods, or change the NodePool or GPUNodeClass"
	if g.state.RelaunchCount >= v1alpha1.MaxRejections {
		g.result.IsUnservable = true
		return reconcile.NewTerminalError(wellknown.ReasonPodNotBinding, "the members did not fit the Nodes of %d launches, %s",
			g.state.RelaunchCount, advice)
	}
	return reconcile.NewTerminalError(wellknown.ReasonPodNotBinding,
		"the scheduler did not bind all members while their Nodes were Ready (see the pods' FailedScheduling Events), %s", advice)
}

// checkMembers returns the error of the first member that cannot be planned.
func (g *gang) checkMembers() error {
	for _, member := range g.members {
		if member.Reason != "" {
			g.result.IsUnservable = member.Reason == wellknown.ReasonUnsupportedConstraint
			return reconcile.NewTerminalError(member.Reason, "a member cannot be planned: %s", member.Message)
		}
	}
	switch {
	case len(g.groups) > maxGangShapes:
		g.result.IsUnservable = true
		return newUnsupportedError("the members have %d different sets of requests and constraints, and the maximum is %d",
			len(g.groups), maxGangShapes)
	case len(g.groups) == 0 && g.IsRequest && len(g.Missing) > 0:
		g.result.IsUnservable = true
		return reconcile.NewTerminalError(wellknown.ReasonNoMatchingNodePool, "no member requests an accelerator")
	}
	return nil
}

// checkLaunchAllowed needs no unschedulable member once the gang has had claims, so that a node is replaced before the
// member that needs it exists.
func (g *gang) checkLaunchAllowed(now time.Time) error {
	var cause string
	switch {
	case now.Before(g.LaunchAfter):
		cause = "more members may be about to be created"
	case !g.IsRequest && (g.state == nil || len(g.Pods) > 0) && !slices.ContainsFunc(g.Pods, provisioning.IsUnschedulable):
		cause = "the scheduler has not marked a member Unschedulable; nothing is launched until it does"
	default:
		return nil
	}
	return reconcile.NewPendingError(0, wellknown.ReasonAwaitingScheduler, "%s", cause)
}

// omitExternalMembers leaves out the members that Volcano has room for on Nodes whose pods were not read. The count is
// fixed at the first launch, because Volcano then finds room on the new Nodes too.
func (p *planner) omitExternalMembers(g *gang) {
	count := len(filter(g.Pods, isSchedulable))
	switch {
	case count == 0:
		return
	case g.state != nil:
		count = min(count, g.state.ExternalCount)
	default:
		g.assignTo(filter(p.listGangHosts(g), (*bin).isReady))
		count = max(0, count-g.countAssignedUnits())
		g.unassign()
	}
	g.result.ExternalCount = count
	for _, member := range g.groups {
		member.units = filter(member.units, func(u *unit) bool {
			if count == 0 || !isSchedulable(u.pods[0].Pod) {
				return true
			}
			count--
			setError(u.pods, reconcile.NewPendingError(0, wellknown.ReasonAwaitingScheduler, "its scheduler has room for the pod"))
			return false
		})
		member.pending = member.units
	}
}

// isSchedulable reports whether Volcano has room for the pod, and holds it back for the rest of its gang.
func isSchedulable(pod *corev1.Pod) bool {
	const volcanoSchedulable = "Schedulable"
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodScheduled && condition.Reason == volcanoSchedulable
	})
}
