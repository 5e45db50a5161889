package packing

import (
	"cmp"
	"slices"
)

// generateColumns alternately adds patterns that are worth more than they cost, and optimizes.
func (r *relaxation) generateColumns(roundCount int) {
	r.stepCount += r.optimize()
	for range roundCount {
		patterns := r.findProfitablePatterns(tolerance)
		if len(patterns) == 0 {
			// Dense small objects can leave no room for a large one. Equal shares select the most valuable object first.
			patterns = r.findProfitablePatterns(1)
		}
		if len(patterns) == 0 {
			return
		}
		for _, p := range patterns {
			r.addPattern(p)
		}
		r.stepCount += r.optimize()
	}
}

// findProfitablePatterns returns, for each item, the pattern around it with the best ratio of dual value to cost.
func (r *relaxation) findProfitablePatterns(minShare float64) []pattern {
	best := make([]pattern, len(r.demand))
	bestRatios := slices.Repeat([]float64{1 + 100*tolerance}, len(r.demand))
	bin := &openBin{items: r.items}
	var rows, candidates []candidate
	for _, t := range r.types {
		if !isWithin(t.usage, 1, r.remainingLimits) {
			continue
		}
		rows = rows[:0]
		for row, e := range r.demand {
			if t.sizes[e.item] != nil && r.duals[row] > tolerance {
				rows = append(rows, candidate{entry: e, row: row, value: r.duals[row]})
			}
		}
		cost := max(r.getReducedCost(r.newColumn(t)), tolerance)
		maxRatio := getValueBound(t, rows) / cost
		for index, first := range rows {
			if maxRatio <= bestRatios[first.row] {
				continue
			}
			bin.reset(t)
			candidates = append(candidates[:0], rows...)
			if ratio := r.fillGreedily(bin, candidates, index, minShare) / cost; ratio > bestRatios[first.row] {
				best[first.row], bestRatios[first.row] = bin.copyPattern(), ratio
			}
		}
	}
	return slices.DeleteFunc(best, func(p pattern) bool { return p.binType == nil })
}

// candidate is an item with its remaining count and the dual value of one object.
type candidate struct {
	entry
	row   int
	value float64
}

// getValueBound returns an upper bound of the value of a bin.
func getValueBound(t *binType, candidates []candidate) float64 {
	bound := infinity
	for dimension, capacity := range t.capacity {
		density := 0.0
		for _, c := range candidates {
			density = max(density, c.value/float64(t.sizes[c.item][dimension]))
		}
		if density < infinity {
			bound = min(bound, density*float64(capacity))
		}
	}
	return bound
}

// fillGreedily adds candidates[next], and then repeatedly the candidate with the most value for the share of the free
// capacity that it takes in its tightest dimension, or for minShare if that is more. It returns the bin's value, and
// overwrites candidates.
func (s *solver) fillGreedily(bin *openBin, candidates []candidate, next int, minShare float64) (value float64) {
	for next >= 0 {
		chosen := &candidates[next]
		// Adding a fraction of what fits bounds the iterations for small objects.
		count := max(1, bin.countFitting(chosen.entry)/8)
		bin.push(entry{chosen.item, count})
		chosen.count -= count
		value += chosen.value * float64(count)
		s.stepCount += len(candidates)

		next = -1
		bestScore := 0.0
		fitting := candidates[:0]
		for _, c := range candidates {
			if c.count == 0 || !bin.canHold(entry{c.item, 1}) {
				continue
			}
			share := minShare
			for dimension, size := range bin.binType.sizes[c.item] {
				if amount, free := float64(size), float64(bin.free[dimension]); size > 0 && amount > share*free {
					share = amount / free
				}
			}
			if c.value > bestScore*share {
				next, bestScore = len(fitting), c.value/share
			}
			fitting = append(fitting, c)
		}
		candidates = fitting
	}
	return value
}

// listCheapestColumns returns the columns that are most likely to be in the solution of a similar relaxation.
func (r *relaxation) listCheapestColumns() []*column {
	columns := slices.DeleteFunc(slices.Clone(r.columns), func(c *column) bool { return c.pattern.binType == nil })
	slices.SortStableFunc(columns, func(a, b *column) int { return cmp.Compare(r.getReducedCost(a), r.getReducedCost(b)) })
	return columns[:min(len(columns), 4*len(r.basis))]
}
