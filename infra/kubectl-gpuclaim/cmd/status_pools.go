package cmd

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// PoolRow is one dynamic pool. Reason is set if it is not Ready.
type PoolRow struct {
	Name      string            `json:"name"`
	NodeCount int64             `json:"nodes"`
	Resources core.ResourceList `json:"resources,omitempty"`
	Limits    core.ResourceList `json:"limits,omitempty"`
	Reason    string            `json:"reason,omitempty"`
	Message   string            `json:"message,omitempty"`
}

func listDynamicPools(pools []*karpenter.NodePool) (rows []PoolRow) {
	for _, pool := range pools {
		if !pool.IsDynamic() {
			continue
		}
		row := PoolRow{
			Name: pool.Name, NodeCount: ptr.Deref(pool.Status.Nodes, 0), Resources: pool.Status.Resources, Limits: pool.Spec.Limits,
		}
		switch ready := pool.Status.Conditions.Get(core.Ready); {
		case pool.IsDeleting():
			row.Reason = "Deleting"
		case ready.Status == core.False:
			row.Reason, row.Message = ready.Reason, ready.Message
		case ready.Status != core.True:
			row.Reason = wellknown.ReasonAwaitingReconciliation
		}
		rows = append(rows, row)
	}
	return rows
}

func printPools(out *printer.Printer, rows []PoolRow) {
	table := [][]string{{"DYNAMIC POOL", "NODES", "RESOURCES", "LIMITS", "WAITING FOR"}}
	for _, row := range rows {
		// The other resources are shown only if they are limited, to keep the row short.
		shown := maps.Clone(row.Resources)
		maps.DeleteFunc(shown, func(name string, _ core.Quantity) bool {
			return name == "nodes" || (name != "cpu" && name != "memory" && !wellknown.IsAcceleratorResource(name) && row.Limits[name] == "")
		})
		table = append(table, []string{
			row.Name, strconv.FormatInt(row.NodeCount, 10), formatResources(shown), formatResources(row.Limits),
			formatReason(row.Reason, row.Message),
		})
	}
	out.PrintTable(table)
}

func formatResources(resources core.ResourceList) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(resources)) {
		pairs = append(pairs, fmt.Sprint(name, "=", resources[name]))
	}
	return strings.Join(pairs, ",")
}
