package nodemodel_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

// kubernetes-sigs/karpenter#729
func TestAcceleratorsAreScaledToOtherTypes(t *testing.T) {
	const mig = "nvidia.com/mig-1g.10gb"
	for name, test := range map[string]struct {
		observedType string
		devices      core.ResourceList
		labels       labels
		expected     map[string]resources
	}{
		"time slices": {"g5.12xlarge", core.ResourceList{gpu: "16"}, nil,
			map[string]resources{"g5.12xlarge": {gpu: 16}, "g5.xlarge": {gpu: 4}, "p5.48xlarge": {gpu: 32}}},
		"renamed time slices": {"g5.xlarge", core.ResourceList{gpu: "0", sharedGPU: "4"}, nil,
			map[string]resources{"g5.xlarge": {sharedGPU: 4}, "g6.12xlarge": {sharedGPU: 16}}},
		"MIG resources": {"p5.4xlarge", core.ResourceList{mig: "7"}, nil,
			map[string]resources{"p5.48xlarge": {mig: 56}, "g5.xlarge": {gpu: 1}}},
		"MIG partitions as GPUs": {"p5.4xlarge", core.ResourceList{gpu: "7"}, labels{product: "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb"},
			map[string]resources{"p5.48xlarge": {gpu: 56}, "g5.xlarge": {gpu: 1}}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			maps.Copy(c.addHost(test.observedType, time.Hour, test.devices).Node.Labels, test.labels)
			c.learn()
			c.Hosts = nil
			c.learn()
			for typeName, expected := range test.expected {
				assert.Equal(t, expected, filterAccelerators(c.getOffering(typeName).Allocatable), typeName)
			}
		})
	}
}

func TestResourcesAndLabelsAreLearned(t *testing.T) {
	c := newCluster(t)
	estimate := c.getOffering("g5.12xlarge").Allocatable
	host := c.addHost("g5.xlarge", time.Hour, core.ResourceList{gpu: "1", "memory": "15Gi", "example.com/fuse": "20", "hugepages-2Mi": "1Gi"})
	learnable := labels{product: "A10G-REAL", "nvidia.com/gpu.count": "1", "nvidia.com/cuda.driver-version.major": "580"}
	unlearnable := labels{
		"kubernetes.io/hostname": "a", "debug": "true", "nvidia.com/gfd.timestamp": "1",
		"nvidia.com/gpu.clique": "a.1", "nvidia.com/gpu.owner": "me",
	}
	maps.Copy(host.Node.Labels, learnable)
	maps.Copy(host.Node.Labels, unlearnable)
	c.learn()

	sameType, sameModel, otherModel := c.getOffering("g5.xlarge"), c.getOffering("g5.12xlarge"), c.getOffering("g6.xlarge")
	assert.Subset(t, sameType.Allocatable, resources{"memory": 15 << 30, "example.com/fuse": 20, "hugepages-2Mi": 1 << 30})
	estimate["example.com/fuse"] = 20
	assert.Equal(t, estimate, sameModel.Allocatable)
	assert.Subset(t, sameType.Labels, learnable)
	assert.Subset(t, sameModel.Labels, labels{product: "A10G-REAL", "nvidia.com/gpu.count": "4", "nvidia.com/gpu.machine": "g5.12xlarge"})
	assert.Subset(t, otherModel.Labels, labels{product: "NVIDIA-L4", "nvidia.com/cuda.driver-version.major": "580"})
	for key := range unlearnable {
		assert.NotContains(t, sameType.Labels, key)
	}
}

func TestUnrepresentativeNodeIsNotLearned(t *testing.T) {
	for name, modify := range map[string]func(*provisioning.Host){
		"lost GPU": func(host *provisioning.Host) { host.Node.Status.Allocatable[gpu] = "12" },
		"no device plugin": func(host *provisioning.Host) {
			host.Node.Status = core.NodeStatus{Conditions: host.Node.Status.Conditions}
		},
		"linked":           func(host *provisioning.Host) { host.Claim.SetAnnotation(wellknown.Origin, karpenter.OriginLinked) },
		"uninitialized":    func(host *provisioning.Host) { host.Claim.Status.Conditions.Remove(karpenter.Initialized) },
		"not Ready":        func(host *provisioning.Host) { host.Node.Status.Conditions = nil },
		"earlier template": func(host *provisioning.Host) { host.Claim.SetAnnotation(wellknown.PoolHash, "earlier") },
		"earlier class":    func(host *provisioning.Host) { host.Claim.SetAnnotation(wellknown.NodeClassHash, "earlier") },
		"reconfigured":     func(host *provisioning.Host) { host.Node.SetLabel("nvidia.com/device-plugin.config", "sliced") },
		"slices not read":  func(host *provisioning.Host) { host.IsCandidate = false },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			modify(c.addHost("g5.12xlarge", time.Hour, core.ResourceList{gpu: "16"}))
			assert.Equal(t, "{}", c.learn())
		})
	}
}

func TestLostGPUIsNotMistakenForFewerTimeSlices(t *testing.T) {
	c := newCluster(t)
	host := c.addHost("g5.12xlarge", time.Hour, core.ResourceList{gpu: "16"})
	stored := c.learn()
	host.Node.Status.Capacity[gpu] = "12"
	host.Node.Status.Allocatable[gpu] = "12"
	assert.Equal(t, stored, c.learn())
}

func TestChangedConfigurationIsForgotten(t *testing.T) {
	for name, modify := range map[string]func(*cluster){
		"class":        func(c *cluster) { c.class.Spec.Kubelet.MaxPods = 20 },
		"template":     func(c *cluster) { c.pool.Spec.Template.Metadata.Labels = labels{"team": "a"} },
		"another pool": func(c *cluster) { c.pool.Name = "other" },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.addHost("g5.xlarge", time.Hour, core.ResourceList{gpu: "4"})
			require.NotEqual(t, "{}", c.learn())
			modify(c)
			assert.EqualValues(t, 1, c.getOffering("g5.xlarge").Allocatable[gpu])
			assert.Equal(t, "{}", c.learn())
		})
	}
}

func TestEachDeviceConfigurationIsLearnedSeparately(t *testing.T) {
	const key = "nvidia.com/device-plugin.config"
	c := newCluster(t, builders.WithRequirement(key, "In", "whole", "sliced"))
	c.addHost("g5.xlarge", time.Hour, core.ResourceList{gpu: "4"}, builders.WithRequirement(key, "In", "sliced"))
	c.learn()
	assert.EqualValues(t, 1, c.getOffering("g5.xlarge").Allocatable[gpu])
	c.chosenLabels = labels{key: "sliced"}
	assert.EqualValues(t, 4, c.getOffering("g5.xlarge").Allocatable[gpu])
}

func TestNewestNodeDecides(t *testing.T) {
	c := newCluster(t)
	c.addHost("g5.xlarge", time.Hour, core.ResourceList{gpu: "4", "example.com/fuse": "20"}).Node.SetLabel(product, "A10G-REAL")
	newest := c.addHost("g5.xlarge", time.Minute, core.ResourceList{gpu: "2"})
	stored := c.learn()
	assert.Subset(t, c.getOffering("g5.xlarge").Allocatable, resources{gpu: 2, "example.com/fuse": 20}, "its agents may still start")
	assert.Equal(t, "A10G-REAL", c.getOffering("g5.xlarge").Labels[product])

	newest.IsCandidate = false
	assert.Equal(t, stored, c.learn(), "a pass that reads only the older Node")

	newest.IsCandidate = true
	c.Now = c.Now.Add(3 * time.Minute)
	c.learn()
	assert.NotContains(t, c.getOffering("g5.xlarge").Allocatable, "example.com/fuse")
	assert.NotContains(t, c.getOffering("g5.xlarge").Labels, product)
}

func TestObservationsStaySmall(t *testing.T) {
	const key = "nvidia.com/device-plugin.config"
	c := newCluster(t)
	for i := range 200 {
		c.addSlice(c.addHost("p5.48xlarge", time.Duration(i)*time.Minute, nil, builders.WithLabel(key, fmt.Sprint(i))), 8)
	}
	assert.InDelta(t, 256<<10, len(c.learn()), 4<<10)
	assert.Equal(t, "workers-0", c.observations.Nodes[0].ClaimName)
}
