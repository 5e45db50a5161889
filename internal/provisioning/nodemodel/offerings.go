package nodemodel

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/policy/precondition"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
	"github.com/gpuclaim/gpuclaim/internal/scheduling/offering"
)

// Offering is one way in which a pool can launch a Node.
type Offering struct {
	Node
	Pool         *karpenter.NodePool
	Type         *cloudprovider.InstanceType
	Zone         string
	CapacityType cloudprovider.CapacityType
	Reservation  *v1alpha1.Reservation
	// EFA means that the instance has EFA interfaces. If it also exists without, a claim must request them.
	EFA bool
	// Capacity is the claim's status.capacity, which limits count. It has physical accelerators, not time slices.
	Capacity Resources
	// Price is per hour. It is 0 for a reservation, which is prepaid.
	Price        float64
	IsPriceKnown bool
	// UnavailableCause is set if the offering cannot launch now.
	UnavailableCause string
	// FailedCount is the smallest number of instances that is known not to launch now, or math.MaxInt.
	FailedCount int
	// ExoticRank is 0 for an ordinary type. Another type is only for a pod that no lower rank serves.
	ExoticRank int
}

// ListCustomRequirements returns the pool's requirements on the custom labels that its template does not set.
// A claim may get any value that they allow; ListOfferings has the values of a claim that asks for none.
func ListCustomRequirements(pool *karpenter.NodePool) scheduling.Requirements {
	requirements, _ := scheduling.ParseRequirements(pool.Spec.Template.Spec.Requirements) // ListOfferings reports the error.
	return requirements.FilterByKey(func(key string) bool {
		_, isSet := pool.Spec.Template.Metadata.Labels[key]
		return !isSet && !wellknown.IsWellKnownLabel(key) && key != wellknown.EC2NodeClass
	})
}

// ListOfferings returns the offerings that the pool allows, in launch order. Its error is a ConditionError.
func (m *Model) ListOfferings(pool *karpenter.NodePool) ([]*Offering, error) {
	return m.ListOfferingsWithLabels(pool, nil)
}

// ListOfferingsWithLabels is ListOfferings for a claim that chooses these values of keys in ListCustomRequirements.
func (m *Model) ListOfferingsWithLabels(pool *karpenter.NodePool, labels map[string]string) ([]*Offering, error) {
	claim := pool.NewNodeClaim(pool.Name)
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		requirement := karpenter.Requirement{Key: key, Operator: "In", Values: []string{labels[key]}}
		claim.Spec.Requirements = append(claim.Spec.Requirements, requirement)
	}
	className := claim.Spec.NodeClassRef.Name
	class := m.snapshot.Classes[className]
	if err := cmp.Or(precondition.ValidateNodePool(pool), precondition.CheckLaunchAllowed(className, class, m.snapshot.Now)); err != nil {
		return nil, err
	}
	constraints, err := scheduling.ParseConstraints(claim)
	if err != nil {
		return nil, err
	}
	tiers, err := offering.ListTiersWithExoticTypes(constraints, class, m.snapshot.Catalog, m.snapshot.Now)
	if err != nil {
		return nil, err
	}
	predictor := m.getPredictor(claim, constraints.Labels)
	var offerings []*Offering
	for _, tier := range tiers {
		for _, candidate := range tier.Offerings {
			plain := m.newOffering(tier, candidate)
			plain.Pool = pool
			plain.Node, plain.Capacity = predictor.predictOffering(candidate, tier.LaunchParameters)
			plain.UnavailableCause = m.describeUnavailability(plain, claim, constraints)
			plain.FailedCount = m.getFailedCount(plain, className)
			if tier.Reservation == nil {
				plain.ExoticRank = offering.GetExoticRank(candidate, constraints.Requirements, class)
			}
			offerings = append(offerings, plain)
			if !plain.EFA && offering.CanAttachEFA(candidate, class) {
				withEFA := *plain
				withEFA.EFA = true
				parameters := tier.LaunchParameters
				parameters.EFA = true
				prediction := predictor.predictLaunch(candidate.Type, parameters)
				withEFA.Allocatable = prediction.allocatable
				withEFA.Devices = prediction.inventory
				withEFA.Capacity = prediction.capacity
				offerings = append(offerings, &withEFA)
			}
		}
	}
	return offerings, nil
}

func (m *Model) newOffering(tier offering.Tier, candidate offering.Offering) *Offering {
	result := &Offering{
		Type: candidate.Type, Zone: candidate.Subnet.Zone, CapacityType: tier.LaunchParameters.CapacityType,
		Reservation: tier.Reservation, EFA: tier.LaunchParameters.EFA, IsPriceKnown: true,
	}
	if tier.Reservation == nil {
		result.Price, result.IsPriceKnown = m.snapshot.Prices.GetPrice(result.Type, result.Zone, result.CapacityType)
	}
	return result
}

// describeUnavailability applies the class's state as a launch does to claim, which is the pool's template.
func (m *Model) describeUnavailability(candidate *Offering, claim *karpenter.NodeClaim, constraints *scheduling.Constraints) string {
	state := m.snapshot.ClassStates[claim.Spec.NodeClassRef.Name]
	if state == nil {
		return ""
	}
	if candidate.CapacityType == cloudprovider.OnDemand && !constraints.HasExplicitOnDemand() {
		if block := state.FindBlock(claim); block != "" {
			return fmt.Sprintf("the NodePool has used Capacity Block %s; to launch on-demand, list on-demand in a requirement on %s",
				block, wellknown.CapacityType)
		}
	}
	entry := state.FindUnavailableOffering(candidate.CapacityType, candidate.Type.Name, candidate.Zone, 1)
	if entry != nil && m.snapshot.Now.Sub(entry.At) < v1alpha1.UnavailableOfferingTTL {
		return fmt.Sprintf("EC2 returned %s for %s %s in %s", entry.Error.Code, candidate.CapacityType, candidate.Type.Name, candidate.Zone)
	}
	return ""
}

// getFailedCount also reports the failure of a gang, after which fewer instances may still launch.
func (m *Model) getFailedCount(candidate *Offering, className string) int {
	if candidate.UnavailableCause != "" {
		return 1
	}
	if state := m.snapshot.ClassStates[className]; state != nil {
		entry := state.FindUnavailableOffering(candidate.CapacityType, candidate.Type.Name, candidate.Zone, math.MaxInt)
		if entry != nil && m.snapshot.Now.Sub(entry.At) < v1alpha1.UnavailableOfferingTTL {
			return entry.Count
		}
	}
	return math.MaxInt
}
