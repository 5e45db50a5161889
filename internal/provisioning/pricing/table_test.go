package pricing

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

type (
	byType = map[string]float64
	byZone = map[string]map[string]float64
)

func newListedType(name string) *cloudprovider.InstanceType {
	listed := builtInPrices[name]
	return &cloudprovider.InstanceType{
		Name: name, VCPUs: listed.vCPUs, MemoryMiB: listed.memoryMiB, Accelerator: cloudprovider.Accelerator{
			Manufacturer: listed.manufacturer, Name: listed.accelerator, Count: listed.acceleratorCount, MemoryMiB: listed.acceleratorMiB,
		},
	}
}

func TestPriceComesFromTheBestSource(t *testing.T) {
	const name, zone, otherZone = "g5.xlarge", builders.ZoneA, builders.ZoneB
	const onDemand, spot = cloudprovider.OnDemand, cloudprovider.Spot
	builtIn := builtInPrices[name].price
	scaleOthers := func(factor float64) byType {
		return byType{
			"g6.xlarge": factor * builtInPrices["g6.xlarge"].price, "g4dn.xlarge": factor * builtInPrices["g4dn.xlarge"].price,
			"p5.48xlarge": 9999, // An outlier does not move the median.
		}
	}
	for description, test := range map[string]struct {
		prices           Prices
		capacityType     cloudprovider.CapacityType
		expected         float64
		expectedKnown    bool
		expectedCurrency string
	}{
		"built-in":                  {Prices{}, onDemand, builtIn, true, "USD"},
		"regional":                  {Prices{OnDemand: byType{name: 3}}, onDemand, 3, true, "USD"},
		"zero is no price":          {Prices{OnDemand: byType{name: 0}}, onDemand, builtIn, true, "USD"},
		"scaled to the region":      {Prices{OnDemand: scaleOthers(1.4)}, onDemand, 1.4 * builtIn, false, "USD"},
		"scaled to the currency":    {Prices{Currency: "CNY", OnDemand: scaleOthers(9.5)}, onDemand, 9.5 * builtIn, false, "CNY"},
		"spot in the zone":          {Prices{Spot: byZone{name: {zone: 0.3, otherZone: 0.4}}}, spot, 0.3, true, "USD"},
		"highest of other zones":    {Prices{Spot: byZone{name: {"c": 0.3, otherZone: 0.4, zone: -1}}}, spot, 0.4, false, "USD"},
		"no spot price":             {Prices{OnDemand: byType{name: 2}}, spot, 1.9, false, "USD"},
		"on-demand is above spot":   {Prices{Spot: byZone{name: {otherZone: 19}}}, onDemand, 20, false, "USD"},
		"no exchange rate is known": {Prices{Currency: "CNY", Spot: byZone{name: {zone: 3}}}, spot, 0.95 * builtIn, false, "USD"},
	} {
		table := NewTable(test.prices)
		actual, isKnown := table.GetPrice(newListedType(name), zone, test.capacityType)
		assert.InDelta(t, test.expected, actual, 1e-9, description)
		assert.Equal(t, test.expectedKnown, isKnown, description)
		assert.Equal(t, test.expectedCurrency, table.Currency(), description)
	}
}

func TestNilTableHasABuiltInPriceForEveryTypeOfTheGPUCatalog(t *testing.T) {
	var table *Table
	assert.True(t, table.IsBuiltIn())
	for _, instanceType := range builders.NewGPUCatalog().Types {
		price, isKnown := table.GetPrice(instanceType, builders.ZoneA, cloudprovider.OnDemand)
		assert.True(t, isKnown, instanceType.Name)
		assert.Positive(t, price, instanceType.Name)
	}
}

func TestEstimateOfAnOmittedTypeIsNearOrAboveItsPrice(t *testing.T) {
	for _, instanceType := range builders.NewGPUCatalog().Types {
		others := maps.Clone(builtInPrices)
		delete(others, instanceType.Name)
		ratio := estimatePrice(instanceType, others) / builtInPrices[instanceType.Name].price
		assert.GreaterOrEqual(t, ratio, 1.0, instanceType.Name)
		assert.Less(t, ratio, 2.0, instanceType.Name)
	}
}

func TestUnknownTypeIsEstimatedFromItsNearestRelative(t *testing.T) {
	listed := map[string]listedType{
		"g6.xlarge":   {"nvidia", "l4", 1, 24000, 4, 16384, 1},
		"g6f.large":   {"nvidia", "l4", 1, 3000, 2, 8192, 0.2},
		"p5.48xlarge": {"nvidia", "h100", 8, 80000, 192, 2097152, 56},
		"inf2.xlarge": {"aws", "inferentia2", 1, 0, 4, 16384, 0.75},
	}
	const hostPrice = 8*0.03 + 32*0.004
	for _, test := range []struct {
		name        string
		accelerator cloudprovider.Accelerator
		expected    float64
	}{
		{"g6.2xlarge", cloudprovider.Accelerator{Name: "l4", Count: 1, MemoryMiB: 24000}, 1.1 * 2},
		{"gx6.2xlarge", cloudprovider.Accelerator{Name: "l4", Count: 1, MemoryMiB: 24000}, 1.1 * 8 * 0.2},
		{"p5x.2xlarge", cloudprovider.Accelerator{Name: "h100", Count: 2, MemoryMiB: 80000}, 1.1 * 14},
		{"g9.2xlarge", cloudprovider.Accelerator{Manufacturer: "nvidia", Name: "new", Count: 2}, 2*7 + hostPrice},
		{"trn9.2xlarge", cloudprovider.Accelerator{Manufacturer: "aws", Name: "new", Count: 1}, 0.75 + hostPrice},
		{"dl9.2xlarge", cloudprovider.Accelerator{Manufacturer: "new", Name: "new", Count: 1}, 7 + hostPrice},
	} {
		instanceType := &cloudprovider.InstanceType{Name: test.name, VCPUs: 8, MemoryMiB: 32768, Accelerator: test.accelerator}
		assert.InDelta(t, test.expected, estimatePrice(instanceType, listed), 1e-9, test.name)
	}
	assert.Positive(t, estimatePrice(&cloudprovider.InstanceType{Name: "g6.empty"}, listed))
}

func TestEstimateIsInTheRegionsCurrency(t *testing.T) {
	unknown := newListedType("g5.xlarge")
	unknown.Name = "g5.new"
	inUSD, _ := new(Table).GetPrice(unknown, builders.ZoneA, cloudprovider.OnDemand)
	table := NewTable(Prices{Currency: "CNY", OnDemand: byType{"g5.xlarge": 10 * builtInPrices["g5.xlarge"].price}})

	actual, isKnown := table.GetPrice(unknown, builders.ZoneA, cloudprovider.OnDemand)

	assert.InDelta(t, 10*inUSD, actual, 1e-9)
	assert.False(t, isKnown)
	assert.False(t, table.IsBuiltIn())
}
