package membership

import (
	"fmt"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/policy"
	"github.com/gpuclaim/gpuclaim/internal/policy/disruption"
	"github.com/gpuclaim/gpuclaim/internal/policy/eviction"
	"github.com/gpuclaim/gpuclaim/internal/policy/readiness"
)

func (s *State) findKeepCause(member *Member) string {
	claim, pool, now := member.Claim, member.NodePool, s.Snapshot.Now
	observed := policy.ObservedState{Claim: claim, Class: s.getClass(pool), Node: member.Node}
	isRetained, policyErr := disruption.ShouldRetain(observed, pool)
	_, hasTimedOut := readiness.FindTimeout(claim)
	_, isEnabled := pool.Spec.Disruption.GetConsolidateAfter()
	switch {
	case policyErr != nil:
		return policyErr.Error()
	case isRetained:
		return "its deletion policy is Retain, so its instance would be billed without a NodeClaim"
	case claim.IsDeletionProtected() || (member.Node != nil && member.Node.IsDeletionProtected()):
		return "it has the annotation " + wellknown.DeletionProtection
	case eviction.NewCost(claim, member.Node, now).Protections > 0:
		return "it has the annotation " + wellknown.DoNotDisrupt
	case claim.IsConditionTrue(karpenter.InstanceStopped):
		return "its instance is stopped"
	case hasTimedOut && observed.ClassSpec().Startup.OnTimeout == "Hold":
		return "it has failed to start, and its GPUNodeClass has spec.startup.onTimeout=Hold"
	case !isEnabled:
		return fmt.Sprintf("NodePool %s has spec.disruption.consolidateAfter=%.40s", pool.Name, pool.Spec.Disruption.ConsolidateAfter)
	}
	return ""
}

// DescribeEmptyNode says when an empty member is removed, or why it is kept. It returns "" for one that is not empty.
func (m *Member) DescribeEmptyNode() string {
	delay, _ := m.NodePool.Spec.Disruption.GetConsolidateAfter()
	switch {
	case m.EmptySince.IsZero():
		return ""
	case m.KeepCause != "":
		return "the node is empty, and is kept because " + m.KeepCause
	case m.Removal != "":
		return "the node is empty, and is being removed"
	case !m.AwaitingPodsSince.IsZero() && m.IsCandidate:
		return "the node is empty, and is kept for a pending pod that fits it until " + core.FormatTimestamp(m.AwaitingPodsSince.Add(bindTimeout))
	}
	return "the node is empty, and is removed at " + core.FormatTimestamp(m.getRemovalTime(delay)) + " unless a pod binds"
}
