package faultinjection

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
)

// The in-memory API server has no schemas, so only this test validates what the simulations store in it.
func TestRealAPIServerAcceptsEveryWorkloadSource(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoNodes: true, NoDefaultClass: true, DropEvents: true})
	client := s.Cluster.Client.CoreV1()
	for _, source := range workloads.Sources {
		if kind := source.Kind; kind != nil && source.Name != workloads.ProvisioningRequest.Name { // That CRD is installed with gpuclaim.
			path := kind.GetCollectionPath(corev1.NamespaceDefault)
			assert.True(t, apierrors.IsNotFound(client.RESTClient().Get().AbsPath(path).Do(t.Context()).Error()), path)
			assert.Equal(t, http.StatusNotFound, (&apiserver.Server{}).Do(apiserver.Request{Method: http.MethodGet, Target: path}).Code, path)
		}
		if source.Name == workloads.KubernetesPodGroup.Name { // The API server is too old for it.
			continue
		}
		s.InstallSourceCRD(source)
		workload := s.CreateWorkload(source, source.Name, 2)
		require.Len(t, workload.Pods, 2, source.Name)
		s.CreatePendingPods(workload)
	}
}
