package provisioning_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
)

const claimSpecFormat = `{devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com,
  selectors: [{cel: {expression: %q}}]}}]}}`

func formatMemoryClaimSpec(minimum string) string {
	return fmt.Sprintf(claimSpecFormat, fmt.Sprintf(`device.capacity["gpu.nvidia.com"].memory.compareTo(quantity(%q)) >= 0`, minimum))
}

// aws/karpenter-provider-aws#9519
func TestResourceClaimGetsTheCheapestTypeWithItsDevice(t *testing.T) {
	s := startWithScheduler(t, environment.Options{DRA: true})
	s.ApplyDynamicPool(environment.DynamicPool{Template: []environment.ClaimOption{environment.WithAnyInstanceType()}})
	const templateFormat = `{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate,
  metadata: {name: %s, namespace: default}, spec: {spec: %s}}`
	s.ApplyManifest(templateFormat, "large", formatMemoryClaimSpec("40Gi"))
	s.ApplyManifest(templateFormat, "typo", fmt.Sprintf(claimSpecFormat, `device.attributes["gpu.nvidia.com"].product == "L4"`))

	s.CreatePendingPod("typo", environment.WithResourceClaimTemplate("typo"))
	assert.Contains(t, s.WaitForPodEvent("typo", "UnsupportedConstraint").Message, "no such key: product")
	s.CreateDeployment("web", 1, environment.WithResourceClaimTemplate("large"))
	s.WaitForRunningPods("web", 1)
	require.Equal(t, []string{"g6e.xlarge"}, listLaunchedTypes(s))

	// The allocated GPU is not free, although its Node is new.
	s.ScaleDeployment("web", 2)
	s.WaitForRunningPods("web", 2)
	assert.Equal(t, []string{"g6e.xlarge", "g6e.xlarge"}, listLaunchedTypes(s))
	scaleToZero(s, "web")
}

func TestPodWakesProvisionOnlyOnceItsResourceClaimExists(t *testing.T) {
	s := startWithScheduler(t, environment.Options{DRA: true})
	s.ApplyDynamicPool(environment.DynamicPool{})
	s.WaitUntil("the pool is Ready", func() bool { return s.GetPool(environment.DefaultPool).IsConditionTrue("Ready") })
	s.RunUntilIdle()
	invocationCount := s.CountInvocations(environment.ProvisionFunction)

	const claimFormat = `{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %s, namespace: default}, spec: %s}`
	for _, name := range []string{"a", "b"} {
		s.CreatePendingPod(name, func(pod *corev1.Pod) {
			pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("shared")}}
		})
	}
	s.ApplyManifest(claimFormat, "other", formatMemoryClaimSpec("1Gi"))
	s.AssertConsistently(time.Second, "provision is not invoked", func() bool {
		s.FlushEvents()
		return s.CountInvocations(environment.ProvisionFunction) == invocationCount
	})

	s.ApplyManifest(claimFormat, "shared", formatMemoryClaimSpec("1Gi"))
	s.WaitForRunningPod("a")
	s.WaitForRunningPod("b")
	assert.Len(t, s.EC2.Instances(), 1, "the pods share one GPU")
}
