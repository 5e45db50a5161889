// Package scheduling_test checks the planner against the real kube-scheduler, and against an exact optimum.
package scheduling_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/test/benchmark/workload"
	"github.com/gpuclaim/gpuclaim/test/environment/controlplane"
)

// Bounds for a scheduler that ignores the plan. It spreads small pods over the nodes that were planned for large ones.
const (
	maxLaunchRounds = 4
	maxCostRatio    = 2
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	runCount  = flag.Uint64("runs", 5, "the number of seeds of each test that uses the scheduler")
	shared    controlplane.SharedCluster
)

func TestMain(m *testing.M) { os.Exit(shared.Run(m)) }

func runSeeds(t *testing.T, count uint64, run func(*testing.T, *rand.Rand)) {
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { run(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

func TestSchedulerBindsEveryPodToItsPlannedNode(t *testing.T) {
	cluster := startCluster(t)
	podCount, plannedCount := 0, 0
	runSeeds(t, *runCount, func(t *testing.T, random *rand.Rand) {
		s := newScenario(t, cluster, random)
		snapshot := s.readSnapshot()
		for _, pod := range s.pods {
			defaulted := s.createPod(pod, metav1.DryRunAll)
			workload.MarkUnschedulable(defaulted)
			snapshot.UnboundPods = append(snapshot.UnboundPods, defaulted)
		}
		result := s.plan(snapshot)
		require.Len(t, result.Pods, len(s.pods))
		nodeNames := s.launchNodes(result.NewClaims)

		expected := map[string]string{}
		for _, planned := range result.Pods {
			if planned.NewClaim == nil {
				s.checkRejection(planned)
				continue
			}
			expected[planned.Pod.Name] = nodeNames[planned.NewClaim]
			// Node affinity would remove the other nodes from the domains of a spread constraint. A resource does not.
			pod := s.pods[slices.IndexFunc(s.pods, func(pod *corev1.Pod) bool { return pod.Name == planned.Pod.Name })]
			addLimit(&pod.Spec.Containers[0], getPinResource(expected[pod.Name]), resource.MustParse("1"))
			s.createPod(pod)
		}
		s.waitUntil("every planned pod is bound to its node", func() bool {
			boundCount := 0
			for _, pod := range s.listPods() {
				if nodeName := expected[pod.Name]; nodeName != "" && pod.Spec.NodeName == nodeName {
					boundCount++
				}
			}
			return boundCount == len(expected)
		})
		podCount += len(s.pods)
		plannedCount += len(expected)
	})
	t.Logf("%d of %d pods were planned and bound", plannedCount, podCount)
	if *runCount >= 5 {
		assert.Greater(t, plannedCount, podCount/3, "the planner rejected most pods")
	}
}

func TestReplanningConvergesWithAnUnconstrainedScheduler(t *testing.T) {
	cluster := startCluster(t)
	runSeeds(t, *runCount, func(t *testing.T, random *rand.Rand) {
		s := newScenario(t, cluster, random)
		for _, pod := range s.pods {
			s.createPod(pod)
		}
		var roundCosts []float64
		totalCost := 0.0
		s.waitUntil("every pod is bound, or has a reason", func() bool {
			snapshot := s.readSnapshot()
			if slices.ContainsFunc(snapshot.UnboundPods, func(pod *corev1.Pod) bool { return !provisioning.IsUnschedulable(pod) }) {
				return false
			}
			result := s.plan(snapshot)
			if len(result.NewClaims) > 0 {
				cost := 0.0
				for _, claim := range result.NewClaims {
					cost += claim.PricePerHour
				}
				roundCosts = append(roundCosts, cost)
				totalCost += cost
				require.LessOrEqual(t, len(roundCosts), maxLaunchRounds, "rounds of launches")
				s.launchNodes(result.NewClaims)
			}
			return !slices.ContainsFunc(result.Pods, func(pod provisioning.PodResult) bool { return pod.Reason == "" })
		})
		t.Logf("cost of each round: %.2f", roundCosts)
		if len(roundCosts) > 0 {
			assert.LessOrEqual(t, totalCost, maxCostRatio*roundCosts[0], "cost of all rounds")
		}
	})
}
