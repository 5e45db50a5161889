package cmd

import (
	"fmt"
	"strings"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/clierror"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// Plan is the predicted result of applying a manifest file.
type Plan struct {
	Items []*PlanItem `json:"items"`
	// Fleet is set if the file has a workload or a dynamic pool.
	Fleet *Fleet `json:"fleet,omitempty"`
}

// PlanItem is the predicted result for one class, claim, pool or workload. Reason is set if the object would fail.
type PlanItem struct {
	Kind             string                       `json:"kind"`
	Namespace        string                       `json:"namespace,omitempty"`
	Name             string                       `json:"name"`
	Reason           string                       `json:"reason,omitempty"`
	Message          string                       `json:"message,omitempty"`
	NodeClassStatus  *v1alpha1.GPUNodeClassStatus `json:"resolved,omitempty"`
	LinkedInstanceID string                       `json:"links,omitempty"`
	Tiers            []Tier                       `json:"tiers,omitempty"`
	// WaitsFor is the reason for which a valid object would launch later.
	WaitsFor string `json:"waitsFor,omitempty"`
	// InstanceID is the instance that a stored claim already has.
	InstanceID string        `json:"instance,omitempty"`
	Members    *MemberCounts `json:"members,omitempty"`
	// Offerings is set for a dynamic pool, and Pods for a workload.
	Offerings []PoolOffering `json:"offerings,omitempty"`
	Pods      *PodCounts     `json:"pods,omitempty"`
	Warnings  []string       `json:"warnings,omitempty"`
}

// MemberCounts are the numbers of a pool's claims, by predicted result.
type MemberCounts struct {
	Running  int `json:"running"`
	Launched int `json:"launched"`
	Linked   int `json:"linked"`
	Blocked  int `json:"blocked"`
	Deleted  int `json:"deleted"`
}

// Tier lists the instance types of one CreateFleet call. Tiers are tried in order.
type Tier struct {
	CapacityType  cloudprovider.CapacityType `json:"capacityType"`
	Reservation   string                     `json:"reservation,omitempty"`
	InstanceTypes []InstanceTypeOption       `json:"choices"`
}

// InstanceTypeOption is an instance type with the image and zones that it would launch with.
type InstanceTypeOption struct {
	Type        string   `json:"type"`
	GPUs        int64    `json:"gpus"`
	Accelerator string   `json:"accelerator"`
	Image       string   `json:"image"`
	Zones       []string `json:"zones"`
}

// Err returns a CheckFailedError for the first item that would fail, or nil.
func (p *Plan) Err() error {
	for _, item := range p.Items {
		if item.Reason != "" && item.Pods != nil {
			return clierror.NewCheckFailed(item.Reason, "pods of %s %s would stay Pending", item.Kind, item.Name)
		} else if item.Reason == reasonTooManyPods {
			return clierror.NewCheckFailed(item.Reason, "%s %s was not planned", item.Kind, item.Name)
		} else if item.Reason != "" {
			return clierror.NewCheckFailed(item.Reason, "%s %s would fail if applied", item.Kind, item.Name)
		}
	}
	return nil
}

// Print prints each item, with at most maxTypesPerTier instance types for each tier.
func (p *Plan) Print(out *printer.Printer) {
	for _, item := range p.Items {
		title := item.Kind + " " + item.Name
		if m := item.Members; m != nil {
			out.PrintLinef("%s: members to keep: %d, to launch: %d, to link: %d, to delete: %d, blocked: %d.", title,
				m.Running, m.Launched, m.Linked, m.Deleted, m.Blocked)
		}
		switch {
		case item.Pods != nil:
			item.printWorkload(out)
		case item.Reason != "":
			out.PrintLinef("%s: %s", title, formatReason(item.Reason, item.Message))
		case len(item.Offerings) > 0:
			item.printOfferings(out)
		case item.InstanceID != "":
			out.PrintLinef("%s already has instance %s, and would launch nothing.", title, item.InstanceID)
		case item.LinkedInstanceID != "":
			out.PrintLinef("%s would link %s.", title, item.LinkedInstanceID)
		case item.NodeClassStatus != nil:
			status := item.NodeClassStatus
			out.PrintLinef("%s resolves. Subnets: %d. Security groups: %d. Images: %d. Reservations: %d.", title,
				len(status.Subnets), len(status.SecurityGroups), len(status.AMIs), len(status.CapacityReservations))
			if item.Message != "" {
				out.PrintLinef("  Warning: %s", item.Message)
			}
		case item.WaitsFor != "":
			out.PrintLinef("%s would wait: %s", title, formatReason(item.WaitsFor, item.Message))
			out.PrintTable(newTierTable(item.Tiers))
		case item.Members != nil && len(item.Tiers) == 0:
		case item.Members != nil && item.Members.Launched == 0:
			out.PrintLinef("%s would launch a later member from the first of these tiers that has capacity:", title)
			out.PrintTable(newTierTable(item.Tiers))
		default:
			out.PrintLinef("%s would launch from the first of these tiers that has capacity:", title)
			out.PrintTable(newTierTable(item.Tiers))
		}
	}
	if p.Fleet != nil {
		p.Fleet.Print(out)
	}
}

const maxTypesPerTier = 10

func newTierTable(tiers []Tier) [][]string {
	table := [][]string{{"  TIER", "TYPE", "GPUS", "ZONES", "IMAGE"}}
	for _, tier := range tiers {
		name := fmt.Sprintf("  %s %s", tier.CapacityType, tier.Reservation)
		for _, option := range tier.InstanceTypes[:min(len(tier.InstanceTypes), maxTypesPerTier)] {
			accelerators := fmt.Sprint(option.GPUs, " ", option.Accelerator)
			table = append(table, []string{name, option.Type, accelerators, strings.Join(option.Zones, ","), option.Image})
		}
		if omittedCount := len(tier.InstanceTypes) - maxTypesPerTier; omittedCount > 0 {
			table = append(table, []string{name, fmt.Sprintf("(%d more)", omittedCount), "", "", ""})
		}
	}
	return table
}
