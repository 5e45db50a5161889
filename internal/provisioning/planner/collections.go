package planner

// filter returns the elements that keep accepts, in a new slice.
func filter[T any](elements []T, keep func(T) bool) []T {
	var kept []T
	for _, element := range elements {
		if keep(element) {
			kept = append(kept, element)
		}
	}
	return kept
}

// partition groups the elements that have equal keys, in order of first occurrence.
func partition[T any, K comparable](elements []T, getKey func(T) K) [][]T {
	var parts [][]T
	indexes := map[K]int{}
	for _, element := range elements {
		key := getKey(element)
		if _, isKnown := indexes[key]; !isKnown {
			indexes[key] = len(parts)
			parts = append(parts, nil)
		}
		parts[indexes[key]] = append(parts[indexes[key]], element)
	}
	return parts
}

// compareTrueFirst is a comparison for sorting.
func compareTrueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
