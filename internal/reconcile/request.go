package reconcile

import (
	"fmt"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// Kind is the kind of object that a request identifies. For a Kubernetes kind, the value is its resource name.
type Kind string

// The values of Kind.
const (
	KindNodeClaim Kind = "nodeclaims"
	KindNodeClass Kind = "gpunodeclasses"
	KindNodePool  Kind = "nodepools"
	KindNode      Kind = "nodes"
	KindInstance  Kind = "instances"
	KindOrphans   Kind = "orphans"
	// KindPod is the only kind that the provision function receives. Without a name, it only starts a planning pass.
	KindPod Kind = "pods"
)

// InterruptionKind is the type of an EC2 interruption notice.
type InterruptionKind string

// The values of InterruptionKind.
const (
	SpotInterruption        InterruptionKind = wellknown.ReasonSpotInterruption
	ReservationInterruption InterruptionKind = wellknown.ReasonReservationInterruption
	RebalanceRecommendation InterruptionKind = wellknown.ReasonRebalanceRecommendation
	ScheduledMaintenance    InterruptionKind = wellknown.ReasonScheduledMaintenance
)

// IsImminent reports whether the notice gives only minutes, and cannot be read from an EC2 API if its message is lost.
func (k InterruptionKind) IsImminent() bool {
	return k == SpotInterruption || k == ReservationInterruption || k == RebalanceRecommendation
}

// AnyConditionsHash matches any conditions. It is for a message that may replace a lost timer message.
const AnyConditionsHash = "*"

// Request identifies an object to reconcile. Its JSON is the queue message.
type Request struct {
	Kind Kind `json:"kind"`
	// Name is empty if the write had no name: a create with generateName, or a deletecollection.
	Name      string `json:"name,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Deleted   bool   `json:"deleted,omitempty"`

	// BeforeCommit marks a request from the admission webhook, which runs before the write is persisted.
	// PreviousResourceVersion is the version that the write replaces.
	BeforeCommit            bool   `json:"early,omitempty"`
	PreviousResourceVersion string `json:"replaces,omitempty"`

	// NodeName is the Node that the sender found for a claim, or that a pod is leaving.
	NodeName     string           `json:"node,omitempty"`
	Interruption InterruptionKind `json:"warning,omitempty"`
	// InterruptedInstanceID is the instance that the notice applies to. By the time the message is received,
	// a new claim of the same name may have another instance.
	InterruptedInstanceID string `json:"warned,omitempty"`
	// ExpiresAt is when an interruption notice that could not be handled is dropped.
	ExpiresAt time.Time `json:"expires,omitzero"`
	// InterruptionDrain marks the drain of a claim after an interruption notice.
	InterruptionDrain bool `json:"interrupted,omitempty"`
	// InstanceID is an instance that is tagged with the UID of a claim that has no provider ID.
	InstanceID string `json:"instanceID,omitempty"`
	// ShuttingDown marks an instance's state change to shutting-down.
	ShuttingDown bool `json:"shuttingDown,omitempty"`
	// SkipBackoff skips a claim's launch backoff, because the cause of the failure may be resolved.
	SkipBackoff bool `json:"urgent,omitempty"`
	// ConditionsHash is the hash of the claim's conditions when this timer message was sent. Only a timer message that
	// still matches schedules the next, so about one is outstanding regardless of the number of events.
	ConditionsHash string `json:"timer,omitempty"`
	// RetryCount is the number of retries before this message, which bounds them.
	RetryCount int `json:"tries,omitempty"`
}

// IsInterruption reports whether the request belongs on the interruption queue.
func (r Request) IsInterruption() bool { return r.InterruptionDrain || r.Interruption.IsImminent() }

// DelayedRequest is a request that is delivered after Delay.
type DelayedRequest struct {
	Request
	Delay time.Duration
}

// maxFieldLength is enough for a resource version or a hash.
const maxFieldLength = 64

// Validate returns an error if the request has an invalid kind or name, or exceeds the bounds on size and retries.
func (r Request) Validate() error {
	switch r.Kind {
	case KindInstance:
		if !cloudprovider.IsInstanceID(r.Name) {
			return fmt.Errorf("name %.100q is not an instance ID", r.Name)
		}
	case KindNodeClaim, KindNodeClass, KindNodePool, KindNode, KindOrphans, KindPod:
	default:
		return fmt.Errorf("unknown kind %.100q", r.Kind)
	}
	for _, name := range []string{r.Name, r.Namespace, r.NodeName} {
		if name != "" && !wellknown.IsObjectName(name) {
			return fmt.Errorf("%.100q is not a valid object name", name)
		}
	}
	length := max(len(r.PreviousResourceVersion), len(r.ConditionsHash), len(r.Interruption), len(r.InterruptedInstanceID))
	if length > maxFieldLength {
		return fmt.Errorf(`"replaces", "timer", "warning" and "warned" must each be at most %d bytes; found %d`, maxFieldLength, length)
	}
	if r.InstanceID != "" && !cloudprovider.IsInstanceID(r.InstanceID) {
		return fmt.Errorf("instanceID %.100q is not an instance ID", r.InstanceID)
	}
	if r.RetryCount < 0 {
		return fmt.Errorf("tries=%d must not be negative", r.RetryCount)
	}
	return nil
}
