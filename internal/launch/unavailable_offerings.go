package launch

import (
	"context"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/scheduling/offering"
	"github.com/gpuclaim/gpuclaim/internal/store"
)

// filterUnavailableOfferings removes the offerings that failed within UnavailableOfferingTTL. If no unreserved offering
// would remain, it removes only those that failed within half the last backoff, which limits the calls of many claims.
func (a *launchAttempt) filterUnavailableOfferings(tiers []offering.Tier, classState *v1alpha1.NodeClassState) []offering.Tier {
	if len(classState.UnavailableOfferings) == 0 || a.shouldSkipBackoff() {
		return tiers
	}
	var kept []offering.Tier
	var failures []failure
	lastBackoff := reconcile.ComputeBackoff(initialBackoff, maxBackoff, a.countPreviousFailures()-1)
	for _, maxAge := range []time.Duration{v1alpha1.UnavailableOfferingTTL, lastBackoff / 2} {
		skipped := map[cloudprovider.CapacityType][]cloudprovider.FleetError{}
		kept = offering.FilterTiers(tiers, func(tier offering.Tier, o offering.Offering) bool {
			entry := classState.FindUnavailableOffering(tier.LaunchParameters.CapacityType, o.Type.Name, o.Subnet.Zone,
				a.getMinimumCount())
			if entry == nil || a.Clock.Now().Sub(entry.At) >= maxAge {
				return true
			}
			skipped[entry.CapacityType] = append(skipped[entry.CapacityType], entry.Error)
			return false
		})
		failures = slices.Concat(a.describeErrors(cloudprovider.Spot, skipped[cloudprovider.Spot]),
			a.describeErrors(cloudprovider.OnDemand, skipped[cloudprovider.OnDemand]))
		if slices.ContainsFunc(kept, func(tier offering.Tier) bool { return tier.Reservation == nil }) {
			break
		}
	}
	a.failures = append(a.failures, failures...)
	return kept
}

// recordUnavailableOfferings adds the errors that other claims would also get to the class's unavailable-offerings cache.
func (a *launchAttempt) recordUnavailableOfferings(ctx context.Context, tier offering.Tier, offeringErrors []cloudprovider.FleetError) {
	cachedCategories := []cloudprovider.ErrorCategory{cloudprovider.NoCapacity, cloudprovider.OverQuota, cloudprovider.NoSpotRole}
	var unavailable []v1alpha1.UnavailableOffering
	for _, fleetError := range offeringErrors {
		if tier.Reservation == nil && (fleetError.IsZonal() || slices.Contains(cachedCategories, fleetError.Category)) {
			if !fleetError.NeedsMessage() {
				fleetError.Message = ""
			}
			unavailable = append(unavailable, v1alpha1.UnavailableOffering{
				CapacityType: tier.LaunchParameters.CapacityType, Error: fleetError, Count: a.getMinimumCount(),
				At: a.Clock.Now(),
			})
		}
	}
	if err := store.RecordUnavailableOfferings(ctx, a.Kube, a.class, unavailable, a.Clock.Now()); err != nil {
		a.Log.WarnContext(ctx, "failed to store unavailable offerings", "class", a.class.Name, "error", err)
	}
}
