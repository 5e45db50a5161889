package karpenter

import (
	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// NodePool is a NodePool of karpenter.sh/v1.
type NodePool struct {
	core.Object
	Spec   NodePoolSpec   `json:"spec"`
	Status NodePoolStatus `json:"status,omitzero"`
}

// NodePoolSpec has the template of the claims, and what decides their number.
type NodePoolSpec struct {
	Replicas *int64            `json:"replicas,omitempty"`
	Limits   core.ResourceList `json:"limits,omitempty"`
	Template NodeClaimTemplate `json:"template"`
	// Weight orders dynamic pools, highest first.
	Weight     int32      `json:"weight,omitempty"`
	Disruption Disruption `json:"disruption,omitzero"`
}

// NodeClaimTemplate describes the claims that a pool creates.
type NodeClaimTemplate struct {
	Metadata TemplateMetadata `json:"metadata"`
	Spec     NodeClaimSpec    `json:"spec"`
}

// TemplateMetadata has the labels and annotations of the claims that a pool creates.
type TemplateMetadata struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// NodePoolStatus has the totals of a pool's claims.
type NodePoolStatus struct {
	Nodes      *int64            `json:"nodes,omitempty"`
	Resources  core.ResourceList `json:"resources,omitempty"`
	Conditions core.Conditions   `json:"conditions,omitempty"`
}

// IsManaged reports whether the pool's template references a GPUNodeClass.
func (p *NodePool) IsManaged() bool { return p.Spec.Template.Spec.NodeClassRef.IsGPUNodeClass() }

// IsDynamic reports whether the pool is managed, and its size follows pending pods.
func (p *NodePool) IsDynamic() bool { return p.IsManaged() && p.Spec.Replicas == nil }

// CheckKeys returns an error if the pool's own metadata has a misspelled gpuclaim key, or one that belongs in its template.
func (p *NodePool) CheckKeys() error {
	return wellknown.Keys{Annotations: []string{wellknown.DeletionProtection}}.Check(p.Labels, p.Annotations)
}
