package planner

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
	"github.com/gpuclaim/gpuclaim/internal/scheduling/offering"
)

const (
	// maxRequirements is the NodeClaim CRD's limit on spec.requirements.
	maxRequirements = 100
	// maxAddedRequirements counts the instance type, zone, capacity type and reservation.
	maxAddedRequirements = 4
)

// pool is a dynamic NodePool.
type pool struct {
	*karpenter.NodePool
	class *v1alpha1.GPUNodeClass
	// err is why the pool has no offers.
	err error
	// onDemandCause is why the on-demand offerings that the template allows are not among offers.
	onDemandCause string
	constraints   *scheduling.Constraints
	// limits includes those of the class.
	limits []*limit
	// offers is in order of preference: by the class's spec.instanceTypeOrder, then by price.
	offers []*offer
	// capacities has the largest capacity of each instance type among offers.
	capacities        map[string]nodemodel.Resources
	appliedExclusions sets.Set[string]
}

// variant is the offers of a pool that one claim can combine: they have the same custom labels and EFA setting.
type variant struct {
	customLabels labels.Set
	offersByType map[string][]*offer
}

// offer is an offering with the planner's state.
type offer struct {
	*nodemodel.Offering
	node    *node
	pool    *pool
	variant *variant
	usage   usage
	// cost is what packing minimises. For a reservation it is the on-demand price, so that pods take the smallest.
	cost     float64
	typeRank int
	// failedCount is the smallest number of instances that is known not to launch.
	failedCount int
}

func (p *planner) loadPools() {
	p.loadClassLimits()
	for _, object := range p.snapshot.Pools {
		className := object.Spec.Template.Spec.NodeClassRef.Name
		pl := &pool{
			NodePool: object, class: p.snapshot.Classes[className],
			capacities: map[string]nodemodel.Resources{}, appliedExclusions: sets.New[string](),
		}
		pl.limits, pl.err = parsePoolLimits(object.Spec.Limits)
		pl.limits = append(pl.limits, p.classLimits[className]...)
		if pl.err == nil {
			pl.err = p.loadOffers(pl)
		}
		p.pools = append(p.pools, pl)
	}
	slices.SortFunc(p.pools, func(a, b *pool) int {
		return cmp.Or(cmp.Compare(b.Spec.Weight, a.Spec.Weight), cmp.Compare(a.Name, b.Name))
	})
	for _, exclusion := range p.snapshot.Exclusions {
		if pl := p.findPool(exclusion.Pool); pl != nil && p.snapshot.Now.Before(exclusion.Until) {
			pl.excludeOffers(exclusion)
		}
	}
}

func (p *planner) findPool(name string) *pool {
	if i := slices.IndexFunc(p.pools, func(pl *pool) bool { return pl.Name == name }); i >= 0 {
		return p.pools[i]
	}
	return nil
}

func (p *planner) loadOffers(pl *pool) error {
	offerings, err := p.model.ListOfferings(pl.NodePool)
	if err != nil {
		return err
	}
	claim := pl.NewNodeClaim(pl.Name)
	if pl.constraints, err = scheduling.ParseConstraints(claim); err != nil {
		return err
	}
	spareCount := maxRequirements - maxAddedRequirements - len(claim.Spec.Requirements)
	if spareCount < 0 {
		return fmt.Errorf("the template has %d requirements, but at most %d leave room for those that each NodeClaim adds; merge some",
			len(claim.Spec.Requirements), maxRequirements-maxAddedRequirements)
	}
	p.addOffers(pl, offerings, nil)
	for _, customLabels := range pl.listLabelVariants(p.shapes) {
		// Labels decide which DaemonSets run on a Node, so each variant has its own offerings.
		if offerings, err := p.model.ListOfferingsWithLabels(pl.NodePool, customLabels); err == nil && len(customLabels) <= spareCount {
			p.addOffers(pl, offerings, customLabels)
		}
	}
	slices.SortStableFunc(pl.offers, func(a, b *offer) int {
		return cmp.Or(cmp.Compare(a.typeRank, b.typeRank), cmp.Compare(a.Price, b.Price), compareTrueFirst(!a.EFA, !b.EFA))
	})
	return nil
}

func (p *planner) addOffers(pl *pool, offerings []*nodemodel.Offering, customLabels labels.Set) {
	// Such an offering is not merely unavailable: a claim that named its capacity type would launch it.
	state := p.snapshot.ClassStates[pl.class.Name]
	if state != nil && !pl.constraints.HasExplicitOnDemand() && state.FindBlock(pl.NewNodeClaim(pl.Name)) != "" {
		offerings = filter(offerings, func(o *nodemodel.Offering) bool {
			if o.CapacityType == cloudprovider.OnDemand {
				pl.onDemandCause = o.UnavailableCause
			}
			return o.CapacityType != cloudprovider.OnDemand
		})
	}
	for _, part := range partition(offerings, func(o *nodemodel.Offering) bool { return o.EFA }) {
		v := &variant{customLabels: customLabels, offersByType: map[string][]*offer{}}
		for _, source := range part {
			o := &offer{
				Offering: source, node: p.newNode(nodemodel.UnregisteredNodeName, &source.Node), pool: pl, variant: v, cost: source.Price,
				usage: usage{}, typeRank: offering.GetTypeRank(pl.class, source.Type), failedCount: source.FailedCount,
			}
			o.usage.includeInstance(pl.limits, o.Capacity, o.Type.Accelerator.Count)
			if o.Reservation != nil && p.reservationLimits[o.Reservation.ID] != nil {
				o.usage[p.reservationLimits[o.Reservation.ID]] = 1
			}
			if o.Reservation != nil {
				o.cost, _ = p.snapshot.Prices.GetPrice(o.Type, o.Zone, cloudprovider.OnDemand)
			}
			pl.offers = append(pl.offers, o)
			v.offersByType[o.Type.Name] = append(v.offersByType[o.Type.Name], o)
		}
	}
}

// getCapacity returns the largest capacity of a type in the pool, which may be nil or no longer offer the type.
func (pl *pool) getCapacity(instanceType *cloudprovider.InstanceType) nodemodel.Resources {
	if pl == nil {
		return nil
	}
	if pl.capacities[instanceType.Name] == nil {
		largest := nodemodel.Resources{}
		for _, o := range filter(pl.offers, func(o *offer) bool { return o.Type.Name == instanceType.Name }) {
			for name, amount := range o.Capacity {
				largest[name] = max(largest[name], amount)
			}
		}
		if len(largest) == 0 {
			estimate, _ := scheduling.EstimateResources(instanceType, cloudprovider.LaunchParameters{}, &v1alpha1.GPUNodeClassSpec{})
			largest = parseResources(estimate)
		}
		pl.capacities[instanceType.Name] = largest
	}
	return pl.capacities[instanceType.Name]
}

func (o *offer) getLocation() location { return location{nodes: []*node{o.node}} }
