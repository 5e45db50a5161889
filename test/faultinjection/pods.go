package faultinjection

import (
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// This file has the pods, their disruption budget, and the checks on protected pods.

const (
	budgetsPath      = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
	daemonSetsPath   = "/apis/apps/v1/namespaces/default/daemonsets"
	doNotDisruptKey  = "karpenter.sh/do-not-disrupt"
	drainTaintKey    = "karpenter.sh/disrupted"
	runningPodStatus = `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`
)

type podSpec struct {
	// hasBudget selects the pod into the only disruption budget, whose minAvailable is 1.
	hasBudget                              bool
	doNotDisrupt, toleratesTaint, isDaemon bool
}

func (sim *simulation) runPod(node *apiserver.Object, spec podSpec) {
	pod := corev1.Pod{Spec: corev1.PodSpec{NodeName: node.Name(), TerminationGracePeriodSeconds: new(int64(30))}}
	pod.Name = fmt.Sprint("job-", len(sim.trace))
	sim.tracef("pod %s runs on %s: %+v", pod.Name, node.Name(), spec)
	sim.podStartIndexes[pod.Name] = len(sim.trace)
	if spec.hasBudget {
		pod.Labels = map[string]string{"app": "budgeted"}
		sim.getOrCreateObject(budgetsPath, `{"metadata":{"name":"budget"},"spec":{"minAvailable":1,"selector":{"matchLabels":{"app":"budgeted"}}}}`)
	}
	if spec.doNotDisrupt {
		pod.Annotations = map[string]string{doNotDisruptKey: "true"}
	}
	if spec.toleratesTaint {
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	if spec.isDaemon {
		owner := sim.getOrCreateObject(daemonSetsPath, `{"metadata":{"name":"agent"}}`)
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: owner.Name(), UID: types.UID(owner.UID()), Controller: new(true)}}
	}
	if spec.doNotDisrupt && spec.toleratesTaint && !spec.isDaemon {
		sim.counters["user: run a do-not-disrupt pod that tolerates the taint"]++
	}
	sim.mustSendRequest(adminUser, http.MethodPost, podsPath, sim.encodeJSON(pod))
	sim.mustSendRequest(kubeletUser, http.MethodPatch, podsPath+"/"+pod.Name+"/status", []byte(runningPodStatus))
	sim.syncBudget()
}

// getOrCreateObject returns the only object of a collection, and creates it from manifest if there is none.
func (sim *simulation) getOrCreateObject(collection, manifest string) *apiserver.Object {
	resource := apiserver.ParseAddress(collection).Resource
	if len(sim.kube.List(resource)) == 0 {
		sim.mustSendRequest(adminUser, http.MethodPost, collection, []byte(manifest))
	}
	return sim.kube.List(resource)[0]
}

// syncBudget updates the budget's status, as the disruption controller does.
func (sim *simulation) syncBudget() {
	for _, budget := range sim.kube.List("poddisruptionbudgets") {
		healthyPods := slices.DeleteFunc(sim.kube.List("pods"), func(pod *apiserver.Object) bool { return pod.IsDeleting() || len(sim.kube.FindBudgets(pod)) == 0 })
		sim.mustSendRequest(controllerUser, http.MethodPatch, budgetsPath+"/"+budget.Name()+"/status", fmt.Appendf(nil, `{"status":{"observedGeneration":%d,"disruptionsAllowed":%d}}`,
			budget.GetInt("metadata", "generation"), max(0, len(healthyPods)-budget.GetInt("spec", "minAvailable"))))
	}
}

// removeProtection deletes the budget and removes do-not-disrupt from every pod.
func (sim *simulation) removeProtection() {
	sim.recordUserAction("remove protection", "from all pods")
	for _, budget := range sim.kube.List("poddisruptionbudgets") {
		sim.mustSendRequest(adminUser, http.MethodDelete, budgetsPath+"/"+budget.Name(), nil)
	}
	for _, pod := range sim.kube.List("pods") {
		sim.mustSendRequest(adminUser, http.MethodPatch, podsPath+"/"+pod.Name(), fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, doNotDisruptKey))
	}
}

// listPods returns the pods on instance that have not finished.
func (sim *simulation) listPods(instance ec2.Instance) []*apiserver.Object {
	return slices.DeleteFunc(sim.kube.List("pods"), func(pod *apiserver.Object) bool {
		return pod.GetString("spec", "nodeName") != instance.PrivateDNSName || pod.IsFinished()
	})
}

func toleratesDrainTaint(pod *apiserver.Object) bool {
	return slices.ContainsFunc(pod.GetObjects("spec", "tolerations"), func(toleration *apiserver.Object) bool {
		return toleration.GetString("key") == ""
	})
}

// isProtectedByAnnotation is false for a DaemonSet's pod, the only kind here that has an owner.
func isProtectedByAnnotation(pod *apiserver.Object) bool {
	return pod.GetString("metadata", "annotations", doNotDisruptKey) == "true" && len(pod.OwnerReferences()) == 0
}

// isProtectedByBudget is false for a pod that tolerates the drain taint: it is never evicted, so its budget is never consulted.
func (sim *simulation) isProtectedByBudget(pod *apiserver.Object) bool {
	return !toleratesDrainTaint(pod) && len(sim.kube.FindBudgets(pod)) > 0
}

// findProtectedPod returns a protected pod on instance that started at or before traceIndex, or nil.
func (sim *simulation) findProtectedPod(instance ec2.Instance, traceIndex int) *apiserver.Object {
	for _, pod := range sim.listPods(instance) {
		if sim.podStartIndexes[pod.Name()] <= traceIndex && (isProtectedByAnnotation(pod) || sim.isProtectedByBudget(pod)) {
			return pod
		}
	}
	return nil
}

// checkPodRemoval records a violation if currentCall evicts a do-not-disrupt pod, or bypasses a budget by deleting a
// pod. Only the deadline of a spot interruption permits either.
func (sim *simulation) checkPodRemoval(pod *apiserver.Object) {
	node := sim.kube.Get("nodes", pod.GetString("spec", "nodeName"))
	if node == nil || sim.getInstanceHistory(parseInstanceID(node.GetString("spec", "providerID"))).isInterrupted {
		return
	}
	if isProtectedByAnnotation(pod) || (sim.isProtectedByBudget(pod) && sim.currentCall.address.Subresource != "eviction") {
		sim.recordViolation("#%d calls %s, which removes a protected pod", sim.currentCall.caller.id, sim.currentCall.name)
	}
}

// listDrainBlockers returns the valid reasons for a blocked drain of instance. It is empty unless the Node has the
// drain taint.
func (sim *simulation) listDrainBlockers(instance ec2.Instance) []string {
	taints := sim.kube.Get("nodes", instance.PrivateDNSName).GetObjects("spec", "taints")
	if instance.IsTerminatingOrTerminated() || !slices.ContainsFunc(taints, func(taint *apiserver.Object) bool { return taint.GetString("key") == drainTaintKey }) {
		return nil
	}
	var reasons []string
	for _, pod := range sim.listPods(instance) {
		switch {
		case pod.IsDeleting():
		case isProtectedByAnnotation(pod):
			reasons = append(reasons, "DoNotDisrupt")
		case sim.isProtectedByBudget(pod) && sim.kube.FindBudgets(pod)[0].GetInt("status", "disruptionsAllowed") == 0:
			reasons = append(reasons, "DisruptionBudget")
		}
	}
	return reasons
}

func (sim *simulation) countBlockedDrains() int {
	return sim.countInstances(func(instance ec2.Instance) bool { return len(sim.listDrainBlockers(instance)) > 0 })
}
