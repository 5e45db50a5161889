package membership

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// AddClaims names the result's new claims, and adds them to the plan. It returns the names of those that it added.
func (s *State) AddClaims(result *provisioning.Result) map[*provisioning.NewClaim]string {
	names := map[*provisioning.NewClaim]string{}
	takenNames := sets.New[string]()
	for _, host := range s.Snapshot.Hosts {
		takenNames.Insert(host.Claim.Name)
	}
	waitingPools := s.listPoolsAwaitingWithdrawal()
	waitingGangs := s.listGangsAwaitingWithdrawal(result)
	pendingIndexes := map[string]int{}
	for _, newClaim := range result.NewClaims {
		pool := s.pools[newClaim.Pool]
		gangID := newClaim.Labels[wellknown.PodGang]
		if waitingPools.Has(pool.Name) || waitingGangs.Has(gangID) {
			s.ScheduleRequeue(s.Snapshot.Now.Add(withdrawalTimeout))
			continue
		}
		claim := newClaim.NewNodeClaim(pool, pool.GenerateMemberName(&s.Plan.NameSequence, takenNames))
		takenNames.Insert(claim.Name)
		names[newClaim] = claim.Name
		entry := &v1alpha1.PlanMember{Pool: pool.Name, Gang: gangID}
		if gangID == "" {
			entry.PodCounts = newClaim.PodCounts
			entry.Sequence = s.Plan.NameSequence
		}
		s.addMember(&provisioning.Host{Claim: claim}, entry)

		key := digest.HashJSON(newClaim.ClaimTemplate)
		if _, isKnown := pendingIndexes[key]; !isKnown {
			pendingIndexes[key] = len(s.Plan.Pending)
			s.Plan.Pending = append(s.Plan.Pending,
				v1alpha1.PendingClaims{ClaimTemplate: newClaim.ClaimTemplate, PoolHash: claim.Annotations[wellknown.PoolHash]})
		}
		pending := &s.Plan.Pending[pendingIndexes[key]]
		pending.Names = append(pending.Names, claim.Name)
	}
	s.recordRelaunches(result, names)
	// The removal of a claim that was never created sends no event.
	for _, member := range s.Members {
		if member.Removal == v1alpha1.RemovalCommitted && !member.Claim.IsPersisted() {
			s.ScheduleRequeue(s.Snapshot.Now.Add(time.Second))
		}
	}
	return names
}

// listPoolsAwaitingWithdrawal returns the pools whose new claims wait for a withdrawn one, which may be launching until
// its finalizer is removed. Its instance could exceed a limit, or serve the pods after a change to the template.
func (s *State) listPoolsAwaitingWithdrawal() sets.Set[string] {
	names := sets.New[string]()
	for _, member := range s.Members {
		claim, pool := member.Claim, member.NodePool
		mayLaunch := member.isWithdrawn(s.Snapshot.Now) && claim.HasFinalizer(wellknown.Finalizer)
		if mayLaunch && (len(pool.Spec.Limits) > 0 || !pool.HasCurrentTemplate(claim)) {
			names.Insert(pool.Name)
		}
	}
	return names
}
