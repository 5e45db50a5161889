// Package provisioning_test tests dynamic NodePools against a real API server and the simulated AWS account.
package provisioning_test

import (
	"fmt"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
)

const removingTaint = "gpuclaim.dev/removing"

var suite environment.Suite

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

// startWithPool starts a scenario on the fake clock, in which the test acts as the scheduler.
func startWithPool(t *testing.T, pool environment.DynamicPool) *environment.Scenario {
	t.Helper()
	s := suite.StartWithFakeClock(t, environment.Options{})
	s.ApplyDynamicPool(pool)
	s.RunUntilIdle()
	return s
}

func withFamily(family string) []environment.ClaimOption {
	return []environment.ClaimOption{
		environment.WithAnyInstanceType(),
		environment.WithRequirement("karpenter.k8s.aws/instance-family", corev1.NodeSelectorOpIn, family),
	}
}

// runOneGPUPods launches a node for each of count pods, and binds pod-<i> to the ith claim of the result.
func runOneGPUPods(s *environment.Scenario, count int) []environment.Object {
	for i := range count {
		s.CreatePendingPod(fmt.Sprint("pod-", i), environment.WithGPUs(1))
	}
	claims := s.WaitForReadyClaims(count)
	for i, claim := range claims {
		s.BindPod(fmt.Sprint("pod-", i), claim.Status.NodeName)
		s.WaitForRunningPod(fmt.Sprint("pod-", i))
	}
	return claims
}

func waitForInstanceCount(s *environment.Scenario, count int) {
	s.WaitUntil(fmt.Sprintf("%d instances and claims exist", count), func() bool {
		return len(s.ListLiveInstances()) == count && len(s.ListClaims()) == count
	})
}

func hasRemovingTaint(s *environment.Scenario, claim environment.Object) bool {
	node := s.GetNode(claim.Status.NodeName)
	return node != nil && slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == removingTaint })
}
