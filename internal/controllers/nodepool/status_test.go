package nodepool

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

func newLaunchedMember(pool *karpenter.NodePool) *karpenter.NodeClaim {
	claim := pool.NewNodeClaim("workers-0a1b2c")
	claim.Status.ProviderID = "aws:///us-east-1a/i-0123456789abcdef0"
	claim.Status.Capacity = core.ResourceList{wellknown.NvidiaGPU: "4", "memory": "16Gi"}
	return claim
}

func TestComputeStatusSumsLaunchedMembers(t *testing.T) {
	pool := newPool(3)
	deleting := newLaunchedMember(pool)
	deleting.DeletionTimestamp = now
	computeStatus(pool, nil,
		[]*karpenter.NodeClaim{newLaunchedMember(pool), newLaunchedMember(pool), deleting, pool.NewNodeClaim("unlaunched")}, now)
	assert.Equal(t, new(int64(2)), pool.Status.Nodes)
	assert.Equal(t, core.ResourceList{"nodes": "2", wellknown.NvidiaGPU: "8", "memory": "32768Mi"}, pool.Status.Resources)
}

func TestComputeStatusSetsConditions(t *testing.T) {
	for name, testCase := range map[string]struct {
		replicas        *int64
		class           *v1alpha1.GPUNodeClass
		expectedReasons []string
	}{
		"valid":                {new(int64(1)), builders.NewClass(), []string{"ValidationSucceeded", "NodeClassReady", "Ready"}},
		"no class":             {new(int64(1)), nil, []string{"ValidationSucceeded", "NodeClassNotFound", "NodeClassNotFound"}},
		"no replicas":          {nil, builders.NewClass(), []string{"ValidationSucceeded", "NodeClassReady", "Ready"}},
		"no replicas or class": {nil, nil, []string{"ValidationSucceeded", "NodeClassNotFound", "NodeClassNotFound"}},
	} {
		pool := newPool(0)
		pool.Spec.Replicas = testCase.replicas
		computeStatus(pool, testCase.class, nil, now)
		for index, conditionType := range []string{"ValidationSucceeded", "NodeClassReady", core.Ready} {
			expected := testCase.expectedReasons[index]
			assert.Equal(t, expected, pool.Status.Conditions.Get(conditionType).Reason, name)
			assert.Equal(t, expected == conditionType, pool.Status.Conditions.IsTrue(conditionType), name)
		}
	}
}

func TestNeedsReconcile(t *testing.T) {
	type (
		pool  = karpenter.NodePool
		claim = karpenter.NodeClaim
	)
	for name, testCase := range map[string]struct {
		mutate   func(*pool, *claim)
		expected bool
	}{
		"current":             {func(*pool, *claim) {}, false},
		"too few members":     {func(p *pool, _ *claim) { *p.Spec.Replicas = 2 }, true},
		"too many members":    {func(p *pool, _ *claim) { *p.Spec.Replicas = 0 }, true},
		"generation changed":  {func(p *pool, _ *claim) { p.Generation++ }, true},
		"member is deleting":  {func(_ *pool, c *claim) { c.DeletionTimestamp = now }, true},
		"member has no owner": {func(_ *pool, c *claim) { c.OwnerReferences = nil }, true},
		"capacity changed":    {func(_ *pool, c *claim) { c.Status.Capacity = nil }, true},
		"member is NotInPool": {func(_ *pool, c *claim) {
			c.SetCondition(karpenter.Launched, core.Unknown, wellknown.ReasonNotInPool, "", now)
		}, true},
	} {
		nodePool := newPool(1)
		members := []*claim{newLaunchedMember(nodePool)}
		computeStatus(nodePool, builders.NewClass(), members, now)
		testCase.mutate(nodePool, members[0])
		assert.Equal(t, testCase.expected, NeedsReconcile(nodePool, builders.NewClass(), members, now.Add(time.Hour)), name)
	}
}
