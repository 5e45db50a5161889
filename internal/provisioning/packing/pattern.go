package packing

import "slices"

// entry is count objects of one item.
type entry struct{ item, count int }

// pattern is the content of one bin. An item may have several entries. Patterns share entries, so none is modified.
type pattern struct {
	binType *binType
	entries []entry
}

// openBin is a bin that is being filled.
type openBin struct {
	pattern
	items []Item
	free  []int64
}

func (s *solver) newOpenBin(p pattern) *openBin {
	bin := &openBin{items: s.items}
	bin.reset(p.binType)
	for _, e := range p.entries {
		bin.push(e)
	}
	return bin
}

func (b *openBin) reset(t *binType) {
	b.binType = t
	b.entries = b.entries[:0]
	b.free = append(b.free[:0], t.capacity...)
}

func (b *openBin) push(e entry) {
	b.entries = append(b.entries, e)
	addScaled(b.free, b.binType.sizes[e.item], -e.count)
}

// truncate keeps the first entryCount entries.
func (b *openBin) truncate(entryCount int) {
	for _, e := range b.entries[entryCount:] {
		addScaled(b.free, b.binType.sizes[e.item], e.count)
	}
	b.entries = b.entries[:entryCount]
}

func (b *openBin) copyPattern() pattern {
	return pattern{binType: b.binType, entries: slices.Clone(b.entries)}
}

func (b *openBin) canHold(e entry) bool {
	size := b.binType.sizes[e.item]
	if size == nil || !isWithin(size, e.count, b.free) {
		return false
	}
	item := &b.items[e.item]
	if item.MaxPerBin == 0 && len(item.Conflicts) == 0 {
		return true
	}
	count := e.count
	for _, other := range b.entries {
		if other.item == e.item {
			count += other.count
		} else if _, isConflict := slices.BinarySearch(item.Conflicts, other.item); isConflict {
			return false
		}
	}
	return item.MaxPerBin == 0 || count <= item.MaxPerBin
}

// countFitting returns how many objects of e the bin has room for.
func (b *openBin) countFitting(e entry) int {
	if !b.canHold(entry{item: e.item, count: 1}) {
		return 0
	}
	count := countWithin(b.binType.sizes[e.item], e.count, b.free)
	if maxPerBin := b.items[e.item].MaxPerBin; maxPerBin > 0 {
		count = min(count, maxPerBin-countItem(b.entries, e.item))
	}
	return count
}

func countItem(entries []entry, item int) (count int) {
	for _, e := range entries {
		if e.item == item {
			count += e.count
		}
	}
	return count
}

func countObjects(entries []entry) (count int) {
	for _, e := range entries {
		count += e.count
	}
	return count
}

func sumCosts(patterns []pattern) (cost float64) {
	for _, p := range patterns {
		cost += p.binType.cost
	}
	return cost
}

// subtractPatterns returns the part of demand that the patterns do not hold.
func subtractPatterns(demand []entry, patterns []pattern) []entry {
	packedCounts := map[int]int{}
	for _, p := range patterns {
		for _, e := range p.entries {
			packedCounts[e.item] += e.count
		}
	}
	var remaining []entry
	for _, e := range demand {
		if count := e.count - packedCounts[e.item]; count > 0 {
			remaining = append(remaining, entry{item: e.item, count: count})
		}
	}
	return remaining
}

// listPacked returns the part of demand that the patterns hold.
func listPacked(demand []entry, patterns []pattern) []entry {
	return subtractPatterns(demand, []pattern{{entries: subtractPatterns(demand, patterns)}})
}
