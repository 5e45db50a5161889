package planner

import (
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// maxLaunchTrials bounds the options whose topology terms and minValues are checked for one gang.
const maxLaunchTrials = 32

// keepGangClaims assigns each gang that is whole on its own claims. It runs before any other pod takes their room.
func (p *planner) keepGangClaims() {
	for _, g := range p.gangs {
		if getReason(g.err) == wellknown.ReasonCallFailed {
			p.holdAllClaims(g)
		}
		if g.err != nil || len(g.groups) == 0 {
			continue
		}
		p.omitExternalMembers(g)
		if g.assignToExisting(g.listFootholds(p.listOwnHosts(g)), append([]*gangLaunch{nil}, g.listLaunches(false)...)) {
			p.holdUsedBins(g)
		}
	}
}

// planGangs plans, in order, the remaining gangs that go before a pod of that priority.
func (p *planner) planGangs(priority int32) {
	for ; p.plannedGangCount < len(p.gangs); p.plannedGangCount++ {
		g := p.gangs[p.plannedGangCount]
		if g.priority < priority && !g.isRunning() {
			return
		}
		switch {
		case g.err != nil:
			p.holdAfterError(g)
		case !g.isPlanned && len(g.groups) > 0:
			p.planGang(g)
		}
		p.registerLaunch(g, filter(g.bins, func(b *bin) bool { return !b.isLaunched() && g.usesBin(b) }))
	}
}

func (p *planner) planGang(g *gang) {
	hosts := p.listGangHosts(g)
	footholds := g.listFootholds(hosts)
	// The claims of a static pool may be in any zone, which is their user's decision.
	staticHosts := filter(hosts, func(b *bin) bool { return p.findPool(b.host.Claim.PoolName()) == nil })
	if g.assignToExisting(footholds, append([]*gangLaunch{nil}, g.listLaunches(false)...)) || g.assignAll(foothold{hosts: staticHosts}, nil) {
		p.holdUsedBins(g)
		return
	}
	// These launches are withdrawn before the next one is created.
	for _, launch := range g.listLaunches(false) {
		for _, b := range launch.bins {
			b.releaseLimits()
		}
	}
	g.err = p.launchGang(g, footholds)
	if g.newLaunch != nil {
		p.holdUsedBins(g)
	}
	p.holdBriefly(g, slices.Concat(filter(g.listUsedBins(), (*bin).isLaunched), footholds[0].hosts))
}

// launchGang assigns the gang to a new launch on an available offer, else to its blocked launch, else to a new launch
// on an unavailable offer, which then retries by itself.
func (p *planner) launchGang(g *gang, footholds []foothold) error {
	var options []*gangOption
	notAllowedErr := g.checkLaunchAllowed(p.snapshot.Now)
	if notAllowedErr == nil {
		options = p.listOptions(g, footholds)
	}
	allowed := filter(options, func(o *gangOption) bool {
		return o.claimCount <= scheduling.MaxGangSize && g.findBlockingLimit(o) == nil
	})
	if p.openFirstLaunch(g, allowed, true) {
		return p.yieldToEarlierGang(g)
	}
	blocked := filter(g.listLaunches(true), func(launch *gangLaunch) bool { return g.findAwaitedLimit(launch.bins[0].usage) == nil })
	if g.assignToExisting(footholds, blocked) || p.openFirstLaunch(g, allowed, false) {
		return p.yieldToEarlierGang(g)
	}
	if notAllowedErr != nil {
		return notAllowedErr
	}
	return p.explainGang(g, footholds[len(footholds)-1], options)
}

// openFirstLaunch sets newLaunch from the first of the options that has this availability and holds the gang.
func (p *planner) openFirstLaunch(g *gang, options []*gangOption, isAvailable bool) bool {
	isInShortage, trialCount := !isAvailable, 0
	for _, option := range options {
		if option.isAvailable() != isAvailable {
			isInShortage = isInShortage || option.offer.Reservation == nil
			continue
		}
		if g.newLaunch = p.openLaunch(g, option); g.newLaunch != nil {
			g.newLaunch.isInShortage = isInShortage
			g.newLaunch.isBlocked = !isAvailable
			return true
		}
		if trialCount++; trialCount == maxLaunchTrials {
			break
		}
	}
	return false
}

// holdUsedBins keeps the existing claims of a gang that is whole, or is about to be.
func (p *planner) holdUsedBins(g *gang) {
	g.isPlanned = true
	for _, b := range filter(g.listUsedBins(), func(b *bin) bool { return b.host != nil }) {
		b.heldBy = g
		g.result.ClaimNames = append(g.result.ClaimNames, b.host.Claim.Name)
		if b.host.IsIdle && !g.owns(b) && len(filter(b.placements, g.hasPlacement)) == len(b.placements) {
			g.result.TakenOverClaimNames = append(g.result.TakenOverClaimNames, b.host.Claim.Name)
		}
	}
}

// holdBriefly keeps hosts that have room for only a part of the gang, for as long as any pending pod keeps an empty Node.
// The rest may follow, as when the nodes of a finished job become empty one after another.
func (p *planner) holdBriefly(g *gang, hosts []*bin) {
	for _, b := range filter(hosts, func(b *bin) bool { return b.host.IsCandidate && b.heldBy == nil }) {
		b.heldBy = g
		p.fittingClaims.Insert(b.host.Claim.Name)
		if g.owns(b) && !b.host.Claim.IsConditionTrue(karpenter.Initialized) {
			g.result.ClaimNames = append(g.result.ClaimNames, b.host.Claim.Name)
		}
	}
}

// holdAfterError keeps the claims of a gang whose error may be transient, such as a new member's missing ResourceClaim.
func (p *planner) holdAfterError(g *gang) {
	if reason := getReason(g.err); reason != wellknown.ReasonWorkloadDeleted && reason != wellknown.ReasonPodNotBinding {
		p.holdBriefly(g, p.listOwnHosts(g))
	}
}

// holdAllClaims keeps the claims of a gang that could not be read. Those that are blocked may still launch.
func (p *planner) holdAllClaims(g *gang) {
	bins := p.listOwnHosts(g)
	for _, launch := range g.launches {
		bins = append(bins, launch.bins...)
	}
	for _, b := range bins {
		b.heldBy = g
		b.chargeLimits()
		g.result.ClaimNames = append(g.result.ClaimNames, b.host.Claim.Name)
	}
}
