package faultinjection

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
)

// This file has the gangs of pods, and the controller that creates and deletes their members.

const podGangKey = "gpuclaim.dev/pod-gang"

// gangSpec is a workload whose pods need all their Nodes or none.
type gangSpec struct {
	name   string
	source workloads.Source
	size   int
	shape  podShape
	// bindsTogether means that a gang scheduler binds all members or none.
	bindsTogether bool
	// restartsTogether means that the loss of one member deletes the others, as in a LeaderWorkerSet.
	restartsTogether bool
	// isPinned means that a request's consumers select the label in its provisioningClassDetails.
	isPinned bool
	// creationDelay is how long the last member is missing. bindingDelay is how long the scheduler ignores the first room.
	creationDelay, bindingDelay time.Duration
}

func (s gangSpec) isRequest() bool { return s.source.Name == workloads.ProvisioningRequest.Name }

// podGang is a gang's state and history.
type podGang struct {
	gangSpec
	templates []*corev1.Pod
	// members has the latest pod of each template, or nil.
	members   []*workloadPod
	isDeleted bool
	// createdAt is its creation, lastMemberAt the end of creationDelay, and bindingAt the end of bindingDelay.
	createdAt, lastMemberAt, bindingAt time.Time
	// request is the latest version of its ProvisioningRequest, if it has one.
	request *apiserver.Object
	gangHistory
}

func (g *podGang) hasCondition(conditionType string) bool {
	return g.request.GetCondition(conditionType).GetString("status") == "True"
}

// isActive reports whether the gang may have Nodes.
func (g *podGang) isActive() bool { return !g.isDeleted && !g.hasCondition("Failed") }

func (g *podGang) listMembers(matches func(*workloadPod) bool) []*workloadPod {
	return slices.DeleteFunc(slices.Clone(g.members), func(pod *workloadPod) bool { return pod == nil || !matches(pod) })
}

// countPending returns the number of members that are unbound or missing.
func (g *podGang) countPending() int { return g.size - len(g.listMembers((*workloadPod).isRunning)) }

func (g *podGang) isPending() bool { return g.isActive() && g.countPending() > 0 }

func (sim *simulation) createGangWorkload(spec gangSpec) *podGang {
	sim.recordUserAction("create a gang: "+spec.source.Name, "%s of %d %s pods (together: %t, restarts: %t, pinned: %t, delays: %s, %s)",
		spec.name, spec.size, spec.shape.name, spec.bindsTogether, spec.restartsTogether, spec.isPinned, spec.creationDelay, spec.bindingDelay)
	gang := &podGang{gangSpec: spec, members: make([]*workloadPod, spec.size), createdAt: time.Now()}
	sim.podGangs = append(sim.podGangs, gang)
	if kind := spec.source.Kind; kind != nil {
		sim.kube.InstallKind(kind.Group, kind.Version, kind.GetResource())
	}
	declaration := workloads.Spec{Namespace: corev1.NamespaceDefault, Name: spec.name, Size: spec.size, Pod: newPod(spec.shape)}
	gang.templates = spec.source.Create(declaration, sim.storeObject).Pods
	sim.observeGangs()
	return gang
}

func (sim *simulation) storeObject(object *unstructured.Unstructured) types.UID {
	response := sim.mustSendRequest(adminUser, http.MethodPost, workloads.GetCollectionPath(object), sim.encodeJSON(object))
	var stored metav1.PartialObjectMetadata
	require.NoError(sim.t, json.Unmarshal(response.Body, &stored))
	return stored.UID
}

// deleteGangWorkload deletes the declaring object, and leaves the pods to later steps. If the pods are the declaration,
// it deletes them all.
func (sim *simulation) deleteGangWorkload(gang *podGang) {
	sim.recordUserAction("delete a gang", "%s", gang.name)
	if kind := gang.source.Kind; kind != nil {
		sim.mustSendRequest(adminUser, http.MethodDelete, kind.GetCollectionPath(corev1.NamespaceDefault)+"/"+gang.name, nil)
	} else {
		sim.deletePods(gang.listMembers((*workloadPod).isActive)...)
	}
	gang.isDeleted = true // Functions may run while the webhook reviews a deletion.
	sim.observeGangs()
}

func (sim *simulation) deletePods(pods ...*workloadPod) {
	for _, pod := range pods {
		sim.mustSendRequest(controllerUser, http.MethodDelete, podsPath+"/"+pod.name, nil)
	}
}

// syncGang creates one member or deletes some, and reports whether it did. Like Kueue, it starts a request's consumers
// once the request is Provisioned.
func (sim *simulation) syncGang(gang *podGang) bool {
	active := gang.listMembers((*workloadPod).isActive)
	hasLostMember := len(active) < len(gang.listMembers(func(*workloadPod) bool { return true }))
	switch {
	case gang.isDeleted && len(active) > 0:
		sim.deletePods(active[0])
		return true
	case gang.isDeleted, gang.isRequest() && !gang.hasCondition("Provisioned"):
		return false
	case gang.restartsTogether && hasLostMember:
		sim.counters["gangs restarted"]++
		sim.deletePods(active...)
		clear(gang.members)
		return true
	}
	if gang.lastMemberAt.IsZero() {
		gang.lastMemberAt = time.Now().Add(gang.creationDelay)
	}
	index := slices.IndexFunc(gang.members, func(pod *workloadPod) bool { return pod == nil || !pod.isActive() })
	if index < 0 || (index == gang.size-1 && time.Now().Before(gang.lastMemberAt)) {
		return false
	}
	sim.createGangMember(gang, index)
	return true
}

func (sim *simulation) createGangMember(gang *podGang, index int) {
	pod := gang.templates[index].DeepCopy()
	if sim.findWorkloadPod(pod.Name) != nil { // The history identifies a pod by its name.
		pod.Name += fmt.Sprint("-r", len(sim.workloadPods))
	}
	member := &workloadPod{shape: gang.shape, gang: gang}
	if gang.isPinned {
		member.shape.podGang = gang.request.GetString("status", "provisioningClassDetails", "podGang")
		pod.Spec.NodeSelector[podGangKey] = member.shape.podGang
	}
	gang.members[index] = member
	sim.storePod(pod, member)
}

// listGangEventTimes returns the future times at which a gang's delay ends.
func (sim *simulation) listGangEventTimes() []time.Time {
	var eventTimes []time.Time
	for _, gang := range sim.podGangs {
		if gang.isActive() {
			eventTimes = append(eventTimes, gang.lastMemberAt, gang.bindingAt)
		}
	}
	return slices.DeleteFunc(eventTimes, func(eventTime time.Time) bool { return !eventTime.After(time.Now()) })
}
