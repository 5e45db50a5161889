package packing

import (
	"cmp"
	"math"
	"slices"
)

// sizePenalty makes cost slightly superlinear, so that two bins are cheaper than one bin of twice the cost.
const sizePenalty = 1e-5

type binType struct {
	// index is that in Problem.BinTypes.
	index    int
	cost     float64
	capacity []int64
	usage    []int64
	// sizes is indexed by item, and is nil for an item that does not fit an empty bin.
	sizes [][]int64
}

// listUsefulTypes returns the types that the limits allow and that no other type dominates, cheapest first.
func listUsefulTypes(problem Problem) []*binType {
	var candidates, useful []*binType
	for index, t := range problem.BinTypes {
		usage := make([]int64, len(problem.Limits))
		copy(usage, t.LimitUsage)
		if isWithin(usage, 1, problem.Limits) {
			cost := math.Pow(t.Cost, 1+sizePenalty)
			candidates = append(candidates, &binType{index: index, cost: cost, capacity: t.Capacity, usage: usage})
		}
	}
	slices.SortStableFunc(candidates, func(a, b *binType) int { return cmp.Compare(a.cost, b.cost) })

	sizes := make([][]int64, len(problem.Items))
	for _, t := range candidates {
		acceptsAny := false
		for index, item := range problem.Items {
			sizes[index] = nil
			if size := item.Sizes[t.index]; size != nil && item.Count > 0 && isWithin(size, 1, t.capacity) {
				sizes[index] = size
				acceptsAny = true
			}
		}
		t.sizes = sizes
		if acceptsAny && !slices.ContainsFunc(useful, t.isDominatedBy) {
			t.sizes = slices.Clone(sizes)
			useful = append(useful, t)
		}
	}
	return useful
}

// isDominatedBy reports whether other, which costs no more, can replace every bin of type t.
func (t *binType) isDominatedBy(other *binType) bool {
	if !isWithin(other.usage, 1, t.usage) || !isWithin(t.capacity, 1, other.capacity) {
		return false
	}
	for item, size := range t.sizes {
		if size != nil && (other.sizes[item] == nil || !isWithin(other.sizes[item], 1, size)) {
			return false
		}
	}
	return true
}

// isWithin reports whether count times amounts is at most bounds. A zero amount is within a negative bound too.
func isWithin(amounts []int64, count int, bounds []int64) bool {
	for index, amount := range amounts {
		if amount > 0 && amount*int64(count) > bounds[index] {
			return false
		}
	}
	return true
}

// countWithin returns the greatest count, up to maxCount, for which isWithin is true.
func countWithin(amounts []int64, maxCount int, bounds []int64) int {
	for index, amount := range amounts {
		if amount > 0 {
			maxCount = int(min(int64(maxCount), max(bounds[index], 0)/amount))
		}
	}
	return maxCount
}

func addScaled(totals, amounts []int64, factor int) {
	for index, amount := range amounts {
		totals[index] += amount * int64(factor)
	}
}
