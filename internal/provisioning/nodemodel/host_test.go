package nodemodel_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

func TestClaimKeepsItsPredictionUntilItsNodeRegisters(t *testing.T) {
	c := newCluster(t, builders.WithLabel("team", "ml"))
	c.addDaemonSet("agent", oneCPU)
	c.addHost("g5.xlarge", time.Hour, core.ResourceList{gpu: "4"})
	c.learn()
	expected := &c.getOffering("g6.xlarge").Node
	require.EqualValues(t, 4, expected.Allocatable[gpu])

	claim := builders.Apply(c.pool.NewNodeClaim("new"), builders.WithRequirement(wellknown.InstanceType, "In", "g6.xlarge", "g6.2xlarge"))
	nodes := nodemodel.New(c.Snapshot, &c.observations).DescribeHost(&provisioning.Host{Claim: claim})
	assert.Len(t, nodes, 4)
	assert.Contains(t, nodes, expected)

	launched := c.describeHost(c.addLaunchedHost("g6.xlarge", 0))
	delete(launched.Labels, wellknown.InstanceID)
	assert.Equal(t, expected, launched)

	c.Classes = nil
	assert.Empty(t, nodemodel.New(c.Snapshot, nil).DescribeHost(&provisioning.Host{Claim: claim}))
}

// aws/karpenter-provider-aws#6355
func TestStartingNodeIsAssumedToBecomeUsable(t *testing.T) {
	c := newCluster(t)
	permanent := core.Taint{Key: "team", Effect: "NoSchedule"}
	c.pool.Spec.Template.Spec.Taints = []core.Taint{permanent}
	c.addDaemonSet("gpu-feature-discovery", "tolerations: [{operator: Exists}]")
	host := c.addHost("g5.12xlarge", time.Minute, core.ResourceList{gpu: "0", "cpu": "40", "memory": "200Gi"})
	host.Claim.Status.Conditions.Remove(karpenter.Initialized)
	host.Node.Spec.Taints = []core.Taint{permanent, {Key: "cni", Effect: "NoSchedule"}, {Key: wellknown.RemovingTaint, Effect: "NoSchedule"}}
	listTaintKeys := func() (keys []string) {
		for _, taint := range c.describeHost(host).Taints {
			keys = append(keys, taint.Key)
		}
		return keys
	}

	assert.Equal(t, []string{"team", "cni"}, listTaintKeys())
	assert.NotContains(t, c.describeHost(host).Allocatable, gpu)
	assert.NotContains(t, c.describeHost(host).Labels, product)

	host.IsStarting = true
	assert.Equal(t, []string{"team"}, listTaintKeys())
	assert.Subset(t, c.describeHost(host).Allocatable, resources{gpu: 4, "cpu": 40000, "memory": 200 << 30})
	assert.Equal(t, "NVIDIA-A10G", c.describeHost(host).Labels[product])
	assert.NotContains(t, host.Node.Labels, product, "the snapshot is not modified")

	host.Node.Spec.Unschedulable = true
	assert.ElementsMatch(t, []string{"team", corev1.TaintNodeUnschedulable}, listTaintKeys())
}

func TestInitializedNodeContradictsPredictedAccelerators(t *testing.T) {
	c := newCluster(t, builders.WithLabel(replicas, "4"))
	host := c.addHost("g5.xlarge", time.Minute, core.ResourceList{sharedGPU: "4"})
	host.IsStarting = true
	assert.Equal(t, resources{sharedGPU: 4}, filterAccelerators(c.describeHost(host).Allocatable))
}

func TestPartitionsAreAwaited(t *testing.T) {
	const mig = "nvidia.com/mig-1g.10gb"
	c := newCluster(t, builders.WithLabel(migConfig, "all-1g.10gb"))
	host := c.addHost("p5.4xlarge", time.Minute, core.ResourceList{gpu: "1"})
	host.IsStarting = true
	assert.Equal(t, "{}", c.learn())
	assert.EqualValues(t, 7, c.describeHost(host).Allocatable[mig])

	c.Now = c.Now.Add(3 * time.Minute)
	c.learn()
	assert.Equal(t, resources{gpu: 1}, filterAccelerators(c.getOffering("p5.4xlarge").Allocatable), "no MIG manager runs")
}

func TestDevicesAreLearnedFromSlices(t *testing.T) {
	c := newCluster(t)
	c.addDeviceClass(nil)
	c.DRA.Claims = append(c.DRA.Claims, decode[resourcev1.ResourceClaim](t, `{metadata: {name: large}, spec: {devices: {
		requests: [{name: a, exactly: {deviceClassName: gpu,
			selectors: [{cel: {expression: 'device.capacity["gpu.nvidia.com"].memory == quantity("99Gi")'}}]}}]}}}`))
	fitsClaim := func(node *nodemodel.Node) bool {
		pod := decode[corev1.Pod](t, "spec: {resourceClaims: [{name: a, resourceClaimName: large}]}")
		demand, err := nodemodel.New(c.Snapshot, &c.observations).Resolver().ResolvePod(pod)
		require.NoError(t, err)
		usage, ok := demand.GetDeviceUsage(node.Devices)
		for name, amount := range usage {
			ok = ok && amount <= node.Allocatable[name]-node.Overhead[name]
		}
		return ok
	}
	host := c.addHost("g5.12xlarge", time.Hour, nil)
	c.addSlice(host, 3)
	assert.Equal(t, "{}", c.learn(), "a GPU is missing")
	assert.False(t, fitsClaim(&c.getOffering("g5.xlarge").Node))

	c.DRA.Slices = nil
	c.addSlice(host, 4)
	assert.NotContains(t, c.learn(), "GPU-0", "a UUID belongs to one Node")
	assert.True(t, fitsClaim(&c.getOffering("g5.xlarge").Node))
	assert.False(t, fitsClaim(&c.getOffering("g6.xlarge").Node))
	assert.NotContains(t, c.getOffering("g6.xlarge").Allocatable, gpu, "the pool has no device plugin")

	assert.True(t, fitsClaim(c.describeHost(host)))
	allocation := &resourcev1.AllocationResult{}
	for _, device := range c.DRA.Slices[0].Spec.Devices {
		result := resourcev1.DeviceRequestAllocationResult{Driver: wellknown.NvidiaDRADriver, Pool: host.Node.Name, Device: device.Name}
		allocation.Devices.Results = append(allocation.Devices.Results, result)
	}
	c.DRA.Claims = append(c.DRA.Claims, &resourcev1.ResourceClaim{Status: resourcev1.ResourceClaimStatus{Allocation: allocation}})
	assert.False(t, fitsClaim(c.describeHost(host)))
	assert.Equal(t, resources{"devices.gpu.nvidia.com/gpu": 4}, c.describeHost(host).Overhead)

	c.DRA = provisioning.DRA{}
	assert.EqualValues(t, 1, c.getOffering("g6.xlarge").Allocatable[gpu], "the driver was uninstalled")
}
