package forward

import (
	"encoding/json"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// podStatusBody is a pod, or a merge patch of one.
type podStatusBody struct {
	Status struct {
		Conditions []podCondition `json:"conditions"`
		// NominatedNodeName is null in a patch that removes it.
		NominatedNodeName json.RawMessage `json:"nominatedNodeName"`
	} `json:"status"`
}

type podCondition struct {
	Reason string `json:"reason"`
}

// listPodEvents returns an event for each accelerator pod that became unschedulable, was deleted, or has finished.
// EKS logs no pod with an eviction, a binding, a namespace's deletion or a kubelet's status write. A bound pod's removal
// is found by the kubelet's delete, and its end by the next write, such as the Job controller's removal of its finalizer.
func (r *auditRecord) listPodEvents() []reconcile.AuditEvent {
	var writes []reconcile.AuditEvent
	for _, pod := range r.decodePods() {
		if pod.CountAccelerators() == 0 || pod.IsDaemonSetPod() || pod.IsStatic() {
			continue
		}
		isLeaving := r.isDeletion() || pod.IsFinished()
		if isLeaving || r.marksUnschedulable(pod) {
			writes = append(writes, reconcile.AuditEvent{Resource: reconcile.KindPod, Node: pod.Spec.NodeName})
		}
	}
	return writes
}

// decodePods returns the pods in the response. It drops a decoding error, which could quote one.
func (r *auditRecord) decodePods() []*core.Pod {
	var response struct {
		core.Pod
		Items []core.Pod `json:"items"`
	}
	if json.Unmarshal(r.ResponseObject, &response) != nil {
		return nil
	}
	pods := []*core.Pod{&response.Pod}
	for i := range response.Items {
		pods = append(pods, &response.Items[i])
	}
	return pods
}

// marksUnschedulable is false for a patch that only rewrites the scheduler's message, unless the pod has
// ResourceClaims, of whose changes that may be the only sign.
func (r *auditRecord) marksUnschedulable(pod *core.Pod) bool {
	var request, response podStatusBody
	if r.ObjectRef.Subresource != "status" || json.Unmarshal(r.ResponseObject, &response) != nil || !response.isUnschedulable() {
		return false
	}
	isJSONPatch := json.Unmarshal(r.RequestObject, &request) != nil
	return isJSONPatch || request.isUnschedulable() || request.Status.NominatedNodeName != nil || len(pod.Spec.ResourceClaims) > 0
}

// isUnschedulable includes the reason Schedulable, which Volcano gives to a member that fits while its gang does not.
func (b *podStatusBody) isUnschedulable() bool {
	return slices.ContainsFunc(b.Status.Conditions, func(condition podCondition) bool {
		return condition.Reason == unschedulable || condition.Reason == volcanoSchedulable
	})
}

// The reasons that schedulers give the PodScheduled condition of a pod that waits for nodes.
const (
	unschedulable      = "Unschedulable"
	volcanoSchedulable = "Schedulable"
)
