package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// explainGang says why none of the options is used. If it is a limit, the gang gets its turn on that limit.
func (p *planner) explainGang(g *gang, last foothold, options []*gangOption) error {
	feasible := filter(options, func(o *gangOption) bool {
		return o.claimCount <= scheduling.MaxGangSize && o.findTooSmallLimit() == nil
	})
	if len(feasible) == 0 {
		g.result.IsUnservable = !slices.ContainsFunc(p.pools, p.mayGainOffers)
		return p.explainInfeasibleGang(g, last, options)
	}
	if slices.ContainsFunc(feasible, func(o *gangOption) bool { return g.findBlockingLimit(o) == nil }) {
		return newUnsupportedError("no launch of one instance type in one zone satisfies the members' pod affinity, "+
			"pod anti-affinity and topology spread, and the NodePool's minValues%s", g.formatOptOutHint())
	}
	// A full reservation is the cause only if nothing else is allowed.
	best := slices.MinFunc(feasible, func(a, b *gangOption) int {
		return compareTrueFirst(a.offer.Reservation == nil, b.offer.Reservation == nil)
	})
	g.result.HasWaited = true
	if awaited := g.findAwaitedLimit(best.offer.usage); awaited != nil {
		return newQueuedError(awaited.awaitedBy, awaited.name)
	}
	exceeded := g.findBlockingLimit(best)
	if exceeded.awaitedBy == nil {
		exceeded.awaitedBy = g
		p.awaitedLimits = append(p.awaitedLimits, exceeded)
	}
	err := reconcile.NewPendingError(0, wellknown.ReasonLimitExceeded,
		"NodePool %q: %s would exceed %s; nothing is launched until all fit", best.offer.pool.Name, best.describe(), exceeded.name)
	if g.isRunning() && !g.IsRequest {
		err.Message += ". Other members are already bound: if the scheduler has divided the nodes between two jobs, raise the limit " +
			"or delete one job, and prevent that with Kueue or a gang scheduler"
	}
	return err
}

func (g *gang) formatOptOutHint() string {
	if g.IsRequest {
		return ""
	}
	return fmt.Sprintf(` (pods with the label %s and the annotation %s="1" launch one by one)`, wellknown.Gang, wellknown.GangSize)
}

func (o *gangOption) describe() string {
	return fmt.Sprintf("%d × %s", o.claimCount, o.offer.Type.Name)
}

// findTooSmallLimit returns a limit that the option would exceed even if only its gang used it.
func (o *gangOption) findTooSmallLimit() *limit {
	return o.offer.usage.findLimit(func(l *limit, amount int64) bool { return amount > max(0, l.total-o.heldUsage[l])/int64(o.claimCount) })
}

// mayGainOffers reports whether the pool may offer more later, without a change to it.
func (p *planner) mayGainOffers(pl *pool) bool {
	isFuture := func(reservation v1alpha1.Reservation) bool { return reservation.StartTime.After(p.snapshot.Now) }
	return wellknown.IsClassFailure(getReason(pl.err)) || (pl.class != nil && slices.ContainsFunc(pl.class.Status.CapacityReservations, isFuture))
}

func (p *planner) explainInfeasibleGang(g *gang, last foothold, options []*gangOption) error {
	g.assignTo(last.hosts)
	defer g.unassign()
	return p.explainPools(nil, func(pl *pool) (cause string, isLimit bool) {
		index := slices.IndexFunc(options, func(o *gangOption) bool { return o.offer.pool == pl })
		switch {
		case index < 0:
			return explainGangMismatch(g, pl, last.site), false
		case options[index].claimCount > scheduling.MaxGangSize:
			return fmt.Sprintf("%s exceeds the maximum of %d nodes in one launch", options[index].describe(), scheduling.MaxGangSize), true
		}
		return fmt.Sprintf("%s would exceed %s even without other nodes%s",
			options[index].describe(), options[index].findTooSmallLimit().name, g.formatOptOutHint()), true
	})
}

func explainGangMismatch(g *gang, pl *pool, at site) string {
	groups := filter(g.groups, func(member *group) bool { return len(member.pending) > 0 })
	for _, member := range groups {
		if len(member.shape.offers[pl]) == 0 {
			cause, _ := explainPool(member, pl)
			return cause
		}
	}
	if at.instanceType != "" {
		return fmt.Sprintf("the other members run on %s in %s, and no offering there can join them", at.instanceType, at.zone)
	}
	var cause strings.Builder
	cause.WriteString("no one instance type fits all the members")
	if at.zone != "" {
		fmt.Fprintf(&cause, " in %s, where the others run", at.zone)
	}
	if len(groups) > 1 && !g.IsRequest {
		fmt.Fprintf(&cause, "; to launch them as separate gangs, give each kind of pod its own label %s", wellknown.Gang)
	}
	return cause.String()
}
