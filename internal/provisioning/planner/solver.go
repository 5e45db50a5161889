package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/packing"
)

// packedBin is one bin of a solution.
type packedBin struct {
	offer *offer
	items []*item
	// counts is indexed like items.
	counts []int
}

func (b packedBin) listPlacements() []placement {
	placements := make([]placement, len(b.items))
	for i, it := range b.items {
		placements[i] = placement{it.group, b.counts[i]}
	}
	return placements
}

// binType is an offer and the indexes of the items that may use it.
type binType struct {
	offer       *offer
	itemIndexes []int
}

// solveStage packs the items' unpacked units into the offers that isInStage accepts.
func solveStage(items []*item, isInStage func(*offer) bool) []packedBin {
	items, binTypes := listBinTypes(items, isInStage)
	if len(items) == 0 {
		return nil
	}
	dimensions := listDimensions(items, binTypes)
	binTypes = removeDuplicateBinTypes(binTypes, dimensions)
	var packed []packedBin
	for _, solved := range packing.Solve(newProblem(items, binTypes, dimensions)) {
		b := packedBin{offer: binTypes[solved.Type].offer}
		for i, count := range solved.Counts {
			if count > 0 {
				b.items = append(b.items, items[i])
				b.counts = append(b.counts, count)
			}
		}
		packed = append(packed, b)
	}
	return packed
}

// listBinTypes returns the items that have an offer in the stage, and those offers. Of each pool, an item uses only the
// first entry of spec.instanceTypeOrder that is usable.
func listBinTypes(items []*item, isInStage func(*offer) bool) ([]*item, []*binType) {
	var served []*item
	var binTypes []*binType
	byOffer := map[*offer]*binType{}
	for _, it := range filter(items, func(it *item) bool { return it.packedCount < it.count }) {
		var first *offer
		for _, o := range it.offers {
			isOutranked := first != nil && first.pool == o.pool && first.typeRank < o.typeRank
			if !isInStage(o) || isOutranked || o.usage.findExceededLimit() != nil {
				continue
			}
			if first == nil || first.pool != o.pool {
				first = o
			}
			if byOffer[o] == nil {
				byOffer[o] = &binType{offer: o}
				binTypes = append(binTypes, byOffer[o])
			}
			byOffer[o].itemIndexes = append(byOffer[o].itemIndexes, len(served))
		}
		if first != nil {
			served = append(served, it)
		}
	}
	return served, binTypes
}

func listDimensions(items []*item, binTypes []*binType) []corev1.ResourceName {
	names := sets.New[corev1.ResourceName]()
	for _, it := range items {
		names.Insert(slices.Collect(maps.Keys(it.group.shape.Requests))...)
	}
	for _, t := range binTypes {
		for _, i := range t.itemIndexes {
			if s := items[i].group.shape; s.demand != nil {
				for name := range t.offer.node.getSize(s) {
					names.Insert(name)
				}
			}
		}
	}
	return sets.List(names)
}

// removeDuplicateBinTypes keeps the cheapest of the offers that differ only in price, such as one type in several zones.
func removeDuplicateBinTypes(binTypes []*binType, dimensions []corev1.ResourceName) []*binType {
	var distinct []*binType
	for _, equal := range partition(binTypes, func(t *binType) string {
		o := t.offer
		return fmt.Sprint(o.pool.Name, o.Type.Name, o.Labels[wellknown.ReservationID], t.itemIndexes, toVector(o.node.free, dimensions))
	}) {
		distinct = append(distinct, slices.MinFunc(equal, func(a, b *binType) int { return cmp.Compare(a.offer.Price, b.offer.Price) }))
	}
	return distinct
}

func toVector(resources nodemodel.Resources, dimensions []corev1.ResourceName) []int64 {
	vector := make([]int64, len(dimensions))
	for i, name := range dimensions {
		vector[i] = max(0, resources[name])
	}
	return vector
}

func newProblem(items []*item, binTypes []*binType, dimensions []corev1.ResourceName) packing.Problem {
	var problem packing.Problem
	var unitCount int64
	plainSizes := make([][]int64, len(items))
	for i, it := range items {
		problemItem := packing.Item{
			Count: it.count - it.packedCount, Sizes: make([][]int64, len(binTypes)), MaxPerBin: it.group.getMaxPerNode(),
		}
		for j, other := range items {
			if i != j && (it.group.excludesFromNode(other.group) || other.group.excludesFromNode(it.group)) {
				problemItem.Conflicts = append(problemItem.Conflicts, j)
			}
		}
		problem.Items = append(problem.Items, problemItem)
		unitCount += int64(problemItem.Count)
		plainSizes[i] = toVector(it.group.shape.Requests, dimensions)
	}
	limits := listReachableLimits(binTypes, unitCount)
	for _, l := range limits {
		problem.Limits = append(problem.Limits, max(0, l.remaining))
	}
	for typeIndex, t := range binTypes {
		problemType := packing.BinType{Cost: t.offer.cost, Capacity: toVector(t.offer.node.free, dimensions)}
		for _, l := range limits {
			problemType.LimitUsage = append(problemType.LimitUsage, t.offer.usage[l])
		}
		problem.BinTypes = append(problem.BinTypes, problemType)
		for _, i := range t.itemIndexes {
			problem.Items[i].Sizes[typeIndex] = plainSizes[i]
			if s := items[i].group.shape; s.demand != nil {
				problem.Items[i].Sizes[typeIndex] = toVector(t.offer.node.getSize(s), dimensions)
			}
		}
	}
	return problem
}

// listReachableLimits returns the limits that unitCount bins could exceed, in a deterministic order.
func listReachableLimits(binTypes []*binType, unitCount int64) []*limit {
	var limits []*limit
	for _, t := range binTypes {
		previousCount := len(limits)
		for l, amount := range t.offer.usage {
			if amount > max(0, l.remaining)/unitCount && !slices.Contains(limits, l) {
				limits = append(limits, l)
			}
		}
		slices.SortFunc(limits[previousCount:], compareLimits)
	}
	return limits
}
