package provisioningrequest

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

var createdAt = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func newObservation(result provisioning.GangResult) Observation {
	result.Gang = &provisioning.Gang{Missing: []provisioning.MissingPods{{Count: 2}}}
	return Observation{GangID: "id", Result: &result, AreNodesLabeled: true}
}

func TestSetStatus(t *testing.T) {
	launching := newObservation(provisioning.GangResult{ClaimNames: []string{"a", "b"}})
	ready := newObservation(provisioning.GangResult{IsReady: true, Zone: "us-east-1a", InstanceType: "p5.48xlarge"})
	unlabeled := ready
	unlabeled.AreNodesLabeled = false
	noCapacity := newObservation(provisioning.GangResult{Reason: "InsufficientCapacity", Message: "cause"})
	unservable := newObservation(provisioning.GangResult{Reason: "NoPool", Message: "cause", IsUnservable: true})
	timedOut := newObservation(provisioning.GangResult{Reason: "PodNotBinding"})
	timedOut.State = &v1alpha1.PlanGang{TimedOutAt: createdAt.Add(time.Hour)}
	timedOutEarlier := ready
	timedOutEarlier.State = &v1alpha1.PlanGang{TimedOutAt: createdAt.Add(-time.Hour)}
	bound := Observation{GangID: "id", IsBound: true}
	invalid := Observation{Err: reconcile.NewTerminalError(ReasonInvalidRequest, "cause")}
	unreadable := Observation{Err: reconcile.NewPendingError(0, "CallFailed", "cause")}
	const provisioned = "Provisioned=True/NodesReady"

	for name, test := range map[string]struct {
		passes   []Observation
		expected []string
	}{
		"no result":          {[]Observation{{}}, nil},
		"launching":          {[]Observation{launching}, []string{"Provisioned=False/Launching"}},
		"no capacity":        {[]Observation{launching, noCapacity}, []string{"Provisioned=False/InsufficientCapacity"}},
		"failed read":        {[]Observation{unreadable}, []string{"Provisioned=False/CallFailed"}},
		"a Node lacks label": {[]Observation{unlabeled}, []string{"Provisioned=False/Launching"}},
		"ready":              {[]Observation{noCapacity, ready}, []string{provisioned}},
		"never reverts":      {[]Observation{ready, launching, noCapacity, unreadable}, []string{provisioned}},
		"invalid": {[]Observation{invalid},
			[]string{"Provisioned=False/InvalidRequest", "Failed=True/InvalidRequest"}},
		"Failed is final": {[]Observation{unservable, ready, bound},
			[]string{"Provisioned=False/NoPool", "Failed=True/NoPool"}},
		"bound": {[]Observation{ready, bound, timedOut, noCapacity},
			[]string{provisioned, "BookingExpired=True/PodsBound"}},
		"bound before ready": {[]Observation{bound}, []string{"Provisioned=True/PodsBound", "BookingExpired=True/PodsBound"}},
		"timed out":          {[]Observation{ready, timedOut}, []string{provisioned, "BookingExpired=True/BookingTimeout"}},
		"timed out unlabeled": {[]Observation{timedOut, ready},
			[]string{"Provisioned=False/PodNotBinding", "BookingExpired=True/BookingTimeout"}},
		"an earlier request timed out": {[]Observation{timedOutEarlier}, []string{provisioned}},
		"invalid once provisioned":     {[]Observation{ready, invalid}, []string{provisioned, "BookingExpired=True/InvalidRequest"}},
		"revoked": {[]Observation{ready, bound, unservable, ready},
			[]string{provisioned, "BookingExpired=True/PodsBound", "CapacityRevoked=True/NoPool"}},
	} {
		t.Run(name, func(t *testing.T) {
			request := &Request{CreationTimestamp: createdAt}
			for _, observed := range test.passes {
				request.SetStatus(observed, createdAt)
				repeated := core.DeepCopy(request)
				repeated.SetStatus(observed, createdAt.Add(time.Minute))
				assert.Equal(t, request, repeated)
			}
			var actual []string
			for _, condition := range request.Status.Conditions {
				actual = append(actual, fmt.Sprintf("%s=%s/%s", condition.Type, condition.Status, condition.Reason))
			}
			assert.Equal(t, append([]string{"Accepted=True/AcceptedByGpuclaim"}, test.expected...), actual)
			assert.Equal(t, request.Status.Conditions.IsTrue(Provisioned), request.Status.Details != nil)
		})
	}
}

func TestDetailsAreWrittenOnceAndOmitUnknownValues(t *testing.T) {
	request := &Request{}
	request.SetStatus(newObservation(provisioning.GangResult{IsReady: true, Zone: "us-east-1a", InstanceType: "p5.48xlarge"}), createdAt)
	request.SetStatus(newObservation(provisioning.GangResult{IsReady: true, Zone: "us-east-1b"}), createdAt)
	assert.Equal(t, map[string]string{"podGang": "id", "zone": "us-east-1a", "instanceType": "p5.48xlarge"}, request.Status.Details)

	request = &Request{}
	request.SetStatus(Observation{GangID: "id", IsBound: true}, createdAt)
	assert.Equal(t, map[string]string{"podGang": "id"}, request.Status.Details)
}

func TestDeletingRequestGetsNoStatus(t *testing.T) {
	request := &Request{DeletionTimestamp: createdAt}
	request.SetStatus(Observation{IsBound: true}, createdAt)
	assert.Zero(t, request.Status)
}

func TestIsManaged(t *testing.T) {
	for name, test := range map[string]struct {
		class                        string
		condition                    core.Condition
		isAutoscalerActive, expected bool
	}{
		"own class":     {class: "atomic.gpuclaim.dev", isAutoscalerActive: true, expected: true},
		"other class":   {class: "check-capacity.autoscaling.x-k8s.io"},
		"no autoscaler": {class: ClassBestEffort, expected: true},
		"autoscaler":    {class: ClassBestEffort, isAutoscalerActive: true},
		"accepted earlier": {ClassBestEffort,
			core.Condition{Type: Accepted, Status: core.True, Reason: ReasonAccepted}, true, true},
		"accepted by the autoscaler": {ClassBestEffort, core.Condition{Type: Accepted, Status: core.True, Reason: "Accepted"},
			true, false},
		"provisioned by an absent one": {ClassBestEffort, core.Condition{Type: Provisioned, Status: core.True}, false, false},
		"failed by an absent one":      {ClassBestEffort, core.Condition{Type: Failed, Status: core.True}, false, false},
	} {
		request := &Request{Spec: Spec{ClassName: test.class}, Status: Status{Conditions: core.Conditions{test.condition}}}
		assert.Equal(t, test.expected, request.IsManaged(func() bool { return test.isAutoscalerActive }), name)
	}
}
