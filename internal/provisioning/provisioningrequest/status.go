package provisioningrequest

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// The condition types. None reverts once it is True.
const (
	Accepted        = "Accepted"
	Provisioned     = "Provisioned"
	Failed          = "Failed"
	BookingExpired  = "BookingExpired"
	CapacityRevoked = "CapacityRevoked"
)

// The reasons of the conditions, besides those of a gang's Events.
const (
	ReasonAccepted       = "AcceptedByGpuclaim"
	ReasonLaunching      = "Launching"
	ReasonNodesReady     = "NodesReady"
	ReasonPodsBound      = "PodsBound"
	ReasonBookingTimeout = "BookingTimeout"
	ReasonInvalidRequest = "InvalidRequest"
	// ReasonTemplateNotReady means that a PodTemplate, or a class that it names, is absent or unusable.
	ReasonTemplateNotReady = "PodTemplateNotReady"
)

// The keys of status.provisioningClassDetails.
const (
	DetailPodGang      = "podGang"
	DetailZone         = "zone"
	DetailInstanceType = "instanceType"
)

// Observation is what one pass knows about a request's gang.
type Observation struct {
	GangID string
	// Err is the gang's error, with the reason for the condition. If it is terminal, the request is invalid.
	Err *reconcile.ConditionError
	// IsBound means that every pod set with an accelerator has its count of bound or succeeded consumers.
	IsBound bool
	// Result and State are nil if the planner and the plan have no entry for the gang.
	Result *provisioning.GangResult
	State  *v1alpha1.PlanGang
	// AreNodesLabeled means that every claim of Result has a Node with the gang's label.
	AreNodesLabeled bool
}

// SetStatus updates the conditions and details. Equal observations leave them unchanged.
func (r *Request) SetStatus(observed Observation, now time.Time) {
	if r.IsDeleting() || r.Status.Conditions.IsTrue(Failed) {
		return
	}
	writer := statusWriter{r, observed, now}
	writer.setCondition(Accepted, core.True, ReasonAccepted, "gpuclaim launches all nodes of the request or none")
	if r.Status.Conditions.IsTrue(Provisioned) {
		writer.setCapacityRevoked()
	} else if r.IsOpen() {
		writer.setProvisioned()
	}
	if r.IsOpen() {
		writer.setBookingExpired()
	}
}

type statusWriter struct {
	request *Request
	Observation
	now time.Time
}

func (w statusWriter) setCondition(conditionType string, status core.Status, reason, message string) {
	condition := core.Condition{Type: conditionType, Status: status, Reason: reason, Message: message}
	condition.ObservedGeneration = w.request.Generation
	w.request.Status.Conditions.Set(condition, w.now)
}

func (w statusWriter) setProvisioned() {
	switch result := w.Result; {
	case w.Err != nil:
		w.setNotProvisioned(w.Err.Reason, w.Err.Message, w.Err.IsTerminal())
	case w.IsBound:
		w.setDetails("", "")
		w.setCondition(Provisioned, core.True, ReasonPodsBound, "all pods of the request are bound")
	case result == nil:
	case result.IsReady && w.AreNodesLabeled:
		w.setDetails(result.Zone, result.InstanceType)
		w.setCondition(Provisioned, core.True, ReasonNodesReady, "all Nodes of the request are Ready")
	case result.Reason != "":
		w.setNotProvisioned(result.Reason, result.Message, result.IsUnservable)
	default:
		claimCount := len(result.ClaimNames) + len(result.NewClaims)
		w.setNotProvisioned(ReasonLaunching, fmt.Sprintf("waiting for the Nodes of %d NodeClaims to be Ready", claimCount), false)
	}
}

func (w statusWriter) setNotProvisioned(reason, message string, hasFailed bool) {
	w.setCondition(Provisioned, core.False, reason, message)
	if hasFailed {
		w.setCondition(Failed, core.True, reason, message)
	}
}

// setDetails omits an unknown value, which Kueue would otherwise copy into a node selector.
func (w statusWriter) setDetails(zone, instanceType string) {
	details := map[string]string{DetailPodGang: w.GangID, DetailZone: zone, DetailInstanceType: instanceType}
	maps.DeleteFunc(details, func(_, value string) bool { return value == "" })
	w.request.Status.Details = details
}

func (w statusWriter) setCapacityRevoked() {
	isUnservable := w.Err == nil && w.Result != nil && w.Result.IsUnservable && w.Result.Gang.CountPending() > 0
	// The scheduler may yet bind a consumer that it has not tried.
	isRefused := isUnservable && (len(w.Result.Gang.Pods) == 0 || slices.ContainsFunc(w.Result.Gang.Pods, provisioning.IsUnschedulable))
	if isRefused && !w.request.Status.Conditions.IsTrue(CapacityRevoked) {
		w.setCondition(CapacityRevoked, core.True, w.Result.Reason, w.Result.Message)
	}
}

func (w statusWriter) setBookingExpired() {
	switch {
	case w.IsBound:
		w.setCondition(BookingExpired, core.True, ReasonPodsBound, "all pods of the request are bound")
	// An earlier timeout is that of a deleted request of the same name.
	case w.State.HasTimedOut() && w.State.TimedOutAt.After(w.request.CreationTimestamp):
		w.setCondition(BookingExpired, core.True, ReasonBookingTimeout, "the pods of the request did not bind; its empty Nodes are removed")
	case w.Err != nil && w.Err.IsTerminal():
		w.setCondition(BookingExpired, core.True, w.Err.Reason, w.Err.Message)
	}
}
