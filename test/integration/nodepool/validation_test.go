package nodepool_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/test/environment"
)

func TestPoolWithoutReplicasIsReadyAndLaunchesNothing(t *testing.T) {
	s := startScenario(t)
	s.ApplyManifest(`{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: workers}, spec: {weight: 1, template: {spec: {
  nodeClassRef: {group: gpuclaim.dev, kind: GPUNodeClass, name: default}, requirements: []}}}}`)
	s.RunSweep()
	ready := s.GetPool(poolName).GetCondition("Ready")
	assert.Equal(t, metav1.ConditionTrue, ready.Status)
	assert.Empty(t, s.ListClaims())
}

func TestPoolWaitsForItsClass(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true})
	s.ApplyPool(1)
	s.RunUntilIdle()
	assert.Equal(t, "NodeClassNotFound", s.GetPool(poolName).GetCondition("NodeClassReady").Reason)

	s.ApplyReadyClass(environment.DefaultClass, `{}`)
	s.WaitForPoolSize(1)
	s.WaitUntil("the pool is Ready", func() bool { return s.GetPool(poolName).IsConditionTrue("Ready") })
}

func TestKarpenterPoolIsIgnored(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{Parameters: map[string]string{"ServeEC2NodeClassClaims": "true"}})
	s.ApplyManifest(`{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: karpenter-pool}, spec: {replicas: 1, template: {spec: {
  nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}, requirements: []}}}}`)
	resourceVersion := s.GetPool("karpenter-pool").ResourceVersion
	s.RunSweep()
	assert.Equal(t, resourceVersion, s.GetPool("karpenter-pool").ResourceVersion)
	assert.Empty(t, s.ListClaims())
}

func TestCorrectedTemplateReplacesWaitingClaims(t *testing.T) {
	s := startScenario(t)
	s.ApplyPool(2, environment.WithInstanceTypes("g6e.xlrage"))
	s.RunUntilIdle()
	s.AssertCondition(s.GetPool(poolName), "Ready", metav1.ConditionFalse, "NoMatchingOffering", "0 of 2 replicas", "g6e.xlrage")

	s.ApplyPool(2, environment.WithInstanceTypes("g6e.xlarge"))
	for _, claim := range s.WaitForPoolSize(2) {
		assert.Equal(t, "g6e.xlarge", s.GetInstance(claim.InstanceID()).Type)
	}
	s.WaitUntil("the pool is Ready", func() bool { return s.GetPool(poolName).IsConditionTrue("Ready") })
}

func TestPoolWithAnInvalidTemplateScalesToZero(t *testing.T) {
	s := startScenario(t)
	s.CreatePoolMember()
	s.ApplyPool(0, environment.WithLabel("nvidia.com/gpu.product", "NVIDIA-H100-80GB-HBM3"))
	s.WaitForPoolSize(0)
}

func TestCancelledClassDeletionKeepsThePoolsNodes(t *testing.T) {
	s := startScenario(t)
	member := s.CreatePoolMember()
	require.NoError(t, s.ClassClient().Delete(t.Context(), environment.DefaultClass, metav1.DeleteOptions{}))
	s.ApplyPool(2)
	s.RunSweep()
	require.Len(t, s.ListClaims(), 1)
	s.AssertCondition(s.GetPool(poolName), "Ready", metav1.ConditionFalse, "NodeClassDeleting", "cancel the deletion")

	patch := []byte(`{"metadata":{"finalizers":null}}`)
	_, err := s.ClassClient().Patch(t.Context(), environment.DefaultClass, types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(t, err)
	s.RunSweep()
	s.ApplyReadyClass(environment.DefaultClass, `{}`)
	s.WaitForPoolSize(2)
	s.RunSweep()
	kept := s.GetClaim(member.Name)
	assert.Equal(t, member.InstanceID(), kept.InstanceID())
	assert.False(t, kept.IsConditionTrue("Drifted"))
}
