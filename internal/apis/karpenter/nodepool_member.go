package karpenter

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/digest"
)

const poolKind = "NodePool"

var memberNamePattern = regexp.MustCompile(`^(.+)-[0-9a-f]{6}$`)

// ParseMemberName returns the name of the pool that could have generated a claim's name, or "".
func ParseMemberName(claimName string) string {
	if match := memberNamePattern.FindStringSubmatch(claimName); match != nil {
		return match[1]
	}
	return ""
}

// GenerateMemberName increments sequence until it gives a name that is not taken.
func (p *NodePool) GenerateMemberName(sequence *int, taken sets.Set[string]) string {
	for {
		*sequence++
		if name := p.FormatMemberName(*sequence); !taken.Has(name) {
			return name
		}
	}
}

// FormatMemberName returns the name of the pool's claim with that sequence number.
func (p *NodePool) FormatMemberName(sequence int) string {
	return fmt.Sprintf("%s-%.6s", p.Name, digest.HashJSON(fmt.Sprint(p.UID, sequence)))
}

// PoolName returns the name of the pool that created or adopted the claim, or "". It is the one definition of
// membership. The label and owner reference are not enough, because a copy of a member's manifest has them too.
func (c *NodeClaim) PoolName() string {
	poolName := c.getReferencedPoolName()
	if poolName == "" {
		return ""
	}
	member, isAnnotated := c.Annotations[wellknown.PoolMember]
	// Claims in stored format 1 have no annotation.
	if member == c.Name || (!isAnnotated && ParseMemberName(c.Name) == poolName) {
		return poolName
	}
	return ""
}

func (c *NodeClaim) getReferencedPoolName() string {
	if !c.Spec.NodeClassRef.IsGPUNodeClass() {
		return ""
	}
	if owner := c.PoolOwner(); owner != nil {
		return owner.Name
	}
	return c.Labels[wellknown.Pool]
}

// PoolOwner returns the claim's reference to a NodePool, or nil.
func (c *NodeClaim) PoolOwner() *core.OwnerReference { return c.FindOwner(poolKind) }

// IsOwnedBy reports whether the claim's owner reference has the pool's UID. An earlier pool of that name does not match.
func (c *NodeClaim) IsOwnedBy(pool *NodePool) bool {
	owner := c.PoolOwner()
	return owner != nil && owner.UID == pool.UID
}

// HasPoolMetadata reports whether the claim has everything that JoinPool sets.
func (c *NodeClaim) HasPoolMetadata(pool *NodePool) bool {
	return c.IsOwnedBy(pool) && c.Labels[wellknown.Pool] == pool.Name && c.Annotations[wellknown.PoolMember] == c.Name
}

// JoinPool makes the claim a member of the pool.
func (c *NodeClaim) JoinPool(pool *NodePool) {
	c.removePoolOwner()
	c.OwnerReferences = append(c.OwnerReferences, core.OwnerReference{
		APIVersion: "karpenter.sh/v1", Kind: poolKind, Name: pool.Name, UID: pool.UID, BlockOwnerDeletion: new(true),
	})
	c.SetLabel(wellknown.NodePool, pool.Name)
	c.SetLabel(wellknown.Pool, pool.Name)
	c.SetAnnotation(wellknown.PoolMember, c.Name)
}

// Adopt is JoinPool for a claim that already exists.
func (c *NodeClaim) Adopt(pool *NodePool, now time.Time) {
	if c.PoolOwner() == nil {
		c.SetTimeAnnotation(wellknown.AdoptedAt, now)
	}
	c.JoinPool(pool)
}

// HasCopiedPoolMetadata reports whether the claim references a pool without being a member of it.
func (c *NodeClaim) HasCopiedPoolMetadata() bool {
	return c.getReferencedPoolName() != "" && c.PoolName() == ""
}

// RemoveCopiedPoolMetadata makes a copy of a member's manifest a standalone claim, which is not deleted with the pool.
func (c *NodeClaim) RemoveCopiedPoolMetadata() {
	if !c.HasCopiedPoolMetadata() {
		return
	}
	poolName := c.getReferencedPoolName()
	c.removePoolOwner()
	if c.Labels[wellknown.NodePool] == poolName {
		delete(c.Labels, wellknown.NodePool)
	}
	delete(c.Labels, wellknown.Pool)
	delete(c.Annotations, wellknown.PoolMember)
	delete(c.Annotations, wellknown.PoolHash)
}

func (c *NodeClaim) removePoolOwner() {
	c.OwnerReferences = slices.DeleteFunc(c.OwnerReferences, func(owner core.OwnerReference) bool {
		return owner.Kind == poolKind
	})
}

// IsOwnedByPool reports whether the claim is a member that has not been orphaned, so that its pool would replace it.
func (c *NodeClaim) IsOwnedByPool() bool { return c.PoolOwner() != nil && c.PoolName() != "" }

// NewNodeClaim returns the claim that the pool's template describes. It shares no memory with the pool.
func (p *NodePool) NewNodeClaim(name string) *NodeClaim {
	template := p.Spec.Template.DeepCopy()
	claim := &NodeClaim{Spec: template.Spec}
	claim.ObjectMeta = core.ObjectMeta{
		Name:        name,
		Labels:      template.Metadata.Labels,
		Annotations: template.Metadata.Annotations,
		Finalizers:  []string{wellknown.Finalizer},
	}
	// As in Karpenter, a template's well-known labels are requirements.
	for _, key := range slices.Sorted(maps.Keys(claim.Labels)) {
		if wellknown.IsWellKnownLabel(key) {
			requirement := Requirement{Key: key, Operator: "In", Values: []string{claim.Labels[key]}}
			claim.Spec.Requirements = append(claim.Spec.Requirements, requirement)
		}
	}
	claim.JoinPool(p)
	claim.SetAnnotation(wellknown.PoolHash, digest.HashJSON(p.Spec.Template))
	return claim
}

// HasCurrentTemplate reports whether the claim was created from the pool's present template.
func (p *NodePool) HasCurrentTemplate(claim *NodeClaim) bool {
	if hash, hasHash := claim.Annotations[wellknown.PoolHash]; hasHash {
		return hash == digest.HashJSON(p.Spec.Template)
	}
	// Claims in stored format 1 have no hash.
	expected := p.NewNodeClaim(claim.Name)
	return claim.Identity() == expected.Identity() && claim.Annotations[wellknown.GangSize] == expected.Annotations[wellknown.GangSize]
}
