// Package workload has batches of GPU pods, instance types with prices, and an exact solver to compare a packing with.
package workload

import (
	"bytes"
	_ "embed"
	"encoding/csv"
	"encoding/json"
	"math/rand/v2"
	"strconv"

	"github.com/gpuclaim/gpuclaim/internal/provisioning/packing"
)

var (
	//go:embed testdata/batches.json
	batchesJSON []byte
	//go:embed testdata/instance-types.csv
	instanceTypesCSV []byte
)

// Resources is a pod's requests, or a node's allocatable resources.
type Resources struct {
	GPUs      int64 `json:"gpus"`
	MilliCPU  int64 `json:"milliCPU"`
	MemoryMiB int64 `json:"memoryMiB"`
}

// Shape is Count identical pods.
type Shape struct {
	Resources
	Count int `json:"count"`
	// GPUName is empty for any GPU.
	GPUName string `json:"gpuName"`
}

// Batch is a set of pods, with the hourly cost of Karpenter v1.14's nodes for it, and of the cheapest nodes.
type Batch struct {
	Name          string  `json:"name"`
	KarpenterCost float64 `json:"karpenterCost"`
	OptimalCost   float64 `json:"optimalCost"`
	Shapes        []Shape `json:"shapes"`
}

// InstanceType has the allocatable resources and the on-demand price in us-east-1 that the costs of a Batch assume.
type InstanceType struct {
	Name, GPUName    string
	VCPUs, MemoryMiB int64
	Allocatable      Resources
	Price            float64
}

// ListBatches returns the reference batches.
func ListBatches() (batches []Batch) {
	if err := json.Unmarshal(batchesJSON, &batches); err != nil {
		panic(err)
	}
	return batches
}

// ListInstanceTypes returns the NVIDIA instance types that the reference batches may use.
func ListInstanceTypes() (types []InstanceType) {
	parseInteger := func(text string) int64 { return requireValue(strconv.ParseInt(text, 10, 64)) }
	for _, fields := range requireValue(csv.NewReader(bytes.NewReader(instanceTypesCSV)).ReadAll())[1:] {
		types = append(types, InstanceType{
			Name: fields[0], VCPUs: parseInteger(fields[1]), MemoryMiB: parseInteger(fields[2]), GPUName: fields[4],
			Allocatable: Resources{GPUs: parseInteger(fields[3]), MilliCPU: parseInteger(fields[5]), MemoryMiB: parseInteger(fields[6])},
			Price:       requireValue(strconv.ParseFloat(fields[7], 64)),
		})
	}
	return types
}

// requireValue panics on an error in the embedded data.
func requireValue[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// ShapeSource returns a random shape, without a Count.
type ShapeSource func(*rand.Rand) Shape

// GenerateShape is a ShapeSource of pods with 1 to 8 GPUs, and up to 11 CPUs and 64 GiB for each GPU.
func GenerateShape(random *rand.Rand) Shape {
	gpus := []int64{1, 1, 1, 1, 2, 2, 4, 8}[random.IntN(8)]
	cpus := 1 + random.Int64N(11*gpus)
	memoryGiB := 1 + random.Int64N(64*gpus)
	return Shape{Resources: Resources{GPUs: gpus, MilliCPU: 1000 * cpus, MemoryMiB: 1024 * memoryGiB}}
}

// GenerateShapes returns podCount pods of shapeCount distinct shapes, or of fewer shapes if the source has too few.
func GenerateShapes(random *rand.Rand, source ShapeSource, shapeCount, podCount int) (shapes []Shape) {
	isChosen := map[Shape]bool{}
	for attempt := 0; len(shapes) < shapeCount && attempt < 1000*shapeCount; attempt++ {
		if shape := source(random); !isChosen[shape] {
			isChosen[shape] = true
			shape.Count = 1
			shapes = append(shapes, shape)
		}
	}
	for range podCount - len(shapes) {
		shapes[random.IntN(len(shapes))].Count++
	}
	return shapes
}

// NewProblem returns the packing problem of the shapes, with a bin type for each instance type.
func NewProblem(shapes []Shape, types []InstanceType) (problem packing.Problem) {
	toVector := func(r Resources) []int64 { return []int64{r.GPUs, r.MilliCPU, r.MemoryMiB} }
	for _, t := range types {
		problem.BinTypes = append(problem.BinTypes, packing.BinType{Cost: t.Price, Capacity: toVector(t.Allocatable)})
	}
	for _, shape := range shapes {
		item := packing.Item{Count: shape.Count, Sizes: make([][]int64, len(types))}
		size := toVector(shape.Resources)
		for index, t := range types {
			if shape.GPUName == "" || shape.GPUName == t.GPUName {
				item.Sizes[index] = size
			}
		}
		problem.Items = append(problem.Items, item)
	}
	return problem
}
