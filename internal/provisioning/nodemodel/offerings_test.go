package nodemodel_test

import (
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
	"github.com/gpuclaim/gpuclaim/internal/scheduling/offering"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

func TestEachOfferingIsWhatItsClaimLaunches(t *testing.T) {
	c := newCluster(t, builders.WithRequirement(wellknown.CapacityType, "Exists"), builders.WithLabel("team", "ml"))
	c.Catalog = builders.NewCatalog()
	c.class.Status.Subnets[0].NeedsPublicIP = true
	builders.WithReservation("cr-1", "p5.48xlarge")(c.class)
	efaCount := 0
	for _, candidate := range c.listOfferings() {
		claim := builders.Apply(c.pool.NewNodeClaim("workers-1"),
			builders.WithRequirement(wellknown.InstanceType, "In", candidate.Type.Name),
			builders.WithRequirement(wellknown.Zone, "In", candidate.Zone),
			builders.WithRequirement(wellknown.CapacityType, "In", string(candidate.CapacityType)))
		if candidate.EFA {
			builders.WithRequest(wellknown.EFA, "1")(claim)
			efaCount++
		}
		constraints, err := scheduling.ParseConstraints(claim)
		require.NoError(t, err)
		tiers, err := offering.ListTiers(constraints, c.class, c.Catalog, c.Now)
		require.NoError(t, err)
		assignment := &cloudprovider.Assignment{ID: "i-1", Type: candidate.Type.Name, Zone: candidate.Zone}
		assignment.LaunchParameters = tiers[0].LaunchParameters
		offering.ApplyAssignment(claim, assignment, c.class, c.Catalog, c.Now)

		delete(claim.Labels, wellknown.InstanceID)
		assert.Subset(t, candidate.Labels, claim.Labels)
		allocatable := maps.Clone(candidate.Allocatable)
		allocatable["memory"] += allocatable["hugepages-2Mi"] // A claim's estimate counts huge pages as memory.
		for _, name := range []corev1.ResourceName{"memory", "pods", "ephemeral-storage", gpu, wellknown.NeuronCore, wellknown.EFA} {
			assert.Equal(t, claim.Status.Allocatable[string(name)].Count(), allocatable[name], name)
			assert.Equal(t, claim.Status.Capacity[string(name)].Count(), candidate.Capacity[name], name)
		}
		assert.Equal(t, candidate.CapacityType == cloudprovider.Reserved, candidate.Price == 0)
	}
	assert.Equal(t, 5, efaCount, "two types as spot and on-demand in the private subnet, and the reservation")
}

func TestExoticTypesAreRanked(t *testing.T) {
	getRanks := func(options ...builders.ClaimOption) map[string]int {
		c := newCluster(t, options...)
		c.Catalog = builders.NewCatalog()
		ranks := map[string]int{}
		for _, candidate := range c.listOfferings() {
			ranks[candidate.Type.Name] = candidate.ExoticRank
		}
		return ranks
	}
	assert.Equal(t, map[string]int{
		"g5.xlarge": 0, "g5.12xlarge": 0, "g6.xlarge": 0, "p5.48xlarge": 0,
		"g4dn.metal": 1, "g5g.xlarge": 2, "inf2.xlarge": 4, "trn1.32xlarge": 4, "p2.xlarge": 8,
	}, getRanks())
	assert.Equal(t, map[string]int{"g4dn.metal": 0, "g6.xlarge": 0, "g6f.large": 0},
		getRanks(builders.WithRequirement(wellknown.InstancePrefix+"family", "In", "g4dn", "g6", "g6f")))
}

func TestPoolThatCannotLaunchHasAnError(t *testing.T) {
	for reason, modify := range map[string]func(*cluster){
		wellknown.ReasonNodeClassNotFound:  func(c *cluster) { c.Classes = nil },
		wellknown.ReasonNodeClassNotReady:  func(c *cluster) { c.class.Generation++ },
		wellknown.ReasonBreakerOpen:        func(c *cluster) { c.class.Status.CircuitBreaker.OpenUntil = c.Now.Add(time.Minute) },
		wellknown.ReasonInvalidClaim:       func(c *cluster) { c.pool.Spec.Template.Metadata.Labels = labels{replicas: "many"} },
		wellknown.ReasonNoMatchingOffering: func(c *cluster) { c.pool.Spec.Template.Metadata.Labels = labels{wellknown.Zone: "eu-west-1a"} },
	} {
		c := newCluster(t)
		modify(c)
		_, err := nodemodel.New(c.Snapshot, nil).ListOfferings(c.pool)
		require.Error(t, err, reason)
		assert.Equal(t, reason, reconcile.AsConditionError(err).Reason)
	}
}

func TestClassStateMakesOfferingsUnavailable(t *testing.T) {
	c := newCluster(t)
	state := &v1alpha1.NodeClassState{UnavailableOfferings: []v1alpha1.UnavailableOffering{{
		CapacityType: cloudprovider.OnDemand, Count: 1, At: c.Now,
		Error: cloudprovider.FleetError{Code: "InsufficientInstanceCapacity", Type: "g5.xlarge", Zone: builders.ZoneA},
	}}}
	c.ClassStates = map[string]*v1alpha1.NodeClassState{builders.ClassName: state}
	assert.Equal(t, "EC2 returned InsufficientInstanceCapacity for on-demand g5.xlarge in us-east-1a",
		c.getOffering("g5.xlarge").UnavailableCause)
	assert.Empty(t, c.getOffering("g6.xlarge").UnavailableCause)

	c.Now = c.Now.Add(v1alpha1.UnavailableOfferingTTL)
	assert.Empty(t, c.getOffering("g5.xlarge").UnavailableCause)

	state.BlockUsers = []v1alpha1.BlockUser{{Key: "pool/workers", Reservation: "cr-1"}}
	assert.Contains(t, c.getOffering("g5.xlarge").UnavailableCause, "has used Capacity Block cr-1")
	c.pool.Spec.Template.Metadata.Labels = labels{wellknown.CapacityType: "on-demand"}
	assert.Empty(t, c.getOffering("g5.xlarge").UnavailableCause)
}

func TestNodeHasTheLabelsAndTaintsOfPoolAndUserData(t *testing.T) {
	c := newCluster(t, builders.WithLabel("owner", "pool"), builders.WithRequirement("team", "In", "a", "b"))
	c.pool.Spec.Template.Spec.Taints = []core.Taint{{Key: "pool", Effect: "NoSchedule"}}
	c.pool.Spec.Template.Spec.StartupTaints = []core.Taint{{Key: "cni", Effect: "NoSchedule"}}
	c.class.Spec.UserData = `{apiVersion: node.eks.aws/v1alpha1, kind: NodeConfig, spec: {kubelet: {config: {maxPods: 20}, ` +
		`flags: ["--node-labels=owner=class,disk=fast", "--register-with-taints=class=x:NoSchedule,cni=:NoSchedule"]}}}`
	node := c.getOffering("g5.xlarge")

	assert.Subset(t, node.Labels, labels{
		"owner": "pool", "disk": "fast", "team": "a", wellknown.NodePool: "workers", wellknown.NvidiaGPUPresent: "true",
		"beta.kubernetes.io/instance-type": "g5.xlarge", "topology.ebs.csi.aws.com/zone": builders.ZoneA,
	})
	assert.Equal(t, []corev1.Taint{{Key: "pool", Effect: "NoSchedule"}, {Key: "class", Value: "x", Effect: "NoSchedule"}}, node.Taints)
	assert.EqualValues(t, 20, node.Allocatable["pods"])
	c.chosenLabels = labels{"team": "b"}
	assert.Equal(t, "b", c.getOffering("g5.xlarge").Labels["team"])
}

func TestDeclaredSharingIsKnownBeforeAnyNode(t *testing.T) {
	const plugin = "[settings.kubelet-device-plugins.nvidia]\n"
	const slicing = plugin + "device-sharing-strategy = 'time-slicing'\n"
	const mig = plugin + "device-partitioning-strategy = 'mig'\nmig.profile = {'a100.40gb' = '2g.10gb', 'h100.80gb' = '7'}"
	for name, test := range map[string]struct {
		userData     string
		labels       labels
		instanceType string
		expected     resources
	}{
		"Bottlerocket's defaults":   {slicing, nil, "g5.12xlarge", resources{sharedGPU: 8}},
		"Bottlerocket's replicas":   {slicing + "time-slicing = {replicas = 4, rename-by-default = false}", nil, "g5.xlarge", resources{gpu: 4}},
		"replicas without strategy": {plugin + "time-slicing.replicas = 4", nil, "g5.xlarge", resources{gpu: 1}},
		"MIG profile":               {mig, nil, "p4d.24xlarge", resources{gpu: 24}},
		"MIG count":                 {mig, nil, "p5.4xlarge", resources{gpu: 7}},
		"GPU without MIG":           {mig, nil, "g5.xlarge", resources{gpu: 1}},
		"replicas label":            {"", labels{replicas: "4"}, "g5.xlarge", resources{gpu: 4, sharedGPU: 4}},
		"MIG label":                 {"", labels{migConfig: "all-3g.40gb"}, "p5.48xlarge", resources{gpu: 16, "nvidia.com/mig-3g.40gb": 16}},
		"custom MIG label":          {"", labels{migConfig: "ours"}, "p5.4xlarge", resources{gpu: 1}},
		"balanced MIG label": {"", labels{migConfig: "all-balanced"}, "p5.4xlarge",
			resources{"nvidia.com/mig-1g.10gb": 2, "nvidia.com/mig-2g.20gb": 1, "nvidia.com/mig-3g.40gb": 1}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.pool.Spec.Template.Metadata.Labels = test.labels
			if test.userData != "" {
				c.class.Spec.InstanceSpec = v1alpha1.InstanceSpec{AMIFamily: v1alpha1.Bottlerocket, UserData: test.userData}
			}
			candidate := c.getOffering(test.instanceType)
			assert.Equal(t, test.expected, filterAccelerators(candidate.Allocatable))
			assert.Equal(t, candidate.Type.Accelerator.Count, candidate.Capacity[gpu], "limits count physical GPUs")
		})
	}
}

func TestFeatureDiscoveryLabelsArePredictedOnlyWhereItRuns(t *testing.T) {
	c := newCluster(t)
	assert.NotContains(t, c.getOffering("g5.12xlarge").Labels, product)

	c.addDaemonSet("gpu-feature-discovery", `nodeSelector: {nvidia.com/gpu.deploy.gpu-feature-discovery: "true"}`)
	assert.Subset(t, c.getOffering("g5.12xlarge").Labels, labels{
		product: "NVIDIA-A10G", "nvidia.com/gpu.count": "4", "nvidia.com/gpu.memory": "23028", "nvidia.com/gpu.family": "ampere",
	})
	c.pool.Spec.Template.Metadata.Labels = labels{replicas: "2"}
	assert.Equal(t, "Tesla-T4-SHARED", c.getOffering("g4dn.xlarge").Labels[product])

	c.pool.Spec.Template.Spec.Taints = []core.Taint{{Key: "team", Effect: "NoSchedule"}}
	assert.NotContains(t, c.getOffering("g5.12xlarge").Labels, product)
}

func TestDevicesArePredictedOnlyWhereTheDriverRuns(t *testing.T) {
	c := newCluster(t)
	assert.Nil(t, c.getOffering("g5.xlarge").Devices)
	c.addDeviceClass(nil)
	assert.True(t, c.getOffering("g5.xlarge").Devices.HasDriver(wellknown.NvidiaDRADriver))

	c.addDaemonSet("plugin", "nodeSelector: {dra: enabled}, containers: [{name: gpus, image: mirror/dra-driver-nvidia-gpu}]")
	assert.Nil(t, c.getOffering("g5.xlarge").Devices)
	c.pool.Spec.Template.Metadata.Labels = labels{"dra": "enabled"}
	assert.True(t, c.getOffering("g5.xlarge").Devices.HasDriver(wellknown.NvidiaDRADriver))

	c.DaemonSets[0].Spec.Template.Spec.NodeSelector = labels{"feature.node.kubernetes.io/pci-10de.present": "true"}
	assert.Nil(t, c.getOffering("g5.xlarge").Devices)
	c.addDaemonSet("node-feature-discovery-worker", "")
	assert.True(t, c.getOffering("g5.xlarge").Devices.HasDriver(wellknown.NvidiaDRADriver))
}

func TestEFANodeHasHugePagesInPlaceOfMemory(t *testing.T) {
	memoryByEFA, hugePagesByEFA := map[bool]int64{}, map[bool]int64{}
	for _, candidate := range newCluster(t, builders.WithRequirement(wellknown.InstanceType, "In", "p5.48xlarge")).listOfferings() {
		memoryByEFA[candidate.EFA] = candidate.Allocatable["memory"]
		hugePagesByEFA[candidate.EFA] = candidate.Allocatable["hugepages-2Mi"]
	}
	assert.Equal(t, map[bool]int64{false: 0, true: 10256 << 20}, hugePagesByEFA)
	assert.Equal(t, memoryByEFA[false], memoryByEFA[true]+hugePagesByEFA[true])
}

func TestDeviceClassMaySelectAModelThatNoNodeHasHad(t *testing.T) {
	c := newCluster(t)
	c.addDeviceClass(nil)
	c.DRA.Classes[0].Spec.Selectors[0].CEL.Expression += ` && device.attributes["gpu.nvidia.com"].productName == "NVIDIA L4"`
	c.DRA.Claims = append(c.DRA.Claims, decode[resourcev1.ResourceClaim](t,
		`{metadata: {name: l4}, spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}}`))
	pod := decode[corev1.Pod](t, `spec: {resourceClaims: [{name: gpu, resourceClaimName: l4}]}`)
	demand, err := nodemodel.New(c.Snapshot, nil).Resolver().ResolvePod(pod)
	require.NoError(t, err)
	for typeName, expected := range map[string]bool{"g6.xlarge": true, "g5.xlarge": false} {
		_, fits := demand.GetDeviceUsage(c.getOffering(typeName).Devices)
		assert.Equal(t, expected, fits, typeName)
	}
}
