package planner_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

// The names in this file are issues of aws/karpenter-provider-aws (aws) and kubernetes-sigs/karpenter (core).

func TestReportedFailures(t *testing.T) {
	runCases(t, map[string]planCase{
		"aws#5379: two small pods get two small nodes": {
			given: given(snapshots.WithPool(snapshots.WithFamilies("g5")),
				snapshots.WithPods("pod", 2, snapshots.WithRequest("cpu", "2"), snapshots.WithRequest("memory", "13Gi"))),
			claims: map[string]int{"g5.xlarge": 2},
		},
		"core#729: four pods share the time slices of one GPU": {
			given: given(snapshots.WithPods("pod", 4), snapshots.WithPool(func(pool *karpenter.NodePool) {
				pool.Spec.Template.Metadata.Labels = map[string]string{wellknown.NvidiaGPUReplicas: "4"}
			})),
			claims: map[string]int{"g4dn.xlarge": 1},
		},
		"aws#9519: a claim for 40Gi of GPU memory gets the cheapest type that has it": {
			given: given(snapshots.WithPods("pod", 1, withClaimName("large")),
				withGPUClaim("large", `device.capacity["gpu.nvidia.com"].memory.compareTo(quantity("40Gi")) >= 0`)),
			claims: map[string]int{"g6e.xlarge": 1},
		},
	})
}

func TestAWS6355LateGPUAndStartupTaintCauseNoSecondNode(t *testing.T) {
	startupTaint := core.Taint{Key: "example.com/starting", Effect: "NoSchedule"}
	snapshot := snapshots.New(snapshots.WithPods("pod", 1),
		snapshots.WithPool(func(pool *karpenter.NodePool) { pool.Spec.Template.Spec.StartupTaints = []core.Taint{startupTaint} }))
	hosts := snapshots.AddClaims(snapshot, runPlan(t, snapshot, nil))
	launchHost(t, snapshot, hosts[0])
	snapshots.RegisterHost(snapshot, hosts[0])
	hosts[0].Claim.Status.Conditions.Remove(karpenter.Initialized)
	hosts[0].Node.AddTaint(startupTaint)
	delete(hosts[0].Node.Status.Allocatable, wellknown.NvidiaGPU)
	snapshot.Now = snapshot.Now.Add(3 * time.Minute)

	requireClaimsKept(t, runPlan(t, snapshot, nil), hosts)
}

func TestAWS3199InflatedDaemonSetWastesOneLaunch(t *testing.T) {
	snapshot := snapshots.New(snapshots.WithPods("pod", 1, snapshots.WithRequest("cpu", "3")), snapshots.WithDaemonSet("agent"))
	first := runPlan(t, snapshot, nil)
	require.Equal(t, map[string]int{"g4dn.xlarge": 1}, countClaims(first))
	host := snapshots.AddClaims(snapshot, first)[0]
	launchHost(t, snapshot, host)
	snapshots.RegisterHost(snapshot, host)
	snapshots.BindPod(host, snapshots.NewPod("agent-1", snapshots.WithGPUs(0), snapshots.WithRequest("cpu", "2"), func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", Controller: new(true)}}
	}))
	observations := &nodemodel.Observations{}
	observations.Learn(snapshot)

	second := runPlan(t, snapshot, observations)
	assert.Equal(t, map[string]int{"g4dn.2xlarge": 1}, countClaims(second))
	assert.Empty(t, second.FittingClaims)
}

func TestCore2915LimitGoesToTheHigherPriorityInEitherOrder(t *testing.T) {
	snapshot := snapshots.New(snapshots.WithPool(snapshots.WithLimit(wellknown.NvidiaGPU, "1")),
		snapshots.WithPods("low", 1), snapshots.WithPods("urgent", 1, snapshots.WithPriority(10)))
	result := runPlan(t, snapshot, nil)
	require.Len(t, result.NewClaims, 1)
	assert.Same(t, result.NewClaims[0], findPod(t, result, "urgent-0").NewClaim)
	assert.Equal(t, wellknown.ReasonLimitExceeded, findPod(t, result, "low-0").Reason)

	slices.Reverse(snapshot.UnboundPods)
	assert.Equal(t, result, runPlan(t, snapshot, nil))
	requireStable(t, snapshot, result)
}

func TestAWS3043NextPoolReplacesAClaimWithoutCapacity(t *testing.T) {
	snapshot := snapshots.New(snapshots.WithPods("pod", 1), snapshots.WithPools(
		snapshots.NewPool("first", snapshots.WithWeight(10), snapshots.WithRequirement(wellknown.InstanceType, "In", "g6.xlarge")),
		snapshots.NewPool("second", snapshots.WithFamilies("g5"))))
	blocked := snapshots.AddClaims(snapshot, runPlan(t, snapshot, nil))[0]
	require.Equal(t, "first", blocked.Claim.PoolName())
	withLaunchFailure(wellknown.ReasonInsufficientCapacity)(snapshot, blocked)

	result := runPlan(t, snapshot, nil)
	require.Equal(t, map[string]int{"second/g5.xlarge": 1}, countClaims(result))
	assert.Contains(t, getValues(result.NewClaims[0], wellknown.InstanceType), "g5.4xlarge")
	assert.Empty(t, result.FittingClaims)
}
