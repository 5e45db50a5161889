package workload

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFindOptimumReproducesTheReferenceCosts(t *testing.T) {
	for _, batch := range ListBatches() {
		if len(batch.Shapes) == 1 {
			_, cost := FindOptimum(NewProblem(batch.Shapes, ListInstanceTypes()))
			assert.InDelta(t, batch.OptimalCost, cost, 1e-6, batch.Name)
		}
	}
}

func TestReadTraceKeepsGPUPodsThatFit(t *testing.T) {
	source, err := ReadTrace(strings.NewReader("\ufeffmemory_mib,name,num_gpu,cpu_milli\n1024,a,2,500\n1024,b,0,500\n1024,c,9,500\n"))
	require.NoError(t, err)
	assert.Equal(t, []Shape{{Resources: Resources{GPUs: 2, MilliCPU: 500, MemoryMiB: 1024}, Count: 7}},
		GenerateShapes(rand.New(rand.NewPCG(1, 1)), source, 3, 7))
}

func TestReadTraceRejectsInvalidFiles(t *testing.T) {
	const header = "cpu_milli,memory_mib,num_gpu\n"
	for name, test := range map[string]struct{ content, expected string }{
		"empty":          {"", "the file is empty"},
		"missing column": {"cpu_milli,num_gpu\n1,1\n", `no column "memory_mib"`},
		"short row":      {header + "1,1\n", "line 2: wrong number of fields"},
		"not a number":   {header + "1,1,1\n1,2Gi,1\n", `line 3: memory_mib="2Gi" is not a nonnegative integer`},
		"negative":       {header + "-1,1,1\n", `line 2: cpu_milli="-1"`},
		"no GPU pod":     {header + "1,1,0\n", "no row has num_gpu > 0"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := ReadTrace(strings.NewReader(test.content))
			assert.ErrorContains(t, err, test.expected)
		})
	}
}
