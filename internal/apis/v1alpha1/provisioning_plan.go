package v1alpha1

import (
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/timestamp"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// ProvisioningPlan is the ConfigMap plan: the desired claims of all dynamic NodePools. Each change is stored by
// compare-and-set before it is carried out.
type ProvisioningPlan struct {
	// Members is indexed by claim name. A dynamic pool's claim launches only while it is a member and not RemovalCommitted.
	Members map[string]*PlanMember `json:"members,omitempty"`
	// Pending are the members whose claims no planner has seen yet.
	Pending    []PendingClaims `json:"pending,omitempty"`
	Exclusions []Exclusion     `json:"exclusions,omitempty"`
	// Rejections is indexed by pod shape.
	Rejections map[string]Rejection `json:"rejections,omitempty"`
	// Gangs is indexed by gang ID. It has the gangs that have claims and unbound members, and those that did not bind.
	Gangs map[string]*PlanGang `json:"gangs,omitempty"`
	// NameSequence counts the generated names, so that none is generated twice.
	NameSequence int `json:"nameSequence,omitempty"`
}

// ListLaunchable returns the names of the pool's claims that may launch.
func (p *ProvisioningPlan) ListLaunchable(poolName string) []string {
	var names []string
	for name, member := range p.Members {
		if member != nil && member.Pool == poolName && member.Removal != RemovalCommitted {
			names = append(names, name)
		}
	}
	return names
}

// PlanMember is the state of one claim of a dynamic pool.
type PlanMember struct {
	Pool string `json:"pool"`
	// Gang is the ID of the gang that the claim was last launched or taken over for.
	Gang string `json:"gang,omitempty"`
	// PodCounts is the number of pods of each shape that the claim was created for. It is cleared once they have had time to bind.
	PodCounts map[string]int `json:"pods,omitempty"`
	// Sequence is NameSequence at the claim's creation, and is cleared with PodCounts.
	Sequence int `json:"sequence,omitempty"`
	// HasRunPods is set once an accelerator pod that is older than the claim has bound, and is cleared with PodCounts.
	HasRunPods bool `json:"used,omitempty"`
	// IsVacating is set while a pod that requests an accelerator is about to terminate.
	IsVacating bool `json:"vacating,omitempty"`
	// IsStopping is set for a gang's claim while such a pod is terminating, however long that may take.
	IsStopping bool `json:"stopping,omitempty"`
	// VacatedAt is when such a pod left. It is kept briefly, while an unbound pod fits the Node.
	VacatedAt  timestamp.Time `json:"vacatedAt,omitzero"`
	EmptySince timestamp.Time `json:"emptySince,omitzero"`
	// AwaitingPodsSince is when an unbound pod first fitted the empty Node.
	AwaitingPodsSince timestamp.Time `json:"awaitingPodsSince,omitzero"`
	Removal           RemovalState   `json:"removal,omitempty"`
}

// RemovalState is the progress of a member's removal.
type RemovalState string

// The values of RemovalState. Both use the pool's disruption budget if the claim is initialized.
const (
	// RemovalReserved means that the Node is to be tainted. An unbound pod that fits it cancels the removal.
	RemovalReserved RemovalState = "Reserved"
	// RemovalCommitted means that the claim is to be deleted. Only a bound pod cancels the removal.
	RemovalCommitted RemovalState = "Committed"
)

// ClaimTemplate is what the planner adds to a pool's template.
type ClaimTemplate struct {
	Pool string `json:"pool"`
	// Requirements are appended to the template's.
	Requirements []karpenter.Requirement `json:"requirements,omitempty"`
	Requests     core.ResourceList       `json:"requests,omitempty"`
	Labels       map[string]string       `json:"labels,omitempty"`
	Annotations  map[string]string       `json:"annotations,omitempty"`
	// IsPinned drops the template's minValues, because the claim must match the running nodes of its gang.
	IsPinned bool `json:"pinned,omitempty"`
}

// NewNodeClaim returns the claim that the two templates describe.
func (t *ClaimTemplate) NewNodeClaim(pool *karpenter.NodePool, name string) *karpenter.NodeClaim {
	added := t.DeepCopy()
	claim := pool.NewNodeClaim(name)
	claim.Spec.Requirements = append(claim.Spec.Requirements, added.Requirements...)
	if t.IsPinned {
		for i := range claim.Spec.Requirements {
			claim.Spec.Requirements[i].MinValues = 0
		}
	}
	claim.Spec.Resources.Requests = added.Requests
	for key, value := range added.Labels {
		claim.SetLabel(key, value)
	}
	for key, value := range added.Annotations {
		claim.SetAnnotation(key, value)
	}
	return claim
}

// PendingClaims are identical claims to create.
type PendingClaims struct {
	ClaimTemplate
	// PoolHash is the hash of the pool's template for which they were planned.
	PoolHash string   `json:"poolHash"`
	Names    []string `json:"names"`
}

// Exclusion makes the planner avoid the offerings of a pool that satisfy Requirements.
type Exclusion struct {
	Pool         string                  `json:"pool"`
	Requirements []karpenter.Requirement `json:"requirements"`
	// GangSize is the number of instances that failed to launch together, or 0. Fewer may still be available.
	GangSize int `json:"gangSize,omitempty"`
	// Reason and Message are from the Launched condition of the claim that failed.
	Reason  string         `json:"reason"`
	Message string         `json:"message"`
	Until   timestamp.Time `json:"until"`
}

// NewExclusion returns the exclusion, without Until, for a pool's claim that has failed to launch.
func NewExclusion(claim *karpenter.NodeClaim) Exclusion {
	cause := claim.Status.Conditions.Get(karpenter.Launched)
	gangSize, _ := strconv.Atoi(claim.Annotations[wellknown.GangSize]) // It is 0 without the annotation.
	return Exclusion{
		Pool: claim.PoolName(), Requirements: claim.Spec.Requirements, GangSize: gangSize, Reason: cause.Reason, Message: cause.Message,
	}
}

// HasSameOfferings reports whether two exclusions differ only in their cause and time.
func (e Exclusion) HasSameOfferings(other Exclusion) bool {
	return e.Pool == other.Pool && e.GangSize == other.GangSize && reflect.DeepEqual(e.Requirements, other.Requirements)
}

// MaxRejections is the number of rounds of launches that a pod can cause without binding.
const MaxRejections = 2

// Rejection records the rounds of launches on whose Nodes the pods of one shape did not bind.
type Rejection struct {
	// Times are the creation times of the claims that failed last, at most MaxRejections.
	Times []timestamp.Time `json:"times"`
	// Sequence is NameSequence at the last rejection. The claims up to it belong to that round.
	Sequence int `json:"sequence"`
	// ConfigHash identifies the pools and classes at that time. A change to them removes the record.
	ConfigHash string `json:"configHash"`
}

// BlocksPod reports whether nothing more is launched for a pod of this shape that was created at createdAt.
func (r Rejection) BlocksPod(createdAt time.Time) bool {
	return len(slices.DeleteFunc(slices.Clone(r.Times), createdAt.After)) >= MaxRejections
}
