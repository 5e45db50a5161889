package membership

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

const gangID = "train"

func (f *fixture) addGang() *provisioning.Gang {
	gang := &provisioning.Gang{ID: gangID, CreatedAt: f.now, Pods: []*corev1.Pod{newGPUPod(f.now)}}
	f.gangs = []*provisioning.Gang{gang}
	return gang
}

func (f *fixture) runGangPass(outcome provisioning.GangResult) *State {
	outcome.Gang = f.gangs[0]
	return f.runPass(provisioning.Result{Gangs: []*provisioning.GangResult{&outcome}, NewClaims: outcome.NewClaims})
}

func (f *fixture) newGangClaims() []*provisioning.NewClaim {
	return []*provisioning.NewClaim{{Pool: f.pool.Name, Labels: map[string]string{wellknown.PodGang: gangID}}}
}

func TestGangTimesOutOnlyWhileItsNodesAreReady(t *testing.T) {
	addMissing := func(gang *provisioning.Gang) { gang.Missing = []provisioning.MissingPods{{Count: 1}} }
	for name, test := range map[string]struct {
		change   func(*provisioning.Gang)
		expected time.Duration
	}{
		"unbound members": {func(*provisioning.Gang) {}, 10 * time.Minute},
		"missing members": {addMissing, 10 * time.Minute},
		"missing members and one that is starting": {func(gang *provisioning.Gang) {
			addMissing(gang)
			gang.HasStartingMember = true
		}, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			f.addReady("a")
			test.change(f.addGang())
			f.runGangPass(provisioning.GangResult{ClaimNames: []string{"a"}})
			ready := provisioning.GangResult{ClaimNames: []string{"a"}, IsReady: true}
			for _, step := range []time.Duration{2 * time.Hour, test.expected - time.Second} {
				f.now = f.now.Add(step)
				assert.Empty(t, f.runGangPass(ready).FindMember("a").Removal)
				require.False(t, f.plan.Gangs[gangID].HasTimedOut())
			}
			f.now = f.now.Add(time.Second)
			f.runGangPass(ready)
			assert.True(t, f.plan.Gangs[gangID].HasTimedOut())
		})
	}
}

func TestGangStartsAgainAfterAChange(t *testing.T) {
	for name, test := range map[string]struct {
		change   func(*fixture)
		expected bool
	}{
		"nothing changes":        {func(*fixture) {}, true},
		"its pods are recreated": {func(f *fixture) { f.addGang() }, false},
		"the pool is edited":     {func(f *fixture) { f.pool.Generation++ }, false},
		"it is deleted":          {func(f *fixture) { f.gangs = nil }, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			f.addGang()
			f.plan.Gangs = map[string]*v1alpha1.PlanGang{gangID: {ReadySince: f.now}}
			f.now = f.now.Add(gangBindTimeout)
			f.runGangPass(provisioning.GangResult{IsReady: true})
			f.now = f.now.Add(time.Minute)
			test.change(f)
			f.runPass(provisioning.Result{})
			assert.Equal(t, test.expected, f.plan.Gangs[gangID].HasTimedOut())
		})
	}
}

func TestGangLabelsOnlyTheNodesThatItTakesOver(t *testing.T) {
	f := newFixture()
	f.addReady("empty")
	f.addReady("occupied")
	f.pods["occupied"] = []*corev1.Pod{newGPUPod(f.now)}
	f.addGang()
	f.runGangPass(provisioning.GangResult{ClaimNames: []string{"empty", "occupied"}, TakenOverClaimNames: []string{"empty"}})
	assert.Equal(t, gangID, f.plan.Members["empty"].Gang)
	assert.Empty(t, f.plan.Members["occupied"].Gang)
}

func TestGangLaunchWaitsUntilThePreviousOneIsGone(t *testing.T) {
	f := newFixture()
	f.addGang()
	f.addUnlaunched("previous")
	f.plan.Members["previous"].Gang = gangID
	state := f.runGangPass(provisioning.GangResult{NewClaims: f.newGangClaims()})
	assert.Equal(t, v1alpha1.RemovalCommitted, state.FindMember("previous").Removal)
	require.Empty(t, f.plan.Pending)

	f.claims = nil
	state = f.runGangPass(provisioning.GangResult{NewClaims: f.newGangClaims()})
	require.Len(t, state.Members, 1)
	assert.Equal(t, gangID, state.Members[0].Gang)
	assert.Equal(t, gangID, state.Members[0].Claim.Labels[wellknown.PodGang])
}

func TestQueuedGangRemembersItsFailure(t *testing.T) {
	f := newFixture()
	f.addGang()
	claim := f.addUnlaunched("failed")
	claim.SetAnnotation(wellknown.GangSize, "4")
	claim.SetCondition(karpenter.Launched, core.Unknown, wellknown.ReasonReservationFull, "", f.now)
	f.plan.Members["failed"].Gang = gangID
	f.runGangPass(provisioning.GangResult{Reason: wellknown.ReasonGangQueued})
	require.Len(t, f.plan.Exclusions, 1)
	assert.Equal(t, 4, f.plan.Exclusions[0].GangSize)
}

func TestGangIsRelaunchedOnceForNodesThatDoNotFit(t *testing.T) {
	f := newFixture()
	f.addGang()
	f.plan.Gangs = map[string]*v1alpha1.PlanGang{gangID: {}}
	for i, name := range []string{"first", "second"} {
		f.addReady(name)
		f.plan.Members[name].Gang = gangID
		f.runGangPass(provisioning.GangResult{NewClaims: f.newGangClaims(), UnfitClaimNames: []string{name}})
		assert.Equal(t, i == 1, f.plan.Gangs[gangID].HasTimedOut())
	}
	assert.Empty(t, f.plan.Members["first"].Gang, "it counts once")
}

func TestGangKeepsItsEmptyNodesWhileItMayRestart(t *testing.T) {
	f := newFixture()
	for _, name := range []string{"fast", "slow"} {
		f.addReady(name)
		f.plan.Members[name].Gang = gangID
	}
	f.pods["slow"] = []*corev1.Pod{newGPUPod(f.now, func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(f.now.Add(time.Hour))) })}
	getRemovalAfter := func(delay time.Duration) v1alpha1.RemovalState {
		f.now = f.now.Add(delay)
		return f.runPass(provisioning.Result{}).FindMember("fast").Removal
	}
	assert.Empty(t, getRemovalAfter(0))
	assert.Empty(t, getRemovalAfter(10*time.Minute))
	f.pods["slow"] = nil
	assert.Empty(t, getRemovalAfter(0))
	assert.Empty(t, getRemovalAfter(gangRestartTimeout-time.Second))
	assert.Equal(t, v1alpha1.RemovalReserved, getRemovalAfter(time.Second))
}
