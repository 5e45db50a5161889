package packing

import "slices"

const (
	// Rounds of column generation, for the first relaxation and for each later one.
	firstRoundCount = 20
	laterRoundCount = 2
	// unpackedCost is the cost of leaving an object out, relative to the most expensive bin.
	unpackedCost = 100
)

// relaxation is the problem with fractional bin counts. It has a row for each entry of demand, then one for each limit.
type relaxation struct {
	linearProgram
	*solver
	demand          []entry
	rowsByItem      map[int]int
	remainingLimits []int64
}

func (s *solver) solveRelaxation(demand []entry, limits []int64) *relaxation {
	r := s.newRelaxation(demand, limits)
	r.generateColumns(firstRoundCount)
	return r
}

// getCost estimates a lower bound of the cost of the demand.
func (r *relaxation) getCost() (cost float64) {
	for row, c := range r.basis {
		if c.pattern.binType != nil {
			cost += c.pattern.binType.cost * r.values[row]
		}
	}
	return cost
}

// roundBins alternately commits to some bins of the solution and solves for what remains. The first randomBinCount bins
// are chosen at random. If what remains exceeds the limits, it returns the bins so far and false.
func (r *relaxation) roundBins(randomBinCount int) (patterns []pattern, isFeasible bool) {
	for current := r; !current.hasUnpackedObjects(); {
		committed, limits := current.commitBins(len(patterns) < randomBinCount)
		patterns = append(patterns, committed...)
		demand := subtractPatterns(current.demand, committed)
		if len(demand) == 0 || len(committed) == 0 {
			return patterns, len(demand) == 0
		}
		inherited := current.listCheapestColumns()
		current = r.newRelaxation(demand, limits)
		for _, c := range inherited {
			current.addPattern(c.pattern)
		}
		current.generateColumns(laterRoundCount)
		if current.hasUnpackedObjects() {
			current.generateColumns(firstRoundCount)
		}
	}
	return patterns, false
}

func (s *solver) newRelaxation(demand []entry, limits []int64) *relaxation {
	r := &relaxation{solver: s, demand: demand, rowsByItem: map[int]int{}, remainingLimits: limits}
	rowCount := len(demand) + len(limits)
	for row, e := range demand {
		r.rowsByItem[e.item] = row
		r.addRow(float64(e.count), unpackedCost, rowCount)
		// Allowing a surplus keeps the dual values nonnegative.
		r.columns = append(r.columns, &column{terms: []term{{row, -1}}})
	}
	for range limits {
		r.addRow(1, 0, rowCount)
	}
	return r
}

// clipPattern removes the objects that exceed the demand, and merges the entries of each item.
func (r *relaxation) clipPattern(p pattern, demand []entry) pattern {
	clipped := pattern{binType: p.binType, entries: make([]entry, 0, len(p.entries))}
	for _, e := range p.entries {
		if row, ok := r.rowsByItem[e.item]; ok && demand[row].count > 0 && countItem(clipped.entries, e.item) == 0 {
			clipped.entries = append(clipped.entries, entry{e.item, min(countItem(p.entries, e.item), demand[row].count)})
		}
	}
	return clipped
}

func (r *relaxation) addPattern(p pattern) {
	if p.binType == nil || !isWithin(p.binType.usage, 1, r.remainingLimits) {
		return
	}
	c := r.newColumn(p.binType)
	c.pattern = r.clipPattern(p, r.demand)
	c.terms = slices.Grow(c.terms, len(c.pattern.entries))
	for _, e := range c.pattern.entries {
		c.terms = append(c.terms, term{r.rowsByItem[e.item], float64(e.count)})
	}
	if len(c.pattern.entries) > 0 {
		r.columns = append(r.columns, c)
	}
}

// newColumn returns the column of an empty bin. Costs and limits are scaled to at most 1.
func (r *relaxation) newColumn(t *binType) *column {
	c := &column{cost: t.cost / r.types[len(r.types)-1].cost}
	for index, usage := range t.usage {
		if usage > 0 {
			c.terms = append(c.terms, term{len(r.demand) + index, float64(usage) / float64(r.remainingLimits[index])})
		}
	}
	return c
}

func (r *relaxation) hasUnpackedObjects() bool {
	for row, c := range r.basis {
		if c.cost == unpackedCost && r.values[row] > 1e-4 {
			return true
		}
	}
	return false
}

// commitBins returns the whole bins of the solution, or else its largest fraction of one, and the limits that they leave.
func (r *relaxation) commitBins(isRandom bool) (patterns []pattern, limits []int64) {
	demand := slices.Clone(r.demand)
	limits = slices.Clone(r.remainingLimits)
	commit := func(p pattern) {
		p = r.clipPattern(p, demand)
		if len(p.entries) == 0 || !isWithin(p.binType.usage, 1, limits) {
			return
		}
		patterns = append(patterns, p)
		addScaled(limits, p.binType.usage, -1)
		for _, e := range p.entries {
			demand[r.rowsByItem[e.item]].count -= e.count
		}
	}
	var largest pattern
	largestValue := 0.0
	for row, c := range r.basis {
		value := r.values[row]
		if c.pattern.binType == nil {
			continue
		}
		if isRandom {
			value = r.random.Float64()
		}
		for range int(value + 1e-6) {
			commit(c.pattern)
		}
		if value > largestValue {
			largest, largestValue = c.pattern, value
		}
	}
	if len(patterns) == 0 {
		commit(largest)
	}
	return patterns, limits
}
