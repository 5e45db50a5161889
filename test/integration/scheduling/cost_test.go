package scheduling_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/planner"
	"github.com/gpuclaim/gpuclaim/test/benchmark/workload"
)

func assertCostNearOptimum(t *testing.T, shapes []workload.Shape, optimum float64) {
	pods := workload.NewPods(shapes)
	result := planner.Plan(workload.NewSnapshot(pods), &nodemodel.Observations{})
	require.Len(t, result.Pods, len(pods))
	cost, err := workload.GetPlanCost(result)
	require.NoError(t, err)
	assert.LessOrEqual(t, cost, 1.05*optimum)
	assert.GreaterOrEqual(t, cost, optimum-1e-6, "the optimum is wrong")
}

func TestPlansOfReferenceBatchesAreNearTheOptimum(t *testing.T) {
	for _, batch := range workload.ListBatches() {
		t.Run(batch.Name, func(t *testing.T) { assertCostNearOptimum(t, batch.Shapes, batch.OptimalCost) })
	}
}

func TestPlansOfRandomBatchesAreNearTheOptimum(t *testing.T) {
	runSeeds(t, *runCount*10, func(t *testing.T, random *rand.Rand) {
		shapes := workload.GenerateShapes(random, workload.GenerateShape, 1+random.IntN(6), random.IntN(20))
		for index := range shapes {
			shapes[index].GPUName = choose(random, "", "", "", "l4", "a10g", "l40s")
		}
		_, optimum := workload.FindOptimum(workload.NewProblem(shapes, workload.ListInstanceTypes()))
		assertCostNearOptimum(t, shapes, optimum)
	})
}
