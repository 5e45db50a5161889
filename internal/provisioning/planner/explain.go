package planner

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// explainPendingUnits says why the group's remaining pods have no claim.
func (p *planner) explainPendingUnits(g *group) {
	if len(g.pending) == 0 {
		return
	}
	if g.mode != mayLaunch {
		for _, u := range g.pending {
			setError(u.pods, reconcile.NewPendingError(0, wellknown.ReasonAwaitingScheduler, "%s", describeMode(u)))
		}
		return
	}
	err := p.explainGroup(g)
	for _, u := range g.pending {
		setError(u.pods, err)
	}
}

func (p *planner) explainGroup(g *group) error {
	var causes []string
	if g.podsPerUnit > 1 {
		causes = append(causes, fmt.Sprintf("%d pods share a ResourceClaim, so they need one Node", g.podsPerUnit))
	}
	return p.explainPools(causes, func(pl *pool) (string, bool) { return explainPool(g, pl) })
}

// explainPools returns an error that has causes, and then the cause of each pool.
func (p *planner) explainPools(causes []string, explain func(*pool) (cause string, isLimit bool)) error {
	if len(p.pools) == 0 {
		return reconcile.NewTerminalError(wellknown.ReasonNoMatchingNodePool,
			"no NodePool without spec.replicas references a GPUNodeClass; create one to launch nodes for pending pods")
	}
	reason := wellknown.ReasonNoMatchingNodePool
	for _, pl := range p.pools {
		cause, isLimit := explain(pl)
		if isLimit {
			reason = wellknown.ReasonLimitExceeded
		}
		if pl.onDemandCause != "" {
			cause += ", and " + pl.onDemandCause
		}
		causes = append(causes, fmt.Sprintf("NodePool %q: %s", pl.Name, cause))
	}
	return reconcile.NewTerminalError(reason, "%s", strings.Join(causes, "; "))
}

func explainPool(g *group, pl *pool) (cause string, isLimit bool) {
	offers := g.shape.offers[pl]
	switch {
	case pl.err != nil:
		return getMessage(pl.err), false
	case len(offers) == 0:
		return explainMismatch(g.shape, pl.offers), false
	}
	allowed := filter(offers, func(o *offer) bool { return g.findViolatedTerm(o.getLocation()) == nil })
	if len(allowed) == 0 {
		return explainTerm(g, g.findViolatedTerm(offers[0].getLocation())), false
	}
	if !slices.ContainsFunc(allowed, func(o *offer) bool { return o.usage.findExceededLimit() == nil }) {
		// A full reservation is the cause only if nothing else is allowed.
		cheapest := slices.MinFunc(allowed, func(a, b *offer) int { return compareTrueFirst(a.Reservation == nil, b.Reservation == nil) })
		return cheapest.usage.findExceededLimit().describe(), true
	}
	var minimums []string
	for _, requirement := range pl.constraints.Requirements {
		if requirement.MinValues > 1 {
			minimums = append(minimums, fmt.Sprintf("minValues=%d on %s", requirement.MinValues, requirement.Key))
		}
	}
	if len(minimums) > 0 {
		return "too few offerings fit the pod and the limits to satisfy " + strings.Join(minimums, " and "), false
	}
	return "no offering satisfies the pod's topology constraints together with those of the other pending pods", false
}

func explainTerm(g *group, t *term) string {
	if !slices.Contains(g.shape.terms, t) {
		return fmt.Sprintf("another pod's %s on %s excludes the pod from every offering", t.Kind, t.TopologyKey)
	}
	if t.Kind == affinity && t.isPerNode() {
		return fmt.Sprintf("the pod's %s on %s needs a Node that has a selected pod, and none has room", t.Kind, t.TopologyKey)
	}
	return fmt.Sprintf("no offering satisfies the pod's %s on %s", t.Kind, t.TopologyKey)
}

// explainMismatch applies one filter at a time, and names the one that removes the last offer.
func explainMismatch(s *shape, offers []*offer) string {
	if len(offers) == 0 {
		return "no reservation or spot offering matches"
	}
	for i, selector := range s.Selectors {
		matching := filter(offers, func(o *offer) bool { return s.matchesSelector(i, o.node.object) })
		if len(matching) == 0 {
			isMatchedAlone := slices.ContainsFunc(offers[0].pool.offers, func(o *offer) bool { return s.matchesSelector(i, o.node.object) })
			if isMatchedAlone {
				return fmt.Sprintf("no offering matches the pod's %s (%s) together with its other selectors", selector.Source,
					formatSelector(selector))
			}
			return fmt.Sprintf("no offering matches the pod's %s (%s)%s", selector.Source, formatSelector(selector),
				nodemodel.FormatSelectorHint(selector.Terms, offers[0].Labels))
		}
		offers = matching
	}
	first := offers[0].node
	offers = filter(offers, func(o *offer) bool { return s.findUntoleratedTaint(o.node.object) == nil })
	if len(offers) == 0 {
		return "the pod does not tolerate the taint " + s.findUntoleratedTaint(first.object).ToString()
	}
	first = offers[0].node
	offers = filter(offers, func(o *offer) bool { return findPortConflict(s.HostPorts, o.node.usedPorts) == nil })
	if len(offers) == 0 {
		port := findPortConflict(s.HostPorts, first.usedPorts)
		return fmt.Sprintf("a DaemonSet uses the pod's host port %d/%s", port.Port, port.Protocol)
	}
	if s.demand != nil {
		for _, driver := range s.demand.Drivers() {
			if !slices.ContainsFunc(offers, func(o *offer) bool { return o.Devices.HasDriver(driver) }) {
				return fmt.Sprintf("DRA driver %s would publish no device on its Nodes; check its instance types, and that the driver's "+
					"DaemonSet selects those Nodes and tolerates their taints", driver)
			}
		}
	}
	offers = filter(offers, func(o *offer) bool { return s.getUsage(o.node) != nil })
	if len(offers) == 0 {
		return "no instance type has the devices that the pod's ResourceClaims select"
	}
	return explainResources(s, offers)
}

func explainResources(s *shape, offers []*offer) string {
	maximum := nodemodel.Resources{}
	for _, o := range offers {
		for name, amount := range o.node.free {
			maximum[name] = max(maximum[name], amount)
		}
	}
	var requests []string
	for _, name := range slices.Sorted(maps.Keys(s.Requests)) {
		request := fmt.Sprintf("%s=%s", name, formatAmount(name, s.Requests[name]))
		if s.Requests[name] > maximum[name] {
			return fmt.Sprintf("no instance type satisfies the request %s (maximum allocatable after DaemonSets: %s)%s",
				request, formatAmount(name, maximum[name]), nodemodel.FormatResourceHint(name, maximum))
		}
		if name != corev1.ResourcePods {
			requests = append(requests, request)
		}
	}
	if s.demand != nil {
		requests = append(requests, "the devices of its ResourceClaims")
	}
	return fmt.Sprintf("no instance type satisfies all of the pod's requests (%s) together", strings.Join(requests, ", "))
}

func formatAmount(name corev1.ResourceName, amount int64) string {
	switch name {
	case corev1.ResourceCPU:
		return resource.NewMilliQuantity(amount, resource.DecimalSI).String()
	case corev1.ResourceMemory, corev1.ResourceEphemeralStorage:
		return resource.NewQuantity(amount, resource.BinarySI).String()
	}
	return strconv.FormatInt(amount, 10)
}

func formatSelector(selector nodeSelectorSpec) string {
	var terms []string
	for _, term := range selector.Terms {
		var expressions []string
		for _, expression := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			requirement := karpenter.Requirement{Key: expression.Key, Operator: string(expression.Operator), Values: expression.Values}
			expressions = append(expressions, (&scheduling.Requirement{Requirement: requirement}).String())
		}
		terms = append(terms, strings.Join(expressions, " and "))
	}
	return fmt.Sprintf("%.300s", strings.Join(terms, ", or "))
}
