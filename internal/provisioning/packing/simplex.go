package packing

import "math"

// tolerance absorbs rounding errors.
const tolerance = 1e-9

var infinity = math.Inf(1)

// column is a variable of a linear program.
type column struct {
	cost  float64
	terms []term
	// pattern has no type for a slack variable.
	pattern pattern
}

type term struct {
	row         int
	coefficient float64
}

// linearProgram minimizes cost by the revised simplex method. Columns can be appended between calls of optimize.
type linearProgram struct {
	columns []*column
	// basis and values have the basic variable of each row.
	basis   []*column
	values  []float64
	inverse [][]float64
	duals   []float64
}

// addRow adds an equation, with a slack variable of the given cost as its basic variable. rowCount is the final count.
func (lp *linearProgram) addRow(value, slackCost float64, rowCount int) {
	row := len(lp.basis)
	slack := &column{cost: slackCost, terms: []term{{row, 1}}}
	lp.columns = append(lp.columns, slack)
	lp.basis = append(lp.basis, slack)
	lp.values = append(lp.values, value)
	lp.duals = append(lp.duals, slackCost)
	lp.inverse = append(lp.inverse, make([]float64, rowCount))
	lp.inverse[row][row] = 1
}

// optimize pivots until no column lowers the cost. A maximum pivot count ends a cycle, at a feasible solution.
func (lp *linearProgram) optimize() (stepCount int) {
	direction := make([]float64, len(lp.basis))
	for range 20 * len(lp.basis) {
		stepCount += len(lp.columns)
		var entering *column
		reducedCost := 0.0
		for _, candidate := range lp.columns {
			if cost := lp.getReducedCost(candidate); cost < reducedCost && cost < -tolerance*(1+candidate.cost) {
				entering, reducedCost = candidate, cost
			}
		}
		if entering == nil {
			break
		}
		leaving, minRatio := -1, infinity
		for row, inverse := range lp.inverse {
			direction[row] = 0
			for _, t := range entering.terms {
				direction[row] += inverse[t.row] * t.coefficient
			}
			// The offset makes the largest pivot win a degenerate tie, which is numerically stable.
			if ratio := (lp.values[row] + tolerance) / direction[row]; direction[row] > 100*tolerance && ratio < minRatio {
				leaving, minRatio = row, ratio
			}
		}
		if leaving < 0 {
			break
		}
		lp.pivot(leaving, direction, reducedCost)
		lp.basis[leaving] = entering
	}
	return stepCount
}

func (lp *linearProgram) getReducedCost(c *column) float64 {
	cost := c.cost
	for _, t := range c.terms {
		cost -= lp.duals[t.row] * t.coefficient
	}
	return cost
}

func (lp *linearProgram) pivot(leaving int, direction []float64, reducedCost float64) {
	pivotRow := lp.inverse[leaving]
	for index := range pivotRow {
		pivotRow[index] /= direction[leaving]
		lp.duals[index] += reducedCost * pivotRow[index]
	}
	lp.values[leaving] /= direction[leaving]
	for row, factor := range direction {
		if row == leaving || factor == 0 {
			continue
		}
		lp.values[row] = max(0, lp.values[row]-factor*lp.values[leaving])
		inverse := lp.inverse[row]
		for index, value := range pivotRow {
			inverse[index] -= factor * value
		}
	}
}
