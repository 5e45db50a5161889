// Package pricing gives the hourly price of each offering.
package pricing

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

const (
	builtInCurrency = "USD"
	// unknownSpotRatio is the fraction of the on-demand price that a type without any spot price is assumed to cost.
	// It is cheaper than on-demand, but by less than a real spot price usually is.
	unknownSpotRatio = 0.95
)

// Prices are the hourly prices that AWS reported for one region.
type Prices struct {
	// Currency is an ISO 4217 code. Empty means USD.
	Currency string `json:"currency,omitempty"`
	// OnDemand is keyed by instance type.
	OnDemand map[string]float64 `json:"onDemand,omitempty"`
	// Spot is keyed by instance type, then by zone.
	Spot map[string]map[string]float64 `json:"spot,omitempty"`
}

// Table has a region's prices. A nil or zero Table has only the built-in prices. It is immutable.
type Table struct {
	prices Prices
	// regionalFactor converts a built-in price to the region's price level and currency. It is 0 if the region has no
	// on-demand price.
	regionalFactor float64
}

// NewTable returns a table of the positive values in prices. It does not keep or modify their maps.
func NewTable(prices Prices) *Table {
	onDemand := filterPositive(prices.OnDemand)
	table := &Table{prices: Prices{OnDemand: onDemand}, regionalFactor: computeRegionalFactor(onDemand)}
	if table.regionalFactor == 0 && cmp.Or(prices.Currency, builtInCurrency) != builtInCurrency {
		return &Table{} // No exchange rate is known, so these prices cannot be compared with the built-in ones.
	}
	table.prices.Currency = prices.Currency
	table.prices.Spot = map[string]map[string]float64{}
	for name, pricesByZone := range prices.Spot {
		table.prices.Spot[name] = filterPositive(pricesByZone)
	}
	return table
}

// Currency returns the ISO 4217 code of every price that GetPrice returns.
func (t *Table) Currency() string {
	if t == nil {
		return builtInCurrency
	}
	return cmp.Or(t.prices.Currency, builtInCurrency)
}

// IsBuiltIn reports whether the on-demand prices are the built-in ones of us-east-1 instead of the region's own.
func (t *Table) IsBuiltIn() bool { return t == nil || len(t.prices.OnDemand) == 0 }

// GetPrice returns the hourly price of a spot or on-demand offering. If isKnown is false, price is a positive estimate.
func (t *Table) GetPrice(
	instanceType *cloudprovider.InstanceType, zone string, capacityType cloudprovider.CapacityType,
) (price float64, isKnown bool) {
	if t == nil {
		t = &Table{}
	}
	if capacityType != cloudprovider.Spot {
		return t.getOnDemandPrice(instanceType)
	}
	if price, isKnown := t.prices.Spot[instanceType.Name][zone]; isKnown {
		return price, true
	}
	if price := t.getHighestSpotPrice(instanceType); price > 0 {
		return price, false
	}
	price, _ = t.getOnDemandPrice(instanceType)
	return unknownSpotRatio * price, false
}

func (t *Table) getOnDemandPrice(instanceType *cloudprovider.InstanceType) (price float64, isKnown bool) {
	if price, isKnown := t.prices.OnDemand[instanceType.Name]; isKnown {
		return price, true
	}
	listed, isListed := builtInPrices[instanceType.Name]
	price = listed.price
	if !isListed {
		price = estimatePrice(instanceType, builtInPrices)
	}
	price *= cmp.Or(t.regionalFactor, 1)
	// A spot price does not exceed the on-demand price, so a higher one shows that the region is more expensive.
	if minimum := t.getHighestSpotPrice(instanceType) / unknownSpotRatio; minimum > price {
		return minimum, false
	}
	return price, isListed && t.IsBuiltIn()
}

func (t *Table) getHighestSpotPrice(instanceType *cloudprovider.InstanceType) (highest float64) {
	for _, price := range t.prices.Spot[instanceType.Name] {
		highest = max(highest, price)
	}
	return highest
}

// computeRegionalFactor returns the median ratio of a regional price to the built-in one, or 0 if no type has both.
func computeRegionalFactor(onDemand map[string]float64) float64 {
	var ratios []float64
	for name, price := range onDemand {
		if listed, isListed := builtInPrices[name]; isListed {
			ratios = append(ratios, price/listed.price)
		}
	}
	if len(ratios) == 0 {
		return 0
	}
	slices.Sort(ratios)
	return ratios[len(ratios)/2]
}

func filterPositive(prices map[string]float64) map[string]float64 {
	filtered := maps.Clone(prices)
	maps.DeleteFunc(filtered, func(_ string, price float64) bool { return price <= 0 })
	return filtered
}
