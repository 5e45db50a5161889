package scheduling_test

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// launchNodes creates for each claim a random Node that it allows, and returns their names once the DaemonSets run.
func (s *scenario) launchNodes(newClaims []*provisioning.NewClaim) map[*provisioning.NewClaim]string {
	nodeClient := s.cluster.Client.CoreV1().Nodes()
	names := map[*provisioning.NewClaim]string{}
	var nodes []*corev1.Node
	for _, newClaim := range newClaims {
		pool := s.pools[slices.IndexFunc(s.pools, func(pool *karpenter.NodePool) bool { return pool.Name == newClaim.Pool })]
		claim := newClaim.NewNodeClaim(pool, fmt.Sprint(s.namespace, "-node-", len(s.claims)))
		possibleNodes := s.listPossibleNodes(claim)
		require.NotEmpty(s, possibleNodes, "no instance type satisfies %+v", claim.Spec)
		node := choose(s.random, possibleNodes...)
		s.markInitialized(claim, node)
		s.claims = append(s.claims, claim)
		s.checkLimits(pool)
		names[newClaim] = node.Name
		nodes = append(nodes, node)

		// As on a real Node, the devices appear after the DaemonSets' pods.
		starting := node.DeepCopy()
		for _, name := range []corev1.ResourceName{gpuResource, neuronResource, neuronCoreResource} {
			delete(starting.Status.Allocatable, name)
			delete(starting.Status.Capacity, name)
		}
		_, err := nodeClient.Create(s.Context(), starting, metav1.CreateOptions{})
		require.NoError(s, err)
	}
	s.waitUntil("the DaemonSets' pods are bound", func() bool {
		pods := s.listPods()
		return !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return !s.hasDaemonSetPods(node, pods) })
	})
	for _, node := range nodes {
		if gpus, hasGPUs := node.Status.Capacity[gpuResource]; hasGPUs && s.usesDRA {
			s.createResourceSlice(node, gpus.Value())
			continue
		}
		patch := convert[json.RawMessage](s, map[string]map[string]corev1.ResourceList{
			"status": {"capacity": node.Status.Capacity, "allocatable": node.Status.Allocatable},
		})
		_, err := nodeClient.Patch(s.Context(), node.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		require.NoError(s, err)
	}
	s.waitUntil("the Nodes have no taint for their conditions", func() bool {
		return !slices.ContainsFunc(listItems[*corev1.Node](s, "v1", "nodes", ""), func(node *corev1.Node) bool {
			return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key != taintKey })
		})
	})
	return names
}

func (s *scenario) hasDaemonSetPods(node *corev1.Node, pods []*corev1.Pod) bool {
	for _, daemonSet := range s.daemonSets {
		spec := daemonSet.Spec.Template.Spec
		isExpected := labels.SelectorFromSet(spec.NodeSelector).Matches(labels.Set(node.Labels)) &&
			(len(node.Spec.Taints) == 0 || len(spec.Tolerations) > 0)
		isBound := func(pod *corev1.Pod) bool {
			return pod.Spec.NodeName == node.Name && pod.Labels["daemon"] == daemonSet.Name
		}
		if isExpected && !slices.ContainsFunc(pods, isBound) {
			return false
		}
	}
	return true
}

func (s *scenario) checkLimits(pool *karpenter.NodePool) {
	for name, limit := range pool.Spec.Limits {
		var usage int64
		for _, claim := range s.claims {
			if claim.Labels["karpenter.sh/nodepool"] != pool.Name {
				continue
			}
			if name == "nodes" {
				usage++
			}
			usage += claim.Status.Capacity[name].Count()
		}
		require.LessOrEqual(s, usage, limit.Count(), "usage of spec.limits[%q] of NodePool %s", name, pool.Name)
	}
}

func (s *scenario) createResourceSlice(node *corev1.Node, gpuCount int64) {
	architecture := map[string]string{
		"t4": "Turing", "a10g": "Ampere", "a100": "Ampere", "l4": "Ada Lovelace", "l40s": "Ada Lovelace", "h100": "Hopper",
	}[node.Labels[gpuNameLabel]]
	memoryMiB := newCatalog().FindInstanceType(node.Labels[corev1.LabelInstanceTypeStable]).Accelerator.MemoryMiB
	devices := ""
	for index := range gpuCount {
		devices += fmt.Sprintf(`{name: gpu-%d, attributes: {type: {string: gpu}, architecture: {string: %s}},
			capacity: {memory: {value: %s}}},`,
			index, architecture, resource.NewQuantity(memoryMiB<<20, resource.BinarySI))
	}
	s.applyManifest(`{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: %[1]s},
		spec: {driver: gpu.nvidia.com, nodeName: %[1]s, pool: {name: %[1]s, generation: 1, resourceSliceCount: 1}, devices: [%[2]s]}}`,
		node.Name, devices)
}
