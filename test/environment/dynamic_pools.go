package environment

import "cmp"

// DynamicPool describes a NodePool without replicas. A zero field keeps the CRD's default.
type DynamicPool struct {
	// Name defaults to DefaultPool.
	Name   string
	Weight int
	// Limits is spec.limits, such as {"nvidia.com/gpu": "8"}.
	Limits           map[string]string
	ConsolidateAfter string
	Budgets          []DisruptionBudget
	// Template configures spec.template as it would configure NewClaim, so it allows only DefaultType unless it has
	// WithInstanceTypes or WithAnyInstanceType.
	Template []ClaimOption
}

// DisruptionBudget is an element of a NodePool's spec.disruption.budgets.
type DisruptionBudget struct {
	Nodes    string   `json:"nodes"`
	Reasons  []string `json:"reasons,omitempty"`
	Schedule string   `json:"schedule,omitempty"`
	Duration string   `json:"duration,omitempty"`
}

// ApplyDynamicPool applies the pool and does not wait.
func (s *Scenario) ApplyDynamicPool(pool DynamicPool) {
	s.t.Helper()
	type disruption struct {
		ConsolidateAfter string             `json:"consolidateAfter"`
		Budgets          []DisruptionBudget `json:"budgets,omitempty"`
	}
	spec := struct {
		Weight     int               `json:"weight,omitempty"`
		Limits     map[string]string `json:"limits,omitempty"`
		Disruption disruption        `json:"disruption"`
		Template   map[string]any    `json:"template"`
	}{pool.Weight, pool.Limits, disruption{cmp.Or(pool.ConsolidateAfter, "0s"), pool.Budgets}, newPoolTemplate(pool.Template)}
	s.ApplyManifest(`{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: %s}, spec: %s}`,
		cmp.Or(pool.Name, DefaultPool), s.encodeJSON(spec))
}
