package packing

import (
	"iter"
	"slices"
)

const (
	// maxExactBlocks bounds the exact search, whose time is proportional to 3 to the power of the block count.
	maxExactBlocks = 12
	// maxExactSteps ends a search that the limits prolong.
	maxExactSteps = 1_000_000
)

// exactSearch finds the cheapest partition of a few blocks into bins. A block is a list of entries that stay
// together, and a set of blocks is a bit mask.
type exactSearch struct {
	blocks [][]entry
	limits []int64
	// options has for each set the types that hold it, cheapest first. A later one uses less of some limit.
	options [][]*binType
	// minCosts has for each set the cost of its best partition if there were no limits.
	minCosts       []float64
	path, best     []assignment
	bestCost       float64
	remainingSteps int
}

type assignment struct {
	set     int
	binType *binType
}

// packExactly packs at most maxExactBlocks objects for less than maxCost.
func (s *solver) packExactly(demand []entry, maxCost float64) ([]pattern, bool) {
	search := &exactSearch{limits: slices.Clone(s.limits), bestCost: maxCost, remainingSteps: maxExactSteps}
	for _, e := range demand {
		search.blocks = append(search.blocks, slices.Repeat([][]entry{{{e.item, 1}}}, e.count)...)
	}
	patterns, isFound := search.findPatterns(s)
	s.stepCount += maxExactSteps - search.remainingSteps
	return patterns, isFound
}

// findPatterns returns the cheapest partition that costs less than bestCost.
func (x *exactSearch) findPatterns(s *solver) (patterns []pattern, isFound bool) {
	x.listOptions(s)
	x.computeMinCosts()
	x.best = nil
	x.visitPartitions(1<<len(x.blocks)-1, 0)
	for _, a := range x.best {
		p := pattern{binType: a.binType}
		for index, block := range x.blocks {
			if a.set&(1<<index) != 0 {
				p.entries = append(p.entries, block...)
			}
		}
		patterns = append(patterns, p)
	}
	return patterns, x.best != nil
}

func (x *exactSearch) listOptions(s *solver) {
	setCount := 1 << len(x.blocks)
	x.options = slices.Grow(x.options[:0], setCount)[:setCount]
	for set := range x.options {
		x.options[set] = x.options[set][:0]
	}
	// A limit that one bin for each block cannot reach does not distinguish types.
	var tightLimits []int
	for index, limit := range x.limits {
		if slices.ContainsFunc(s.types, func(t *binType) bool { return t.usage[index]*int64(len(x.blocks)) > limit }) {
			tightLimits = append(tightLimits, index)
		}
	}
	bin := &openBin{items: s.items}
	isAsGood := func(cheaper *binType) bool {
		return !slices.ContainsFunc(tightLimits, func(index int) bool { return cheaper.usage[index] > bin.binType.usage[index] })
	}
	var visitSupersets func(set, firstBlock int)
	visitSupersets = func(set, firstBlock int) {
		entryCount := len(bin.entries)
		for index := firstBlock; index < len(x.blocks); index++ {
			if superset := set | 1<<index; bin.pushBlock(x.blocks[index]) {
				if !slices.ContainsFunc(x.options[superset], isAsGood) {
					x.options[superset] = append(x.options[superset], bin.binType)
				}
				visitSupersets(superset, index+1)
			}
			bin.truncate(entryCount)
		}
	}
	for _, t := range s.types {
		if t.cost < x.bestCost && isWithin(t.usage, 1, x.limits) {
			bin.reset(t)
			visitSupersets(0, 0)
		}
	}
}

// pushBlock adds entries until one does not fit, and reports whether all did.
func (b *openBin) pushBlock(block []entry) bool {
	for _, e := range block {
		if !b.canHold(e) {
			return false
		}
		b.push(e)
	}
	return true
}

func (x *exactSearch) computeMinCosts() {
	x.minCosts = append(x.minCosts[:0], 0)
	for set := 1; set < len(x.options); set++ {
		minCost := infinity
		for subset := range iterateFirstBins(set) {
			if options := x.options[subset]; len(options) > 0 {
				minCost = min(minCost, options[0].cost+x.minCosts[set^subset])
			}
		}
		x.minCosts = append(x.minCosts, minCost)
	}
}

// visitPartitions is a branch and bound over the blocks in set, given that x.path costs pathCost.
func (x *exactSearch) visitPartitions(set int, pathCost float64) {
	if set == 0 {
		x.best = slices.Clone(x.path)
		x.bestCost = pathCost * (1 - tolerance)
		return
	}
	for subset := range iterateFirstBins(set) {
		x.remainingSteps--
		for _, t := range x.options[subset] {
			if pathCost+t.cost+x.minCosts[set^subset] >= x.bestCost || x.remainingSteps < 0 {
				break
			}
			if isWithin(t.usage, 1, x.limits) {
				addScaled(x.limits, t.usage, -1)
				x.path = append(x.path, assignment{subset, t})
				x.visitPartitions(set^subset, pathCost+t.cost)
				x.path = x.path[:len(x.path)-1]
				addScaled(x.limits, t.usage, 1)
			}
		}
	}
}

// iterateFirstBins yields the subsets of set that contain its lowest block.
func iterateFirstBins(set int) iter.Seq[int] {
	return func(yield func(int) bool) {
		lowest := set & -set
		others := set ^ lowest
		for subset := others; yield(subset|lowest) && subset != 0; {
			subset = (subset - 1) & others
		}
	}
}
