// Package membership computes the next ProvisioningPlan: which claims of dynamic pools are added, kept and removed.
package membership

import (
	"maps"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// State is a plan and the snapshot that was read after it. Its methods modify both.
type State struct {
	Plan     *v1alpha1.ProvisioningPlan
	Snapshot *provisioning.Snapshot
	// Members are sorted by name, except for those that AddClaims appends.
	Members []*Member
	// RequeueAt is when a removal or a timeout is next due, or zero.
	RequeueAt time.Time

	pools map[string]*karpenter.NodePool
	// members is indexed by claim name.
	members map[string]*Member
	// unclaimedNodeTimes has the creation time of the newest Node that no claim names, by class.
	unclaimedNodeTimes map[string]time.Time
}

// Member is a claim of a dynamic pool.
type Member struct {
	*provisioning.Host
	*v1alpha1.PlanMember
	NodePool *karpenter.NodePool
	// IsAdopted means that the stored plan does not list the claim, or that the claim lacks its pool's metadata.
	IsAdopted bool
	// IsNewlyCommitted means that this pass has decided to delete the claim.
	IsNewlyCommitted bool
	// MayHaveNode means that the claim may have launched a Node that its status does not name yet. If it is
	// withdrawn, it starts no launch, but its deletion waits.
	MayHaveNode bool
	// KeepCause says why an empty Node is not removed.
	KeepCause string

	isRead, hasWorkload bool
	restartDeadline     time.Time
}

// NewState fills snapshot.Hosts from the managed claims, sorted by name, and from the claims that only the plan names.
// nodes is indexed by instance ID.
func NewState(
	plan *v1alpha1.ProvisioningPlan, snapshot *provisioning.Snapshot, claims []*karpenter.NodeClaim, nodes map[string]*core.Node,
) *State {
	s := &State{Plan: plan, Snapshot: snapshot, pools: map[string]*karpenter.NodePool{}, members: map[string]*Member{}}
	for _, pool := range snapshot.Pools {
		s.pools[pool.Name] = pool
	}
	s.unclaimedNodeTimes = getUnclaimedNodeTimes(claims, nodes)
	stored := plan.Members
	plan.Members = map[string]*v1alpha1.PlanMember{}
	for _, claim := range claims {
		host := &provisioning.Host{Claim: claim, Node: nodes[claim.InstanceID()]}
		snapshot.Hosts = append(snapshot.Hosts, host)
		s.addExistingClaim(host, stored[claim.Name])
		delete(stored, claim.Name)
	}
	s.addPendingClaims(stored)

	plan.Exclusions = slices.DeleteFunc(plan.Exclusions, func(e v1alpha1.Exclusion) bool { return !snapshot.Now.Before(e.Until) })
	configHash := s.hashConfig()
	maps.DeleteFunc(plan.Rejections, func(_ string, rejection v1alpha1.Rejection) bool { return rejection.ConfigHash != configHash })
	if plan.Gangs == nil {
		plan.Gangs = map[string]*v1alpha1.PlanGang{}
	}
	snapshot.GangStates = plan.Gangs
	snapshot.Exclusions = plan.Exclusions
	snapshot.Rejections = plan.Rejections
	return s
}

// FindMember returns the member with that claim name, or nil.
func (s *State) FindMember(name string) *Member { return s.members[name] }

func (s *State) addMember(host *provisioning.Host, entry *v1alpha1.PlanMember) *Member {
	member := &Member{Host: host, PlanMember: entry, NodePool: s.pools[entry.Pool]}
	host.PlannedPods = entry.PodCounts
	host.GangID = entry.Gang
	s.Plan.Members[host.Claim.Name] = entry
	s.members[host.Claim.Name] = member
	s.Members = append(s.Members, member)
	return member
}

// addExistingClaim adds the claim if its metadata or the plan assigns it to a dynamic pool. entry may be nil.
func (s *State) addExistingClaim(host *provisioning.Host, entry *v1alpha1.PlanMember) {
	claim := host.Claim
	poolName := claim.PoolName()
	isListed := entry != nil && (poolName == "" || poolName == entry.Pool)
	if !isListed {
		entry = &v1alpha1.PlanMember{Pool: poolName, Gang: claim.Labels[wellknown.PodGang]}
	}
	pool := s.pools[entry.Pool]
	if pool == nil || !claim.Spec.NodeClassRef.IsGPUNodeClass() {
		return
	}
	member := s.addMember(host, entry)
	if nodeTime := s.unclaimedNodeTimes[claim.Spec.NodeClassRef.Name]; s.Snapshot.Now.Sub(nodeTime) < bindTimeout {
		member.MayHaveNode = claim.InstanceID() == "" && !nodeTime.Before(claim.CreationTimestamp)
	}
	member.IsAdopted = !claim.IsDeleting() && (!isListed || !claim.HasPoolMetadata(pool))
	// The planner counts a claim towards the limits of the pool that its metadata names.
	if poolName == "" {
		host.Claim = core.DeepCopy(claim)
		host.Claim.JoinPool(pool)
	}
	// A launch that was in progress has outrun the withdrawal. Pods may use the instance, so it is evaluated like any other.
	if claim.InstanceID() != "" && entry.EmptySince.IsZero() {
		entry.Removal = ""
	}
	// An unlisted claim is the late write of a planner whose decision has since been reversed.
	if member.canWithdraw(s.Snapshot.Now) && (!isListed || !pool.HasCurrentTemplate(claim)) {
		s.commitRemoval(member)
	}
	host.IsWithdrawn = member.isWithdrawn(s.Snapshot.Now)
}

// addPendingClaims adds the members that have yet to be created. unseen are the stored entries that have no claim.
func (s *State) addPendingClaims(unseen map[string]*v1alpha1.PlanMember) {
	var remaining []v1alpha1.PendingClaims
	for _, pending := range s.Plan.Pending {
		pool := s.pools[pending.Pool]
		// The claims were listed after the plan was read, so one that is created from now on cannot launch.
		pending.Names = slices.DeleteFunc(pending.Names, func(name string) bool {
			return pool == nil || unseen[name] == nil || unseen[name].Removal == v1alpha1.RemovalCommitted
		})
		for _, name := range pending.Names {
			host := &provisioning.Host{Claim: pending.NewNodeClaim(pool, name)}
			s.Snapshot.Hosts = append(s.Snapshot.Hosts, host)
			member := s.addMember(host, unseen[name])
			if pending.PoolHash != host.Claim.Annotations[wellknown.PoolHash] {
				s.commitRemoval(member)
				host.IsWithdrawn = true
			}
		}
		if len(pending.Names) > 0 {
			remaining = append(remaining, pending)
		}
	}
	s.Plan.Pending = remaining
}

// hashConfig changes with the spec of any dynamic pool or of its class.
func (s *State) hashConfig() string {
	generations := map[string]int64{}
	for _, pool := range s.Snapshot.Pools {
		generations[pool.UID] = pool.Generation
		if class := s.getClass(pool); class != nil {
			generations[class.UID] = class.Generation
		}
	}
	return digest.HashJSON(generations)
}

func (s *State) getClass(pool *karpenter.NodePool) *v1alpha1.GPUNodeClass {
	return s.Snapshot.Classes[pool.Spec.Template.Spec.NodeClassRef.Name]
}

// ScheduleRequeue makes the next pass due no later than at.
func (s *State) ScheduleRequeue(at time.Time) {
	if s.RequeueAt.IsZero() || at.Before(s.RequeueAt) {
		s.RequeueAt = at
	}
}
