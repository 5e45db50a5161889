package scheduling_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/test/benchmark/workload"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

// hardware is an instance type, and the allocatable resources of its Node, which the planner must predict.
type hardware struct {
	*cloudprovider.InstanceType
	allocatable workload.Resources
}

func listHardware() (types []hardware) {
	neuronTypes := []workload.InstanceType{
		{Name: "inf2.xlarge", VCPUs: 4, MemoryMiB: 16384,
			Allocatable: workload.Resources{GPUs: 1, MilliCPU: 3920, MemoryMiB: 14162}},
		{Name: "inf2.8xlarge", VCPUs: 32, MemoryMiB: 131072,
			Allocatable: workload.Resources{GPUs: 1, MilliCPU: 31850, MemoryMiB: 118312}},
		{Name: "inf2.24xlarge", VCPUs: 96, MemoryMiB: 393216,
			Allocatable: workload.Resources{GPUs: 6, MilliCPU: 95690, MemoryMiB: 355262}},
		{Name: "trn1.32xlarge", VCPUs: 128, MemoryMiB: 524288,
			Allocatable: workload.Resources{GPUs: 16, MilliCPU: 127610, MemoryMiB: 481894}},
	}
	efaCounts := map[string]int32{"g4dn.8xlarge": 1, "g4dn.metal": 1, "g5.12xlarge": 1, "g6e.24xlarge": 2,
		"p4d.24xlarge": 4, "trn1.32xlarge": 8}
	for _, t := range slices.Concat(workload.ListInstanceTypes(), neuronTypes) {
		entry := t.NewCatalogEntry()
		if count := t.Allocatable.GPUs; t.GPUName == "" {
			name := map[string]string{"inf2": "inferentia2", "trn1": "trainium"}[entry.Family()]
			entry.Accelerator = cloudprovider.Accelerator{Resource: neuronResource, Manufacturer: "aws", Name: name,
				Count: count, Cores: 2 * count}
		}
		for card := range efaCounts[t.Name] {
			entry.EFACards = append(entry.EFACards, card)
		}
		if strings.HasSuffix(t.Name, ".2xlarge") {
			entry.Zones = []string{builders.ZoneB}
		}
		types = append(types, hardware{entry, t.Allocatable})
	}
	return types
}

// getPinResource names an extended resource that only that Node has.
func getPinResource(nodeName string) corev1.ResourceName {
	return corev1.ResourceName("example.com/" + nodeName)
}

// listPossibleNodes returns every Node that the claim allows. It uses none of the planner's predictions.
func (s *scenario) listPossibleNodes(claim *karpenter.NodeClaim) (nodes []*corev1.Node) {
	term := corev1.NodeSelectorTerm{MatchExpressions: convert[[]corev1.NodeSelectorRequirement](s, claim.Spec.Requirements)}
	selector, err := nodeaffinity.NewNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}})
	require.NoError(s, err)
	requests := convert[corev1.ResourceList](s, claim.Spec.Resources.Requests)
	isConstrained := func(key string) bool {
		return slices.ContainsFunc(claim.Spec.Requirements, func(r karpenter.Requirement) bool { return r.Key == key })
	}
	// A claim is on-demand unless a requirement says otherwise.
	capacityTypes, tiers := []string{"on-demand"}, []string{""}
	if isConstrained(capacityTypeLabel) {
		capacityTypes = append(capacityTypes, "spot")
	}
	if isConstrained(tierLabel) {
		tiers = []string{"gold", "silver"}
	}
	for _, tier := range tiers {
		for _, t := range listHardware() {
			for _, zone := range t.Zones {
				for _, capacityType := range capacityTypes {
					node := s.newNode(claim, t,
						map[string]string{corev1.LabelTopologyZone: zone, capacityTypeLabel: capacityType, tierLabel: tier})
					if selector.Match(node) && hasResources(node, requests) {
						nodes = append(nodes, node)
					}
				}
			}
		}
		// A custom label gets the first value that the requirements allow.
		if len(nodes) > 0 {
			break
		}
	}
	return nodes
}

func hasResources(node *corev1.Node, requests corev1.ResourceList) bool {
	for name, quantity := range requests {
		if quantity.Cmp(node.Status.Allocatable[name]) > 0 {
			return false
		}
	}
	return true
}

func (s *scenario) newNode(claim *karpenter.NodeClaim, t hardware, labels map[string]string) *corev1.Node {
	maps.Copy(labels, claim.Labels)
	maps.Copy(labels, map[string]string{
		corev1.LabelHostname: claim.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
		corev1.LabelInstanceTypeStable: t.Name,
		familyLabel:                    t.Family(), cpuLabel: fmt.Sprint(t.VCPUs),
	})
	if t.Accelerator.Resource == gpuResource {
		labels[gpuNameLabel] = t.Accelerator.Name
	}
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })

	amounts := map[corev1.ResourceName]int64{
		corev1.ResourceCPU: t.VCPUs, corev1.ResourceMemory: t.allocatable.MemoryMiB << 20, corev1.ResourcePods: t.MaxPods,
		corev1.ResourceName(t.Accelerator.Resource): t.Accelerator.Count, neuronCoreResource: t.Accelerator.Cores,
		getPinResource(claim.Name): 1000,
	}
	if cmp.Or(claim.Spec.Resources.Requests[efaResource], "0") != "0" {
		amounts[efaResource] = int64(len(t.EFACards))
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: claim.Name, Labels: labels}}
	node.Spec = corev1.NodeSpec{ProviderID: "aws:///" + labels[corev1.LabelTopologyZone] + "/i-" + claim.Name}
	if len(claim.Spec.Taints) > 0 {
		node.Spec.Taints = []corev1.Taint{{Key: taintKey, Value: claim.Spec.Taints[0].Value, Effect: corev1.TaintEffectNoSchedule}}
	}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}}
	node.Status.Capacity = corev1.ResourceList{}
	for name, amount := range amounts {
		if amount > 0 {
			node.Status.Capacity[name] = *resource.NewQuantity(amount, resource.DecimalSI)
		}
	}
	node.Status.Allocatable = node.Status.Capacity.DeepCopy()
	node.Status.Allocatable[corev1.ResourceCPU] = *resource.NewMilliQuantity(t.allocatable.MilliCPU, resource.DecimalSI)
	return node
}

// markInitialized gives the claim the labels and status that it has once its Node is ready.
func (s *scenario) markInitialized(claim *karpenter.NodeClaim, node *corev1.Node) {
	claim.UID = claim.Name
	claim.ResourceVersion = "1"
	claim.Labels = maps.Clone(node.Labels)
	delete(claim.Labels, corev1.LabelHostname)
	claim.Status = karpenter.NodeClaimStatus{
		NodeName: node.Name, ProviderID: node.Spec.ProviderID,
		Capacity: convert[core.ResourceList](s, node.Status.Capacity), Allocatable: convert[core.ResourceList](s, node.Status.Allocatable),
	}
	for _, conditionType := range []string{"Launched", "Registered", "Initialized", "Ready"} {
		claim.Status.Conditions = append(claim.Status.Conditions, core.Condition{Type: conditionType, Status: core.True})
	}
}

// convert translates between two Go types of the same JSON.
func convert[T any](t require.TestingT, value any) (converted T) {
	encoded, err := json.Marshal(value)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(encoded, &converted))
	return converted
}
