package launch

import (
	"context"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/scheduling/offering"
	"github.com/gpuclaim/gpuclaim/internal/store"
)

// A CreateFleet call accepts one subnet per zone, so a zone's other subnets need further calls.

// listSubnetsByZone returns each zone's subnets in launch order: the class's order, with the recently full ones last.
func (a *launchAttempt) listSubnetsByZone(classState *v1alpha1.NodeClassState) map[string][]v1alpha1.Subnet {
	var available, full []v1alpha1.Subnet
	for _, subnet := range offering.ListSubnets(a.first.Constraints, a.class) {
		wasFull := slices.ContainsFunc(classState.FullSubnets, func(entry v1alpha1.FullSubnet) bool {
			return entry.ID == subnet.ID && entry.Count <= a.getMinimumCount() && a.Clock.Since(entry.At) < v1alpha1.UnavailableOfferingTTL
		})
		if wasFull {
			full = append(full, subnet)
		} else {
			available = append(available, subnet)
		}
	}
	byZone := map[string][]v1alpha1.Subnet{}
	for _, subnet := range slices.Concat(available, full) {
		byZone[subnet.Zone] = append(byZone[subnet.Zone], subnet)
	}
	return byZone
}

// selectSubnets returns the tier with each offering in the first remaining subnet of its zone.
func (a *launchAttempt) selectSubnets(tier offering.Tier) offering.Tier {
	tier.Offerings = slices.Clone(tier.Offerings)
	for i, o := range tier.Offerings {
		tier.Offerings[i].Subnet = a.subnetsByZone[o.Subnet.Zone][0]
	}
	return tier
}

// skipFullSubnets moves each zone whose subnet is full to its next subnet, if it has one. It returns the errors that
// this does not resolve.
func (a *launchAttempt) skipFullSubnets(ctx context.Context, offeringErrors []cloudprovider.FleetError) []cloudprovider.FleetError {
	var unresolved []cloudprovider.FleetError
	var skipped []v1alpha1.FullSubnet
	var changedZones []string
	for _, fleetError := range offeringErrors {
		isFull := fleetError.Category == cloudprovider.SubnetFull
		switch subnets := a.subnetsByZone[fleetError.Zone]; {
		case isFull && slices.Contains(changedZones, fleetError.Zone):
		case isFull && len(subnets) > 1:
			a.subnetsByZone[fleetError.Zone] = subnets[1:]
			changedZones = append(changedZones, fleetError.Zone)
			skipped = append(skipped, v1alpha1.FullSubnet{ID: subnets[0].ID, Count: a.getMinimumCount(), At: a.Clock.Now()})
		default:
			unresolved = append(unresolved, fleetError)
		}
	}
	if err := store.RecordFullSubnets(ctx, a.Kube, a.class, skipped, a.Clock.Now()); err != nil {
		a.Log.WarnContext(ctx, "failed to store full subnets", "class", a.class.Name, "error", err)
	}
	return unresolved
}
