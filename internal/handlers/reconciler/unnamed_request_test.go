package reconciler

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/controllers/nodeclaim/lifecycle"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/store"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/fixtureclient"
)

func createGangMembers(t *testing.T, v *invocation, names ...string) {
	for _, name := range names {
		claim := newClaim(name)
		claim.AddFinalizer(wellknown.Finalizer)
		claim.SetLabel(wellknown.Gang, "launch-1")
		claim.SetLabel(wellknown.PodGang, "train")
		claim.SetAnnotation(wellknown.GangSize, strconv.Itoa(len(names)))
		fixtureclient.Create(t, v.Kube.NodeClaims, claim)
	}
}

func TestUnnamedRequestReadsNoGangMemberByName(t *testing.T) {
	v, cluster := newInvocation(t)
	createGangMembers(t, v, "a", "b", "c")
	cluster.Intercept = func(method string, address apiserver.Address) *apierrors.StatusError {
		assert.False(t, method == http.MethodGet && address.Resource == "nodeclaims" && address.Name != "", "read of %s", address.Name)
		return nil
	}
	v.run(t.Context(), []reconcile.Request{newClaimRequest("")})
	assert.Equal(t, []string{"a", "b", "c"}, listReconciledNames(t, v))
}

func TestUnnamedRequestIsRetriedAsOneMessageWhileTheLeaseIsHeld(t *testing.T) {
	for retryCount, expectedNames := range map[int][]string{0: nil, maxRetries: {"a", "b", "c"}} {
		v, _ := newInvocation(t)
		createGangMembers(t, v, "a", "b", "c")
		lease, err := store.ReadBurstLease(t.Context(), v.Kube, store.CreationBurst)
		require.NoError(t, err)
		lease.Value.Until = now.Add(time.Second)
		require.NoError(t, lease.Save(t.Context()))

		v.run(t.Context(), []reconcile.Request{{Kind: reconcile.KindNodeClaim, RetryCount: retryCount}})
		assert.Equal(t, expectedNames, listReconciledNames(t, v))
		var expected []reconcile.DelayedRequest
		if retryCount == 0 {
			expected = []reconcile.DelayedRequest{{Request: reconcile.Request{Kind: reconcile.KindNodeClaim, RetryCount: 1}, Delay: time.Second}}
		}
		assert.Equal(t, expected, v.work.Drain())
	}
}

func TestGangThatIsBeingCreatedIsRetriedThroughOneMember(t *testing.T) {
	v := newOfflineInvocation()
	var outcomes []claimOutcome
	for _, name := range []string{"a", "b", "c"} {
		claim := newClaim(name)
		claim.SetLabel(wellknown.Gang, "launch-1")
		outcomes = append(outcomes, claimOutcome{
			request: newClaimRequest(name), claim: newClaimVersions(claim, claim), Err: lifecycle.ErrGangBeingCreated,
		})
	}
	v.requeueClaims(t.Context(), outcomes)
	retry := reconcile.Request{Kind: reconcile.KindNodeClaim, Name: "a", RetryCount: 1}
	assert.Equal(t, []reconcile.DelayedRequest{{Request: retry, Delay: time.Second}}, v.work.Drain())
}
