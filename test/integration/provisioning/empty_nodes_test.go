package provisioning_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

func TestEmptyNodeIsRemovedAfterConsolidateAfter(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{ConsolidateAfter: "3m"})
	claim := runOneGPUPods(s, 1)[0]
	s.RunPod("agent", claim.Status.NodeName, environment.WithDaemonSetOwner())
	s.DeletePod("pod-0")

	s.AdvanceClock(3*time.Minute - time.Second)
	assert.False(t, hasRemovingTaint(s, claim))
	s.AdvanceClock(10 * time.Second)
	assert.Empty(t, s.ListLiveInstances())
	assert.Contains(t, s.ListEventReasons(claim.Name), "Empty")
}

func TestNodeWithOnlyACPUPodIsNotEmpty(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	claim := runOneGPUPods(s, 1)[0]
	s.RunPod("cpu-only", claim.Status.NodeName)
	s.DeletePod("pod-0")
	s.AdvanceClock(7 * time.Minute)
	s.AssertNotDisrupted(claim)

	s.DeletePod("cpu-only")
	waitForInstanceCount(s, 0)
}

// kubernetes-sigs/karpenter#3185
func TestPodThatBindsToATaintedNodeCancelsItsRemoval(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	claim := runOneGPUPods(s, 1)[0]
	s.DeletePod("pod-0")
	s.WaitUntil("the Node is tainted", func() bool { return hasRemovingTaint(s, claim) })
	s.RunPod("late", claim.Status.NodeName, environment.WithGPUs(1))
	s.AdvanceClock(10 * time.Second)

	assert.False(t, hasRemovingTaint(s, claim))
	assert.True(t, s.IsPodRunning("late"))
	s.AssertNotDisrupted(claim)
}

func TestPendingPodCancelsARemovalAndLaunchesNothing(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	claim := runOneGPUPods(s, 1)[0]
	s.AdvanceClock(6 * time.Minute)
	s.DeletePod("pod-0")
	s.WaitUntil("the Node is tainted", func() bool { return hasRemovingTaint(s, claim) })
	s.CreatePendingPod("next", environment.WithGPUs(1))
	s.AdvanceClock(time.Minute)

	assert.False(t, hasRemovingTaint(s, claim))
	assert.Len(t, s.EC2.Instances(), 1)
	s.AssertNotDisrupted(claim)
}

func TestPodThatBindsAsTheClaimIsDeletedRunsToItsEnd(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{Template: []environment.ClaimOption{environment.WithTerminationGracePeriod("1m")}})
	claim := runOneGPUPods(s, 1)[0]
	var bindOnce sync.Once
	s.SetKubeHook(func(_ string, request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if request.Method == http.MethodDelete && strings.Contains(request.URL.Path, "nodeclaims") {
			bindOnce.Do(func() {
				s.CreatePod(environment.NewPod("late", environment.WithGPUs(1)))
				s.BindPod("late", claim.Status.NodeName)
			})
		}
		return next.RoundTrip(request)
	})
	s.DeletePod("pod-0")
	s.AdvanceClock(5 * time.Minute)

	assert.True(t, s.IsPodRunning("late"))
	assert.Contains(t, s.GetClaim(claim.Name).GetCondition("Drained").Message, "pod default/late bound while the Node was being removed")
	s.DeletePod("late")
	waitForInstanceCount(s, 0)
}

func TestBudgetPacesTheRemovalOfEmptyNodes(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{ScheduleInterval: -1})
	s.ApplyDynamicPool(environment.DynamicPool{Budgets: []environment.DisruptionBudget{{Nodes: "2"}}})
	claims := runOneGPUPods(s, 5)
	for i := range claims {
		s.DeletePod(fmt.Sprint("pod-", i))
	}
	maxTaintedCount := 0
	s.WaitUntil("every instance is terminated", func() bool {
		tainted := slices.DeleteFunc(slices.Clone(claims), func(claim environment.Object) bool {
			return !hasRemovingTaint(s, claim) || s.GetInstance(claim.InstanceID()).State != ec2.Running
		})
		maxTaintedCount = max(maxTaintedCount, len(tainted))
		return len(s.ListLiveInstances()) == 0
	})
	assert.Equal(t, 2, maxTaintedCount)
}

func TestKeptEmptyNodeSaysWhy(t *testing.T) {
	for expected, pool := range map[string]environment.DynamicPool{
		"consolidateAfter=Never":              {ConsolidateAfter: "Never"},
		"spec.disruption.budgets of NodePool": {Budgets: []environment.DisruptionBudget{{Nodes: "0", Reasons: []string{"Empty"}}}},
		"budgets[0].schedule":                 {Budgets: []environment.DisruptionBudget{{Nodes: "5", Schedule: "61 * * * *", Duration: "1h"}}},
		"deletion policy is Retain":           {Template: []environment.ClaimOption{environment.WithRetainPolicy()}},
	} {
		t.Run(expected, func(t *testing.T) {
			s := startWithPool(t, pool)
			claim := runOneGPUPods(s, 1)[0]
			s.DeletePod("pod-0")
			s.AdvanceClock(3 * time.Minute)

			s.AssertNotDisrupted(claim)
			messages := s.ListEventMessages(claim.Name, "EmptyNodeKept")
			require.Len(t, messages, 1)
			assert.Contains(t, messages[0], expected)
		})
	}
}

func TestShortPodRestartsConsolidateAfter(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{ConsolidateAfter: "3m"})
	claim := runOneGPUPods(s, 1)[0]
	s.DeletePod("pod-0")
	s.AdvanceClock(150 * time.Second)
	s.CreatePod(environment.NewPod("short", environment.WithGPUs(1), environment.WithPodGracePeriod(0)))
	s.BindPod("short", claim.Status.NodeName)
	s.DeletePod("short")

	s.AdvanceClock(2 * time.Minute)
	s.AssertNotDisrupted(claim)
}
