package benchmark

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/planner"
	"github.com/gpuclaim/gpuclaim/test/benchmark/workload"
)

// These experiments call the planner in this process.

const (
	seededBatchCount = 200
	planSampleCount  = 5
)

func (s *session) planBatch(shapes []workload.Shape) (cost float64, nodeCount int) {
	result := planner.Plan(workload.NewSnapshot(workload.NewPods(shapes)), &nodemodel.Observations{})
	cost, err := workload.GetPlanCost(result)
	require.NoError(s, err)
	return cost, len(result.NewClaims)
}

func measureReferenceBatches(s *session) {
	for _, batch := range workload.ListBatches() {
		cost, nodeCount := s.planBatch(batch.Shapes)
		s.recordValue("packing/"+batch.Name, cost/batch.OptimalCost, "%s an hour; nodes: %d", formatDollars(cost), nodeCount)
	}
}

func measureSeededBatches(s *session) {
	var ratios []float64
	for seed := range uint64(seededBatchCount) {
		require.NoError(s, s.ctx.Err())
		// The exact search takes too long for larger batches.
		random := rand.New(rand.NewPCG(seed, 1))
		shapes := workload.GenerateShapes(random, s.shapeSource, 2+random.IntN(6), 2+random.IntN(23))
		_, optimum := workload.FindOptimum(workload.NewProblem(shapes, workload.ListInstanceTypes()))
		cost, _ := s.planBatch(shapes)
		ratios = append(ratios, cost/optimum)
	}
	worstRatio := slices.Max(ratios)
	optimalCount := len(slices.DeleteFunc(ratios, func(ratio float64) bool { return ratio > 1+1e-9 }))
	s.recordValue("packing/seeded", worstRatio, "%d of them are optimal", optimalCount)
}

func (s *session) generateShapes(shapeCount, podCount int) []workload.Shape {
	return workload.GenerateShapes(rand.New(rand.NewPCG(1, 1)), s.shapeSource, shapeCount, podCount)
}

func measurePlanning(s *session) {
	for _, size := range []struct {
		rowID                string
		shapeCount, podCount int
	}{{"plan/time", 50, 1000}, {"plan/pods", 50, 10000}, {"plan/shapes", 1000, 1000}} {
		if !s.isRowSelected("^" + size.rowID + "$") {
			continue
		}
		shapes := s.generateShapes(size.shapeCount, size.podCount)
		snapshot := workload.NewSnapshot(workload.NewPods(shapes))
		var durations []float64
		var result *provisioning.Result
		var before, after runtime.MemStats
		for range planSampleCount {
			runtime.GC()
			runtime.ReadMemStats(&before)
			startTime := time.Now()
			result = planner.Plan(snapshot, &nodemodel.Observations{})
			durations = append(durations, toMilliseconds(time.Since(startTime)))
			runtime.ReadMemStats(&after)
		}
		// A pass creates at most 1,000 claims, and postpones the other pods.
		if _, err := workload.GetPlanCost(result); err != nil {
			require.Equal(s, 1000, len(result.NewClaims), "number of claims, given that %v", err)
		}
		allocatedMiB := toMebibytes(int64(after.TotalAlloc - before.TotalAlloc))
		s.recordMedian(size.rowID, durations, "%d shapes; %d claims; allocates %s MiB in all",
			len(shapes), len(result.NewClaims), formatNumber(allocatedMiB))
	}
}
