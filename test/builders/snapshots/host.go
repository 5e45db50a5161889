package snapshots

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
	"github.com/gpuclaim/gpuclaim/internal/scheduling/offering"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

// AddClaims adds an unlaunched host for each new claim of result, as the controller does, and returns those hosts.
func AddClaims(snapshot *provisioning.Snapshot, result *provisioning.Result) []*provisioning.Host {
	var added []*provisioning.Host
	for _, newClaim := range result.NewClaims {
		poolIndex := slices.IndexFunc(snapshot.Pools, func(pool *karpenter.NodePool) bool { return pool.Name == newClaim.Pool })
		claim := newClaim.NewNodeClaim(snapshot.Pools[poolIndex], fmt.Sprintf("%s-%06x", newClaim.Pool, len(snapshot.Hosts)))
		claim.CreationTimestamp = snapshot.Now
		host := &provisioning.Host{Claim: claim, IsCandidate: true, IsStarting: true, PlannedPods: newClaim.PodCounts}
		host.GangID = claim.Labels[wellknown.PodGang]
		snapshot.Hosts = append(snapshot.Hosts, host)
		added = append(added, host)
	}
	return added
}

// ListAssignments returns each instance that a launch of the claim could return, in launch order.
func ListAssignments(snapshot *provisioning.Snapshot, claim *karpenter.NodeClaim) ([]*cloudprovider.Assignment, error) {
	constraints, err := scheduling.ParseConstraints(claim)
	if err != nil {
		return nil, err
	}
	tiers, err := offering.ListTiers(constraints, snapshot.Classes[claim.Spec.NodeClassRef.Name], snapshot.Catalog, snapshot.Now)
	var assignments []*cloudprovider.Assignment
	for _, tier := range tiers {
		for _, candidate := range tier.Offerings {
			assignment := &cloudprovider.Assignment{LaunchParameters: tier.LaunchParameters}
			assignment.ID = "i-0" + digest.HashJSON(claim.Name)
			assignment.Type = candidate.Type.Name
			assignment.Zone = candidate.Subnet.Zone
			assignments = append(assignments, assignment)
		}
	}
	return assignments, err
}

// LaunchHost gives the host's claim an instance.
func LaunchHost(snapshot *provisioning.Snapshot, host *provisioning.Host, assignment *cloudprovider.Assignment) {
	offering.ApplyAssignment(host.Claim, assignment, snapshot.Classes[host.Claim.Spec.NodeClassRef.Name], snapshot.Catalog, snapshot.Now)
}

// RegisterHost gives a launched host a Ready Node that matches its claim, and initializes the claim.
func RegisterHost(snapshot *provisioning.Snapshot, host *provisioning.Host) {
	claim := host.Claim
	host.Node = builders.NewNode(func(node *core.Node) {
		node.Name = "node-" + claim.Name
		node.Labels = labels.Merge(claim.Labels, labels.Set{wellknown.Hostname: node.Name})
		node.Spec = core.NodeSpec{ProviderID: claim.Status.ProviderID, Taints: slices.Clone(claim.Spec.Taints)}
		node.Status.Capacity = maps.Clone(claim.Status.Capacity)
		node.Status.Allocatable = maps.Clone(claim.Status.Allocatable)
	})
	claim.Status.NodeName = host.Node.Name
	claim.SetCondition(karpenter.Registered, core.True, wellknown.ReasonRegistered, "", snapshot.Now)
	claim.SetCondition(karpenter.Initialized, core.True, wellknown.ReasonInitialized, "", snapshot.Now)
	snapshot.Topology.Nodes = append(snapshot.Topology.Nodes, host.Node)
}

// BindPod adds the pod to a registered host.
func BindPod(host *provisioning.Host, pod *corev1.Pod) {
	pod.Spec.NodeName = host.Node.Name
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning}
	host.Pods = append(host.Pods, pod)
}
