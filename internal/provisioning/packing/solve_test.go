package packing_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/gpuclaim/gpuclaim/internal/provisioning/packing"
	"github.com/gpuclaim/gpuclaim/test/benchmark/workload"
)

const maxCostRatio = 1.05

var runCount = flag.Uint64("runs", 100, "the number of seeds of each randomized test")

// solveAndValidate checks the bins against the problem, and returns the packed count of each item and the cost.
func solveAndValidate(t testing.TB, problem Problem) (counts []int, cost float64) {
	counts = make([]int, len(problem.Items))
	usage := make([]int64, len(problem.Limits))
	for _, bin := range Solve(problem) {
		require.True(t, workload.IsValidBin(problem, bin), "invalid bin %v", bin)
		require.Positive(t, slices.Max(bin.Counts), "empty bin")
		cost += problem.BinTypes[bin.Type].Cost
		for index, count := range bin.Counts {
			counts[index] += count
		}
		for index, amount := range problem.BinTypes[bin.Type].LimitUsage {
			usage[index] += amount
		}
	}
	for index, limit := range problem.Limits {
		require.LessOrEqual(t, usage[index], limit, "usage of limit %d", index)
	}
	for index, item := range problem.Items {
		require.LessOrEqual(t, counts[index], item.Count, "count of item %d", index)
	}
	return counts, cost
}

func listCounts(problem Problem) (counts []int) {
	for _, item := range problem.Items {
		counts = append(counts, item.Count)
	}
	return counts
}

func generateProblem(random *rand.Rand, shapeCount, objectCount int) Problem {
	shapes := workload.GenerateShapes(random, workload.GenerateShape, shapeCount, objectCount)
	return workload.NewProblem(shapes, workload.ListInstanceTypes())
}

func addRandomConstraints(random *rand.Rand, problem Problem) {
	for index := range problem.Items {
		item := &problem.Items[index]
		item.MaxPerBin = max(0, random.IntN(8)-4)
		if other := random.IntN(2 * len(problem.Items)); other < index {
			item.Conflicts = append(item.Conflicts, other)
			problem.Items[other].Conflicts = append(problem.Items[other].Conflicts, index)
		}
		for binType := range item.Sizes {
			if random.IntN(5) == 0 {
				item.Sizes[binType] = nil
			}
		}
	}
}

// addLimits limits the GPUs, and adds a nearly free copy of one type with a limit of its own, like a reservation.
func addLimits(random *rand.Rand, problem *Problem, maxGPUs int64) {
	problem.Limits = []int64{random.Int64N(maxGPUs), random.Int64N(3)}
	for index, binType := range problem.BinTypes {
		problem.BinTypes[index].LimitUsage = []int64{binType.Capacity[0], 0}
	}
	reserved := random.IntN(len(problem.BinTypes))
	capacity := problem.BinTypes[reserved].Capacity
	problem.BinTypes = append(problem.BinTypes, BinType{Cost: 1e-4, Capacity: capacity, LimitUsage: []int64{capacity[0], 1}})
	for index, item := range problem.Items {
		problem.Items[index].Sizes = append(item.Sizes, item.Sizes[reserved])
	}
}

func TestSolve(t *testing.T) {
	newType := func(cost float64, capacity int64, usage ...int64) BinType {
		return BinType{Cost: cost, Capacity: []int64{capacity}, LimitUsage: usage}
	}
	newItem := func(count int, size int64) Item { return Item{Count: count, Sizes: [][]int64{{size}, {size}}} }
	repeatBin := func(count, binType int, counts ...int) []Bin { return slices.Repeat([]Bin{{binType, counts}}, count) }
	for name, test := range map[string]struct {
		problem  Problem
		expected []Bin
	}{
		"nothing to pack": {Problem{}, []Bin{}},
		"an oversized item delays no other": {
			Problem{Items: []Item{newItem(1, 9), newItem(1, 1)}, BinTypes: []BinType{newType(1, 1), newType(9, 8)}}, repeatBin(1, 0, 0, 1),
		},
		"equal cost prefers small bins": {
			Problem{Items: []Item{newItem(64, 1)}, BinTypes: []BinType{newType(55.04, 8), newType(6.88, 1)}}, repeatBin(64, 1, 1),
		},
		"a cheaper large bin wins": {
			Problem{Items: []Item{newItem(64, 1)}, BinTypes: []BinType{newType(55, 8), newType(6.88, 1)}}, repeatBin(8, 0, 8),
		},
		"the first of equal types is used": {
			Problem{Items: []Item{newItem(2, 1)}, BinTypes: []BinType{newType(1, 1), newType(1, 1)}}, repeatBin(2, 0, 1),
		},
		"a limit on bins forces an expensive type": {
			Problem{Items: []Item{newItem(16, 1)}, BinTypes: []BinType{newType(1, 1, 1), newType(900, 8, 1)}, Limits: []int64{2}},
			repeatBin(2, 1, 8),
		},
		"an earlier item wins over two later ones": {
			Problem{Items: []Item{newItem(20, 2), newItem(20, 1)},
				BinTypes: []BinType{newType(1, 1, 1), newType(9, 2, 2)}, Limits: []int64{31}},
			append(repeatBin(15, 1, 1, 0), Bin{0, []int{0, 1}}),
		},
		"an exceeded limit blocks only the types that use it": {
			Problem{Items: []Item{newItem(1, 1)}, BinTypes: []BinType{newType(1, 1, 1), newType(2, 1, 0)}, Limits: []int64{-3}},
			repeatBin(1, 1, 1),
		},
		"an item of size zero needs one bin": {
			Problem{Items: []Item{newItem(500, 0)}, BinTypes: []BinType{newType(1, 0), newType(2, 1)}}, repeatBin(1, 0, 500),
		},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, test.expected, Solve(test.problem)) })
	}
}

func TestReferenceBatchesAreNearTheOptimum(t *testing.T) {
	for _, batch := range workload.ListBatches() {
		problem := workload.NewProblem(batch.Shapes, workload.ListInstanceTypes())
		counts, cost := solveAndValidate(t, problem)
		assert.Equal(t, listCounts(problem), counts, batch.Name)
		assert.LessOrEqual(t, cost/batch.OptimalCost, maxCostRatio, batch.Name)
		t.Logf("%s: %.4f of the optimum", batch.Name, cost/batch.OptimalCost)
	}
}

func TestManyItemsOfOneObjectAreNearTheOptimum(t *testing.T) {
	for _, batch := range workload.ListBatches() {
		var shapes []workload.Shape
		for _, shape := range batch.Shapes {
			count := shape.Count
			shape.Count = 1
			shapes = append(shapes, slices.Repeat([]workload.Shape{shape}, count)...)
		}
		problem := workload.NewProblem(shapes, workload.ListInstanceTypes())
		counts, cost := solveAndValidate(t, problem)
		assert.Equal(t, listCounts(problem), counts, batch.Name)
		assert.LessOrEqual(t, cost/batch.OptimalCost, maxCostRatio, batch.Name)
		t.Logf("%s: %.4f of the optimum", batch.Name, cost/batch.OptimalCost)
	}
}

func TestRandomProblemsAreNearTheOptimum(t *testing.T) {
	for name, generate := range map[string]func(*rand.Rand) Problem{
		"few objects": func(random *rand.Rand) Problem { return generateProblem(random, 1+random.IntN(10), 10) },
		"few shapes":  func(random *rand.Rand) Problem { return generateProblem(random, 2+random.IntN(5), 13+random.IntN(12)) },
		"time slices": func(random *rand.Rand) Problem {
			problem := generateProblem(random, 3, 13+random.IntN(25))
			for _, binType := range problem.BinTypes {
				binType.Capacity[0] *= 4
			}
			return problem
		},
		"constraints": func(random *rand.Rand) Problem {
			problem := generateProblem(random, 5, 5+random.IntN(15))
			addRandomConstraints(random, problem)
			return problem
		},
		"limits": func(random *rand.Rand) Problem {
			problem := generateProblem(random, 3, 3+random.IntN(6))
			addRandomConstraints(random, problem)
			addLimits(random, &problem, 40)
			return problem
		},
	} {
		t.Run(name, func(t *testing.T) {
			worstRatio := 1.0
			for seed := range *runCount {
				problem := generate(rand.New(rand.NewPCG(seed, 0)))
				expectedCounts, optimum := workload.FindOptimum(problem)
				counts, cost := solveAndValidate(t, problem)
				assert.Equal(t, expectedCounts, counts, "seed %d", seed)
				assert.LessOrEqual(t, cost, optimum*maxCostRatio, "seed %d", seed)
				if optimum > 0 {
					worstRatio = max(worstRatio, cost/optimum)
				}
			}
			t.Logf("at most %.4f of the optimum", worstRatio)
		})
	}
}

func TestLargeProblemsArePackedValidlyAndRepeatably(t *testing.T) {
	for _, shapeCount := range []int{20, 50, 150} {
		generate := func() Problem {
			random := rand.New(rand.NewPCG(uint64(shapeCount), 0))
			problem := generateProblem(random, shapeCount, 400)
			addRandomConstraints(random, problem)
			addLimits(random, &problem, 1)
			return problem
		}
		problem := generate()
		problem.Limits[0] = 1 << 40
		allCounts, _ := solveAndValidate(t, problem)

		// No object takes more than 8 GPUs of the limit, so the limit covers at least the first 50.
		problem.Limits[0] = 400
		counts, _ := solveAndValidate(t, problem)
		assert.NotEqual(t, allCounts, counts)
		for index, objectCount := 0, allCounts[0]; objectCount <= 50; objectCount += allCounts[index] {
			assert.Equal(t, allCounts[index], counts[index], "count of item %d", index)
			index++
		}
		assert.Equal(t, Solve(problem), Solve(problem))
		assert.Equal(t, generate().Items, problem.Items, "Solve modified the problem")
	}
}

func BenchmarkSolve(b *testing.B) {
	// Each type is offered in three zones, on demand and as spot.
	random := rand.New(rand.NewPCG(1, 0))
	var types []workload.InstanceType
	for _, instanceType := range workload.ListInstanceTypes() {
		for range 3 {
			spot := instanceType
			spot.Price *= 0.3 + 0.6*random.Float64()
			types = append(types, instanceType, spot)
		}
	}
	for _, size := range []struct{ objects, shapes int }{{1, 1}, {12, 12}, {50, 50}, {1000, 50}, {10000, 50}, {1000, 1000}} {
		for _, gpusPerObject := range []int64{1000, 1} {
			problem := workload.NewProblem(workload.GenerateShapes(random, workload.GenerateShape, size.shapes, size.objects), types)
			problem.Limits = []int64{gpusPerObject * int64(size.objects)}
			for index, binType := range problem.BinTypes {
				problem.BinTypes[index].LimitUsage = binType.Capacity[:1]
			}
			b.Run(fmt.Sprintf("objects=%d,shapes=%d,limit=%d", size.objects, size.shapes, problem.Limits[0]), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					Solve(problem)
				}
			})
		}
	}
}
