package lifecycle

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/ownership"
	"github.com/gpuclaim/gpuclaim/internal/policy/eviction"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/state"
	"github.com/gpuclaim/gpuclaim/test/fake/fixtureclient"
)

func newPodGangMember(name string, size int) *karpenter.NodeClaim {
	claim := newGangMember(name, size)
	claim.SetLabel(wellknown.PodGang, "first")
	return claim
}

func TestNodeGetsGangLabelsAtRegistrationAndKeepsAChangedPodGang(t *testing.T) {
	for name, testCase := range map[string]struct{ isClaimChanged, isCordoned bool }{
		"claim and Node are changed":        {isClaimChanged: true},
		"claim was read before the change":  {},
		"Node also has an orphan's markers": {isCordoned: true},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnvironmentWithClass(t)
			claim := state.NewNodeClaim(reconcile.Request{Name: "a"}, e.createClaim(t, markLaunched(newPodGangMember("a", 1))))
			claim.Instance = newInstance(claim.Desired)
			fixtureclient.Create(t, e.Client.Nodes, newReadyNode())
			require.NoError(t, e.newController().ReconcileLaunched(t.Context(), claim).Err)
			node := fixtureclient.Get(t, e.Client.Nodes, "node")
			require.Subset(t, node.Labels, map[string]string{wellknown.Gang: "trainers", wellknown.PodGang: "first"})

			require.NoError(t, e.Client.Nodes.Update(t.Context(), node, func(next *core.Node) {
				next.SetLabel(wellknown.PodGang, "second")
				if testCase.isCordoned {
					eviction.CordonNode(next)
				}
			}))
			if testCase.isClaimChanged {
				claim.Desired.SetLabel(wellknown.PodGang, "second")
			}
			assert.True(t, ownership.HasCurrentTags(cluster, claim.Desired, claim.Instance), "the identity tag is unchanged")
			require.NoError(t, e.newController().ReconcileLaunched(t.Context(), claim).Err)

			node = fixtureclient.Get(t, e.Client.Nodes, "node")
			assert.Equal(t, "second", node.Labels[wellknown.PodGang])
			assert.True(t, isNodeCurrent(node, claim.Desired))
		})
	}
}

func TestIncompletePodGangIsReportedOnlyAfterTheCreationTimeout(t *testing.T) {
	e := newEnvironmentWithClass(t)
	claim := e.createClaim(t, newPodGangMember("a", 2))
	e.clock.SetTime(claim.CreationTimestamp.Add(gangCreationTimeout - time.Second))
	assert.ErrorIs(t, e.launchClaims(t, claim)[0].Err, ErrGangBeingCreated)
	claim = fixtureclient.Get(t, e.Client.NodeClaims, "a")
	assert.True(t, claim.IsUnreconciled())

	e.clock.Step(time.Second)
	e.launchClaims(t, claim)
	assert.Equal(t, wellknown.ReasonGangIncomplete, fixtureclient.Get(t, e.Client.NodeClaims, "a").GetPrimaryCondition().Reason)
	assert.Empty(t, e.ec2.fleetCounts)
}
