package planner_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

func TestLonePodsRespectTheLimitThatAGangNeeds(t *testing.T) {
	busy := withHost("busy", small, withReadyNode, withBoundPod())
	unread := withGangError("a", reconcile.NewPendingError(0, wellknown.ReasonCallFailed, "cause"))
	for name, test := range map[string]struct {
		given    []snapshots.Option
		expected int
	}{
		"a waiting gang of a higher priority":  {given(busy, withGang("a", 4, snapshots.WithPriority(9))), 0},
		"a waiting gang of the same priority":  {given(busy, withGang("a", 4)), 2},
		"the blocked launch of an unread gang": {given(withLaunch("a", small, 4, 4, noCapacity), unread), 0},
	} {
		snapshot := snapshots.New(append([]snapshots.Option{withNodeLimit("4"), snapshots.WithPods("lone", 2)}, test.given...)...)
		assert.Len(t, runPlan(t, snapshot, nil).NewClaims, test.expected, name)
	}
}

func TestGangDoesNotTakeOverANodeThatOtherPodsWaitFor(t *testing.T) {
	pool := snapshots.WithPool(withType(large))
	hosts := given(pool, withHost("shared", large, withIdleNode), withHost("spare", large, withIdleNode))
	gang := runPlan(t, snapshots.New(append(hosts, snapshots.WithPods("lone", 2), withGang("a", 6))...), nil).Gangs[0]
	assert.ElementsMatch(t, []string{"shared", "spare"}, gang.ClaimNames)
	assert.Equal(t, []string{"spare"}, gang.TakenOverClaimNames)
}

func TestNodeThatFitsOnlyTheLeaderIsUnfit(t *testing.T) {
	withSurprise := func(_ *provisioning.Snapshot, host *provisioning.Host) {
		host.Node.AddTaint(core.Taint{Key: "surprise", Effect: "NoSchedule"})
	}
	snapshot := snapshots.New(smallPool, withLaunch("a", small, 3, 3, withIdleNode, withSurprise),
		withGang("a", 1, snapshots.WithToleration("surprise")), withGang("a", 2))
	gang := runPlan(t, snapshot, nil).Gangs[0]
	require.Len(t, gang.NewClaims, 2)
	assert.Equal(t, []string{"a-1", "a-2"}, gang.UnfitClaimNames)
}
