package builders

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// NewGPUCatalog returns the 34 types of the families g4dn, g5, g6, g6e, p4d and p5 with their real hardware, smallest
// first. Each is offered in ZoneA and ZoneB, on-demand and as spot, and has a built-in price.
func NewGPUCatalog() *cloudprovider.Catalog {
	catalog := NewCatalog()
	catalog.Types = nil
	for _, row := range listGPUTypes() {
		instanceType := newInstanceType(row.name, row.vCPUs, row.memoryGiB, newNvidiaGPU(row.gpuName, row.gpuCount))
		instanceType.Accelerator.MemoryMiB = row.gpuMiB
		instanceType.Metal = strings.HasSuffix(row.name, ".metal")
		instanceType.LocalNVMeGB = row.localNVMeGB
		instanceType.PodsPerInterface = row.addressesPerInterface - 1
		instanceType.MaxPods = row.interfaceCount*instanceType.PodsPerInterface + 2
		for card := range int32(row.efaCount) {
			instanceType.EFACards = append(instanceType.EFACards, card)
		}
		catalog.Types = append(catalog.Types, instanceType)
	}
	slices.SortFunc(catalog.Types, func(a, b *cloudprovider.InstanceType) int {
		return cmp.Or(cmp.Compare(a.Accelerator.Count, b.Accelerator.Count), cmp.Compare(a.VCPUs, b.VCPUs), cmp.Compare(a.Name, b.Name))
	})
	return catalog
}

type gpuType struct {
	name             string
	vCPUs, memoryGiB int64
	gpuName          string
	gpuCount, gpuMiB int64
	// interfaceCount is that of the default network card.
	interfaceCount, addressesPerInterface, efaCount int64
	localNVMeGB                                     int64
}

func listGPUTypes() []gpuType {
	return []gpuType{
		{"g4dn.xlarge", 4, 16, "t4", 1, 16384, 3, 10, 0, 125},
		{"g4dn.2xlarge", 8, 32, "t4", 1, 16384, 3, 10, 0, 225},
		{"g4dn.4xlarge", 16, 64, "t4", 1, 16384, 3, 10, 0, 225},
		{"g4dn.8xlarge", 32, 128, "t4", 1, 16384, 4, 15, 1, 900},
		{"g4dn.12xlarge", 48, 192, "t4", 4, 16384, 8, 30, 1, 900},
		{"g4dn.16xlarge", 64, 256, "t4", 1, 16384, 4, 15, 1, 900},
		{"g4dn.metal", 96, 384, "t4", 8, 16384, 15, 50, 1, 1800},
		{"g5.xlarge", 4, 16, "a10g", 1, 22888, 4, 15, 0, 250},
		{"g5.2xlarge", 8, 32, "a10g", 1, 22888, 4, 15, 0, 450},
		{"g5.4xlarge", 16, 64, "a10g", 1, 22888, 8, 30, 0, 600},
		{"g5.8xlarge", 32, 128, "a10g", 1, 22888, 8, 30, 1, 900},
		{"g5.16xlarge", 64, 256, "a10g", 1, 22888, 8, 30, 1, 1900},
		{"g5.12xlarge", 48, 192, "a10g", 4, 22888, 15, 50, 1, 3800},
		{"g5.24xlarge", 96, 384, "a10g", 4, 22888, 15, 50, 1, 3800},
		{"g5.48xlarge", 192, 768, "a10g", 8, 22888, 7, 50, 1, 7600},
		{"g6.xlarge", 4, 16, "l4", 1, 22888, 4, 15, 0, 250},
		{"g6.2xlarge", 8, 32, "l4", 1, 22888, 4, 15, 0, 450},
		{"g6.4xlarge", 16, 64, "l4", 1, 22888, 8, 30, 0, 600},
		{"g6.8xlarge", 32, 128, "l4", 1, 22888, 8, 30, 1, 900},
		{"g6.16xlarge", 64, 256, "l4", 1, 22888, 15, 50, 1, 1880},
		{"g6.12xlarge", 48, 192, "l4", 4, 22888, 8, 30, 1, 3760},
		{"g6.24xlarge", 96, 384, "l4", 4, 22888, 15, 50, 1, 3760},
		{"g6.48xlarge", 192, 768, "l4", 8, 22888, 15, 50, 1, 7520},
		{"g6e.xlarge", 4, 32, "l40s", 1, 45776, 4, 15, 0, 250},
		{"g6e.2xlarge", 8, 64, "l40s", 1, 45776, 4, 15, 0, 450},
		{"g6e.4xlarge", 16, 128, "l40s", 1, 45776, 8, 30, 0, 600},
		{"g6e.8xlarge", 32, 256, "l40s", 1, 45776, 8, 30, 1, 900},
		{"g6e.16xlarge", 64, 512, "l40s", 1, 45776, 15, 50, 1, 1900},
		{"g6e.12xlarge", 48, 384, "l40s", 4, 45776, 10, 30, 1, 3800},
		{"g6e.24xlarge", 96, 768, "l40s", 4, 45776, 10, 50, 2, 3800},
		{"g6e.48xlarge", 192, 1536, "l40s", 8, 45776, 10, 50, 4, 7600},
		{"p4d.24xlarge", 96, 1152, "a100", 8, 40960, 15, 50, 4, 8000},
		{"p5.4xlarge", 16, 256, "h100", 1, 81920, 4, 30, 1, 3800},
		{"p5.48xlarge", 192, 2048, "h100", 8, 81920, 2, 50, 32, 30400},
	}
}
