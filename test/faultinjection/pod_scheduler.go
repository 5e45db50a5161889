package faultinjection

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
)

const (
	schedulerUser = "system:kube-scheduler"
	// maxBindingDelay is the documented assumption: a pod binds within this time of the selection of its Node.
	maxBindingDelay = 2 * time.Second

	unschedulableStatus = `{"status":{"conditions":[{"type":"PodScheduled","status":"False","reason":"Unschedulable"}]}}`
)

// podScheduler models kube-scheduler without preemption. It selects a Node, reserves the pod's requests on it, and
// binds later without checking the Node again, so a pod can bind to a Node that has since been tainted.
type podScheduler struct {
	pendingBindings []binding
	// planBinding returns one of the Nodes that fit, and the delay until the binding. If it is nil, the pod binds to
	// the first Node with no delay.
	planBinding func(nodes []*apiserver.Object) (*apiserver.Object, time.Duration)
}

type binding struct {
	pod               *workloadPod
	nodeName          string
	selectedAt, dueAt time.Time
}

// runPodControllers runs the workload controller and the pod scheduler until progress requires a clock advance.
func (sim *simulation) runPodControllers() {
	for sim.stepPodControllers() {
	}
}

// stepPodControllers performs one step of the workload controller or the pod scheduler, and reports whether there was one.
func (sim *simulation) stepPodControllers() bool {
	return sim.bindDuePod() || sim.syncWorkloads() || sim.scheduleNextPod()
}

// scheduleNextPod selects a Node for one pod or marks one Unschedulable, and reports whether it did.
func (sim *simulation) scheduleNextPod() bool {
	queue := sim.listWorkloadPods(func(pod *workloadPod) bool { return pod.isUnbound() && sim.getAssumedNodeName(pod) == "" })
	slices.SortStableFunc(queue, func(a, b *workloadPod) int { return cmp.Compare(b.shape.priority, a.shape.priority) })
	for _, pod := range queue {
		nodes := slices.DeleteFunc(sim.kube.List("nodes"), func(node *apiserver.Object) bool { return sim.countNodeSlots(pod.shape, node) == 0 })
		if len(nodes) > 0 && pod.gang == nil {
			sim.selectNode(pod, nodes)
			return true
		}
		if len(nodes) > 0 && sim.scheduleGangMember(pod, nodes) {
			return true
		}
		if !pod.isMarkedUnschedulable {
			pod.isMarkedUnschedulable = true
			sim.tracef("pod %s is Unschedulable", pod.name)
			sim.mustSendRequest(schedulerUser, http.MethodPatch, podsPath+"/"+pod.name+"/status", []byte(unschedulableStatus))
			return true
		}
	}
	return false
}

// countNodeSlots returns the number of further pods of shape that the scheduler would put on node.
func (sim *simulation) countNodeSlots(shape podShape, node *apiserver.Object) int {
	nodeOffering := getNodeOffering(node)
	isSelected := shape.podGang == "" || shape.podGang == node.GetString("metadata", "labels", podGangKey)
	if shape.neverBinds || !isSelected || !isSchedulable(node) || !shape.fitsOffering(nodeOffering) {
		return 0
	}
	free := nodeOffering.getAllocatable()
	for _, pod := range sim.workloadPods {
		if pod.endedIndex == 0 && sim.getAssumedNodeName(pod) == node.Name() {
			free = free.subtract(pod.shape.requests)
		}
	}
	return free.countSlots(shape.requests)
}

// isSchedulable reports whether the Node accepts a pod that has no tolerations.
func isSchedulable(node *apiserver.Object) bool {
	return node.GetCondition("Ready").GetString("status") == "True" && node.GetField("spec", "unschedulable") != true &&
		len(node.GetObjects("spec", "taints")) == 0
}

// getAssumedNodeName returns the Node to which the pod is bound or about to bind, or "".
func (sim *simulation) getAssumedNodeName(pod *workloadPod) string {
	if index := slices.IndexFunc(sim.pendingBindings, func(pending binding) bool { return pending.pod == pod }); index >= 0 {
		return sim.pendingBindings[index].nodeName
	}
	return pod.nodeName
}

func (sim *simulation) selectNode(pod *workloadPod, nodes []*apiserver.Object) {
	node, delay := nodes[0], time.Duration(0)
	if sim.planBinding != nil {
		node, delay = sim.planBinding(nodes)
	}
	sim.tracef("the pod scheduler selects %s for %s, and binds it in %s", node.Name(), pod.name, delay)
	sim.pendingBindings = append(sim.pendingBindings, binding{pod, node.Name(), time.Now(), time.Now().Add(delay)})
	slices.SortStableFunc(sim.pendingBindings, func(a, b binding) int { return a.dueAt.Compare(b.dueAt) })
}

// bindDuePod completes the first pending binding if it is due, and reports whether it was.
func (sim *simulation) bindDuePod() bool {
	if len(sim.pendingBindings) == 0 || sim.pendingBindings[0].dueAt.After(time.Now()) {
		return false
	}
	due := sim.pendingBindings[0]
	sim.pendingBindings = sim.pendingBindings[1:]
	if !due.pod.isUnbound() {
		return true
	}
	due.pod.wasBoundLate = time.Since(due.selectedAt) >= maxBindingDelay
	if node := sim.kube.Get("nodes", due.nodeName); len(node.GetObjects("spec", "taints")) > 0 {
		sim.counters["pods bound to a tainted Node"]++
	}
	path := podsPath + "/" + due.pod.name
	sim.mustSendRequest(schedulerUser, http.MethodPost, path+"/binding", fmt.Appendf(nil, `{"target":{"name":%q}}`, due.nodeName))
	sim.mustSendRequest(kubeletUser, http.MethodPatch, path+"/status", []byte(runningPodStatus))
	return true
}

// listControllerEventTimes returns the times of the pending bindings, and those at which a gang's delay ends.
func (sim *simulation) listControllerEventTimes() []time.Time {
	eventTimes := sim.listGangEventTimes()
	for _, pending := range sim.pendingBindings {
		eventTimes = append(eventTimes, pending.dueAt)
	}
	return eventTimes
}

// listPodEventTimes adds the times at which deleted pods finish shutting down to listControllerEventTimes.
func (sim *simulation) listPodEventTimes() []time.Time {
	eventTimes := sim.listControllerEventTimes()
	for _, pod := range sim.workloadPods {
		if pod.deletedIndex != 0 && pod.endedIndex == 0 {
			eventTimes = append(eventTimes, pod.deletedAt.Add(max(pod.shape.shutdownDuration, time.Millisecond)))
		}
	}
	return eventTimes
}
