package apiserver

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// IsFinished reports whether the object is a pod whose phase is Succeeded or Failed.
func (o *Object) IsFinished() bool {
	phase := corev1.PodPhase(o.GetString("status", "phase"))
	return phase == corev1.PodSucceeded || phase == corev1.PodFailed
}

// getGraceSeconds returns the grace period of a pod's deletion. It is 0 if no kubelet has containers to stop.
func getGraceSeconds(pod *Object, options metav1.DeleteOptions) int64 {
	switch {
	case pod.GetString("spec", "nodeName") == "", pod.IsFinished():
		return 0
	case options.GracePeriodSeconds != nil:
		return *options.GracePeriodSeconds
	case pod.GetField("spec", "terminationGracePeriodSeconds") != nil:
		return int64(pod.GetInt("spec", "terminationGracePeriodSeconds"))
	}
	return corev1.DefaultTerminationGracePeriodSeconds
}

// handleBinding sets spec.nodeName. Like the real API server, it does not check the Node's existence, taints or capacity.
func (s *Server) handleBinding(request Request, address Address, pod *Object) Response {
	var binding corev1.Binding
	if err := json.Unmarshal(request.Body, &binding); err != nil {
		return NewErrorResponse(apierrors.NewBadRequest(err.Error()))
	}
	if nodeName := pod.GetString("spec", "nodeName"); nodeName != "" {
		cause := fmt.Errorf("pod %s is already assigned to node %q", pod.Name(), nodeName)
		return NewErrorResponse(apierrors.NewConflict(address.groupResource(), address.Name, cause))
	}
	s.commitWrite(request, address, pod, &Object{fields: applyMergePatch(pod.fields, fields{
		"spec":   fields{"nodeName": binding.Target.Name},
		"status": fields{"conditions": []any{fields{"type": string(corev1.PodScheduled), "status": string(corev1.ConditionTrue)}}},
	})})
	return newCreatedResponse()
}

func newCreatedResponse() Response {
	return Response{http.StatusCreated, []byte(`{"apiVersion":"v1","kind":"Status","status":"Success","code":201}`)}
}

// getAuditedBodies returns the bodies that the audit policy of EKS logs for a write to a pod. The response to an
// eviction or a binding is no pod, and that to a kubelet's status write is not logged.
func (w Write) getAuditedBodies() fields {
	bodies := fields{}
	if len(w.Body) > 0 {
		bodies["requestObject"] = json.RawMessage(w.Body)
	}
	if w.Subresource == "" || (w.Subresource == "status" && !strings.HasPrefix(w.User, "system:node:")) {
		bodies["responseObject"] = cmp.Or(w.After, w.Before).fields
	}
	return bodies
}
