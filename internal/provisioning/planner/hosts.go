package planner

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
)

// loadHosts charges every claim to the limits, and makes a bin of each one that has room for pods.
func (p *planner) loadHosts() {
	hosts := filter(p.snapshot.Hosts, func(host *provisioning.Host) bool { return !host.IsWithdrawn })
	slices.SortFunc(hosts, compareProgress)
	// Identical unlaunched claims share their nodes.
	unlaunchedNodes := map[string][]*node{}
	vacatedReservations := p.listVacatedReservations(hosts)
	var gangBins []*bin
	for _, host := range hosts {
		claim := host.Claim
		b := &bin{host: host, location: location{hostname: "claim/" + claim.Name}}
		if claim.InstanceID() == "" {
			key := digest.HashJSON(claim.Spec) + digest.HashJSON(claim.Labels) + claim.Annotations[wellknown.PoolHash]
			if _, isKnown := unlaunchedNodes[key]; !isKnown {
				unlaunchedNodes[key] = p.listHostNodes(host)
			}
			b.nodes = unlaunchedNodes[key]
		} else {
			b.site = getSite(claim.Labels)
			if host.IsCandidate || p.mayServeGang(host) {
				b.nodes = p.listHostNodes(host)
			}
		}
		if host.Node != nil {
			b.hostname = host.Node.Name
		}
		needsReplacement := !claim.IsDeleting() && p.needsReplacement(b, vacatedReservations)
		b.usage = p.getHostUsage(b, needsReplacement)
		p.usageByNode[b.hostname] = b.usage
		b.plannedPods = p.countAwaitedPods(host)
		p.addHost(b, needsReplacement)
		if host.GangID != "" && !claim.IsDeleting() {
			gangBins = append(gangBins, b)
		}
	}
	p.loadGangLaunches(gangBins)
}

func (p *planner) addHost(b *bin, needsReplacement bool) {
	host, claim := b.host, b.host.Claim
	pool := p.findPool(claim.PoolName())
	isRoom := host.IsCandidate && !claim.IsDeleting()
	isGangLaunch := host.GangID != "" && !b.isLaunched()
	switch {
	case needsReplacement && pool != nil && isRoom:
		b.isBlocked = true
		pool.excludeOffers(v1alpha1.NewExclusion(claim))
		if !isGangLaunch {
			p.blockedHosts = append(p.blockedHosts, b)
		}
		return // It is withdrawn unless a pod is assigned to it, so its replacement may use its share of the limits.
	case isGangLaunch:
	case isRoom && !needsReplacement && (pool != nil || !claim.IsLaunchBlocked()):
		p.hosts = append(p.hosts, b)
		p.gangHosts = append(p.gangHosts, b)
	case p.mayServeGang(host):
		p.gangHosts = append(p.gangHosts, b)
	}
	b.chargeLimits()
}

func compareProgress(a, b *provisioning.Host) int {
	return cmp.Or(
		compareTrueFirst(a.Node != nil, b.Node != nil),
		compareTrueFirst(a.Claim.InstanceID() != "", b.Claim.InstanceID() != ""),
		compareTrueFirst(len(a.Pods) > 0, len(b.Pods) > 0),
		compareTrueFirst(a.Claim.IsPersisted(), b.Claim.IsPersisted()),
		a.Claim.CreationTimestamp.Compare(b.Claim.CreationTimestamp),
		cmp.Compare(a.Claim.Name, b.Claim.Name),
	)
}

// isInFlight reports whether an existing claim is on its way to a Ready Node.
func (b *bin) isInFlight() bool {
	return (b.host.Node == nil || b.host.IsStarting) && !b.host.Claim.IsLaunchBlocked()
}

// listHostNodes returns the Nodes that the host is or could become, with its bound pods deducted.
func (p *planner) listHostNodes(host *provisioning.Host) []*node {
	name := nodemodel.UnregisteredNodeName
	if host.Node != nil {
		name = host.Node.Name
	}
	pods := host.Pods
	// A job that restarts waits for its old pods however long they checkpoint, because the alternative is a second gang.
	if p.gangsByID[host.GangID] != nil {
		pods = filter(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil })
	}
	var nodes []*node
	for _, model := range p.model.DescribeHost(host) {
		n := p.newNode(name, model)
		for _, pod := range pods {
			n.subtractResources(nodemodel.GetPodRequests(pod))
			n.usedPorts = append(n.usedPorts, listPodHostPorts(pod)...)
		}
		nodes = append(nodes, n)
	}
	return nodes
}

// countAwaitedPods returns host.PlannedPods without the pods that have bound. The snapshot lacks the volumes of a bound
// pod, so its shape is inferred from its requests.
func (p *planner) countAwaitedPods(host *provisioning.Host) map[string]*int {
	counts := make(map[string]*int, len(host.PlannedPods))
	for hash, count := range host.PlannedPods {
		counts[hash] = new(count)
	}
	if len(counts) == 0 {
		return counts
	}
	for _, pod := range filter(host.Pods, provisioning.MayRequestAccelerator) {
		requests := nodemodel.GetPodRequests(pod)
		for _, s := range p.shapes {
			if count := counts[s.hash]; count != nil && *count > 0 && maps.Equal(s.Requests, requests) {
				*count--
				break
			}
		}
	}
	return counts
}

// findFittingClaims records the hosts that have room for some pod. It must be called before any unit is assigned.
func (p *planner) findFittingClaims() {
	for _, host := range p.hosts {
		if slices.ContainsFunc(p.groups, func(g *group) bool { return host.accepts(g) && g.findViolatedTerm(host.location) == nil }) {
			p.fittingClaims.Insert(host.host.Claim.Name)
		}
	}
}
