package launch

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/scheduling/offering"
)

// refreshReservations reads the available instance count of each tier's reservation. One describe call is cheaper than
// a failed launch per full reservation, and prevents a partial gang launch into a Capacity Block.
func (a *launchAttempt) refreshReservations(ctx context.Context, tiers []offering.Tier) error {
	var terms []v1alpha1.SelectorTerm
	for _, tier := range tiers {
		if tier.Reservation != nil {
			terms = append(terms, v1alpha1.SelectorTerm{ID: tier.Reservation.ID})
		}
	}
	current, err := a.EC2.ListCapacityReservations(ctx, terms)
	if err != nil {
		return err
	}
	for _, tier := range tiers {
		i := slices.IndexFunc(current, func(reservation v1alpha1.Reservation) bool {
			return reservation.ID == tier.LaunchParameters.ReservationID
		})
		if i >= 0 && current[i].State == "active" {
			tier.Reservation.Available = current[i].Available
		} else if i >= 0 && a.Clock.Now().Sub(current[i].StartTime) < v1alpha1.ReservedSlotTimeout {
			a.pendingReservation = &current[i]
		}
	}
	return nil
}

// isBlockedByReservation reports whether launching from tier would leave a prepaid reservation idle after its server
// error. That is allowed only if a requirement lists the tier's capacity type, and the previous attempt had such an error too.
func (a *launchAttempt) isBlockedByReservation(tier offering.Tier) bool {
	if tier.Reservation != nil || !a.hasReservationServerError {
		return false
	}
	isExplicit := a.first.Constraints.Requirements.HasExplicitValue(wellknown.CapacityType, string(tier.LaunchParameters.CapacityType))
	isRepeated := slices.ContainsFunc(a.previousRequests, func(request *v1alpha1.FleetRequest) bool {
		spec := request.Spec
		return spec.LaunchParameters.ReservationID != "" && spec.Outcome != nil && slices.ContainsFunc(spec.Outcome.Errors, isServerError)
	})
	return !isExplicit || !isRepeated
}

func (a *launchAttempt) recordFullReservation(reservation *v1alpha1.Reservation) {
	a.fullReservations = append(a.fullReservations, reservation)
	a.failures = append(a.failures, failure{reason: wellknown.ReasonReservationFull, message: fmt.Sprintf(
		"reservation %s (%s in %s) has insufficient capacity: available=%d, requested=%d",
		reservation.ID, reservation.InstanceType, reservation.AvailabilityZone, reservation.Available, a.getMinimumCount())})
}

// waitForReservedSlots sets an error on as many pending members as fit in the slots that deleted claims are about to
// release in full reservations. Those members wait instead of falling back to on-demand.
func (a *launchAttempt) waitForReservedSlots(ctx context.Context) error {
	if a.pendingReservation != nil && len(a.pending) > 0 {
		return reconcile.NewPendingError(initialBackoff, wellknown.ReasonReservationNotStarted,
			"reservation %s has reached its start time, but its state is still %s",
			a.pendingReservation.ID, a.pendingReservation.State)
	}
	for _, reservation := range a.fullReservations {
		terminatingCount := 0
		options := kubeclient.ListOptions{LabelSelector: labels.Set{wellknown.ReservationID: reservation.ID}.String()}
		err := a.Kube.NodeClaims.ForEach(ctx, options, func(claim *karpenter.NodeClaim) {
			retained, _ := claim.ShouldRetain()
			isDraining := claim.IsDeleting() && !retained && a.Clock.Now().Sub(claim.DeletionTimestamp) < v1alpha1.ReservedSlotTimeout
			if claim.IsConditionTrue(karpenter.InstanceTerminating) || isDraining {
				terminatingCount++
			}
		})
		if err != nil {
			return err
		}
		slotCount := terminatingCount + reservation.Available
		if terminatingCount > 0 && slotCount >= a.getMinimumCount() {
			for _, m := range a.pending[:min(slotCount, len(a.pending))] {
				m.Err = reconcile.NewPendingError(maxTransientDelay, wellknown.ReasonReservationFull,
					"reservation %s is full; waiting for the instance of a deleted NodeClaim to terminate", reservation.ID)
			}
			a.removeCompleted()
		}
	}
	return nil
}
