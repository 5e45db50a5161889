package planner

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

const nodesResource corev1.ResourceName = "nodes"

// limit bounds the total usage of some claims.
type limit struct {
	// name identifies the limit in messages.
	name             string
	total, remaining int64
	// awaitedBy is the first gang that is waiting for room under the limit.
	awaitedBy *gang
	// measure returns what one instance with that capacity uses. It is set for the limits of pools and classes.
	measure func(capacity nodemodel.Resources, acceleratorCount int64) int64
}

// usage is the amount that one claim uses of each limit.
type usage map[*limit]int64

func newLimit(name string, total int64, measure func(nodemodel.Resources, int64) int64) *limit {
	return &limit{name: name, total: total, remaining: total, measure: measure}
}

// describe returns the cause in the message of a pod that the limit blocks.
func (l *limit) describe() string {
	switch {
	case l.awaitedBy != nil:
		return l.name + " is reached, or its remainder is kept for a gang of a higher priority"
	case l.measure == nil:
		return l.name + " is full"
	}
	return "another node would exceed " + l.name + "; increase the limit, or wait for a node to be removed"
}

func countInstance(nodemodel.Resources, int64) int64 { return 1 }

func parsePoolLimits(limits core.ResourceList) ([]*limit, error) {
	var parsed []*limit
	for _, key := range slices.Sorted(maps.Keys(limits)) {
		name := corev1.ResourceName(key)
		amount, err := parseAmount(name, limits[key])
		if err != nil || amount < 0 {
			return nil, fmt.Errorf("spec.limits[%q]=%.64q is invalid; set it to a quantity of at least 0", key, limits[key])
		}
		l := newLimit(fmt.Sprintf("spec.limits[%q]=%s", key, limits[key]), amount, countInstance)
		if name != nodesResource {
			l.measure = func(capacity nodemodel.Resources, _ int64) int64 { return capacity[name] }
		}
		parsed = append(parsed, l)
	}
	return parsed, nil
}

// parseAmount returns a quantity in the unit of nodemodel.Resources, rounded down.
func parseAmount(name corev1.ResourceName, quantity core.Quantity) (int64, error) {
	amount, err := quantity.Float()
	if name == corev1.ResourceCPU {
		amount = math.Round(amount * 1000)
	}
	return int64(math.Floor(max(-1, min(amount, math.MaxInt64/2)))), err
}

func parseResources(list core.ResourceList) nodemodel.Resources {
	resources := nodemodel.Resources{}
	for key, quantity := range list {
		resources[corev1.ResourceName(key)], _ = parseAmount(corev1.ResourceName(key), quantity) // gpuclaim wrote them.
	}
	return resources
}

// loadClassLimits creates the limits of each class and of each reservation whose size is known.
func (p *planner) loadClassLimits() {
	for name, class := range p.snapshot.Classes {
		if class == nil {
			continue
		}
		addLimit := func(field string, value *int64, measure func(nodemodel.Resources, int64) int64) {
			if value != nil {
				limitName := fmt.Sprintf("spec.limits.%s=%d of GPUNodeClass %q", field, *value, name)
				p.classLimits[name] = append(p.classLimits[name], newLimit(limitName, *value, measure))
			}
		}
		addLimit("instances", class.Spec.Limits.Instances, countInstance)
		addLimit("gpus", class.Spec.Limits.GPUs, func(_ nodemodel.Resources, acceleratorCount int64) int64 { return acceleratorCount })
		for _, reservation := range class.Status.CapacityReservations {
			if size := reservation.InstanceCount; size > 0 {
				p.reservationLimits[reservation.ID] = newLimit(fmt.Sprintf("reservation %s (instanceCount=%d)", reservation.ID, size), int64(size), nil)
			}
		}
	}
}

// getHostUsage charges a launched claim its instance, and an unlaunched one the largest type that it allows.
func (p *planner) getHostUsage(b *bin, isBlocked bool) usage {
	claim := b.host.Claim
	limits := p.classLimits[claim.Spec.NodeClassRef.Name]
	pool := p.findPool(claim.PoolName())
	if pool != nil {
		limits = pool.limits
	}
	used := usage{}
	reservationIDs := []string{claim.Labels[wellknown.ReservationID]}
	if claim.InstanceID() != "" {
		_, acceleratorCount := claim.Accelerators()
		used.includeInstance(limits, parseResources(claim.Status.Capacity), acceleratorCount)
	} else {
		reservationIDs = b.listDomains(wellknown.ReservationID)
		used.includeInstance(limits, nil, 0)
		for _, instanceType := range p.listAllowedTypes(b, len(limits) > 0) {
			used.includeInstance(limits, pool.getCapacity(instanceType), instanceType.Accelerator.Count)
		}
	}
	if isBlocked || p.isVacatingReservation(claim) {
		return used
	}
	for _, id := range reservationIDs {
		if l := p.reservationLimits[id]; l != nil && (l.remaining > 0 || claim.InstanceID() != "") {
			used[l] = 1
			break
		}
	}
	return used
}

// listAllowedTypes returns the types that an unlaunched claim may launch, or nothing if they are not needed.
func (p *planner) listAllowedTypes(b *bin, isNeeded bool) []*cloudprovider.InstanceType {
	if !isNeeded || p.snapshot.Catalog == nil {
		return nil
	}
	names := b.listDomains(wellknown.InstanceType)
	// A claim has no nodes while its class is not Ready, but may launch later.
	requirements, _ := scheduling.ParseClaimRequirements(b.host.Claim)
	return filter(p.snapshot.Catalog.Types, func(t *cloudprovider.InstanceType) bool {
		return slices.Contains(names, t.Name) || (len(names) == 0 && requirements.HasExplicitValue(wellknown.InstanceType, t.Name))
	})
}

// includeInstance raises each amount to what the instance would use.
func (u usage) includeInstance(limits []*limit, capacity nodemodel.Resources, acceleratorCount int64) {
	for _, l := range limits {
		u[l] = max(u[l], l.measure(capacity, acceleratorCount))
	}
}

// findExceededLimit returns a limit that has too little remaining, or nil.
func (u usage) findExceededLimit() *limit { return u.findLimitExceededBy(1) }

func (u usage) findLimitExceededBy(claimCount int) *limit {
	return u.findLimit(func(l *limit, amount int64) bool { return amount > max(0, l.remaining)/int64(claimCount) })
}

// findLimit returns the first matching limit, or nil. The order is by name, with reservations last.
func (u usage) findLimit(matches func(l *limit, amount int64) bool) *limit {
	var first *limit
	for l, amount := range u {
		if matches(l, amount) && (first == nil || compareLimits(l, first) < 0) {
			first = l
		}
	}
	return first
}

func compareLimits(a, b *limit) int {
	return cmp.Or(compareTrueFirst(a.measure != nil, b.measure != nil), cmp.Compare(a.name, b.name))
}

// deduct subtracts the usage of claimCount claims from the limits.
func (u usage) deduct(claimCount int64) {
	for l, amount := range u {
		l.remaining -= claimCount * amount
	}
}
