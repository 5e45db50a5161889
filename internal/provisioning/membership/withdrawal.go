package membership

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// canWithdraw is false for a claim that has an instance, or that was restored and may still link its old one.
// A gang's claim may have been restored without some of its siblings, and then cannot launch.
func (m *Member) canWithdraw(now time.Time) bool {
	claim := m.Claim
	_, isLinking := claim.Annotations[wellknown.Linked]
	isIncomplete := claim.IsLaunchBlocked() && !provisioning.HasLaunchFailed(m.Host) && now.Sub(claim.CreationTimestamp) > bindTimeout
	isRestoring := claim.Labels[wellknown.InstanceID] != "" && !m.hasFailedLaunch() && !isIncomplete
	return claim.InstanceID() == "" && !isLinking && !isRestoring && !claim.IsDeleting() && !claim.IsDeletionProtected()
}

// getUnclaimedNodeTimes finds the Nodes of a launch whose invocation has crashed before it recorded the instances.
// Pods bind to them, so their claims seem unneeded, and deleting those would evict the pods.
func getUnclaimedNodeTimes(claims []*karpenter.NodeClaim, nodes map[string]*core.Node) map[string]time.Time {
	unclaimed := maps.Clone(nodes)
	for _, claim := range claims {
		delete(unclaimed, claim.InstanceID())
	}
	times := map[string]time.Time{}
	for _, node := range unclaimed {
		if className := node.Labels[wellknown.NodeClass]; node.IsReady() && node.CreationTimestamp.After(times[className]) {
			times[className] = node.CreationTimestamp
		}
	}
	return times
}

// hasFailedLaunch is false for a claim that only waits for its class, which the planner checks itself.
func (m *Member) hasFailedLaunch() bool {
	return provisioning.HasLaunchFailed(m.Host) && !wellknown.IsClassFailure(m.Claim.Status.Conditions.Get(karpenter.Launched).Reason)
}

func (s *State) withdraw(member *Member, mayBeReplaced bool) {
	s.commitRemoval(member)
	if mayBeReplaced && member.hasFailedLaunch() {
		s.addExclusion(v1alpha1.NewExclusion(member.Claim))
	}
}

func (s *State) addExclusion(exclusion v1alpha1.Exclusion) {
	exclusion.Until = s.Snapshot.Now.Add(v1alpha1.UnavailableOfferingTTL)
	s.Plan.Exclusions = append(slices.DeleteFunc(slices.Clone(s.Plan.Exclusions), exclusion.HasSameOfferings), exclusion)
}

// WithdrawRefusedClaims lets the pods of the claims that the API server refuses to create use another pool. If their pool
// is already excluded they have no other, and the claims stay pending. It reports whether it has changed the plan.
func (s *State) WithdrawRefusedClaims(refusals map[string]error) (hasChanged bool) {
	for _, member := range s.Members {
		exclusion := v1alpha1.Exclusion{Pool: member.Pool, Reason: wellknown.ReasonCallFailed}
		if err := refusals[member.Claim.Name]; err != nil && !slices.ContainsFunc(s.Snapshot.Exclusions, exclusion.HasSameOfferings) {
			exclusion.Message = fmt.Sprintf("%.500s", err)
			s.addExclusion(exclusion)
			s.commitRemoval(member)
			s.ScheduleRequeue(s.Snapshot.Now)
			hasChanged = true
		}
	}
	return hasChanged
}

// withdrawalTimeout is how long a pool's launches wait for a withdrawn claim. One that remains has a launch whose outcome
// is unknown, which takes minutes, so it then counts towards the limits instead.
const withdrawalTimeout = 10 * time.Second

// isWithdrawn reports whether the claim has no instance, and is about to be gone.
func (m *Member) isWithdrawn(now time.Time) bool {
	if m.Claim.InstanceID() != "" || m.MayHaveNode {
		return false
	}
	if m.Claim.IsDeleting() {
		return now.Sub(m.Claim.DeletionTimestamp) < withdrawalTimeout
	}
	return m.Removal == v1alpha1.RemovalCommitted
}
