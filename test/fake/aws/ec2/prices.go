package ec2

import (
	"cmp"
	_ "embed"
	"slices"
	"strconv"
	"sync"
	"time"
)

//go:embed data/prices.csv
var pricesCSV string

var loadListPrices = sync.OnceValue(func() map[string]float64 {
	prices := map[string]float64{}
	for _, row := range parseCSV(pricesCSV) {
		prices[row["name"]], _ = strconv.ParseFloat(row["usd_per_hour"], 64)
	}
	return prices
})

type poolPrice struct {
	selector Pool
	price    float64
}

// SetPrice sets the hourly price of the pools that selector matches, for the price APIs and for fleets. The latest
// matching call applies. The Pricing API has no zones, so it ignores a selector that names one. A price of 0 removes
// the pools from the price APIs.
func (s *Service) SetPrice(selector Pool, price float64) {
	s.lock()
	defer s.unlock()
	s.prices = append(s.prices, poolPrice{selector, price})
}

// GetPrice returns the hourly price of a pool in USD. By default, spot costs 35% of on-demand in ZoneA, 36% in ZoneB
// and 37% in ZoneC.
func (s *Service) GetPrice(pool Pool) float64 {
	s.lock()
	defer s.unlock()
	return s.getPrice(pool)
}

func (s *Service) getPrice(pool Pool) float64 {
	for _, override := range slices.Backward(s.prices) {
		if override.selector.matches(pool) {
			return override.price
		}
	}
	t, isKnown := LookupType(pool.Type)
	if !isKnown {
		return 0
	}
	price := cmp.Or(loadListPrices()[t.Name], t.computeSyntheticPrice())
	if pool.Market == Spot {
		return price * (0.35 + 0.01*float64(slices.Index(listZoneNames(), pool.Zone)))
	}
	return price
}

// computeSyntheticPrice returns a plausible price for a type that prices.csv lacks.
func (t *InstanceType) computeSyntheticPrice() float64 {
	price := 0.03*float64(t.VCPUs) + 0.004*float64(t.MemoryMiB)/1024
	if t.Neuron != nil {
		price += 1.5 * float64(t.Neuron.Count)
	}
	return price
}

type spotPrice struct {
	Type      string `xml:"instanceType"`
	Product   string `xml:"productDescription"`
	Price     string `xml:"spotPrice"`
	Timestamp string `xml:"timestamp"`
	Zone      string `xml:"availabilityZone"`
	ZoneID    string `xml:"availabilityZoneId"`
}

func (p *spotPrice) getFilterValues(name string) ([]string, bool) {
	switch name {
	case "instance-type":
		return newFilterValues(p.Type)
	case "product-description":
		return newFilterValues(p.Product)
	case "availability-zone":
		return newFilterValues(p.Zone)
	case "availability-zone-id":
		return newFilterValues(p.ZoneID)
	}
	return nil, false
}

type describeSpotPricesInput struct {
	selection
	Types            []string `query:"InstanceType"`
	Products         []string `query:"ProductDescription"`
	AvailabilityZone string
	StartTime        string
}

// describeSpotPriceHistory reports that each price last changed at the start of the hour, and has no earlier history.
func (s *Service) describeSpotPriceHistory(in describeSpotPricesInput) (any, error) {
	if _, err := time.Parse(time.RFC3339, in.StartTime); err != nil && in.StartTime != "" {
		return nil, newInvalidValueError("Invalid value '%s' for startTime", in.StartTime)
	}
	var prices []*spotPrice
	for _, t := range loadInstanceTypes() {
		if isSelected(in.Types, t.Name) && slices.Contains(t.Markets, Spot) {
			prices = append(prices, s.listSpotPrices(t)...)
		}
	}
	in.MaxResults = cmp.Or(in.MaxResults, new(1000))
	found, nextToken, err := paginateItems(prices, in.selection, 1000, func(p *spotPrice) bool {
		return isSelected(in.Products, p.Product) && cmp.Or(in.AvailabilityZone, p.Zone) == p.Zone
	})
	// Unlike other actions, this one ends with an empty token instead of none.
	return struct {
		Items []*spotPrice `xml:"spotPriceHistorySet>item"`
		Next  string       `xml:"nextToken"`
	}{found, nextToken}, err
}

func (s *Service) listSpotPrices(t *InstanceType) []*spotPrice {
	var prices []*spotPrice
	for _, zone := range listZoneNames() {
		price := s.getPrice(Pool{t.Name, zone, Spot})
		if price == 0 || !s.isOffered(t.Name, zone) {
			continue
		}
		addPrice := func(product string, price float64) {
			changedAt := formatTimestamp(s.now.Truncate(time.Hour))
			prices = append(prices, &spotPrice{t.Name, product, strconv.FormatFloat(price, 'f', 6, 64), changedAt, zone, ZoneID(zone)})
		}
		addPrice("Linux/UNIX", price)
		addPrice("Windows", price+0.046*float64(t.VCPUs))
	}
	return prices
}
