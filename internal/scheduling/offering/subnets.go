package offering

import (
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// ListSubnets returns the class's subnets from which a claim's node can join. EC2 assigns no public IP address to an
// instance with EFA interfaces.
func ListSubnets(constraints *scheduling.Constraints, class *v1alpha1.GPUNodeClass) []v1alpha1.Subnet {
	return slices.DeleteFunc(slices.Clone(class.Status.Subnets), func(subnet v1alpha1.Subnet) bool {
		return subnet.NeedsPublicIP && constraints.RequiresEFA()
	})
}

// CanAttachEFA reports whether the offering remains available to a claim that requests EFA.
func CanAttachEFA(candidate Offering, class *v1alpha1.GPUNodeClass) bool {
	return len(candidate.Type.EFACards) > 0 && slices.ContainsFunc(class.Status.Subnets, func(subnet v1alpha1.Subnet) bool {
		return subnet.Zone == candidate.Subnet.Zone && !subnet.NeedsPublicIP
	})
}
