// Package packing solves vector bin packing with several bin types, for the lowest total cost.
package packing

// Problem is the input of Solve. Every size and capacity has the same number of dimensions.
type Problem struct {
	// Items are in order of precedence. If the limits do not allow all of them, the later ones stay unpacked.
	Items    []Item
	BinTypes []BinType
	// Limits bound the sum of BinType.LimitUsage over all bins.
	Limits []int64
}

// Item is Count identical objects.
type Item struct {
	Count int
	// Sizes has the item's size in a bin of each type, or nil for a type that does not accept it.
	Sizes [][]int64
	// MaxPerBin is 0 for no maximum.
	MaxPerBin int
	// Conflicts are the indexes of the other items with which it cannot share a bin. The relation is symmetric.
	Conflicts []int
}

// BinType is a kind of bin.
type BinType struct {
	// Cost is positive.
	Cost     float64
	Capacity []int64
	// LimitUsage is what one bin uses of each of Problem.Limits.
	LimitUsage []int64
}

// Bin is one bin of a solution.
type Bin struct {
	Type int
	// Counts is indexed like Problem.Items.
	Counts []int
}
