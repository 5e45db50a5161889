package unitenv

import (
	"encoding/json"
	"net/http"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
)

// InstallSource serves the source's kind, if it has one. Until then, requests for it get a 404.
func (e *Environment) InstallSource(source workloads.Source) {
	if kind := source.Kind; kind != nil {
		e.Server.InstallKind(kind.Group, kind.Version, kind.GetResource())
	}
}

// DeclareGang installs the source, and stores the objects of a gang whose members are like NewPendingPod(name, gpuCount).
// It stores no pod: pass Workload.Pods, or some of them, to StorePods.
func (e *Environment) DeclareGang(source workloads.Source, name string, size int, gpuCount int64) workloads.Workload {
	spec := workloads.Spec{Namespace: corev1.NamespaceDefault, Name: name, Size: size, Pod: NewPendingPod(name, gpuCount)}
	return e.DeclareWorkload(source, spec)
}

// DeclareWorkload is DeclareGang for any spec.
func (e *Environment) DeclareWorkload(source workloads.Source, spec workloads.Spec) workloads.Workload {
	e.InstallSource(source)
	return source.Create(spec, func(object *unstructured.Unstructured) types.UID {
		var stored metav1.PartialObjectMetadata
		require.NoError(e.t, json.Unmarshal(e.SendRequest(http.MethodPost, workloads.GetCollectionPath(object), object), &stored))
		return stored.UID
	})
}

// StorePods stores each pod with its status, and replaces it with the stored version.
func (e *Environment) StorePods(pods ...*corev1.Pod) {
	for _, pod := range pods {
		e.SendRequest(http.MethodPost, "/api/v1/namespaces/"+pod.Namespace+"/pods", pod)
		stored := corev1.Pod{}
		require.NoError(e.t, json.Unmarshal(e.patchPodStatus(pod, pod.Status), &stored))
		*pod = stored
	}
}
