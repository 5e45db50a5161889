package provisioning

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/store"
	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/fake/fixtureclient"
	"github.com/gpuclaim/gpuclaim/test/fake/unitenv"
)

func TestPassLeavesAGangsClaimsToThePassThatIsCreatingThem(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		const size = maxNamedRequests + 2
		controller := newLaunchingController(t, env)
		env.StorePods(env.DeclareGang(workloads.Label, "train", size, 4).Pods...)
		env.FailRequests(http.MethodPost, "nodeclaims")
		_, err := controller.Reconcile(t.Context(), Request{})
		require.Error(t, err)
		plan, err := store.ReadProvisioningPlan(t.Context(), env.Client)
		require.NoError(t, err)
		pending := plan.Value.Pending[0]
		first := pending.NewNodeClaim(fixtureclient.Get(t, env.Client.NodePools, pending.Pool), pending.Names[0])

		env.RunBeforeFirst(http.MethodGet, "pods", func() { fixtureclient.Create(t, env.Client.NodeClaims, first) })
		outcome := runPass(t, controller, Request{})
		assert.Len(t, listLiveClaims(t, env), 1)
		assert.Empty(t, outcome.Requests)
		assert.WithinDuration(t, env.Clock.Now().Add(creationRecheckDelay), outcome.RequeueAt, 0)

		// The other pass has crashed.
		assert.NotEmpty(t, runPass(t, controller, Request{}).Requests)
		assert.Len(t, listLiveClaims(t, env), size)
	})
}

func TestPassWaitsOnlyUntilTheLastMemberExists(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		controller := newLaunchingController(t, env)
		pods := env.DeclareGang(workloads.Label, "train", 3, 4).Pods
		env.StorePods(pods[0])
		sleepCount := 0
		controller.Sleep = func(time.Duration) {
			if sleepCount++; sleepCount < len(pods) {
				env.StorePods(pods[sleepCount])
			}
		}

		assert.Len(t, runPass(t, controller, Request{}).Snapshot.UnboundPods, 3)
		assert.Equal(t, 2, sleepCount)
		assert.Len(t, listLiveClaims(t, env), 3)
	})
}
