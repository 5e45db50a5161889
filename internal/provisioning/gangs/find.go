// Package gangs turns the pods and ProvisioningRequests of a namespace into gangs. It reads only through Cluster.
package gangs

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/provisioningrequest"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// Input is what a pass has read of one namespace.
type Input struct {
	Namespace string
	Now       time.Time
	// Pods are those whose gangs are found, bound or not.
	Pods []*corev1.Pod
	// Requests are those that gpuclaim serves, by name. RequestsErr means that they are unknown.
	Requests    map[string]*provisioningrequest.Request
	RequestsErr error
	// Nodes are those that are already known, by name.
	Nodes map[string]*core.Node
}

// Output is the gangs of one namespace.
type Output struct {
	// Gangs are sorted by ID.
	Gangs []*provisioning.Gang
	// UnboundPods replace the unbound ones of Input.Pods.
	UnboundPods []*corev1.Pod
	// Requests has an entry for each request that is open or has an unbound consumer, by name.
	Requests map[string]provisioningrequest.Observation
}

// finder holds the state of one call of Find.
type finder struct {
	*Input
	cluster      Cluster
	groups       map[key]*group
	declarations map[declarationIndex]*declaration
	// blockedKeys has the error of each gang that may have members whose source could not be read.
	blockedKeys map[key]error
}

// group is a gang and its existing pods.
type group struct {
	key key
	declaration
	// members are neither failed nor terminating. They are from Input.Pods until they are listed.
	members []*corev1.Pod
	// others name the gang, but belong to another or to none. They are not missing.
	others []*corev1.Pod
	// finishedCounts is the number of finished pods of each live member's Job.
	finishedCounts map[types.UID]int
}

// Find returns the gangs of the input's pods and requests. A failed read becomes the error of the gangs that depend on it.
func Find(cluster Cluster, input *Input) *Output {
	f := &finder{
		Input: input, cluster: cluster,
		groups: map[key]*group{}, declarations: map[declarationIndex]*declaration{}, blockedKeys: map[key]error{},
	}
	ungrouped := f.groupPods()
	f.addRequests()
	for k, g := range f.groups {
		if !f.isActive(g) {
			ungrouped = append(ungrouped, g.members...)
			delete(f.groups, k)
		}
	}
	f.readPodSets()
	listedPods := f.listMembers()
	f.readJobs()

	output := &Output{Requests: map[string]provisioningrequest.Observation{}}
	output.UnboundPods = slices.DeleteFunc(ungrouped, func(pod *corev1.Pod) bool {
		return isBound(pod) || listedPods.Has(getPodID(pod))
	})
	for _, g := range f.listGroups() {
		output.UnboundPods = append(output.UnboundPods, filterPods(g.members, isUnboundAccelerator)...)
		gang, isComplete := f.buildGang(g)
		if gang.IsRequest {
			output.Requests[g.key.name] = newObservation(gang, isComplete)
		}
		if gang.Err != nil || gang.CountPending()+len(gang.Surplus) > 0 {
			output.Gangs = append(output.Gangs, gang)
		}
	}
	slices.SortFunc(output.Gangs, func(a, b *provisioning.Gang) int { return cmp.Compare(a.ID, b.ID) })
	limitMissingMembers(output.Gangs)
	slices.SortStableFunc(output.UnboundPods, compareAge)
	return output
}

// listGroups sorts the groups, so that equal inputs make the same calls in the same order.
func (f *finder) listGroups() []*group {
	return slices.SortedFunc(maps.Values(f.groups), func(a, b *group) int {
		return cmp.Or(cmp.Compare(a.key.source.idPrefix, b.key.source.idPrefix), cmp.Compare(a.key.name, b.key.name),
			cmp.Compare(a.key.instance, b.key.instance))
	})
}

// groupPods creates the groups of the input's pods, and returns the pods that are in none.
func (f *finder) groupPods() (ungrouped []*corev1.Pod) {
	for _, pod := range f.Pods {
		var k key
		var declared *declaration
		if isMember(pod) && provisioning.MayRequestAccelerator(pod) {
			k, declared = f.resolvePod(pod)
		}
		if declared == nil {
			ungrouped = append(ungrouped, pod)
			continue
		}
		if f.groups[k] == nil {
			f.groups[k] = &group{key: k, declaration: *declared}
		}
		f.groups[k].members = append(f.groups[k].members, pod)
	}
	for k, err := range f.blockedKeys {
		if f.groups[k] == nil {
			f.groups[k] = &group{key: k}
		}
		f.groups[k].err = err
	}
	return ungrouped
}

// isActive is false for a group that needs no nodes whatever its other members are, so that nothing is read for it.
func (f *finder) isActive(g *group) bool {
	if isCallFailed(g.err) {
		return true
	}
	if g.key.source != requestSource {
		return slices.ContainsFunc(g.members, func(pod *corev1.Pod) bool { return !isGated(pod) })
	}
	request := f.Requests[g.key.name]
	return (request != nil && request.IsOpen()) || slices.ContainsFunc(g.members, isUnboundAccelerator)
}

// listValidGroups returns the groups that have no error so far.
func (f *finder) listValidGroups() []*group {
	return slices.DeleteFunc(f.listGroups(), func(g *group) bool { return g.err != nil })
}

// maxMissingPerNamespace bounds the work that a few pods can cause by declaring large gangs.
const maxMissingPerNamespace = 2 * MaxSize

// limitMissingMembers defers the newest gangs whose missing members exceed maxMissingPerNamespace.
func limitMissingMembers(gangs []*provisioning.Gang) {
	total := 0
	compareCreation := func(a, b *provisioning.Gang) int { return a.CreatedAt.Compare(b.CreatedAt) }
	for _, gang := range slices.SortedStableFunc(slices.Values(gangs), compareCreation) {
		missingCount := gang.CountPending() - len(gang.Pods)
		if total+missingCount <= maxMissingPerNamespace {
			total += missingCount
			continue
		}
		gang.Missing = nil
		gang.Err = reconcile.NewPendingError(0, wellknown.ReasonGangQueued,
			"the gangs of the namespace have over %d members that do not exist yet, so the older ones are planned first", maxMissingPerNamespace)
	}
}
