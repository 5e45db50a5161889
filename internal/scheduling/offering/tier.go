// Package offering selects the instance types, zones and capacity types for a claim, in launch order.
package offering

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// Offering is one instance type in one zone.
type Offering struct {
	Type   *cloudprovider.InstanceType
	Subnet v1alpha1.Subnet
	// Labels are the well-known labels that a Node of this offering would have.
	Labels map[string]string
}

// Tier is the offerings that one CreateFleet call can choose from: one reservation, or spot, or on-demand.
type Tier struct {
	LaunchParameters cloudprovider.LaunchParameters
	Reservation      *v1alpha1.Reservation
	Offerings        []Offering
}

// IsOnDemand reports whether the tier is billed at the on-demand price.
func (t Tier) IsOnDemand() bool { return t.LaunchParameters.CapacityType == cloudprovider.OnDemand }

// Filter returns the tier with only the offerings that keep accepts.
func (t Tier) Filter(keep func(Offering) bool) Tier {
	t.Offerings = slices.DeleteFunc(slices.Clone(t.Offerings), func(o Offering) bool { return !keep(o) })
	return t
}

// FilterTiers filters the offerings of every tier, and removes the tiers that become empty.
func FilterTiers(tiers []Tier, keep func(Tier, Offering) bool) []Tier {
	var kept []Tier
	for _, tier := range tiers {
		if filtered := tier.Filter(func(o Offering) bool { return keep(tier, o) }); len(filtered.Offerings) > 0 {
			kept = append(kept, filtered)
		}
	}
	return kept
}

// ListTiers returns the tiers that satisfy constraints, in launch order. If there is none, it returns a ConditionError.
func ListTiers(
	constraints *scheduling.Constraints, class *v1alpha1.GPUNodeClass, catalog *cloudprovider.Catalog, now time.Time,
) ([]Tier, error) {
	return listTiers(constraints, class, catalog, now, false)
}

// ListTiersWithExoticTypes is ListTiers with the types that a claim would have to name, which GetExoticRank ranks.
func ListTiersWithExoticTypes(
	constraints *scheduling.Constraints, class *v1alpha1.GPUNodeClass, catalog *cloudprovider.Catalog, now time.Time,
) ([]Tier, error) {
	return listTiers(constraints, class, catalog, now, true)
}

func listTiers(
	constraints *scheduling.Constraints, class *v1alpha1.GPUNodeClass, catalog *cloudprovider.Catalog, now time.Time, keepsExoticTypes bool,
) ([]Tier, error) {
	subnets := ListSubnets(constraints, class)
	if len(subnets) == 0 && len(class.Status.Subnets) > 0 {
		return nil, newNoOfferingError("the NodeClaim requires EFA, with which EC2 assigns no public IP address, and every subnet of "+
			"GPUNodeClass %q needs one; add a subnet with a NAT gateway to spec.subnetSelectorTerms", class.Name)
	}
	tiers := addOfferings(listEmptyTiers(constraints, class, now), constraints.Requirements, subnets, class, catalog)
	matching, err := filterOfferings(tiers, constraints, class, keepsExoticTypes)
	if err != nil {
		return nil, explainNoMatch(err, constraints, class, catalog, now)
	}
	isFuture := func(tier Tier) bool { return tier.Reservation != nil && now.Before(tier.Reservation.StartTime) }
	future := slices.DeleteFunc(slices.Clone(matching), func(tier Tier) bool { return !isFuture(tier) })
	if len(future) == 0 {
		return matching, nil
	}
	// Filter again, because the type of a future reservation may have caused the launchable types to be removed as exotic.
	launchable, err := filterOfferings(slices.DeleteFunc(tiers, isFuture), constraints, class, keepsExoticTypes)
	// A claim that specifies the type of a prepaid reservation does not launch on-demand before the reservation starts.
	namesReservedType := slices.ContainsFunc(future, func(tier Tier) bool {
		return isExplicitlyNamed(constraints.Requirements, tier.Offerings[0].Type)
	})
	if namesReservedType && !constraints.HasExplicitOnDemand() {
		launchable = slices.DeleteFunc(launchable, Tier.IsOnDemand)
	}
	if err == nil && len(launchable) > 0 {
		return launchable, nil
	}
	return nil, newFutureReservationError(future, constraints, now)
}

// listEmptyTiers returns the tiers without offerings: each usable reservation, then spot, then on-demand.
func listEmptyTiers(constraints *scheduling.Constraints, class *v1alpha1.GPUNodeClass, now time.Time) []Tier {
	parameters := cloudprovider.LaunchParameters{
		ClassHash:      class.Hash(),
		PlacementGroup: class.Status.PlacementGroup,
		DiskGiB:        getDataDiskGiB(class, constraints.DiskGiB),
		EFA:            class.Spec.EFA || constraints.RequiresEFA(),
	}
	var tiers []Tier
	for _, reservation := range class.Status.CapacityReservations {
		if acceptsLaunches(&reservation, now) {
			tiers = append(tiers, newReservedTier(parameters, &reservation))
		}
	}
	// Spot is opt-in: it needs a requirement on the capacity type.
	if constraints.Requirements.HasKey(wellknown.CapacityType) {
		parameters.CapacityType = cloudprovider.Spot
		tiers = append(tiers, Tier{LaunchParameters: parameters})
	}
	parameters.CapacityType = cloudprovider.OnDemand
	return append(tiers, Tier{LaunchParameters: parameters})
}

// acceptsLaunches is false once a reservation has ended, or the Nodes of a Capacity Block are being drained.
func acceptsLaunches(reservation *v1alpha1.Reservation, now time.Time) bool {
	launchDeadline := reservation.EndTime
	if reservation.IsBlock() {
		launchDeadline = v1alpha1.GetBlockDrainTime(reservation.InstanceType, reservation.EndTime)
	}
	return reservation.EndTime.IsZero() || now.Before(launchDeadline)
}

func newReservedTier(parameters cloudprovider.LaunchParameters, reservation *v1alpha1.Reservation) Tier {
	parameters.CapacityType = cloudprovider.Reserved
	parameters.ReservationID = reservation.ID
	parameters.ReservationType = reservation.ReservationType
	parameters.Interruptible = reservation.Interruptible
	if reservation.IsBlock() {
		parameters.ReservationEnd = reservation.EndTime
		parameters.PlacementGroup = "" // EC2 rejects a placement group for a Capacity Block.
	}
	return Tier{LaunchParameters: parameters, Reservation: reservation}
}

// addOfferings fills tiers with every type that has an AMI, in each zone's first subnet, and removes the empty tiers.
// It skips the types whose names the requirements exclude, because a planned claim names only a few.
func addOfferings(
	tiers []Tier, requirements scheduling.Requirements, subnets []v1alpha1.Subnet,
	class *v1alpha1.GPUNodeClass, catalog *cloudprovider.Catalog,
) []Tier {
	nameRequirements := requirements.FilterByKey(func(key string) bool { return key == wellknown.InstanceType })
	types := slices.Clone(catalog.Types)
	slices.SortStableFunc(types, func(a, b *cloudprovider.InstanceType) int { return GetTypeRank(class, a) - GetTypeRank(class, b) })
	subnets = slices.CompactFunc(subnets, func(a, b v1alpha1.Subnet) bool { return a.Zone == b.Zone })
	for _, instanceType := range types {
		isExcluded := nameRequirements.FindUnsatisfied(map[string]string{wellknown.InstanceType: instanceType.Name}) != nil
		if isExcluded || class.Status.FindAMI(instanceType) == nil {
			continue
		}
		typeLabels := NewTypeLabels(instanceType)
		for i := range tiers {
			for _, subnet := range subnets {
				if tiers[i].isOffered(instanceType, subnet.Zone) {
					labels := maps.Clone(typeLabels)
					AddPlacementLabels(labels, subnet.Zone, tiers[i].LaunchParameters, catalog)
					tiers[i].Offerings = append(tiers[i].Offerings, Offering{Type: instanceType, Subnet: subnet, Labels: labels})
				}
			}
		}
	}
	return slices.DeleteFunc(tiers, func(tier Tier) bool { return len(tier.Offerings) == 0 })
}

func (t Tier) isOffered(instanceType *cloudprovider.InstanceType, zone string) bool {
	switch t.LaunchParameters.CapacityType {
	case cloudprovider.Reserved:
		return t.Reservation.InstanceType == instanceType.Name && t.Reservation.AvailabilityZone == zone
	case cloudprovider.Spot:
		return instanceType.Spot && slices.Contains(instanceType.Zones, zone)
	}
	return instanceType.OnDemand && slices.Contains(instanceType.Zones, zone)
}

// GetTypeRank returns the type's index in spec.instanceTypeOrder, or the length of that list if it is absent.
func GetTypeRank(class *v1alpha1.GPUNodeClass, instanceType *cloudprovider.InstanceType) int {
	for i, entry := range class.Spec.InstanceTypeOrder {
		if name := strings.ToLower(strings.TrimSpace(entry)); name == instanceType.Name || name == instanceType.Family() {
			return i
		}
	}
	return len(class.Spec.InstanceTypeOrder)
}
