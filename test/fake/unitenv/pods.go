package unitenv

import (
	"encoding/json"
	"net/http"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
)

// NewPendingPod returns an Unschedulable pod in the default namespace that requests gpuCount NVIDIA GPUs.
func NewPendingPod(name string, gpuCount int64) *corev1.Pod {
	gpus := corev1.ResourceList{wellknown.NvidiaGPU: *resource.NewQuantity(gpuCount, resource.DecimalSI)}
	return &corev1.Pod{
		Name: name, Namespace: corev1.NamespaceDefault,
		Spec: corev1.PodSpec{
			Containers:  []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Requests: gpus, Limits: gpus.DeepCopy()}}},
			Tolerations: []corev1.Toleration{{Key: wellknown.NvidiaGPU, Operator: corev1.TolerationOpExists}},
		},
		Status: corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
		}},
	}
}

// CreatePod stores NewPendingPod(name, gpuCount), with its status, after applying changes to it.
func (e *Environment) CreatePod(name string, gpuCount int64, changes ...func(*corev1.Pod)) *corev1.Pod {
	pod := NewPendingPod(name, gpuCount)
	for _, change := range changes {
		change(pod)
	}
	e.StorePods(pod)
	return pod
}

// BindPod binds the pod to a Node, and sets its phase to Running.
func (e *Environment) BindPod(pod *corev1.Pod, nodeName string) {
	e.SendRequest(http.MethodPost, getPodPath(pod)+"/binding", corev1.Binding{Target: corev1.ObjectReference{Name: nodeName}})
	e.SetPodPhase(pod, corev1.PodRunning)
}

// SetPodPhase sets the pod's status.phase.
func (e *Environment) SetPodPhase(pod *corev1.Pod, phase corev1.PodPhase) {
	e.patchPodStatus(pod, corev1.PodStatus{Phase: phase})
}

// DeletePod removes the pod with no grace period.
func (e *Environment) DeletePod(pod *corev1.Pod) {
	e.SendRequest(http.MethodDelete, getPodPath(pod), json.RawMessage(`{"gracePeriodSeconds":0}`))
}

// SendRequest sends body as JSON to a URL path of Server, for any kind, and returns the response body. It bypasses
// Intercept and TakeWrites, and fails the test on an error status.
func (e *Environment) SendRequest(method, path string, body any) []byte {
	encoded, err := json.Marshal(body)
	require.NoError(e.t, err)
	response := e.ServeDirectly(apiserver.Request{Method: method, Target: path, Body: encoded})
	require.Less(e.t, response.Code, http.StatusBadRequest, "%s %s: %s", method, path, response.Body)
	return response.Body
}

func (e *Environment) patchPodStatus(pod *corev1.Pod, status corev1.PodStatus) []byte {
	return e.SendRequest(http.MethodPatch, getPodPath(pod)+"/status", map[string]corev1.PodStatus{"status": status})
}

func getPodPath(pod *corev1.Pod) string {
	return "/api/v1/namespaces/" + pod.Namespace + "/pods/" + pod.Name
}
