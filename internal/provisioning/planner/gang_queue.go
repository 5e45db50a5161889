package planner

import (
	"cmp"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// This file keeps a gang from taking what an earlier one waits for.

// offeringKey identifies EC2 capacity, whichever pool asks for it.
type offeringKey struct {
	site
	capacityType string
}

func getOfferingKey(n *node) offeringKey {
	return offeringKey{getSite(n.object.Labels), n.object.Labels[wellknown.CapacityType]}
}

// contender is a gang whose launch has yet to get its instances.
type contender struct {
	gang       *gang
	claimCount int
	isBlocked  bool
}

// findBlockingLimit returns a limit that the option exceeds, or that an earlier gang waits for.
func (g *gang) findBlockingLimit(option *gangOption) *limit {
	return cmp.Or(option.offer.usage.findLimitExceededBy(option.claimCount), g.findAwaitedLimit(option.offer.usage))
}

// findAwaitedLimit ignores the queue for a running gang, which the gang ahead may be waiting for.
func (g *gang) findAwaitedLimit(used usage) *limit {
	return used.findLimit(func(l *limit, amount int64) bool { return amount > 0 && l.awaitedBy != nil && !g.isRunning() })
}

// reserveAwaitedLimits keeps pods of that priority from the room that a gang of a higher one waits for.
func (p *planner) reserveAwaitedLimits(priority int32) {
	for _, l := range p.awaitedLimits {
		if l.awaitedBy.priority > priority {
			l.remaining = min(0, l.remaining)
		}
	}
}

// registerLaunch makes later gangs aware of the gang's unlaunched claims.
func (p *planner) registerLaunch(g *gang, bins []*bin) {
	if len(bins) == 0 {
		return
	}
	failure := findLaunchFailure(bins)
	if failure != nil && !isOfferingFailure(failure.Reason) {
		return
	}
	isBlocked := failure != nil || g.result.HasWaited || (g.newLaunch != nil && g.newLaunch.isBlocked)
	entry := contender{gang: g, claimCount: len(bins), isBlocked: isBlocked}
	for _, n := range bins[0].nodes {
		p.contenders[getOfferingKey(n)] = append(p.contenders[getOfferingKey(n)], entry)
	}
}

// findLaunchFailure returns the Launched condition of a claim that has tried and failed, or nil.
func findLaunchFailure(bins []*bin) *core.Condition {
	for _, b := range bins {
		if b.host != nil && b.site == (site{}) && provisioning.HasLaunchFailed(b.host) {
			return new(b.host.Claim.Status.Conditions.Get(karpenter.Launched))
		}
	}
	return nil
}

// yieldToEarlierGang gives up the gang's launch, but not its share of the limits, if the launch would race with an
// earlier gang's for the same capacity. Otherwise it keeps the claims of an existing launch.
func (p *planner) yieldToEarlierGang(g *gang) error {
	bins := filter(g.listUsedBins(), func(b *bin) bool { return b.host == nil || b.isBlocked })
	isBlocked := g.newLaunch == nil || g.newLaunch.isBlocked
	for _, n := range bins[0].nodes {
		contenders := p.contenders[getOfferingKey(n)]
		index := slices.IndexFunc(contenders, func(earlier contender) bool {
			if earlier.isBlocked { // A smaller gang may fit where the earlier one does not.
				return isBlocked && earlier.claimCount <= len(bins)
			}
			return earlier.gang.priority > g.priority || earlier.gang.hasWaited()
		})
		if index >= 0 {
			g.newLaunch = nil
			g.result.HasWaited = contenders[index].isBlocked
			return newQueuedError(contenders[index].gang, "the same instance type")
		}
	}
	if g.newLaunch == nil {
		for _, b := range bins {
			g.result.ClaimNames = append(g.result.ClaimNames, b.host.Claim.Name)
		}
	}
	return nil
}

func (g *gang) hasWaited() bool { return g.state != nil && g.state.HasWaited }

// newQueuedError does not name the earlier gang, which may be in a namespace that the user cannot read.
func newQueuedError(earlier *gang, subject string) error {
	return reconcile.NewPendingError(0, wellknown.ReasonGangQueued,
		"a gang that is served earlier (priority %d, created at %s) is waiting for %s",
		earlier.priority, core.FormatTimestamp(earlier.CreatedAt), subject)
}
