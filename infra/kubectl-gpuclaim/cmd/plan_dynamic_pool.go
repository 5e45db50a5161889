package cmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
)

// PoolOffering is an instance type and capacity type that a dynamic pool can launch, with its lowest price in Zones.
type PoolOffering struct {
	PricedType
	Currency    string   `json:"currency"`
	GPUs        int64    `json:"gpus"`
	Accelerator string   `json:"accelerator"`
	Zones       []string `json:"zones"`
}

// listPoolOfferings returns what a dynamic pool can launch, cheapest first.
func (p *planner) listPoolOfferings(ctx context.Context, pool *karpenter.NodePool, class *v1alpha1.GPUNodeClass) ([]PoolOffering, error) {
	catalog, err := p.InstanceTypes.Get(ctx)
	if err != nil {
		return nil, err
	}
	snapshot := &provisioning.Snapshot{
		Now: p.Clock.Now(), Catalog: catalog, Prices: p.prices.Get(ctx),
		Pools: []*karpenter.NodePool{pool}, Classes: map[string]*v1alpha1.GPUNodeClass{class.Name: class},
	}
	offerings, err := nodemodel.New(snapshot, &nodemodel.Observations{}).ListOfferings(pool)
	if err != nil {
		return nil, err
	}
	offerings = slices.SortedStableFunc(slices.Values(offerings), func(a, b *nodemodel.Offering) int {
		return cmp.Or(cmp.Compare(a.ExoticRank, b.ExoticRank), cmp.Compare(a.Price, b.Price))
	})
	var summaries []PoolOffering
	for _, candidate := range offerings {
		i := slices.IndexFunc(summaries, func(summary PoolOffering) bool {
			return summary.Type == candidate.Type.Name && summary.CapacityType == candidate.CapacityType
		})
		if i < 0 {
			i = len(summaries)
			summaries = append(summaries, PoolOffering{
				PricedType: newPricedType(candidate.Type.Name, candidate.CapacityType, candidate.Price, !candidate.IsPriceKnown),
				Currency:   snapshot.Prices.Currency(), GPUs: candidate.Type.Accelerator.Count, Accelerator: candidate.Type.Accelerator.Name,
			})
		}
		summaries[i].Zones = slices.Compact(slices.Sorted(slices.Values(append(summaries[i].Zones, candidate.Zone))))
	}
	return summaries, nil
}

func (item *PlanItem) printOfferings(out *printer.Printer) {
	out.PrintLinef("%s %s is valid, and can launch these for pending pods:", item.Kind, item.Name)
	table := [][]string{{"  TYPE", "GPUS", "CAPACITY", item.Offerings[0].Currency + "/HOUR", "ZONES"}}
	for _, option := range item.Offerings[:min(len(item.Offerings), maxTypesPerTier)] {
		table = append(table, []string{
			"  " + option.Type, fmt.Sprint(option.GPUs, " ", option.Accelerator), string(option.CapacityType), option.formatPrice(1),
			strings.Join(option.Zones, ","),
		})
	}
	out.PrintTable(table)
	if omittedCount := len(item.Offerings) - maxTypesPerTier; omittedCount > 0 {
		out.PrintLinef("  (%d more; -o json lists all)", omittedCount)
	}
}
