package provisioning_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

func TestLostPlanHarmsNoNodeAndStillScalesDown(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	claim := runOneGPUPods(s, 1)[0]
	s.RunKubectl("delete", "configmap", "-n", "gpuclaim", "plan", "--wait=false")
	s.AdvanceClock(2 * time.Minute)
	s.AssertNotDisrupted(claim)

	s.DeletePod("pod-0")
	waitForInstanceCount(s, 0)
}

func TestStrippedMemberRejoinsItsPool(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	claim := runOneGPUPods(s, 1)[0]
	s.PatchClaim(claim.Name, `{"metadata":{"labels":null,"annotations":null,"ownerReferences":null}}`)
	s.WaitForClaim(claim.Name, "has an owner", func(current environment.Object) bool { return len(current.OwnerReferences) == 1 })

	s.DeletePod("pod-0")
	waitForInstanceCount(s, 0)
}

func TestRestoredMemberLinksItsInstance(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	claim := runOneGPUPods(s, 1)[0]
	backup := s.ExportClaim(claim.Name)
	s.ForceDeleteClaim(claim.Name)
	s.DeleteStoredState()
	s.ImportClaim(backup)

	assert.Equal(t, claim.InstanceID(), s.WaitForCondition(claim.Name, "Ready").InstanceID())
	s.AdvanceClock(2 * time.Minute)
	assert.True(t, s.IsPodRunning("pod-0"))
	assert.Len(t, s.EC2.Instances(), 1)
}

func TestClaimThatThePlanDoesNotListNeverLaunches(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	s.CreateClaim("workers-abc123", environment.WithLabel("gpuclaim.dev/pool", "workers"),
		environment.WithAnnotation("gpuclaim.dev/pool-member", "workers-abc123"))
	s.WaitForDeletion("workers-abc123")
	assert.Empty(t, s.EC2.Instances())
}

func TestDeletedPoolTakesItsNodes(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	runOneGPUPods(s, 1)
	s.RunKubectl("delete", "nodepool", "workers", "--wait=false")
	waitForInstanceCount(s, 0)
	s.RunProvision()
	assert.NotContains(t, s.RunKubectl("get", "configmap", "-n", "gpuclaim", "plan", "-o", "jsonpath={.data.json}"), "workers")
}

func TestPassThatAPodStartsListsNoEstablishedNode(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	runOneGPUPods(s, 3)
	s.AdvanceClock(6 * time.Minute)
	var mutex sync.Mutex
	var selectors []string
	s.SetKubeHook(func(function string, request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if function == environment.ProvisionFunction && strings.HasSuffix(request.URL.Path, "/pods") {
			mutex.Lock()
			selectors = append(selectors, request.URL.Query().Get("fieldSelector"))
			mutex.Unlock()
		}
		return next.RoundTrip(request)
	})
	s.Nodes.SetDefaultBehaviour(kubelet.Behaviour{JoinDelay: time.Minute})
	s.CreatePendingPod("next", environment.WithGPUs(1))
	s.RunUntilIdle()

	assert.Len(t, s.ListLiveInstances(), 4)
	assert.Equal(t, []string{"spec.nodeName=,status.phase!=Succeeded,status.phase!=Failed"}, slices.Compact(selectors))
}
