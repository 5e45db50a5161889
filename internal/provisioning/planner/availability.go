package planner

import (
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// needsReplacement reports whether the pods of a blocked claim should look elsewhere. They do not after a transient
// error, or for a prepaid slot that is about to open, because another claim would only cost more.
func (p *planner) needsReplacement(b *bin, vacatedReservations sets.Set[string]) bool {
	claim := b.host.Claim
	// A protected claim cannot be withdrawn, so it would launch beside its replacement.
	if !provisioning.HasLaunchFailed(b.host) || claim.IsDeletionProtected() {
		return false
	}
	switch claim.Status.Conditions.Get(karpenter.Launched).Reason {
	case wellknown.ReasonRequestLimitExceeded:
		return false
	case wellknown.ReasonReservationFull:
		return !vacatedReservations.HasAny(b.listDomains(wellknown.ReservationID)...)
	case wellknown.ReasonServiceUnavailable, wellknown.ReasonReservationNotStarted:
		return !slices.ContainsFunc(b.listDomains(wellknown.ReservationID), func(id string) bool {
			class := p.snapshot.Classes[claim.Spec.NodeClassRef.Name]
			if class == nil {
				return false
			}
			reservation := class.Status.FindReservation(id)
			return reservation != nil && !p.snapshot.Now.Before(reservation.StartTime)
		})
	}
	return true
}

// isVacatingReservation reports whether the claim's instance is about to free its slot, for which a launch then waits.
func (p *planner) isVacatingReservation(claim *karpenter.NodeClaim) bool {
	if !claim.IsDeleting() || claim.Labels[wellknown.ReservationID] == "" {
		return false
	}
	isRetained, _ := claim.ShouldRetain()
	return !isRetained && p.snapshot.Now.Sub(claim.DeletionTimestamp) < v1alpha1.ReservedSlotTimeout
}

func (p *planner) listVacatedReservations(hosts []*provisioning.Host) sets.Set[string] {
	ids := sets.New[string]()
	for _, host := range hosts {
		if p.isVacatingReservation(host.Claim) {
			ids.Insert(host.Claim.Labels[wellknown.ReservationID])
		}
	}
	return ids
}

// excludeOffers marks as unavailable the offers of a claim that failed.
func (pl *pool) excludeOffers(exclusion v1alpha1.Exclusion) {
	input, failedCount := exclusion.Requirements, max(1, exclusion.GangSize)
	if !isOfferingFailure(exclusion.Reason) {
		input = nil
	}
	key := digest.HashJSON(input) + strconv.Itoa(failedCount)
	if pl.appliedExclusions.Has(key) {
		return
	}
	pl.appliedExclusions.Insert(key)
	requirements, err := scheduling.ParseRequirements(input)
	if err != nil {
		return // A claim with invalid requirements has no offerings.
	}
	requirements = requirements.FilterByKey(wellknown.IsWellKnownLabel)
	for _, o := range pl.offers {
		if requirements.FindUnsatisfied(o.Labels) == nil {
			o.failedCount = min(o.failedCount, failedCount)
		}
	}
}

func (o *offer) isAvailable() bool { return o.isAvailableFor(1) }

func (o *offer) isAvailableFor(instanceCount int) bool { return instanceCount < o.failedCount }

// isOfferingFailure is false for a failure that every claim of the pool would have, such as invalid user data.
// Trying the pool's more expensive types would only hide it.
func isOfferingFailure(reason string) bool {
	switch reason {
	case wellknown.ReasonLaunchFailed, wellknown.ReasonInvalidUserData, wellknown.ReasonLimitExceeded:
		return false
	}
	return !wellknown.IsClassFailure(reason)
}
