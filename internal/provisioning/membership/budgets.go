package membership

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/policy/disruption"
)

// budgetUsage counts one pool's initialized nodes.
type budgetUsage struct{ nodeCount, disruptedCount int }

// reserveBudgets returns the due members that their pools' budgets allow to be removed, and cancels the other removals.
func (s *State) reserveBudgets(due []*Member) []*Member {
	if len(due) == 0 {
		return nil
	}
	usages := map[string]budgetUsage{}
	for _, member := range s.Members {
		if member.countsTowardsBudget() {
			usage := usages[member.Pool]
			usage.nodeCount++
			if member.isDisrupted() {
				usage.disruptedCount++
			}
			usages[member.Pool] = usage
		}
	}
	// Reservations are kept, and the most expensive node is next.
	slices.SortStableFunc(due, func(a, b *Member) int {
		return cmp.Or(cmp.Compare(b.Removal, a.Removal), cmp.Compare(s.getPrice(b), s.getPrice(a)))
	})
	return slices.DeleteFunc(due, func(member *Member) bool {
		if !member.countsTowardsBudget() {
			return false
		}
		usage := usages[member.Pool]
		if member.KeepCause = s.checkBudget(member, usage); member.KeepCause != "" {
			member.Removal = ""
			return true
		}
		if !member.isDisrupted() {
			usage.disruptedCount++
		}
		usages[member.Pool] = usage
		return false
	})
}

// checkBudget returns why the budget does not allow the member's removal, or "".
func (s *State) checkBudget(member *Member, usage budgetUsage) string {
	budgets := member.NodePool.Spec.Disruption.Budgets
	allowedCount, err := disruption.GetAllowedDisruptions(budgets, wellknown.ReasonEmpty, usage.nodeCount, s.Snapshot.Now)
	if err != nil {
		return fmt.Sprintf("NodePool %s has an invalid %v", member.Pool, err)
	}
	// Removing a Node that is not Ready disrupts nothing more.
	if usage.disruptedCount < allowedCount || (member.isDisrupted() && allowedCount > 0) {
		return ""
	}
	return fmt.Sprintf("spec.disruption.budgets of NodePool %s allows no more disruptions; nodes that are being deleted or not Ready count",
		member.Pool)
}

// countsTowardsBudget is false for a deleted claim whose pod runs on undisturbed, which may take days.
func (m *Member) countsTowardsBudget() bool {
	isAwaitingPod := m.Claim.Status.Conditions.Get(karpenter.Drained).Reason == wellknown.ReasonPodBoundDuringRemoval
	return !isAwaitingPod && m.Claim.IsConditionTrue(karpenter.Initialized) && !m.Claim.IsConditionTrue(karpenter.InstanceTerminating)
}

// isDisrupted excludes a reserved removal, which each pass reserves again.
func (m *Member) isDisrupted() bool {
	return m.Claim.IsDeleting() || m.Removal == v1alpha1.RemovalCommitted || !m.Node.IsReady()
}

func (s *State) getPrice(member *Member) float64 {
	labels := member.Claim.Labels
	instanceType := s.Snapshot.Catalog.FindInstanceType(labels[wellknown.InstanceType])
	capacityType := cloudprovider.CapacityType(labels[wellknown.CapacityType])
	if instanceType == nil || capacityType == cloudprovider.Reserved {
		return 0
	}
	price, _ := s.Snapshot.Prices.GetPrice(instanceType, labels[wellknown.Zone], capacityType)
	return price
}
