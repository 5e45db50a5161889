package workload

import (
	"cmp"
	"math"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/provisioning/packing"
)

// FindOptimum returns the lexicographically greatest item counts that the limits allow, and their minimum cost.
// It is an exhaustive search that shares no code with packing.Solve. It supports 2 limits, and its time is quadratic in
// the product of the item counts.
func FindOptimum(problem packing.Problem) (counts []int, cost float64) {
	type state struct {
		countsIndex int
		limits      [2]int64
	}
	// A vector of counts has an index in a mixed radix, in which the first item is the most significant digit.
	vectors := [][]int{{}}
	for _, item := range problem.Items {
		var extended [][]int
		for _, vector := range vectors {
			for count := range item.Count + 1 {
				extended = append(extended, append(slices.Clone(vector), count))
			}
		}
		vectors = extended
	}
	type bin struct {
		countsIndex int
		binType     packing.BinType
	}
	var bins []bin
	for index, vector := range vectors[1:] {
		var types []packing.BinType
		for typeIndex, binType := range problem.BinTypes {
			if IsValidBin(problem, packing.Bin{Type: typeIndex, Counts: vector}) {
				types = append(types, binType)
			}
		}
		if len(problem.Limits) == 0 && len(types) > 0 {
			types = []packing.BinType{slices.MinFunc(types, compareCosts)}
		}
		for _, binType := range types {
			bins = append(bins, bin{index + 1, binType})
		}
	}

	minCosts := map[state]float64{}
	var getMinCost func(current state) float64
	getMinCost = func(current state) float64 {
		if minCost, ok := minCosts[current]; ok || current.countsIndex == 0 {
			return minCost
		}
		minCost := math.Inf(1)
		remaining := vectors[current.countsIndex]
		firstItem := slices.IndexFunc(remaining, func(count int) bool { return count > 0 })
		for _, b := range bins {
			if vectors[b.countsIndex][firstItem] == 0 || !isAtMost(vectors[b.countsIndex], remaining) {
				continue
			}
			next := state{current.countsIndex - b.countsIndex, current.limits}
			for index, usage := range b.binType.LimitUsage {
				next.limits[index] -= usage
			}
			if slices.Min(next.limits[:]) >= 0 {
				minCost = min(minCost, b.binType.Cost+getMinCost(next))
			}
		}
		minCosts[current] = minCost
		return minCost
	}
	start := state{countsIndex: len(vectors) - 1}
	copy(start.limits[:], problem.Limits)
	for math.IsInf(getMinCost(start), 1) {
		start.countsIndex--
	}
	return vectors[start.countsIndex], getMinCost(start)
}

func compareCosts(a, b packing.BinType) int { return cmp.Compare(a.Cost, b.Cost) }

func isAtMost[T cmp.Ordered](values, bounds []T) bool {
	for index, value := range values {
		if value > bounds[index] {
			return false
		}
	}
	return true
}

// IsValidBin reports whether the bin's type accepts and holds its items, and whether they may share a bin.
func IsValidBin(problem packing.Problem, bin packing.Bin) bool {
	capacity := problem.BinTypes[bin.Type].Capacity
	load := make([]int64, len(capacity))
	for index, count := range bin.Counts {
		item := problem.Items[index]
		if count == 0 {
			continue
		}
		if item.Sizes[bin.Type] == nil || item.MaxPerBin > 0 && count > item.MaxPerBin {
			return false
		}
		if slices.ContainsFunc(item.Conflicts, func(other int) bool { return bin.Counts[other] > 0 }) {
			return false
		}
		for dimension, size := range item.Sizes[bin.Type] {
			load[dimension] += size * int64(count)
		}
	}
	return isAtMost(load, capacity)
}
