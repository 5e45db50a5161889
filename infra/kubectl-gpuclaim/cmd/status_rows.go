package cmd

import (
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/controllers/garbagecollection"
	"github.com/gpuclaim/gpuclaim/internal/state"
)

// The states of rows that have no claim.
const (
	stateOrphan       = "ORPHAN"
	stateOrphanedNode = "STRAY-NODE"
	// stateUnassigned is an owned instance that is not in its claim's status yet.
	stateUnassigned  = "Unassigned"
	stateReleased    = "Released"
	stateTerminating = "Terminating"
)

// StatusRow is one claim with its instance and Node, or an instance or Node that has no claim.
type StatusRow struct {
	Claim         string              `json:"claim,omitempty"`
	State         string              `json:"state"`
	Instance      string              `json:"instance,omitempty"`
	InstanceState cloudprovider.State `json:"instanceState,omitempty"`
	Type          string              `json:"type,omitempty"`
	Zone          string              `json:"zone,omitempty"`
	GPUs          int64               `json:"gpus"`
	CapacityType  string              `json:"capacityType,omitempty"`
	Node          string              `json:"node,omitempty"`
	NodeReady     bool                `json:"nodeReady"`
	Since         time.Time           `json:"since"`
	Reason        string              `json:"reason,omitempty"`
	Message       string              `json:"message,omitempty"`
}

func newClaimRow(claim *karpenter.NodeClaim, snapshot *state.Snapshot) StatusRow {
	row := StatusRow{
		Claim: claim.Name, State: getClaimState(claim), Instance: claim.InstanceID(), Since: claim.CreationTimestamp,
		Type: claim.Labels[wellknown.InstanceType], CapacityType: claim.Labels[wellknown.CapacityType],
	}
	_, row.GPUs = claim.Accelerators()
	row.Reason, row.Message = getPendingReason(claim)
	return row.withInstanceAndNode(snapshot.Instance(row.Instance), snapshot)
}

func newInstanceRow(instance *cloudprovider.Instance, orphanedInstance *garbagecollection.Orphan,
	snapshot *state.Snapshot, catalog *cloudprovider.Catalog,
) StatusRow {
	row := StatusRow{State: stateUnassigned, Instance: instance.ID, Since: instance.LaunchedAt, CapacityType: string(instance.CapacityType())}
	if instanceType := catalog.FindInstanceType(instance.Type); instanceType != nil {
		row.GPUs = instanceType.Accelerator.Count
	}
	if orphanedInstance != nil {
		row.State = stateOrphan
		row.Reason, row.Message = string(orphanedInstance.Action), orphanedInstance.Reason
	} else if instance.IsTerminatingOrTerminated() {
		row.State = stateTerminating
	} else if snapshot.Instance(instance.ID) == nil {
		row.State = stateReleased
		row.Message = "the instance was released or never linked, and is still billed; link it, or terminate it manually"
	}
	return row.withInstanceAndNode(instance, snapshot)
}

func (r StatusRow) withInstanceAndNode(instance *cloudprovider.Instance, snapshot *state.Snapshot) StatusRow {
	if instance != nil {
		r.InstanceState, r.Type, r.Zone = instance.State, instance.Type, instance.Zone
	}
	if node := snapshot.Nodes[r.Instance]; node != nil {
		r.Node, r.NodeReady = node.Name, node.IsReady()
	}
	return r
}

// listIgnoredRows returns the instances that have no claim and are not orphans, so that the sweep ignores them.
func (s *Status) listIgnoredRows() []StatusRow {
	return slices.DeleteFunc(slices.Clone(s.Rows), func(row StatusRow) bool {
		return row.State != stateReleased && row.State != stateTerminating
	})
}

func (s *Status) printRows(out *printer.Printer) {
	if len(s.Rows) == 0 {
		out.PrintLinef("No claims and no instances.")
		return
	}
	table := [][]string{{"CLAIM", "STATE", "INSTANCE", "EC2", "TYPE", "GPUS", "CAPACITY", "ZONE", "NODE", "AGE", "WAITING FOR"}}
	for _, row := range s.Rows {
		node := row.Node
		if node != "" && !row.NodeReady {
			node += " (NotReady)"
		}
		table = append(table, []string{
			row.Claim, row.State, row.Instance, string(row.InstanceState), row.Type, strconv.FormatInt(row.GPUs, 10), row.CapacityType,
			row.Zone, node, duration.HumanDuration(max(s.At.Sub(row.Since), 0)), formatReason(row.Reason, row.Message),
		})
	}
	out.PrintTable(table)
	if unclaimedCount := s.OrphanCount + len(s.listIgnoredRows()); unclaimedCount > 0 {
		out.PrintLinef("")
		out.PrintLinef("Instances with no claim: %d. See kubectl gpuclaim sweep --dry-run.", unclaimedCount)
	}
}
