package dra_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

const gpu = wellknown.NvidiaGPU

type resources = map[corev1.ResourceName]int64

func decode[T any](t *testing.T, document string) *T {
	t.Helper()
	var object T
	require.NoError(t, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(document, "\t", " ")), &object))
	return &object
}

func findInstanceType(t *testing.T, name string) *cloudprovider.InstanceType {
	t.Helper()
	catalog := builders.NewCatalog()
	catalog.FindInstanceType("trn1.32xlarge").Name = "trn2.48xlarge"
	instanceType := cmp.Or(builders.NewGPUCatalog().FindInstanceType(name), catalog.FindInstanceType(name))
	require.NotNil(t, instanceType)
	return instanceType
}

// listClasses returns the class gpu, which has the extended resource name nvidia.com/gpu, first.
func listClasses() []*resourcev1.DeviceClass {
	newClass := func(name, expression string) *resourcev1.DeviceClass {
		selectors := []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}
		return &resourcev1.DeviceClass{Name: name, Spec: resourcev1.DeviceClassSpec{Selectors: selectors}}
	}
	classes := []*resourcev1.DeviceClass{
		newClass("gpu", `device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == "gpu"`),
		newClass("mig", `device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == "mig"`),
		newClass("neuron", `device.driver == "neuron.aws.com"`),
		newClass("efa", `device.driver == "dra.net" && device.attributes["dra.net"].pciDevice == "Elastic Fabric Adapter (EFA)"`),
		newClass("fpga", `device.driver == "fpga.example.com"`),
	}
	classes[0].Spec.ExtendedResourceName = new(gpu)
	return classes
}

// formatRequestFields asks for all matching devices if count is 0.
func formatRequestFields(class string, count int, selectors ...string) string {
	fields := fmt.Sprintf("deviceClassName: %s, allocationMode: ExactCount, count: %d", class, count)
	if count == 0 {
		fields = fmt.Sprintf("deviceClassName: %s, allocationMode: All", class)
	}
	for _, selector := range selectors {
		fields += fmt.Sprintf(", selectors: [{cel: {expression: %q}}]", selector)
	}
	return fields
}

func formatClaim(class string, count int, selectors ...string) string {
	return "requests: [{name: a, exactly: {" + formatRequestFields(class, count, selectors...) + "}}]"
}

func formatSubRequest(name string, count int, selector string) string {
	return fmt.Sprintf("{name: %q, %s}", name, formatRequestFields("gpu", count, selector))
}

// newPodWithClaims returns a pod that refers to a claim named claim-<i> for each spec.devices in claims.
func newPodWithClaims(t *testing.T, claims ...string) (provisioning.DRA, *corev1.Pod) {
	t.Helper()
	objects := provisioning.DRA{Classes: listClasses()}
	pod := &corev1.Pod{Namespace: "ml"}
	for i, devices := range claims {
		claim := &resourcev1.ResourceClaim{Name: fmt.Sprint("claim-", i), Namespace: "ml"}
		claim.Spec.Devices = *decode[resourcev1.DeviceClaim](t, "{"+devices+"}")
		objects.Claims = append(objects.Claims, claim)
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: claim.Name, ResourceClaimName: &claim.Name})
	}
	return objects, pod
}

func newAllocation(t *testing.T, deviceName string) *resourcev1.AllocationResult {
	return decode[resourcev1.AllocationResult](t, `{
		devices: {results: [{request: a, driver: gpu.nvidia.com, pool: node-1, device: `+deviceName+`}]},
		nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [node-1]}]}]}}`)
}

// newSlice returns the one slice of NVIDIA's driver on node-1.
func newSlice(t *testing.T, devices ...string) *resourcev1.ResourceSlice {
	return decode[resourcev1.ResourceSlice](t, `spec: {driver: gpu.nvidia.com, nodeName: node-1,
		pool: {name: node-1, generation: 1, resourceSliceCount: 1}, devices: [{`+strings.Join(devices, "}, {")+`}]}`)
}
