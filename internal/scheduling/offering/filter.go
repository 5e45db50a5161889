package offering

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/launchtemplate/userdata"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

func newNoOfferingError(format string, args ...any) error {
	return reconcile.NewTerminalError(wellknown.ReasonNoMatchingOffering, format, args...)
}

// filterOfferings applies one filter at a time, so that its error names the filter that removed the last offering.
// For the requirements it returns errNoMatch, because finding the cause costs more than matching.
func filterOfferings(
	tiers []Tier, constraints *scheduling.Constraints, class *v1alpha1.GPUNodeClass, keepsExoticTypes bool,
) ([]Tier, error) {
	requirements := constraints.Requirements
	tiers = filterByRequirements(tiers, requirements)
	if len(tiers) == 0 {
		return nil, errNoMatch
	}
	tiers = FilterTiers(tiers, func(t Tier, o Offering) bool { return !t.LaunchParameters.EFA || len(o.Type.EFACards) > 0 })
	if len(tiers) == 0 {
		return nil, newNoOfferingError("EFA is required by %s, but no instance type matching spec.requirements supports it",
			describeEFASource(constraints, class))
	}
	allowsFractional := class.Spec.AllowFractionalGPUs || requirements.HasKey(wellknown.FractionalGPU)
	tiers = FilterTiers(tiers, func(_ Tier, o Offering) bool {
		return !o.Type.Accelerator.Fractional || allowsFractional || isExplicitlyNamed(requirements, o.Type)
	})
	if len(tiers) == 0 {
		return nil, newNoOfferingError("only instance types with a fractional GPU match spec.requirements; "+
			"require one by type or family, or set spec.allowFractionalGPUs on GPUNodeClass %q", class.Name)
	}
	spec := userdata.GetEffectiveSpec(&class.Spec)
	tiers, err := filterUsableOfferings(tiers, constraints, class, spec)
	if err == nil {
		tiers, err = filterByRequests(tiers, constraints.Requests, spec)
	}
	if err != nil {
		return nil, err
	}
	if !keepsExoticTypes {
		tiers = filterExoticInstanceTypes(tiers, requirements, class)
	}
	return tiers, checkMinValues(tiers, requirements)
}

func filterByRequirements(tiers []Tier, requirements scheduling.Requirements) []Tier {
	return FilterTiers(tiers, func(_ Tier, o Offering) bool { return requirements.FindUnsatisfied(o.Labels) == nil })
}

func describeEFASource(constraints *scheduling.Constraints, class *v1alpha1.GPUNodeClass) string {
	switch {
	case class.Spec.EFA:
		return fmt.Sprintf("spec.efa of GPUNodeClass %q", class.Name)
	case constraints.Requests[wellknown.EFA].Count() > 0:
		return fmt.Sprintf("spec.resources.requests[%q]", wellknown.EFA)
	}
	return "the label " + wellknown.EFAPresent
}

func filterByRequests(tiers []Tier, requests core.ResourceList, spec *v1alpha1.GPUNodeClassSpec) ([]Tier, error) {
	if len(requests) == 0 {
		return tiers, nil
	}
	matching := FilterTiers(tiers, func(t Tier, o Offering) bool {
		_, allocatable := scheduling.EstimateResources(o.Type, t.LaunchParameters, spec)
		return scheduling.FindInsufficientResource(requests, allocatable) == ""
	})
	if len(matching) > 0 {
		return matching, nil
	}
	maximum := getMaxAllocatable(tiers, spec)
	if name := scheduling.FindInsufficientResource(requests, maximum); name != "" {
		return nil, newNoOfferingError(
			"no instance type matching spec.requirements satisfies spec.resources.requests[%q]=%s (maximum allocatable: %s)%s",
			name, requests[name], cmp.Or(maximum[name], "0"), formatRequestHint(name, maximum))
	}
	return nil, newNoOfferingError("no instance type matching spec.requirements satisfies all of spec.resources.requests (%s) together",
		strings.Join(slices.Sorted(maps.Keys(requests)), ", "))
}

func formatRequestHint(name string, maximum core.ResourceList) string {
	if name == "ephemeral-storage" {
		return `; enlarge the disk with spec.resources.requests["storage"] or the GPUNodeClass's spec.blockDeviceMappings`
	}
	if maximum[name] != "" {
		return ""
	}
	return wellknown.FormatSuggestion(name, append(slices.Collect(maps.Keys(maximum)), scheduling.StorageResource))
}

// getMaxAllocatable returns, for each resource, the largest allocatable quantity of any offering.
func getMaxAllocatable(tiers []Tier, spec *v1alpha1.GPUNodeClassSpec) core.ResourceList {
	maximum := core.ResourceList{}
	for _, tier := range tiers {
		for _, offering := range tier.Offerings {
			_, allocatable := scheduling.EstimateResources(offering.Type, tier.LaunchParameters, spec)
			for name, quantity := range allocatable {
				amount, _ := quantity.Float()
				if maxAmount, _ := maximum[name].Float(); amount > maxAmount {
					maximum[name] = quantity
				}
			}
		}
	}
	return maximum
}

func isExplicitlyNamed(requirements scheduling.Requirements, instanceType *cloudprovider.InstanceType) bool {
	return requirements.HasExplicitValue(wellknown.InstanceType, instanceType.Name) ||
		requirements.HasExplicitValue(familyLabel, instanceType.Family())
}

func checkMinValues(tiers []Tier, requirements scheduling.Requirements) error {
	for _, requirement := range requirements {
		if requirement.MinValues < 2 {
			continue
		}
		if valueCount := len(listLabelValues(tiers, requirement.Key)); valueCount < requirement.MinValues {
			return newNoOfferingError("requirement %s has minValues=%d, but the number of values among the matching offerings is %d",
				&requirement, requirement.MinValues, valueCount)
		}
	}
	return nil
}
