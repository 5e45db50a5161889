package offering

import (
	"math"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// GetExoticRank is 0 for a type that broad requirements are likely to intend, and higher the less likely that is.
// The cheapest accelerated types are Inferentia or Arm, and an x86 CUDA image runs on neither.
func GetExoticRank(candidate Offering, requirements scheduling.Requirements, class *v1alpha1.GPUNodeClass) int {
	const category = wellknown.InstancePrefix + "category"
	instanceType := candidate.Type
	rank := 0
	for _, isExotic := range []bool{ // The first is the most significant bit.
		lacksAMIDriver(instanceType),
		instanceType.Accelerator.Resource != wellknown.NvidiaGPU && !requirements.HasExplicitValue(category, candidate.Labels[category]),
		instanceType.Arch != "amd64" && !requirements.HasExplicitValue(wellknown.Arch, instanceType.Arch),
		instanceType.Metal,
	} {
		rank *= 2
		if isExotic {
			rank++
		}
	}
	if rank == 0 || isExplicitlyNamed(requirements, instanceType) || GetTypeRank(class, instanceType) < len(class.Spec.InstanceTypeOrder) {
		return 0
	}
	return rank
}

// filterExoticInstanceTypes keeps the types of the lowest rank. A reserved exotic type is kept too, but is no reason to
// remove the others, which are its fallback when it is full.
func filterExoticInstanceTypes(tiers []Tier, requirements scheduling.Requirements, class *v1alpha1.GPUNodeClass) []Tier {
	lowestRank := math.MaxInt
	for _, tier := range tiers {
		for _, candidate := range tier.Offerings {
			lowestRank = min(lowestRank, GetExoticRank(candidate, requirements, class))
		}
	}
	return FilterTiers(tiers, func(t Tier, o Offering) bool {
		return t.Reservation != nil || GetExoticRank(o, requirements, class) == lowestRank
	})
}

// lacksAMIDriver reports whether the type's GPU is too old or too new for the driver in EKS's AMIs.
func lacksAMIDriver(instanceType *cloudprovider.InstanceType) bool {
	return slices.Contains([]string{"g2", "g3", "g3s", "p2", "g7"}, instanceType.Family())
}
