package v1alpha1

import (
	"github.com/gpuclaim/gpuclaim/internal/apis/timestamp"
)

// PlanGang is the state of a gang of pods until its members have bound.
type PlanGang struct {
	// ReadySince is when every unbound member first had room on a Ready Node.
	ReadySince timestamp.Time `json:"readySince,omitzero"`
	// HasWaited means that the gang has waited for capacity or for a limit, so later gangs do not race with its launch.
	HasWaited bool `json:"waited,omitempty"`
	// HasMissingMembers makes each pass read the pods of the gang's Nodes, because no unbound pod may name the gang.
	HasMissingMembers bool `json:"missing,omitempty"`
	// RelaunchCount is the number of launches that replaced Nodes which turned out not to fit the members.
	RelaunchCount int `json:"relaunches,omitempty"`
	// ExternalCount is the number of members that were left out of the launch, because their scheduler had room for them.
	ExternalCount int `json:"external,omitempty"`
	// TimedOutAt is when the gang lost its nodes, because its members did not bind. Members created later start again.
	TimedOutAt timestamp.Time `json:"timedOutAt,omitzero"`
	// ConfigHash identifies the pools and classes at that time. A change to them removes the record.
	ConfigHash string `json:"configHash,omitempty"`
}

// HasTimedOut is false for a nil receiver.
func (g *PlanGang) HasTimedOut() bool { return g != nil && !g.TimedOutAt.IsZero() }
