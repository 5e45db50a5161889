package nodemodel

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/dra"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
	"github.com/gpuclaim/gpuclaim/internal/scheduling/offering"
)

// DescribeHost returns the Node of a launched claim, or every Node that an unlaunched one could become.
func (m *Model) DescribeHost(host *provisioning.Host) []*Node {
	if host.Node == nil && host.Claim.InstanceID() == "" {
		return m.listPossibleNodes(host.Claim)
	}
	node := &Node{Allocatable: Resources{}}
	nodeName := UnregisteredNodeName
	var devices []dra.Device
	if host.Node != nil {
		nodeName = host.Node.Name
		node = convertNode(host.Node)
		devices = m.resolver.ListNodeDevices(nodeName)
	}
	if host.Node == nil || host.IsStarting {
		devices = m.completeStartingNode(node, devices, host)
	}
	node.Devices = m.resolver.NewInventory(devices, node.Allocatable)
	node.Devices.AddCapacity(node.Allocatable)
	m.daemonSets.setOverhead(node, nodeName, host.Pods)
	node.Devices.AddAllocated(node.Overhead)
	return []*Node{node}
}

func convertNode(source *core.Node) *Node {
	node := &Node{Labels: source.Labels, Allocatable: convertResources(source.Status.Allocatable)}
	node.Taints = slices.DeleteFunc(ConvertTaints(source.Spec.Taints), func(taint corev1.Taint) bool {
		return taint.Key == wellknown.RemovingTaint || taint.Key == corev1.TaintNodeUnschedulable
	})
	// The scheduler reads the field, which the taint follows with a delay.
	if source.Spec.Unschedulable {
		node.Taints = append(node.Taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	return node
}

// completeStartingNode adds what the node is predicted to gain, and removes the taints that it is predicted to lose.
// It returns devices with those that are yet to be published.
func (m *Model) completeStartingNode(node *Node, devices []dra.Device, host *provisioning.Host) []dra.Device {
	claim := host.Claim
	predictor := m.getPredictor(claim, scheduling.GetCustomLabels(claim))
	instanceType := m.snapshot.Catalog.FindInstanceType(claim.Labels[wellknown.InstanceType])
	if instanceType == nil {
		instanceType = &cloudprovider.InstanceType{Name: claim.Labels[wellknown.InstanceType]}
		instanceType.Accelerator.Resource, instanceType.Accelerator.Count = claim.Accelerators()
	}
	prediction := predictor.predictType(instanceType, convertResources(claim.Status.Allocatable))
	for key, value := range claim.Labels {
		if scheduling.ShouldPropagateToNode(key) {
			prediction.labels[key] = value
		}
	}
	addAliasLabels(prediction.labels)
	maps.Copy(prediction.labels, node.Labels)
	node.Labels = prediction.labels

	node.Taints = slices.DeleteFunc(node.Taints, func(taint corev1.Taint) bool {
		return taint.Key != corev1.TaintNodeUnschedulable && taint.Key != wellknown.DisruptedTaint
	})
	node.Taints = append(node.Taints, predictor.taints...)

	// An initialized Node has all its accelerators, in whichever form, and so contradicts a prediction of another form.
	realAccelerators := node.Allocatable.filter(isAccelerator)
	hasAccelerators := len(realAccelerators) > 0 || dra.CountAccelerators(devices, instanceType.Accelerator.Resource) > 0
	if hasAccelerators && claim.IsConditionTrue(karpenter.Initialized) && !isAwaitingPartitions(host.Node, instanceType) {
		prediction.advertised.replaceAccelerators(realAccelerators)
	}
	for name, amount := range prediction.advertised {
		if isExtended(name) || node.Allocatable[name] == 0 {
			node.Allocatable[name] = max(node.Allocatable[name], amount)
		}
	}
	return addMissingDrivers(devices, prediction.devices)
}

// listPossibleNodes returns nil if the claim cannot launch.
func (m *Model) listPossibleNodes(claim *karpenter.NodeClaim) []*Node {
	class := m.snapshot.Classes[claim.Spec.NodeClassRef.Name]
	cacheKey := digest.HashJSON(claim.Spec) + digest.HashJSON(claim.Labels) + claim.Annotations[wellknown.PoolHash]
	if nodes, ok := m.possibleNodes[cacheKey]; ok || class == nil {
		return nodes
	}
	var nodes []*Node
	if constraints, err := scheduling.ParseConstraints(claim); err == nil {
		tiers, _ := offering.ListTiers(constraints, class, m.snapshot.Catalog, m.snapshot.Now)
		predictor := m.getPredictor(claim, constraints.Labels)
		for _, tier := range tiers {
			for _, candidate := range tier.Offerings {
				node, _ := predictor.predictOffering(candidate, tier.LaunchParameters)
				nodes = append(nodes, &node)
			}
		}
	}
	m.possibleNodes[cacheKey] = nodes
	return nodes
}
