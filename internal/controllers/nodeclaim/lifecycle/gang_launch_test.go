package lifecycle

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/state"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/fixtureclient"
)

// createGang creates members that have the finalizer, as a pool's do.
func (e *testEnvironment) createGang(t *testing.T, size int) (members []*karpenter.NodeClaim) {
	for i := range size {
		member := newPodGangMember(fmt.Sprint("member-", i), size)
		member.AddFinalizer(wellknown.Finalizer)
		members = append(members, e.createClaim(t, member))
	}
	return members
}

func TestReadsOfANewGangDoNotGrowWithItsSize(t *testing.T) {
	countReads := func(size int) int64 {
		e := newEnvironmentWithClass(t)
		members := e.createGang(t, size)
		var readCount atomic.Int64
		e.Intercept = func(method string, _ apiserver.Address) *apierrors.StatusError {
			if method == http.MethodGet {
				readCount.Add(1)
			}
			return nil
		}
		e.launchClaims(t, members...)
		require.Equal(t, []int{size}, e.ec2.fleetCounts)
		return readCount.Load()
	}
	assert.Equal(t, countReads(2), countReads(20))
}

func TestStaleCopyOfAGangMemberIsReplacedByTheListedOne(t *testing.T) {
	for name, testCase := range map[string]struct {
		// change is nil for a deletion.
		change         func(*karpenter.NodeClaim)
		expectedReason string
	}{
		"deleted":       {nil, getReason(reconcile.ErrConflict)},
		"left the gang": {func(claim *karpenter.NodeClaim) { claim.SetLabel(wellknown.Gang, "other") }, getReason(reconcile.ErrConflict)},
		"now invalid":   {func(claim *karpenter.NodeClaim) { claim.SetAnnotation(wellknown.GangSize, "x") }, wellknown.ReasonInvalidClaim},
		"still valid":   {func(claim *karpenter.NodeClaim) { claim.SetLabel("team", "ml") }, wellknown.ReasonNodeNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnvironmentWithClass(t)
			stale := e.createGang(t, 1)[0]
			if testCase.change == nil {
				require.NoError(t, e.Client.NodeClaims.Delete(t.Context(), stale))
			} else {
				require.NoError(t, e.Client.NodeClaims.Update(t.Context(), core.DeepCopy(stale), testCase.change))
			}

			assert.Equal(t, testCase.expectedReason, getReason(e.launchClaims(t, stale)[0].Err))
			assert.Equal(t, testCase.expectedReason == wellknown.ReasonNodeNotFound, len(e.ec2.fleetCounts) > 0)
		})
	}
}

func TestGangWithRecordsThatTheCacheLacksIsLaunchedOnce(t *testing.T) {
	e := newEnvironmentWithClass(t)
	e.Server.CacheLagWrites = 100
	members := e.createGang(t, 2)
	e.FailRequests(http.MethodPatch, "nodeclaims")
	e.launchClaims(t, members...)
	e.Intercept = nil

	assert.ErrorIs(t, e.launchClaims(t, members...)[0].Err, reconcile.ErrConflict)
	retry := state.NewNodeClaim(reconcile.Request{Name: members[0].Name, RetryCount: 1}, members[0])
	e.newController().LaunchNodeClaims(t.Context(), []*state.NodeClaim{retry})

	assert.Equal(t, []int{2}, e.ec2.fleetCounts)
	for _, member := range members {
		assert.True(t, fixtureclient.Get(t, e.Client.NodeClaims, member.Name).HasLaunchMetadata())
	}
}
