package packing

import (
	"cmp"
	"math/rand/v2"
	"slices"
)

// solver has a problem without its redundant bin types.
type solver struct {
	items []Item
	// types is sorted by cost.
	types  []*binType
	limits []int64
	// stepCount measures the work done so far, in place of a clock.
	stepCount int
	// random has a constant seed.
	random *rand.Rand
}

// Solve returns bins for as many items as the limits allow, at a total cost near the minimum. Among equal costs it
// prefers several cheap bins to one expensive bin. An item that fits no type stays unpacked.
// Equal problems give equal results, and the problem is not modified.
func Solve(problem Problem) []Bin {
	s := &solver{items: slices.Clone(problem.Items), limits: problem.Limits, random: rand.New(rand.NewPCG(1, 1))}
	for index := range s.items {
		s.items[index].Conflicts = slices.Sorted(slices.Values(s.items[index].Conflicts))
	}
	s.types = listUsefulTypes(problem)

	var demand []entry
	for index, item := range s.items {
		if item.Count > 0 && slices.ContainsFunc(s.types, func(t *binType) bool { return t.sizes[index] != nil }) {
			demand = append(demand, entry{item: index, count: item.Count})
		}
	}
	patterns, isComplete := s.packAll(demand)
	if !isComplete {
		patterns = s.packByPrecedence(demand)
	}
	patterns = s.improvePatterns(patterns, listPacked(demand, patterns))

	bins := make([]Bin, len(patterns))
	for index, p := range patterns {
		bins[index] = Bin{Type: p.binType.index, Counts: make([]int, len(s.items))}
		for _, e := range p.entries {
			bins[index].Counts[e.item] += e.count
		}
	}
	slices.SortFunc(bins, func(a, b Bin) int { return cmp.Or(slices.Compare(b.Counts, a.Counts), a.Type-b.Type) })
	return bins
}

// packAll packs the whole demand within the limits, or reports that it found no way to.
func (s *solver) packAll(demand []entry) (patterns []pattern, isComplete bool) {
	// The simplex method is cubic in the number of items, so they are divided into groups. Every group samples the
	// whole list, because similar items are often adjacent, and different ones fill a bin better.
	groups := make([][]entry, countGroups(len(demand)))
	for index, e := range demand {
		groups[index%len(groups)] = append(groups[index%len(groups)], e)
	}
	for _, group := range groups {
		rounded, isFeasible := s.solveRelaxation(group, s.getRemainingLimits(patterns)).roundBins(0)
		if !isFeasible && len(groups) == 1 && len(rounded) == 0 && countObjects(demand) > maxExactBlocks {
			return nil, false
		}
		patterns = append(patterns, rounded...)
	}
	for _, start := range [][]pattern{patterns, nil} {
		patterns = s.addFirstFit(start, subtractPatterns(demand, start))
		if len(subtractPatterns(demand, patterns)) == 0 {
			return patterns, true
		}
	}
	if countObjects(demand) > maxExactBlocks {
		return nil, false
	}
	return s.packExactly(demand, infinity)
}

func countGroups(itemCount int) int {
	const maxGroupSize = 64
	return (itemCount + maxGroupSize - 1) / maxGroupSize
}

func (s *solver) getRemainingLimits(patterns []pattern) []int64 {
	remaining := slices.Clone(s.limits)
	for _, p := range patterns {
		addScaled(remaining, p.binType.usage, -1)
	}
	return remaining
}
