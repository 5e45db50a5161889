// Package gangs_test tests gangs of pods and ProvisioningRequests against a real API server and the simulated AWS account.
package gangs_test

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/environment"
)

const podGangLabel = "gpuclaim.dev/pod-gang"

var (
	suite  environment.Suite
	oneGPU = environment.WithGPUs(1)
)

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

// startWithPool starts a scenario on the fake clock, in which the test acts as the scheduler. No budget paces removals.
func startWithPool(t *testing.T, pool environment.DynamicPool) *environment.Scenario {
	t.Helper()
	s := suite.StartWithFakeClock(t, environment.Options{})
	pool.Budgets = []environment.DisruptionBudget{{Nodes: "100%"}}
	s.ApplyDynamicPool(pool)
	s.RunUntilIdle()
	return s
}

func createGang(s *environment.Scenario, source workloads.Source, name string, size int, options ...environment.PodOption) []*corev1.Pod {
	workload := s.CreateWorkload(source, name, size, append([]environment.PodOption{oneGPU}, options...)...)
	s.CreatePendingPods(workload)
	return workload.Pods
}

// bindPods binds the ith pod to the Node of the ith claim.
func bindPods(s *environment.Scenario, pods []*corev1.Pod, claims []environment.Object) {
	for i, pod := range pods {
		s.BindPod(pod.Name, claims[i].Status.NodeName)
	}
	for _, pod := range pods {
		s.WaitForRunningPod(pod.Name)
	}
}

func deletePods(s *environment.Scenario, pods []*corev1.Pod) {
	for _, pod := range pods {
		s.DeletePod(pod.Name)
	}
}

func waitForInstanceCount(s *environment.Scenario, count int) {
	s.WaitUntil(fmt.Sprintf("%d instances and claims exist", count), func() bool {
		return len(s.ListLiveInstances()) == count && len(s.ListClaims()) == count
	})
}

type requestStatus struct {
	Conditions []metav1.Condition `json:"conditions"`
	Details    map[string]string  `json:"provisioningClassDetails"`
}

func getRequestStatus(t *testing.T, s *environment.Scenario, name string) requestStatus {
	t.Helper()
	path := workloads.ProvisioningRequest.Kind.GetCollectionPath(metav1.NamespaceDefault)
	body, err := s.Cluster.Client.CoreV1().RESTClient().Get().AbsPath(path, name).DoRaw(t.Context())
	require.NoError(t, err)
	var request struct {
		Status requestStatus `json:"status"`
	}
	require.NoError(t, json.Unmarshal(body, &request))
	return request.Status
}

// waitForRequestReason returns the condition once it has that reason.
func waitForRequestReason(t *testing.T, s *environment.Scenario, name, conditionType, reason string) (condition *metav1.Condition) {
	t.Helper()
	s.WaitUntil(fmt.Sprintf("request %s has %s with the reason %s", name, conditionType, reason), func() bool {
		condition = meta.FindStatusCondition(getRequestStatus(t, s, name).Conditions, conditionType)
		return condition != nil && condition.Reason == reason
	})
	return condition
}
