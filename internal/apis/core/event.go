package core

import (
	"github.com/gpuclaim/gpuclaim/internal/apis/timestamp"
)

// Event is a core Kubernetes Event, which kubectl describe shows.
type Event struct {
	Object
	InvolvedObject ObjectReference `json:"involvedObject"`
	Type           string          `json:"type"`
	Reason         string          `json:"reason"`
	Message        string          `json:"message"`
	Source         EventSource     `json:"source"`
	FirstTimestamp timestamp.Time  `json:"firstTimestamp,omitzero"`
	LastTimestamp  timestamp.Time  `json:"lastTimestamp,omitzero"`
	Count          int             `json:"count"`
}

// ObjectReference identifies the object of an Event.
type ObjectReference struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
	UID        string `json:"uid"`
}

// EventSource identifies the component that recorded an Event.
type EventSource struct {
	Component string `json:"component"`
}
