package nodemodel_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/scheduling/offering"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

const (
	gpu       = wellknown.NvidiaGPU
	sharedGPU = "nvidia.com/gpu.shared"
	product   = "nvidia.com/gpu.product"
	replicas  = wellknown.NvidiaGPUReplicas
	migConfig = "nvidia.com/mig.config"
)

type (
	resources = nodemodel.Resources
	labels    = map[string]string
)

// cluster is a snapshot with one dynamic pool, and its observations.
type cluster struct {
	*provisioning.Snapshot
	t            testing.TB
	pool         *karpenter.NodePool
	class        *v1alpha1.GPUNodeClass
	observations nodemodel.Observations
	// chosenLabels are the values of custom labels for which offerings are listed.
	chosenLabels labels
}

// newCluster has a pool whose template is a claim with options.
func newCluster(t testing.TB, options ...builders.ClaimOption) *cluster {
	c := &cluster{t: t, pool: builders.NewPool(), class: builders.NewClass()}
	template := builders.NewClaim(options...)
	c.pool.Spec.Replicas = nil
	c.pool.Spec.Template = karpenter.NodeClaimTemplate{Metadata: karpenter.TemplateMetadata{Labels: template.Labels}, Spec: template.Spec}
	c.Snapshot = &provisioning.Snapshot{
		Now: builders.Now, Catalog: builders.NewGPUCatalog(), Pools: []*karpenter.NodePool{c.pool},
		Classes: map[string]*v1alpha1.GPUNodeClass{builders.ClassName: c.class},
	}
	return c
}

func decode[T any](t testing.TB, document string) *T {
	t.Helper()
	var object T
	require.NoError(t, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(document, "\t", " ")), &object))
	return &object
}

// learn runs Learn on the stored form of the observations, requires that it is idempotent, and returns that form.
func (c *cluster) learn() string {
	c.t.Helper()
	var encoded [2][]byte
	for i := range encoded {
		c.observations.Learn(c.Snapshot)
		var err error
		encoded[i], err = json.Marshal(c.observations)
		require.NoError(c.t, err)
		c.observations = nodemodel.Observations{}
		require.NoError(c.t, json.Unmarshal(encoded[i], &c.observations))
	}
	require.Equal(c.t, string(encoded[0]), string(encoded[1]))
	return string(encoded[0])
}

func (c *cluster) listOfferings() []*nodemodel.Offering {
	c.t.Helper()
	offerings, err := nodemodel.New(c.Snapshot, &c.observations).ListOfferingsWithLabels(c.pool, c.chosenLabels)
	require.NoError(c.t, err)
	return offerings
}

// getOffering returns the type's first offering.
func (c *cluster) getOffering(typeName string) *nodemodel.Offering {
	c.t.Helper()
	offerings := c.listOfferings()
	i := slices.IndexFunc(offerings, func(o *nodemodel.Offering) bool { return o.Type.Name == typeName })
	require.GreaterOrEqual(c.t, i, 0)
	return offerings[i]
}

func (c *cluster) describeHost(host *provisioning.Host) *nodemodel.Node {
	c.t.Helper()
	nodes := nodemodel.New(c.Snapshot, &c.observations).DescribeHost(host)
	require.Len(c.t, nodes, 1)
	return nodes[0]
}

func filterAccelerators(all resources) resources {
	accelerators := resources{}
	for name, amount := range all {
		if wellknown.IsAcceleratorResource(string(name)) {
			accelerators[name] = amount
		}
	}
	return accelerators
}

// addLaunchedHost adds a member without a Node, launched age ago.
func (c *cluster) addLaunchedHost(typeName string, age time.Duration, options ...builders.ClaimOption) *provisioning.Host {
	claim := builders.Apply(c.pool.NewNodeClaim(fmt.Sprint("workers-", len(c.Hosts))), options...)
	assignment := &cloudprovider.Assignment{
		ID: builders.InstanceID, Type: typeName, Zone: builders.ZoneA, CapacityType: cloudprovider.OnDemand,
		ClassHash: c.class.Hash(), DiskGiB: 200,
	}
	offering.ApplyAssignment(claim, assignment, c.class, c.Catalog, c.Now.Add(-age))
	host := &provisioning.Host{Claim: claim, IsCandidate: true, IsStarting: true}
	c.Hosts = append(c.Hosts, host)
	return host
}

// addHost adds a member that was initialized age ago, and whose Node has the estimated cpu and memory and these devices.
func (c *cluster) addHost(
	typeName string, age time.Duration, devices core.ResourceList, options ...builders.ClaimOption,
) *provisioning.Host {
	host := c.addLaunchedHost(typeName, age, options...)
	host.IsStarting = false
	host.Claim.SetCondition(karpenter.Initialized, core.True, wellknown.ReasonInitialized, "", c.Now.Add(-age))
	host.Node = builders.NewNode()
	host.Node.Name = host.Claim.Name
	host.Node.Labels = maps.Clone(host.Claim.Labels)
	allocatable := maps.Clone(host.Claim.Status.Allocatable)
	delete(allocatable, gpu)
	maps.Copy(allocatable, devices)
	host.Node.Status.Allocatable = allocatable
	host.Node.Status.Capacity = maps.Clone(allocatable)
	return host
}

// addDaemonSet adds a DaemonSet whose pod spec has the given fields.
func (c *cluster) addDaemonSet(name, podSpec string) *appsv1.DaemonSet {
	daemonSet := decode[appsv1.DaemonSet](c.t, "spec: {template: {spec: {"+podSpec+"}}}")
	daemonSet.Name = name
	daemonSet.Namespace = "system"
	daemonSet.UID = types.UID(name)
	daemonSet.Annotations = labels{appsv1.DeprecatedTemplateGeneration: "1"}
	c.DaemonSets = append(c.DaemonSets, daemonSet)
	return daemonSet
}

func (c *cluster) addDeviceClass(extendedResourceName *string) {
	class := decode[resourcev1.DeviceClass](c.t,
		`{metadata: {name: gpu}, spec: {selectors: [{cel: {expression: 'device.driver == "gpu.nvidia.com"'}}]}}`)
	class.Spec.ExtendedResourceName = extendedResourceName
	c.DRA.Classes = append(c.DRA.Classes, class)
}

// addSlice publishes GPUs with 99Gi of memory on the host's Node.
func (c *cluster) addSlice(host *provisioning.Host, gpuCount int) {
	slice := decode[resourcev1.ResourceSlice](c.t,
		fmt.Sprintf("spec: {driver: gpu.nvidia.com, nodeName: %s, pool: {name: %[1]s, generation: 1, resourceSliceCount: 1}}", host.Node.Name))
	for i := range gpuCount {
		slice.Spec.Devices = append(slice.Spec.Devices, *decode[resourcev1.Device](c.t,
			fmt.Sprintf("{name: gpu-%d, attributes: {type: {string: gpu}, uuid: {string: GPU-%[1]d}}, capacity: {memory: {value: 99Gi}}}", i)))
	}
	c.DRA.Slices = append(c.DRA.Slices, slice)
}
