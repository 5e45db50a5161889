package gangs

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

const (
	// maxNodeReads bounds the search for one existing Node of a gang that has none of gpuclaim's.
	maxNodeReads = 3
	// memberTimeout is how long a PodGroup's next member may take. It may be a launcher that needs no accelerator, and
	// the scheduler binds none before it exists.
	memberTimeout = 5 * time.Second
)

// rolePods is a role and its existing pods, oldest first.
type rolePods struct {
	role
	members    []*corev1.Pod
	otherCount int
}

// buildGang also reports whether every role has its count of bound or succeeded members.
func (f *finder) buildGang(g *group) (gang *provisioning.Gang, isComplete bool) {
	gang = &provisioning.Gang{
		ID: g.key.formatID(f.Namespace), Description: g.key.String(), CreatedAt: g.createdAt, IsRequest: g.key.source == requestSource,
		HasStartingMember: slices.ContainsFunc(g.members, isStarting),
	}
	live := filterPods(g.members, isLive)
	if gang.CreatedAt.IsZero() && len(live) > 0 {
		gang.CreatedAt = live[0].CreationTimestamp.Time
	}
	gang.BoundNodes = f.listKnownNodes(live)
	gang.HasBoundMember = len(listNodeNames(live)) > 0
	err := g.err
	if err == nil && (gang.IsRequest || len(live) > 0) {
		isComplete, err = f.addRoles(gang, g)
	}
	if err == nil && len(gang.BoundNodes) == 0 && gang.CountPending()+len(gang.Surplus) > 0 {
		gang.BoundNodes, err = f.readOneNode(live)
	}
	if gang.Err = cmp.Or(f.blockedKeys[g.key], err); gang.Err != nil {
		gang.Pods = filterPods(live, isUnboundAccelerator)
		gang.Missing, gang.Surplus = nil, nil
		return gang, false
	}
	return gang, isComplete
}

func (f *finder) addRoles(gang *provisioning.Gang, g *group) (isComplete bool, err error) {
	roles := f.listActiveRoles(g)
	size := 0
	for _, r := range roles {
		size += r.count
	}
	if size <= 1 && !gang.IsRequest {
		return true, nil
	}
	isComplete = true
	for _, r := range roles {
		unbound := filterPods(r.members, isUnboundAccelerator)
		// A succeeded member is not missing, but its successor is no surplus: a Job may run more pods than its parallelism.
		freeCount := r.count - (len(filterPods(r.members, isLive)) - len(unbound))
		pendingCount := min(max(freeCount, 0), len(unbound))
		gang.Pods = append(gang.Pods, unbound[:pendingCount]...)
		gang.Surplus = append(gang.Surplus, unbound[pendingCount:]...)
		isComplete = isComplete && len(r.members)-len(unbound) >= r.count

		missing := provisioning.MissingPods{Count: r.count - len(filterPods(r.members, isLive)) - g.countFinished(r) - r.otherCount}
		if missing.Count <= 0 || (gang.IsRequest && f.Requests[g.key.name].IsConsumed()) {
			continue
		}
		// Kueue may have pinned each consumer of a request to its own Node or rack.
		if !gang.IsRequest && (len(r.members) > 0 || r.template == nil) {
			missing.Pod = findShape(r.members)
		} else if missing.Pod, err = f.buildTemplatePod(g.key, r.role); err != nil {
			return false, err
		}
		if missing.Pod != nil {
			gang.Missing = append(gang.Missing, missing)
		}
	}
	if len(gang.Missing) > 0 && g.key.source.kind != nil && g.key.source.kind.Plural == "podgroups" {
		gang.LaunchAfter = g.members[len(g.members)-1].CreationTimestamp.Add(memberTimeout)
	}
	slices.SortFunc(gang.Pods, compareAge)
	slices.SortFunc(gang.Surplus, compareAge)
	return isComplete, nil
}

// listActiveRoles distributes the members of the present run. Those of an unknown role get one with a count of 0.
func (f *finder) listActiveRoles(g *group) []*rolePods {
	members := g.listPresentRun()
	if g.key.source == requestSource {
		return matchPodSets(g, members)
	}
	if len(g.roles) == 0 {
		return []*rolePods{{role: role{count: g.size}, members: members, otherCount: len(g.others)}}
	}
	unknown := &rolePods{}
	roles, rolesByName := []*rolePods{unknown}, map[string]*rolePods{}
	for _, r := range g.roles {
		rolesByName[r.name] = &rolePods{role: r}
		roles = append(roles, rolesByName[r.name])
	}
	for _, pod := range members {
		r := cmp.Or(rolesByName[g.getRoleName(pod)], unknown)
		r.members = append(r.members, pod)
	}
	for _, pod := range g.others {
		cmp.Or(rolesByName[g.getRoleName(pod)], unknown).otherCount++
	}
	return slices.DeleteFunc(roles, func(r *rolePods) bool {
		return !slices.ContainsFunc(r.members, isLive) && (r == unknown || r.isInactive || f.isInOtherGang(g.key, r.template))
	})
}

// isInOtherGang reports whether a source that precedes the gang's own applies to the template's pods.
func (f *finder) isInOtherGang(own key, template *corev1.PodTemplateSpec) bool {
	pod := &corev1.Pod{ObjectMeta: *template.ObjectMeta.DeepCopy(), Spec: template.Spec}
	if annotation := own.source.sizeAnnotation; annotation != "" {
		pod.Annotations = labels.Merge(pod.Annotations, labels.Set{annotation: strconv.Itoa(f.groups[own].size)})
	}
	resolved, _ := f.resolvePod(pod)
	return resolved != own
}

func listNodeNames(live []*corev1.Pod) []string {
	names := sets.New[string]()
	for _, pod := range live {
		if isBound(pod) && provisioning.MayRequestAccelerator(pod) {
			names.Insert(pod.Spec.NodeName)
		}
	}
	return sets.List(names)
}

func (f *finder) listKnownNodes(live []*corev1.Pod) []*core.Node {
	var nodes []*core.Node
	for _, name := range listNodeNames(live) {
		if node := f.Nodes[name]; node != nil {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func (f *finder) readOneNode(live []*corev1.Pod) ([]*core.Node, error) {
	names := listNodeNames(live)
	for _, name := range names[:min(len(names), maxNodeReads)] {
		if nodes, err := f.listDecoded[core.Node](nodeKind, "", name); err != nil || len(nodes) > 0 {
			return nodes, err
		}
	}
	return nil, nil
}
