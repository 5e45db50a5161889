package planner_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

// withGPUClaim adds NVIDIA's DeviceClass, and an unallocated ResourceClaim for one GPU that satisfies expression.
func withGPUClaim(name, expression string) snapshots.Option {
	newSelectors := func(expression string) []resourcev1.DeviceSelector {
		return []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}
	}
	return func(snapshot *provisioning.Snapshot) {
		snapshot.DRA.Classes = []*resourcev1.DeviceClass{
			{ObjectMeta: metav1.ObjectMeta{Name: "gpu"},
				Spec: resourcev1.DeviceClassSpec{Selectors: newSelectors(`device.driver == "gpu.nvidia.com"`)}},
			{ObjectMeta: metav1.ObjectMeta{Name: "nic"},
				Spec: resourcev1.DeviceClassSpec{Selectors: newSelectors(`device.driver == "dra.net"`)}},
		}
		claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
		claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "device", Exactly: &resourcev1.ExactDeviceRequest{
			DeviceClassName: "gpu", AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: 1,
			Selectors: newSelectors(expression),
		}}}
		snapshot.DRA.Claims = append(snapshot.DRA.Claims, claim)
	}
}

// withClaimName replaces the pod's GPU request with a reference to a ResourceClaim.
func withClaimName(name string) snapshots.PodOption {
	return func(pod *corev1.Pod) {
		snapshots.WithGPUs(0)(pod)
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &name}}
	}
}

// withGeneratedClaim refers to a ResourceClaim that was generated from a template and is named after the pod.
func withGeneratedClaim(pod *corev1.Pod) {
	snapshots.WithGPUs(0)(pod)
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new("template")}}
	pod.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: "gpu", ResourceClaimName: new(pod.Name)}}
}

func TestPlanHonorsResourceClaims(t *testing.T) {
	runCases(t, map[string]planCase{
		"claims and plain requests share a node's GPUs": {
			given: given(withBulkDiscount(), withGPUClaim("dra-0", "true"), withGPUClaim("dra-1", "true"),
				snapshots.WithPods("dra", 2, withGeneratedClaim), snapshots.WithPods("plain", 3)),
			claims: map[string]int{"g5.12xlarge": 1, "g5.xlarge": 1},
		},
		"pods that share a claim share one GPU": {
			given: given(withGPUClaim("shared", "true"),
				snapshots.WithPods("pod", 3, withClaimName("shared"), snapshots.WithRequest("cpu", "2"))),
			claims: map[string]int{"g4dn.2xlarge": 1},
		},
		"pods that share a claim and fit no node together": {
			given: given(withGPUClaim("shared", "true"),
				snapshots.WithPods("pod", 2, withClaimName("shared"), snapshots.WithRequest("cpu", "100"))),
			outcomes: map[string]int{wellknown.ReasonNoMatchingNodePool: 2}, message: "2 pods share a ResourceClaim",
		},
		"a claim that does not exist": {
			given:    given(snapshots.WithPods("pod", 1, withClaimName("typo"))),
			outcomes: map[string]int{wellknown.ReasonResourceClaimNotFound: 1},
		},
		"a selector that does not compile": {
			given:    given(withGPUClaim("bad", "device.("), snapshots.WithPods("pod", 1, withClaimName("bad"))),
			outcomes: map[string]int{wellknown.ReasonUnsupportedConstraint: 1},
		},
		"a pod with only a network claim is left out": {
			given: given(withGPUClaim("nic", "true"), snapshots.WithPods("pod", 1, withClaimName("nic")),
				func(snapshot *provisioning.Snapshot) {
					snapshot.DRA.Claims[0].Spec.Devices.Requests[0].Exactly.DeviceClassName = "nic"
				}),
		},
	})
}

func TestPodsWithGeneratedClaimsShareAShapeAndRequestTheDriver(t *testing.T) {
	result := runPlan(t, snapshots.New(withGPUClaim("pod-0", "true"), withGPUClaim("pod-1", "true"),
		snapshots.WithPods("pod", 2, withGeneratedClaim),
		snapshots.WithPool(func(pool *karpenter.NodePool) {
			pool.Spec.Template.Metadata.Annotations = map[string]string{wellknown.DRADrivers: "example.com"}
		})), nil)
	assert.Equal(t, result.Pods[0].Shape, result.Pods[1].Shape)
	assert.Equal(t, map[string]string{wellknown.DRADrivers: "example.com,gpu.nvidia.com"}, result.NewClaims[0].Annotations)
}
