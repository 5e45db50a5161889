package packing

import (
	"math/rand/v2"
	"slices"
)

const (
	// A move repacks up to maxMoveBins bins, divided into moveBlockCount blocks.
	maxMoveBins    = 4
	moveBlockCount = 8
	maxMoveSteps   = 5000
	movesPerBin    = 100
	movesPerGroup  = 400

	// Rounding is restarted while the cost exceeds acceptedCostRatio times that of the relaxation.
	acceptedCostRatio = 1.02
	maxRestarts       = 12
	maxRestartSteps   = 3_000_000
	movesPerRestart   = 50
)

// improvePatterns returns bins that hold the same objects, within the limits, at no higher cost.
func (s *solver) improvePatterns(patterns []pattern, demand []entry) []pattern {
	if len(demand) == 0 {
		return nil
	}
	if countObjects(demand) <= maxExactBlocks {
		if cheaper, isFound := s.packExactly(demand, sumCosts(patterns)*(1-tolerance)); isFound {
			return cheaper
		}
		return patterns
	}
	groupCount := countGroups(len(demand))
	best := s.searchLocally(patterns, min(movesPerBin*len(patterns), movesPerGroup*groupCount))
	if groupCount > 1 {
		return best
	}

	// With few bins, one badly rounded bin is a large share of the cost, and can be too large for a move to replace.
	maxStepCount := s.stepCount + maxRestartSteps
	r := s.solveRelaxation(demand, s.limits)
	for restart := 0; restart < maxRestarts && s.stepCount < maxStepCount && sumCosts(best) > acceptedCostRatio*r.getCost(); restart++ {
		candidate, isFeasible := r.roundBins(1 + restart%3)
		if !isFeasible {
			continue
		}
		if candidate = s.searchLocally(candidate, movesPerRestart); sumCosts(candidate) < sumCosts(best) {
			best = candidate
		}
	}
	return best
}

// searchLocally repeatedly replaces a few random bins with the cheapest bins for their objects.
func (s *solver) searchLocally(patterns []pattern, moveCount int) []pattern {
	random := s.random
	search := &exactSearch{limits: s.getRemainingLimits(patterns)}
	for range moveCount {
		keptCount := max(0, len(patterns)-2-random.IntN(maxMoveBins-1))
		for last := len(patterns) - 1; last >= keptCount; last-- {
			index := random.IntN(last + 1)
			patterns[index], patterns[last] = patterns[last], patterns[index]
		}
		removed := patterns[keptCount:]
		for _, p := range removed {
			addScaled(search.limits, p.binType.usage, 1)
		}
		search.blocks = divideIntoBlocks(removed, random)
		// A move at equal cost is accepted, because it may enable a cheaper one.
		search.bestCost = sumCosts(removed) * (1 + tolerance)
		search.remainingSteps = maxMoveSteps
		if replacements, isFound := search.findPatterns(s); isFound {
			patterns = append(patterns[:keptCount], replacements...)
		}
		for _, p := range patterns[keptCount:] {
			addScaled(search.limits, p.binType.usage, -1)
		}
	}
	return patterns
}

// divideIntoBlocks starts with one block for each bin, and splits random objects off into blocks of their own.
func divideIntoBlocks(patterns []pattern, random *rand.Rand) [][]entry {
	var blocks [][]entry
	for _, p := range patterns {
		blocks = append(blocks, slices.Clone(p.entries))
	}
	for attempt := 0; attempt < 4*moveBlockCount && len(blocks) < moveBlockCount; attempt++ {
		source := random.IntN(len(patterns))
		if countObjects(blocks[source]) == 1 {
			continue
		}
		index := random.IntN(len(blocks[source]))
		e := &blocks[source][index]
		blocks = append(blocks, []entry{{e.item, 1}})
		e.count--
		if e.count == 0 {
			blocks[source] = slices.Delete(blocks[source], index, index+1)
		}
	}
	random.Shuffle(len(blocks), func(i, j int) { blocks[i], blocks[j] = blocks[j], blocks[i] })
	return blocks
}
