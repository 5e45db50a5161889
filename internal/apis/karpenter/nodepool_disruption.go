package karpenter

import (
	"cmp"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
)

// Disruption is a pool's policy for voluntary disruption.
type Disruption struct {
	// ConsolidateAfter is how long a Node stays empty before it is removed, or "Never".
	ConsolidateAfter core.Duration `json:"consolidateAfter,omitempty"`
	Budgets          []Budget      `json:"budgets,omitempty"`
}

// Budget limits the number of a pool's Nodes that are disrupted at once.
type Budget struct {
	// Nodes is a count or a percentage.
	Nodes string `json:"nodes"`
	// Reasons is empty for all reasons.
	Reasons []string `json:"reasons,omitempty"`
	// Schedule is a cron expression in UTC. The budget is active for Duration after each match, or always if it is empty.
	Schedule string        `json:"schedule,omitempty"`
	Duration core.Duration `json:"duration,omitempty"`
}

// GetConsolidateAfter returns how long a Node stays empty. It reports false if empty Nodes are kept.
func (d Disruption) GetConsolidateAfter() (time.Duration, bool) {
	return cmp.Or(d.ConsolidateAfter, "0s").Get()
}
