package cmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	provisioner "github.com/gpuclaim/gpuclaim/internal/controllers/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/handlers/provision"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// PodCounts are the numbers of a workload's pods, by predicted result.
type PodCounts struct {
	// Bound pods of the stored workload keep their Nodes.
	Bound int `json:"bound"`
	// OnClaims fit claims that exist or that the file declares, and OnNewInstances need the plan's instances.
	OnClaims       int            `json:"onClaims"`
	OnNewInstances int            `json:"onNewInstances"`
	Unserved       []UnservedPods `json:"unserved,omitempty"`
}

// UnservedPods are pods that would stay Pending for one reason.
type UnservedPods struct {
	Count   int    `json:"count"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// planPods adds the instances that provision would launch: for the file's pods, or if it adds none, for the cluster's
// pending pods from the file's dynamic pools.
func (p *planner) planPods(ctx context.Context, plan *Plan, manifests *ParsedManifests) error {
	input, err := p.buildPreviewInput(ctx, manifests)
	if err != nil || len(manifests.workloads)+len(input.Pools) == 0 {
		return err
	}
	result, err := provision.NewController(p.Dependencies, p.prices).Preview(ctx, input)
	if err != nil {
		return err
	}
	resultsByUID := indexPodResults(result)
	for _, parsed := range manifests.workloads {
		plan.Items = append(plan.Items, newWorkloadItem(parsed, resultsByUID))
	}
	claims := result.NewClaims
	if len(input.Pods) == 0 {
		claims = slices.DeleteFunc(claims, func(claim *provisioning.NewClaim) bool {
			return !slices.ContainsFunc(input.Pools, func(pool *karpenter.NodePool) bool { return pool.Name == claim.Pool })
		})
	}
	plan.Fleet = newFleet(claims, p.prices.Get(ctx))
	return nil
}

func newWorkloadItem(parsed *parsedWorkload, resultsByUID map[types.UID]provisioning.PodResult) *PlanItem {
	counts := &PodCounts{Bound: int(parsed.PodCount) - len(parsed.pods)}
	item := &PlanItem{Kind: parsed.Kind, Namespace: parsed.Namespace, Name: parsed.Name, Pods: counts, Warnings: parsed.warnings}
	for _, pod := range parsed.pods {
		switch result, isPlanned := resultsByUID[pod.UID]; {
		case !isPlanned:
			counts.addUnserved(reasonNoAccelerator, messageOtherDevices)
		case result.NewClaim != nil:
			counts.OnNewInstances++
		case result.Reason == "":
			counts.OnClaims++
		default:
			counts.addUnserved(provisioner.DescribePod(result))
		}
	}
	if len(counts.Unserved) > 0 && counts.Unserved[0].Reason != reasonNoAccelerator {
		item.Reason, item.Message = counts.Unserved[0].Reason, counts.Unserved[0].Message
	}
	return item
}

// addUnserved keeps the first message of each reason. The others differ at most in the names of a pod's own objects.
func (c *PodCounts) addUnserved(reason, message string) {
	i := slices.IndexFunc(c.Unserved, func(pods UnservedPods) bool { return pods.Reason == reason })
	if i < 0 {
		i = len(c.Unserved)
		c.Unserved = append(c.Unserved, UnservedPods{Reason: reason, Message: message})
	}
	c.Unserved[i].Count++
}

func (item *PlanItem) printWorkload(out *printer.Printer) {
	title, counts := fmt.Sprintf("%s %s/%s", item.Kind, item.Namespace, item.Name), item.Pods
	unservedCount := 0
	for _, pods := range counts.Unserved {
		unservedCount += pods.Count
	}
	if cmp.Or(counts.Bound, counts.OnClaims, counts.OnNewInstances, unservedCount) == 0 {
		out.PrintLinef("%s would run no pod. To plan for N pods, pass --replicas N.", title)
	} else {
		out.PrintLinef("%s: pods on new instances: %d, on other claims: %d, already bound: %d, not served: %d.", title,
			counts.OnNewInstances, counts.OnClaims, counts.Bound, unservedCount)
	}
	for _, pods := range counts.Unserved {
		out.PrintLinef("  %d not served: %s", pods.Count, formatReason(pods.Reason, pods.Message))
	}
	for _, warning := range item.Warnings {
		out.PrintLinef("  Warning: %s", warning)
	}
}
