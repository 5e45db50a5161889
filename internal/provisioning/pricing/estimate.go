package pricing

import (
	"cmp"
	"math"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

const (
	// estimateMargin makes a type with a known price preferable to an equal one without.
	estimateMargin = 1.1
	// The approximate hourly prices of a host's resources, in USD. They order the sizes of an unknown family.
	pricePerVCPU      = 0.03
	pricePerMemoryGiB = 0.004
)

// listedType is an instance type in the built-in table.
type listedType struct {
	manufacturer, accelerator string
	// acceleratorMiB is the memory of one accelerator, or 0 if it is unknown.
	acceleratorCount, acceleratorMiB int64
	vCPUs, memoryMiB                 int64
	price                            float64
}

// estimatePrice returns a positive price in USD for a type that listedTypes lacks, and errs on the high side. It scales
// a type of the same family, or else one with the same accelerator. An unknown accelerator is priced as the most
// expensive one of its manufacturer, or else of all.
func estimatePrice(instanceType *cloudprovider.InstanceType, listedTypes map[string]listedType) float64 {
	byFamily, byAccelerator := math.Inf(1), math.Inf(1)
	var highestOfManufacturer, highestOfAll float64
	for name, listed := range listedTypes {
		if family, _, _ := strings.Cut(name, "."); family == instanceType.Family() {
			byFamily = min(byFamily, listed.scalePrice(instanceType))
		}
		if listed.accelerator == instanceType.Accelerator.Name {
			byAccelerator = min(byAccelerator, listed.scalePrice(instanceType))
		}
		pricePerAccelerator := listed.price / float64(listed.acceleratorCount)
		highestOfAll = max(highestOfAll, pricePerAccelerator)
		if listed.manufacturer == instanceType.Accelerator.Manufacturer {
			highestOfManufacturer = max(highestOfManufacturer, pricePerAccelerator)
		}
	}
	for _, price := range []float64{byFamily, byAccelerator} {
		if price > 0 && !math.IsInf(price, 1) {
			return estimateMargin * price
		}
	}
	hostPrice := pricePerVCPU*float64(instanceType.VCPUs) + pricePerMemoryGiB*float64(instanceType.MemoryMiB)/1024
	return hostPrice + cmp.Or(highestOfManufacturer, highestOfAll)*float64(max(1, instanceType.Accelerator.Count))
}

// scalePrice returns the price of the smallest multiple of l that has every resource of instanceType.
func (l listedType) scalePrice(instanceType *cloudprovider.InstanceType) float64 {
	accelerator := instanceType.Accelerator
	countRatio := float64(accelerator.Count) / float64(l.acceleratorCount)
	ratio := max(countRatio, float64(instanceType.VCPUs)/float64(l.vCPUs), float64(instanceType.MemoryMiB)/float64(l.memoryMiB))
	if l.acceleratorMiB > 0 {
		ratio = max(ratio, countRatio*float64(accelerator.MemoryMiB)/float64(l.acceleratorMiB))
	}
	return ratio * l.price
}
