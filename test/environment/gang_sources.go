package environment

import (
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
)

// InstallSourceCRD installs a minimal CRD for the kind of source, if it has one. That of ProvisioningRequest is part of
// the installation.
func (s *Scenario) InstallSourceCRD(source workloads.Source) {
	s.t.Helper()
	if kind := source.Kind; kind != nil && source.Name != workloads.ProvisioningRequest.Name {
		s.ApplyManifest(string(s.encodeJSON(kind.NewCRD())))
	}
}

// CreateWorkload creates the objects with which source declares a gang of size pods in namespace default. It returns the
// pods, which it does not create.
func (s *Scenario) CreateWorkload(source workloads.Source, name string, size int, options ...PodOption) workloads.Workload {
	s.t.Helper()
	spec := workloads.Spec{Namespace: metav1.NamespaceDefault, Name: name, Size: size, Pod: NewPod(name, options...)}
	return source.Create(spec, func(object *unstructured.Unstructured) types.UID {
		client, err := s.Cluster.GetResourceClient(object.GroupVersionKind(), object.GetNamespace())
		require.NoError(s.t, err)
		stored, err := client.Create(s.ctx, object, metav1.CreateOptions{})
		require.NoError(s.t, err)
		return stored.GetUID()
	})
}

// CreatePendingPods creates the pods of workload. Without Options.RealControllers it then calls MarkUnschedulable for each.
func (s *Scenario) CreatePendingPods(workload workloads.Workload) {
	s.t.Helper()
	for _, pod := range workload.Pods {
		s.CreatePod(pod)
	}
	if s.options.RealControllers {
		return
	}
	for _, pod := range workload.Pods {
		s.MarkUnschedulable(pod.Name, "no nodes available to schedule pods")
	}
}
