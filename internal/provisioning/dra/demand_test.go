package dra_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/dra"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

func TestDeviceUsage(t *testing.T) {
	const has40Gi = `device.capacity["gpu.nvidia.com"].memory.compareTo(quantity("40Gi")) >= 0`
	const isHopper = `device.attributes["gpu.nvidia.com"].cudaComputeCapability.compareTo(semver("9.0.0")) >= 0`
	const isTrn2 = `device.attributes["neuron.aws.com"].instanceType == "trn2.48xlarge"`
	preferHopper := "{name: a, firstAvailable: [" + formatSubRequest("x", 1, isHopper) + ", " + formatSubRequest("y", 2, "true") + "]}"
	for name, test := range map[string]struct {
		claims       []string
		instanceType string
		// expected is nil if the claims do not fit.
		expected resources
	}{
		"one GPU by default": {[]string{"requests: [{name: a, exactly: {deviceClassName: gpu}}]"}, "g5.xlarge", resources{gpu: 1}},
		"exact count":        {[]string{formatClaim("gpu", 3)}, "g5.12xlarge", resources{gpu: 3}},
		"more than the type": {[]string{formatClaim("gpu", 5)}, "g5.12xlarge", nil},
		"all":                {[]string{formatClaim("gpu", 0)}, "g5.12xlarge", resources{gpu: 4}},
		"all of none":        {[]string{formatClaim("gpu", 0, has40Gi)}, "g5.12xlarge", nil},
		"40Gi on an A10G":    {[]string{formatClaim("gpu", 1, has40Gi)}, "g5.xlarge", nil},
		"40Gi on an L40S":    {[]string{formatClaim("gpu", 1, has40Gi)}, "g6e.xlarge", resources{gpu: 1}},
		"a specific GPU":     {[]string{formatClaim("gpu", 1, `device.attributes["gpu.nvidia.com"].uuid == "GPU-1"`)}, "g5.xlarge", nil},
		"unknown GPU model":  {[]string{formatClaim("gpu", 1, isHopper)}, "g6f.large", nil},
		"several claims":     {[]string{formatClaim("gpu", 1), formatClaim("gpu", 2)}, "g5.12xlarge", resources{gpu: 3}},
		"several claims together exceed the type": {[]string{formatClaim("gpu", 0), formatClaim("gpu", 1)}, "g5.12xlarge", nil},
		"first alternative":                       {[]string{"requests: [" + preferHopper + "]"}, "p5.48xlarge", resources{gpu: 1}},
		"second alternative":                      {[]string{"requests: [" + preferHopper + "]"}, "g5.12xlarge", resources{gpu: 2}},
		"no alternative":                          {[]string{"requests: [" + preferHopper + "]"}, "g5.xlarge", nil},
		"admin access uses no device": {
			[]string{"requests: [{name: a, exactly: {deviceClassName: gpu, adminAccess: true}}]", formatClaim("gpu", 1)},
			"g5.xlarge", resources{gpu: 1},
		},
		"distinct GPUs": {
			[]string{formatClaim("gpu", 2) + ", constraints: [{distinctAttribute: gpu.nvidia.com/uuid}]"}, "g5.12xlarge", resources{gpu: 2},
		},
		"one UUID for two GPUs": {
			[]string{formatClaim("gpu", 2) + ", constraints: [{matchAttribute: gpu.nvidia.com/uuid}]"}, "g5.12xlarge", nil,
		},
		"Neuron by type":       {[]string{formatClaim("neuron", 0, isTrn2)}, "trn2.48xlarge", resources{wellknown.Neuron: 16}},
		"Neuron of other type": {[]string{formatClaim("neuron", 0, isTrn2)}, "inf2.xlarge", nil},
		"GPU on a Neuron type": {[]string{formatClaim("gpu", 1)}, "inf2.xlarge", nil},
		"3 of a group of 4 use the group": {
			[]string{formatClaim("neuron", 3) + ", constraints: [{matchAttribute: resource.aws.com/devicegroup4_id}]"},
			"trn2.48xlarge", resources{wellknown.Neuron: 4},
		},
		"more than a group": {
			[]string{formatClaim("neuron", 5) + ", constraints: [{matchAttribute: resource.aws.com/devicegroup4_id}]"}, "trn2.48xlarge", nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			objects, pod := newPodWithClaims(t, test.claims...)
			resolver := dra.NewResolver(objects)
			demand, err := resolver.ResolvePod(pod)
			require.NoError(t, err)
			assert.True(t, demand.IsAccelerator())

			instanceType := findInstanceType(t, test.instanceType)
			advertised := resources{corev1.ResourceName(instanceType.Accelerator.Resource): instanceType.Accelerator.Count}
			usage, ok := demand.GetDeviceUsage(resolver.NewInventory(dra.PredictAccelerators(instanceType), advertised))
			assert.Equal(t, test.expected != nil, ok)
			assert.Equal(t, test.expected, usage)
		})
	}
}

func TestClaimThatCannotBeEvaluatedNamesTheCause(t *testing.T) {
	const hundred = "[0,1,2,3,4,5,6,7,8,9].map(a, [0,1,2,3,4,5,6,7,8,9].map(b, %s))"
	for claim, expected := range map[string]string{
		formatClaim("missing", 1):          `DeviceClass "missing" not found`,
		formatClaim("fpga", 1):             `DeviceClass "fpga" selects no whole NVIDIA GPU`,
		formatClaim("mig", 1):              `DeviceClass "mig" selects no whole NVIDIA GPU`,
		formatClaim("gpu", 1, "1 +"):       "compilation failed",
		formatClaim("gpu", 1, isDriver580): "no such key: driverVersion",
		formatClaim("gpu", 1, fmt.Sprintf(hundred, fmt.Sprintf(hundred, "1"))+".size() > 0"):          "cost limit exceeded",
		formatClaim("gpu", 2) + ", constraints: [{matchAttribute: resource.kubernetes.io/pcieRoot}]":  `pcieRoot" of constraints[0]`,
		"requests: [{name: a, exactly: {deviceClassName: gpu, capacity: {requests: {memory: 1Gi}}}}]": "capacity.requests is not supported",
		"requests: [{name: a, exactly: {deviceClassName: gpu, allocationMode: Some}}]":                `allocationMode "Some"`,
		"requests: [{name: a}]": "neither exactly nor firstAvailable",
	} {
		objects, pod := newPodWithClaims(t, claim)
		_, err := dra.NewResolver(objects).ResolvePod(pod)
		require.ErrorContains(t, err, expected)
		assert.ErrorContains(t, err, `spec.resourceClaims["claim-0"] cannot be evaluated: request "a"`)
		assert.Equal(t, wellknown.ReasonUnsupportedConstraint, reconcile.AsConditionError(err).Reason)
	}
}

const isDriver580 = `device.attributes["gpu.nvidia.com"].driverVersion.major() == 580`

func TestLearnedAttributeCanBeSelected(t *testing.T) {
	predicted := dra.PredictAccelerators(findInstanceType(t, "g5.xlarge"))
	learned := dra.GeneralizeDevices(predicted)
	learned[0].Attributes["driverVersion"] = resourcev1.DeviceAttribute{VersionValue: new("580.95.5")}
	objects, pod := newPodWithClaims(t, formatClaim("gpu", 2, isDriver580))
	resolver := dra.NewResolver(objects, learned...)
	demand, err := resolver.ResolvePod(pod)
	require.NoError(t, err)

	usage, _ := demand.GetDeviceUsage(resolver.NewInventory(dra.ReplicateGPU(learned, 4), nil))
	assert.Equal(t, resources{gpu: 2}, usage)
	_, ok := demand.GetDeviceUsage(resolver.NewInventory(slices.Repeat(predicted, 4), nil))
	assert.False(t, ok, "a device without the attribute")
}

func TestDriversAreThoseThatEveryAlternativeNeeds(t *testing.T) {
	objects, pod := newPodWithClaims(t, formatClaim("efa", 1),
		"requests: [{name: a, firstAvailable: [{name: x, deviceClassName: gpu}, {name: z, deviceClassName: neuron}]}]")
	demand, err := dra.NewResolver(objects).ResolvePod(pod)
	require.NoError(t, err)
	assert.Equal(t, []string{"dra.net"}, demand.Drivers())
	assert.True(t, demand.IsAccelerator())

	objects, pod = newPodWithClaims(t, formatClaim("efa", 1))
	demand, err = dra.NewResolver(objects).ResolvePod(pod)
	require.NoError(t, err)
	assert.False(t, demand.IsAccelerator())
}

func TestPodFindsItsClaims(t *testing.T) {
	objects, _ := newPodWithClaims(t, formatClaim("gpu", 1), formatClaim("gpu", 1), formatClaim("gpu", 2), formatClaim("gpu", 1))
	objects.Claims[3].DeletionTimestamp = &metav1.Time{}
	objects.Templates = []*resourcev1.ResourceClaimTemplate{{Name: "one", Namespace: "ml"}}
	objects.Templates[0].Spec.Spec = objects.Claims[0].Spec
	resolve := func(document string) (*dra.Demand, error) {
		return dra.NewResolver(objects).ResolvePod(decode[corev1.Pod](t, "{metadata: {namespace: ml}, "+document+"}"))
	}
	mustResolve := func(document string) *dra.Demand {
		demand, err := resolve(document)
		require.NoError(t, err)
		return demand
	}
	const generated = "spec: {resourceClaims: [{name: a, resourceClaimTemplateName: other}]}, " +
		"status: {resourceClaimStatuses: [{name: a, resourceClaimName: %s}]}"

	assert.Nil(t, mustResolve("spec: {}"))
	first := mustResolve(fmt.Sprintf(generated, "claim-0"))
	assert.Empty(t, first.SharedClaims())
	assert.Equal(t, first.Key(), mustResolve(fmt.Sprintf(generated, "claim-1")).Key())
	assert.Equal(t, first.Key(), mustResolve("spec: {resourceClaims: [{name: b, resourceClaimTemplateName: one}]}").Key(), "a preview")
	assert.NotEqual(t, first.Key(), mustResolve(fmt.Sprintf(generated, "claim-2")).Key())
	assert.False(t, mustResolve(fmt.Sprintf(generated, "null")).IsAccelerator(), "the status says that no claim is needed")

	shared := mustResolve("spec: {resourceClaims: [{name: a, resourceClaimName: claim-0}, {name: b, resourceClaimName: claim-0}]}")
	assert.Equal(t, []string{"ml/claim-0"}, shared.SharedClaims())
	assert.NotEqual(t, first.Key(), shared.Key())

	for document, expected := range map[string]string{
		"spec: {resourceClaims: [{name: a, resourceClaimName: other}]}":         `ResourceClaim "other" not found`,
		"spec: {resourceClaims: [{name: a, resourceClaimTemplateName: other}]}": `check that ResourceClaimTemplate "other" exists`,
		fmt.Sprintf(generated, "claim-3"):                                       `ResourceClaim "claim-3" is being deleted`,
	} {
		_, err := resolve(document)
		require.ErrorContains(t, err, expected)
		assert.Equal(t, wellknown.ReasonResourceClaimNotFound, reconcile.AsConditionError(err).Reason)
	}
}

func TestAllocatedClaimsSelectTheirNodeAndUseNoMoreDevices(t *testing.T) {
	objects, pod := newPodWithClaims(t, formatClaim("gpu", 1), formatClaim("gpu", 1))
	objects.Claims[0].Status.Allocation = newAllocation(t, "gpu-0")
	objects.Claims[1].Status.Allocation = newAllocation(t, "gpu-1")
	objects.Claims[1].Status.Allocation.NodeSelector.NodeSelectorTerms[0].MatchFields[0].Values = []string{"node-2"}
	demand, err := dra.NewResolver(objects).ResolvePod(pod)
	require.NoError(t, err)

	usage, ok := demand.GetDeviceUsage(nil)
	assert.True(t, ok)
	assert.Empty(t, usage)
	assert.True(t, demand.IsAccelerator())
	assert.Empty(t, demand.SharedClaims())
	assert.Equal(t, decode[corev1.NodeSelector](t, `nodeSelectorTerms: [{matchFields: [
		{key: metadata.name, operator: In, values: [node-1]}, {key: metadata.name, operator: In, values: [node-2]}]}]`), demand.NodeSelector())
}

func TestPredictedGPUHasTheAttributesOfARealOne(t *testing.T) {
	device := dra.PredictAccelerators(findInstanceType(t, "g4dn.xlarge"))[0]
	// From a ResourceSlice of a Node with a T4.
	expected := decode[resourcev1.Device](t, `attributes: {architecture: {string: Turing}, brand: {string: Nvidia},
		cudaComputeCapability: {version: 7.5.0}, productName: {string: Tesla T4}, type: {string: gpu}, uuid: {string: unknown-0}}`)
	assert.Equal(t, expected.Attributes, device.Attributes)
	assert.True(t, device.Capacity["memory"].Value.Equal(resource.MustParse("15Gi")))
	assert.Nil(t, dra.NewResolver(provisioning.DRA{}).NewInventory([]dra.Device{device}, nil), "no DeviceClass selects it")
}
