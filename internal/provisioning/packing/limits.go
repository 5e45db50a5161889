package packing

import (
	"cmp"
	"slices"
)

// maxPrecedenceSteps bounds the search for the objects that the limits allow. First fit decides on the rest.
const maxPrecedenceSteps = 5_000_000

// packByPrecedence packs a demand that exceeds the limits. An object never displaces one of an earlier item.
func (s *solver) packByPrecedence(demand []entry) []pattern {
	var patterns []pattern
	// The patterns hold admitted, and undecided follows it in precedence.
	var admitted []entry
	undecided := demand
	for len(undecided) > 0 && s.stepCount < maxPrecedenceSteps {
		// Bisect for the longest prefix that fits. Once one object is rejected, the next probably is too.
		low, high := 0, countObjects(undecided)+1
		for middle := 1; low+1 < high && s.stepCount < maxPrecedenceSteps; middle = (low + high) / 2 {
			if candidate, isComplete := s.packAll(slices.Concat(admitted, takeObjects(undecided, middle))); isComplete {
				patterns, low = candidate, middle
			} else {
				high = middle
			}
		}
		prefix := takeObjects(undecided, low)
		admitted = append(admitted, prefix...)
		undecided = subtractPatterns(undecided, []pattern{{entries: prefix}})
		if low+1 == high && len(undecided) > 0 {
			undecided = undecided[1:]
		}
	}

	unpacked := subtractPatterns(demand, patterns)
	patterns = s.addFirstFit(patterns, unpacked)
	remaining := subtractPatterns(demand, patterns)
	if slices.Equal(remaining, unpacked) {
		return patterns
	}
	cheaper, isComplete := s.packAll(listPacked(demand, patterns))
	if isComplete && sumCosts(cheaper) < sumCosts(patterns) {
		return s.addFirstFit(cheaper, remaining)
	}
	return patterns
}

// takeObjects returns the first objectCount objects.
func takeObjects(demand []entry, objectCount int) (prefix []entry) {
	for _, e := range demand {
		if e.count = min(e.count, objectCount); e.count > 0 {
			prefix = append(prefix, e)
		}
		objectCount -= e.count
	}
	return prefix
}

// addFirstFit adds as much of the demand as it can, in order, to the free capacity of the bins and then to new bins.
func (s *solver) addFirstFit(patterns []pattern, demand []entry) []pattern {
	if len(demand) == 0 {
		return patterns
	}
	limits := s.getRemainingLimits(patterns)
	var bins []*openBin
	for _, p := range patterns {
		bins = append(bins, s.newOpenBin(p))
	}
	for _, e := range demand {
		for index := 0; e.count > 0; index++ {
			if index == len(bins) {
				t := s.findLeastLimitedType(e, limits)
				if t == nil {
					break
				}
				addScaled(limits, t.usage, -1)
				bins = append(bins, s.newOpenBin(pattern{binType: t}))
			}
			if count := bins[index].countFitting(e); count > 0 {
				bins[index].push(entry{e.item, count})
				e.count -= count
			}
		}
	}
	extended := make([]pattern, len(bins))
	for index, bin := range bins {
		extended[index] = bin.pattern
	}
	return extended
}

// findLeastLimitedType returns the type that takes the least share of the limits for each object of e, or nil.
func (s *solver) findLeastLimitedType(e entry, limits []int64) (best *binType) {
	bestShare, bestCost := infinity, infinity
	bin := &openBin{items: s.items}
	for _, t := range s.types {
		bin.reset(t)
		count := float64(bin.countFitting(e))
		if count == 0 || !isWithin(t.usage, 1, limits) {
			continue
		}
		share := 0.0
		for index, usage := range t.usage {
			if usage > 0 {
				share = max(share, float64(usage)/count/float64(limits[index]))
			}
		}
		if cost := t.cost / count; cmp.Or(cmp.Compare(share, bestShare), cmp.Compare(cost, bestCost)) < 0 {
			best, bestShare, bestCost = t, share, cost
		}
	}
	return best
}
