package offering

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// errNoMatch means that no offering satisfies the requirements. explainNoMatch replaces it with the cause.
var errNoMatch = errors.New("no offering satisfies the requirements")

// diagnosis finds why a claim has no offering. It is built only after matching has failed.
type diagnosis struct {
	class   *v1alpha1.GPUNodeClass
	catalog *cloudprovider.Catalog
	// tiers have every offering of the region, including those for which the class has no AMI or subnet.
	tiers []Tier
}

// explainNoMatch returns an error that names the one cause for which filterOfferings returned filterErr.
func explainNoMatch(
	filterErr error, constraints *scheduling.Constraints, class *v1alpha1.GPUNodeClass, catalog *cloudprovider.Catalog, now time.Time,
) error {
	d := &diagnosis{class: class, catalog: catalog, tiers: addRegionOfferings(listEmptyTiers(constraints, class, now), catalog)}
	matching, regionErr := filterOfferings(d.tiers, constraints, class, false)
	if errors.Is(regionErr, errNoMatch) {
		return newNoOfferingError("%s", d.describeConflict(d.findMinimalConflict(constraints.Requirements)))
	}
	if regionErr == nil {
		if message := d.describeClassRestriction(matching, ListSubnets(constraints, class)); message != "" {
			return newNoOfferingError("%s", message)
		}
	}
	if !errors.Is(filterErr, errNoMatch) {
		return filterErr
	}
	if regionErr != nil {
		return regionErr
	}
	return newNoOfferingError("GPUNodeClass %q cannot launch any of the matching instance types %s",
		class.Name, formatValues(listLabelValues(matching, wellknown.InstanceType)))
}

func addRegionOfferings(tiers []Tier, catalog *cloudprovider.Catalog) []Tier {
	for _, instanceType := range catalog.Types {
		typeLabels := instanceType.Labels()
		for i := range tiers {
			zones := instanceType.Zones
			if reservation := tiers[i].Reservation; reservation != nil {
				zones = []string{reservation.AvailabilityZone}
			}
			for _, zone := range zones {
				if tiers[i].isOffered(instanceType, zone) {
					labels := maps.Clone(typeLabels)
					AddPlacementLabels(labels, zone, tiers[i].LaunchParameters, catalog)
					candidate := Offering{Type: instanceType, Subnet: v1alpha1.Subnet{Zone: zone}, Labels: labels}
					tiers[i].Offerings = append(tiers[i].Offerings, candidate)
				}
			}
		}
	}
	return tiers
}

// describeClassRestriction returns "" if the class has an AMI and a subnet for one of the matching offerings.
func (d *diagnosis) describeClassRestriction(matching []Tier, subnets []v1alpha1.Subnet) string {
	bootable := FilterTiers(matching, func(_ Tier, o Offering) bool { return d.class.Status.FindAMI(o.Type) != nil })
	if len(bootable) == 0 {
		first := matching[0].Offerings[0].Type
		return fmt.Sprintf("GPUNodeClass %q has no AMI for the matching instance types %s; %s needs one for %s with drivers for %s, "+
			"so check spec.amiSelectorTerms", d.class.Name, formatValues(listLabelValues(matching, wellknown.InstanceType)),
			first.Name, first.Arch, first.Accelerator.Resource)
	}
	subnetZones := sets.New[string]()
	for _, subnet := range subnets {
		subnetZones.Insert(subnet.Zone)
	}
	zones := listLabelValues(bootable, wellknown.Zone)
	if subnetZones.HasAny(zones...) {
		return ""
	}
	subnetKind := "subnets"
	if len(subnets) < len(d.class.Status.Subnets) {
		subnetKind = "subnets that need no public IP address, which EFA requires,"
	}
	return fmt.Sprintf("the matching offerings are in the zones %s, but GPUNodeClass %q has %s only in %s; check spec.subnetSelectorTerms",
		formatValues(zones), d.class.Name, subnetKind, formatValues(sets.List(subnetZones)))
}

func (d *diagnosis) hasMatch(requirements scheduling.Requirements) bool {
	return slices.ContainsFunc(d.tiers, func(tier Tier) bool {
		return slices.ContainsFunc(tier.Offerings, func(o Offering) bool { return requirements.FindUnsatisfied(o.Labels) == nil })
	})
}

// findMinimalConflict returns requirements that no offering satisfies, of which none can be omitted.
func (d *diagnosis) findMinimalConflict(requirements scheduling.Requirements) scheduling.Requirements {
	for i := range requirements {
		if !d.hasMatch(requirements[i : i+1]) {
			return requirements[i : i+1]
		}
	}
	for i := len(requirements) - 1; i >= 0; i-- {
		if others := slices.Delete(slices.Clone(requirements), i, i+1); !d.hasMatch(others) {
			requirements = others
		}
	}
	return requirements
}

func (d *diagnosis) describeConflict(conflict scheduling.Requirements) string {
	if len(conflict) == 0 {
		return fmt.Sprintf("region %s offers no instance type with a GPU or Neuron device", d.catalog.Region)
	}
	// A misspelled value also explains why the other values of its requirement conflict.
	for _, requirement := range conflict {
		if message := describeUnknownValue(requirement, d.catalog); message != "" {
			return message
		}
	}
	if slices.ContainsFunc(conflict, needsReservation) {
		return d.describeReservationConflict(conflict)
	}
	last, others := conflict[len(conflict)-1], conflict[:len(conflict)-1]
	if len(others) == 0 {
		return d.describeUnsatisfiable(last)
	}
	return fmt.Sprintf("requirement %s conflicts with %s, whose offerings have %s",
		&last, formatRequirements(others), describeLabel(filterByRequirements(d.tiers, others), last.Key))
}

func (d *diagnosis) describeUnsatisfiable(requirement scheduling.Requirement) string {
	if message := describeUnavailableType(requirement, d.catalog); message != "" {
		return message
	}
	if requirement.Key == wellknown.PlacementGroup && d.class.Status.PlacementGroup == "" {
		return fmt.Sprintf("requirement %s needs a placement group, but GPUNodeClass %q has no spec.placementGroupSelector",
			&requirement, d.class.Name)
	}
	return fmt.Sprintf("requirement %s matches nothing: gpuclaim's offerings in %s have %s",
		&requirement, d.catalog.Region, describeLabel(d.tiers, requirement.Key))
}

// needsReservation reports whether the requirement excludes both spot and on-demand.
func needsReservation(requirement scheduling.Requirement) bool {
	keys := []string{wellknown.CapacityType, wellknown.ReservationID, wellknown.ReservationType, wellknown.Interruptible}
	allows := func(capacityType cloudprovider.CapacityType) bool {
		return requirement.MatchesLabels(map[string]string{wellknown.CapacityType: string(capacityType)})
	}
	if requirement.Key == wellknown.CapacityType && !allows(cloudprovider.Reserved) {
		return false
	}
	return slices.Contains(keys, requirement.Key) && !allows(cloudprovider.Spot) && !allows(cloudprovider.OnDemand)
}

func (d *diagnosis) describeReservationConflict(conflict scheduling.Requirements) string {
	var reservations []string
	for _, tier := range d.tiers {
		if r := tier.Reservation; r != nil {
			reservations = append(reservations, fmt.Sprintf("%s: %s in %s", r.ID, r.InstanceType, r.AvailabilityZone))
		}
	}
	switch requirements := formatRequirements(conflict); {
	case len(reservations) > 0:
		return fmt.Sprintf("no capacity reservation of GPUNodeClass %q satisfies %s; it selects %s",
			d.class.Name, requirements, formatValues(reservations))
	case len(d.class.Status.CapacityReservations) > 0:
		return fmt.Sprintf("requirement %s needs a capacity reservation, but those of GPUNodeClass %q have ended or are about to end",
			requirements, d.class.Name)
	default:
		return fmt.Sprintf("requirement %s needs a capacity reservation, but GPUNodeClass %q selects none; "+
			"check spec.capacityReservationSelectorTerms", requirements, d.class.Name)
	}
}

func formatRequirements(requirements scheduling.Requirements) string {
	texts := make([]string, len(requirements))
	for i := range requirements {
		texts[i] = requirements[i].String()
	}
	return strings.Join(texts, " and ")
}
