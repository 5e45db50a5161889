package cmd

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/pricing"
)

// Fleet lists the instances that dynamic pools would launch.
type Fleet struct {
	Instances   []InstanceGroup `json:"instances"`
	CostPerHour float64         `json:"costPerHour"`
	Currency    string          `json:"currency"`
	// HasBuiltInPrices means that the cluster has not stored its region's prices.
	HasBuiltInPrices bool `json:"builtInPrices,omitempty"`
}

// InstanceGroup is Count instances of one offering.
type InstanceGroup struct {
	Pool string `json:"pool"`
	PricedType
	Count int `json:"count"`
}

// PricedType is an instance type and a capacity type, with the price of one instance.
type PricedType struct {
	Type             string                     `json:"type"`
	CapacityType     cloudprovider.CapacityType `json:"capacityType"`
	PricePerHour     float64                    `json:"pricePerHour"`
	IsPriceEstimated bool                       `json:"priceEstimated,omitempty"`
}

func newPricedType(instanceType string, capacityType cloudprovider.CapacityType, price float64, isEstimated bool) PricedType {
	if capacityType == cloudprovider.Reserved { // A reservation is billed whether or not it is used.
		return PricedType{Type: instanceType, CapacityType: capacityType}
	}
	return PricedType{Type: instanceType, CapacityType: capacityType, PricePerHour: roundPrice(price), IsPriceEstimated: isEstimated}
}

// roundPrice removes the error of floating-point arithmetic. AWS's prices have at most 6 decimal places.
func roundPrice(price float64) float64 { return math.Round(price*1e6) / 1e6 }

func (t PricedType) formatPrice(count int) string {
	price := fmt.Sprintf("%.4f", t.PricePerHour*float64(count))
	switch {
	case t.CapacityType == cloudprovider.Reserved:
		return "prepaid"
	case t.IsPriceEstimated:
		return price + " (estimate)"
	}
	return price
}

func newFleet(claims []*provisioning.NewClaim, prices *pricing.Table) *Fleet {
	fleet := &Fleet{Instances: []InstanceGroup{}, Currency: prices.Currency(), HasBuiltInPrices: prices.IsBuiltIn()}
	counts := map[InstanceGroup]int{}
	for _, claim := range claims {
		pricedType := newPricedType(claim.InstanceType, claim.CapacityType, claim.PricePerHour, claim.IsPriceEstimated)
		counts[InstanceGroup{Pool: claim.Pool, PricedType: pricedType}]++
		fleet.CostPerHour = roundPrice(fleet.CostPerHour + pricedType.PricePerHour)
	}
	for group, count := range counts {
		group.Count = count
		fleet.Instances = append(fleet.Instances, group)
	}
	slices.SortFunc(fleet.Instances, func(a, b InstanceGroup) int {
		return cmp.Or(cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Type, b.Type), cmp.Compare(a.CapacityType, b.CapacityType),
			cmp.Compare(a.PricePerHour, b.PricePerHour))
	})
	return fleet
}

// Print prints the instances and their total price.
func (f *Fleet) Print(out *printer.Printer) {
	out.PrintLinef("")
	if len(f.Instances) == 0 {
		out.PrintLinef("Dynamic pools would launch no instance now.")
		return
	}
	table := [][]string{{"POOL", "TYPE", "CAPACITY", "COUNT", f.Currency + "/HOUR EACH", f.Currency + "/HOUR"}}
	for _, group := range f.Instances {
		table = append(table, []string{
			group.Pool, group.Type, string(group.CapacityType), strconv.Itoa(group.Count),
			group.formatPrice(1), group.formatPrice(group.Count),
		})
	}
	out.PrintTable(table)
	source := ""
	if f.HasBuiltInPrices {
		source = ", at the built-in prices of us-east-1"
	}
	out.PrintLinef("Total: %.2f %s per hour%s.", f.CostPerHour, f.Currency, source)
}
