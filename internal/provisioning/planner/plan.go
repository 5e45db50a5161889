// Package planner decides which NodeClaims pending pods need, for the lowest hourly cost.
//
// Pods that fit on the same Nodes form a shape. The planner assigns them to bins: first the existing claims, then new
// ones that package packing chooses. Each new bin then becomes a claim that allows the offerings which hold its pods.
// A gang is instead assigned as a whole, to bins of one offering.
package planner

import (
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
)

// planner is the state of one planning run.
type planner struct {
	snapshot *provisioning.Snapshot
	model    *nodemodel.Model

	results []*provisioning.PodResult
	shapes  []*shape
	// groups is in order of precedence.
	groups []*group
	terms  []*term
	// pools is sorted by weight, highest first.
	pools             []*pool
	classLimits       map[string][]*limit
	reservationLimits map[string]*limit
	// hosts and blockedHosts are sorted by launch progress, furthest first.
	hosts, blockedHosts []*bin
	newBins             []*bin
	// binSequence numbers the new bins.
	binSequence   int
	fittingClaims sets.Set[string]

	// gangs is in the order in which they are served, of which plannedGangCount have been.
	gangs            []*gang
	plannedGangCount int
	gangsByID        map[string]*gang
	// gangHosts has hosts, and the hosts that only gangs may use.
	gangHosts     []*bin
	contenders    map[offeringKey][]contender
	awaitedLimits []*limit
	// usageByNode is what each registered claim uses of the limits.
	usageByNode map[string]usage
}

// Plan assigns the snapshot's unbound pods to existing and new claims.
func Plan(snapshot *provisioning.Snapshot, observations *nodemodel.Observations) *provisioning.Result {
	model := nodemodel.New(snapshot, observations)
	p := newPlanner(snapshot, model)
	result := p.run(nil)
	// A claim for other pods can add a domain to a spread constraint, which invalidates the skew that was planned.
	if nodes := p.listNodesInUnknownDomains(); len(nodes) > 0 {
		return newPlanner(snapshot, model).run(nodes)
	}
	return result
}

func newPlanner(snapshot *provisioning.Snapshot, model *nodemodel.Model) *planner {
	return &planner{
		snapshot: snapshot, model: model,
		classLimits: map[string][]*limit{}, reservationLimits: map[string]*limit{}, fittingClaims: sets.New[string](),
		gangsByID: map[string]*gang{}, contenders: map[offeringKey][]contender{}, usageByNode: map[string]usage{},
	}
}

// run plans once. expectedNodes add to the domains of spread constraints.
func (p *planner) run(expectedNodes []*node) *provisioning.Result {
	p.loadGangs()
	units := p.loadPods()
	if len(units)+len(p.gangs) == 0 {
		return p.buildResult()
	}
	p.loadPools()
	p.loadHosts()
	p.matchShapes()
	p.loadTopology(expectedNodes)
	p.loadGroups(units)
	p.prepareGangs()
	p.groups = filter(p.groups, func(g *group) bool { return g.gang == nil })
	p.findFittingClaims()
	p.keepGangClaims()

	launching := filter(p.groups, func(g *group) bool { return g.mode == mayLaunch })
	for _, groups := range splitByPriority(launching) {
		assignToHosts(groups, p.hosts)
	}
	for _, groups := range p.listBatches(launching) {
		p.planGangs(groups[len(groups)-1].shape.Priority)
		p.reserveAwaitedLimits(groups[0].shape.Priority)
		p.planBatch(groups)
	}
	p.planGangs(math.MinInt32)
	// A peer that is still pending gets no Node, so no affinity term waits for it any longer.
	for _, t := range p.terms {
		t.hasPendingPeer = false
	}
	withAffinity := filter(launching, func(g *group) bool { return len(g.pending) > 0 && g.hasTerm(affinity) })
	assignToHosts(withAffinity, p.hosts)
	p.planBatch(withAffinity)

	for _, groups := range splitByPriority(filter(p.groups, func(g *group) bool { return g.mode != mayLaunch })) {
		assignToHosts(groups, slices.Concat(p.hosts, p.blockedHosts))
	}
	p.widenBins()
	return p.buildResult()
}

// planBatch creates bins on available offers. Pods that have none wait on their blocked claims, or else on new ones.
func (p *planner) planBatch(groups []*group) {
	p.provision(groups, p.hosts, false)
	allHosts := slices.Concat(p.hosts, p.blockedHosts)
	assignToHosts(groups, allHosts)
	p.provision(groups, allHosts, true)
}

// listBatches returns the sets of groups that are packed together. Priorities are separate only if they compete for a limit.
func (p *planner) listBatches(groups []*group) [][]*group {
	if len(groups) == 0 || slices.ContainsFunc(p.pools, func(pool *pool) bool { return len(pool.limits) > 0 }) {
		return splitByPriority(groups)
	}
	return [][]*group{groups}
}

// splitByPriority returns a batch for each priority. It repeats the groups with terms in later batches, because a pod
// of a lower priority can satisfy those.
func splitByPriority(groups []*group) [][]*group {
	batches := partition(groups, func(g *group) int32 { return g.shape.Priority })
	for i := 1; i < len(batches); i++ {
		dependent := filter(batches[i-1], (*group).dependsOnOtherPods)
		batches[i] = append(dependent, batches[i]...)
	}
	return batches
}
