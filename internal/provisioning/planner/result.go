package planner

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// maxNewClaims bounds one Result. It applies after packing, because as a limit it would force larger, more expensive types.
const maxNewClaims = 1000

func (p *planner) buildResult() *provisioning.Result {
	result := &provisioning.Result{FittingClaims: p.fittingClaims}
	p.addGangResults(result)
	// A bin's first placement has its highest priority.
	slices.SortStableFunc(p.newBins, func(a, b *bin) int {
		return cmp.Compare(b.placements[0].group.shape.Priority, a.placements[0].group.shape.Priority)
	})
	for _, b := range p.newBins {
		if len(result.NewClaims) >= maxNewClaims && !p.snapshot.IsPreview {
			setError(b.results, newPassLimitError())
			continue
		}
		claim := p.newClaim(b.selection)
		for _, podResult := range b.results {
			podResult.NewClaim = claim
			claim.PodCounts[podResult.Shape]++
		}
		result.NewClaims = append(result.NewClaims, claim)
	}
	for _, g := range p.groups {
		p.explainPendingUnits(g)
	}
	for _, podResult := range p.results {
		if podResult.ClaimName != "" && podResult.Gang == nil {
			p.fittingClaims.Insert(podResult.ClaimName)
		}
		result.Pods = append(result.Pods, *podResult)
	}
	return result
}

func newPassLimitError() error {
	return reconcile.NewPendingError(0, wellknown.ReasonLimitExceeded,
		"one pass creates at most %d NodeClaims, so the pod is planned in a later pass", maxNewClaims)
}

func (p *planner) newClaim(selected *selection) *provisioning.NewClaim {
	anchor := selected.anchor
	claim := &provisioning.NewClaim{
		Pool: anchor.pool.Name, Requirements: selected.listRequirements(), Annotations: map[string]string{}, PodCounts: map[string]int{},
		InstanceType: anchor.Type.Name, Zone: anchor.Zone, CapacityType: anchor.CapacityType,
		PricePerHour: anchor.Price, Currency: p.snapshot.Prices.Currency(), IsPriceEstimated: !anchor.IsPriceKnown,
	}
	// The instance types already hold the pods, so only EFA is requested. A launch checks requests against an estimate
	// that knows neither time slices nor real Nodes.
	var efaCount int64
	drivers := sets.New[string]()
	for _, layout := range selected.content.layouts {
		efaCount = max(efaCount, anchor.node.sumUsage(layout, wellknown.EFA))
	}
	for _, placed := range selected.content.placements {
		if demand := placed.group.shape.demand; demand != nil {
			drivers.Insert(demand.Drivers()...)
		}
	}
	if efaCount > 0 || (anchor.EFA && !anchor.pool.class.Spec.EFA && !anchor.pool.constraints.RequiresEFA()) {
		claim.Requests = core.ResourceList{wellknown.EFA: core.NewQuantity(max(1, efaCount), "")}
	}
	if len(drivers) > 0 {
		templateDrivers := anchor.pool.Spec.Template.Metadata.Annotations[wellknown.DRADrivers]
		drivers.Insert(strings.Fields(strings.ReplaceAll(templateDrivers, ",", " "))...)
		claim.Annotations[wellknown.DRADrivers] = strings.Join(sets.List(drivers), ",")
	}
	return claim
}

// listRequirements restricts the zone and the capacity type only if the pool has offers that the selection omits.
func (s *selection) listRequirements() []karpenter.Requirement {
	// Without an explicit capacity type, a claim that names the type of a future reservation would wait for it.
	omitsCapacityType := len(s.anchor.pool.class.Status.CapacityReservations) > 0
	omitsZone := false
	for _, name := range s.types {
		for _, o := range s.anchor.variant.offersByType[name] {
			if !slices.Contains(s.capacityTypes, string(o.CapacityType)) {
				omitsCapacityType = true
			} else if !slices.Contains(s.zones, o.Zone) {
				omitsZone = true
			}
		}
	}
	requirements := []karpenter.Requirement{newInRequirement(wellknown.InstanceType, s.types...)}
	if omitsZone {
		requirements = append(requirements, newInRequirement(wellknown.Zone, s.zones...))
	}
	if omitsCapacityType {
		requirements = append(requirements, newInRequirement(wellknown.CapacityType, s.capacityTypes...))
	}
	if s.isReservationPinned {
		requirements = append(requirements, newInRequirement(wellknown.ReservationID, s.anchor.Reservation.ID))
	}
	customLabels := s.anchor.variant.customLabels
	for _, key := range slices.Sorted(maps.Keys(customLabels)) {
		requirements = append(requirements, newInRequirement(key, customLabels[key]))
	}
	return requirements
}
