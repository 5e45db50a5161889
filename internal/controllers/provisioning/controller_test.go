package provisioning

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/policy/eviction"
	"github.com/gpuclaim/gpuclaim/internal/prices"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/termination"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/fixtureclient"
	"github.com/gpuclaim/gpuclaim/test/fake/unitenv"
)

// newController stores a dynamic pool with memberCount established members, named node-<i> like their Nodes.
// Each has a workload pod, except node-0.
func newController(t *testing.T, env *unitenv.Environment, memberCount int) *Controller {
	pool := builders.NewPool()
	pool.Spec.Replicas = nil
	fixtureclient.Create(t, env.Client.NodePools, pool)
	for i := range memberCount {
		claim := pool.NewNodeClaim(fmt.Sprint("node-", i))
		claim.Status.ProviderID = fmt.Sprintf("aws:///%s/i-%017d", unitenv.Zone, i)
		claim.SetCondition(karpenter.Initialized, core.True, wellknown.ReasonInitialized, "", env.Clock.Now().Add(-time.Hour))
		fixtureclient.Create(t, env.Client.NodeClaims, claim)
		node := builders.NewNode()
		node.Name = claim.Name
		node.Spec.ProviderID = claim.Status.ProviderID
		fixtureclient.Create(t, env.Client.Nodes, node)
		if i > 0 {
			createBoundPod(t, env, node.Name)
		}
	}
	return &Controller{
		Kube: env.Client, InstanceTypes: env.InstanceTypes, Events: env.Events, Clock: env.Clock,
		Prices:     prices.NewStore(env.Client, nil, env.Clock, env.Events.Log),
		Terminator: &termination.Terminator{Kube: env.Client, Events: env.Events, Clock: env.Clock},
	}
}

func createBoundPod(t *testing.T, env *unitenv.Environment, nodeName string) {
	pod := builders.NewPod("on-" + nodeName)
	pod.Spec.NodeName = nodeName
	fixtureclient.Create(t, env.Client.Pods.WithNamespace(pod.Namespace), pod)
}

func countPodLists(env *unitenv.Environment) *atomic.Int64 {
	var listCount atomic.Int64
	env.Intercept = func(_ string, address apiserver.Address) *apierrors.StatusError {
		if address.Resource == "pods" {
			listCount.Add(1)
		}
		return nil
	}
	return &listCount
}

func runPass(t *testing.T, controller *Controller, request Request) Outcome {
	t.Helper()
	outcome, err := controller.Reconcile(t.Context(), request)
	require.NoError(t, err)
	return outcome
}

func TestFullPassOfManyMembersReadsOnlyTheEmptyNodeSeparately(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		controller := newController(t, env, maxNodeLists+2)
		runPass(t, controller, Request{})
		pod := fixtureclient.Get(t, env.Client.Pods.WithNamespace("default"), "on-node-1")
		require.NoError(t, env.Client.DeletePod(t.Context(), pod, 0))
		listCount := countPodLists(env)

		runPass(t, controller, Request{IsFull: true})
		assert.EqualValues(t, 4, listCount.Load(), "all bound pods, those of two Nodes, and the unbound ones")
		assert.True(t, eviction.HasRemovingTaint(fixtureclient.Get(t, env.Client.Nodes, "node-1")))
		assert.False(t, eviction.HasRemovingTaint(fixtureclient.Get(t, env.Client.Nodes, "node-2")))
	})
}

func TestFullPassReadsManyAdoptedNodesWithOneList(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		controller := newController(t, env, maxNodeLists+2)
		listCount := countPodLists(env)

		runPass(t, controller, Request{IsFull: true})
		assert.EqualValues(t, 3, listCount.Load(), "all bound pods twice, and the unbound ones")
		assert.True(t, eviction.HasRemovingTaint(fixtureclient.Get(t, env.Client.Nodes, "node-0")))
		assert.False(t, eviction.HasRemovingTaint(fixtureclient.Get(t, env.Client.Nodes, "node-1")))
	})
}

func TestIdlePassWritesNothing(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		controller := newController(t, env, 2)
		createBoundPod(t, env, "node-0")
		runPass(t, controller, Request{IsFull: true})
		env.TakeWrites()

		env.AdvanceClock(time.Minute)
		assert.Zero(t, runPass(t, controller, Request{IsFull: true}).RequeueAt)
		assert.Empty(t, env.TakeWrites())
	})
}

func TestFailedReadOfPodsRemovesNothing(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		controller := newController(t, env, 2)
		env.TakeWrites()
		env.FailRequests(http.MethodGet, "pods")

		_, err := controller.Reconcile(t.Context(), Request{IsFull: true})
		require.ErrorContains(t, err, "listing pods")
		assert.Empty(t, env.TakeWrites())
	})
}

func TestPodThatBindsAfterTheCommitKeepsItsClaim(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		controller := newController(t, env, 1)
		env.AdvanceClock(runPass(t, controller, Request{}).RequeueAt.Sub(env.Clock.Now()))
		env.RunBeforeFirst(http.MethodPatch, "configmaps", func() { createBoundPod(t, env, "node-0") })

		_, err := controller.Reconcile(t.Context(), Request{})
		require.ErrorIs(t, err, reconcile.ErrConflict)
		runPass(t, controller, Request{})
		assert.False(t, fixtureclient.Get(t, env.Client.NodeClaims, "node-0").IsDeleting())
		assert.False(t, eviction.HasRemovingTaint(fixtureclient.Get(t, env.Client.Nodes, "node-0")))
	})
}

func TestEmptyNodeIsDescribedWithItsStoredTime(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		controller := newController(t, env, 1)
		require.NoError(t, env.Client.NodePools.Update(t.Context(), fixtureclient.Get(t, env.Client.NodePools, "workers"),
			func(next *karpenter.NodePool) { next.Spec.Disruption.ConsolidateAfter = "1h" }))
		removalTime := runPass(t, controller, Request{}).RequeueAt
		env.AdvanceClock(10 * time.Minute)

		description, err := controller.DescribeEmptyNode(t.Context(), fixtureclient.Get(t, env.Client.NodeClaims, "node-0"))
		require.NoError(t, err)
		assert.Contains(t, description, "is removed at "+core.FormatTimestamp(removalTime))
	})
}
