package provisioning_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

// aws/karpenter-provider-aws#3043
func TestStockOutFallsBackToTheNextPool(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{ScheduleInterval: -1})
	s.EC2.SetCapacity(ec2.Pool{Type: "g5.xlarge"}, 0)
	s.ApplyDynamicPool(environment.DynamicPool{Name: "first", Weight: 100})
	s.ApplyDynamicPool(environment.DynamicPool{Name: "second", Template: []environment.ClaimOption{environment.WithInstanceTypes("g6.xlarge")}})
	s.RunUntilIdle()
	s.CreatePendingPod("pod", environment.WithGPUs(1))
	claim := s.WaitForReadyClaims(1)[0]
	waitForInstanceCount(s, 1)

	assert.Equal(t, "second", claim.Labels["karpenter.sh/nodepool"])
	assert.Len(t, s.EC2.Instances(), 1)
	assert.Contains(t, s.Log.String(), `"msg":"Withdrawn"`)
}

func TestStockOutWidensWithinALimitedPool(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{Template: withFamily("g5"), Limits: map[string]string{"nodes": "1"}})
	s.EC2.SetCapacity(ec2.Pool{Type: "g5.xlarge"}, 0)
	s.CreatePendingPod("pod", environment.WithGPUs(1))
	s.AdvanceClock(10 * time.Second)

	assert.Equal(t, map[string]int{"g5.2xlarge": 1}, s.CountLiveInstancesByType())
	assert.Len(t, s.ListClaims(), 1)
}

func TestWaitingClaimIsReportedOnItsPodAndWithdrawnWithIt(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{ConsolidateAfter: "Never"})
	s.EC2.SetCapacity(ec2.Pool{}, 0)
	s.CreatePendingPod("pod", environment.WithGPUs(1))
	assert.Contains(t, s.WaitForPodEvent("pod", "InsufficientCapacity").Message, "g5.xlarge")
	waiting := s.ListClaims()
	require.Len(t, waiting, 1)
	s.AdvanceClock(5 * time.Minute)
	assert.Equal(t, waiting[0].UID, s.ListClaims()[0].UID, "a claim with no alternative is not recreated")

	s.DeletePod("pod")
	s.RunUntilIdle()
	assert.Empty(t, s.ListClaims())
	assert.Empty(t, s.EC2.Instances())
}

func TestBootingNodesAreRemovedWithTheirPods(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	s.Nodes.SetDefaultBehaviour(kubelet.Behaviour{JoinDelay: 3 * time.Minute})
	for _, name := range []string{"a", "b", "c"} {
		s.CreatePendingPod(name, environment.WithGPUs(1))
	}
	waitForInstanceCount(s, 3)

	s.DeletePod("a")
	s.RunUntilIdle()
	s.CreatePendingPod("replacement", environment.WithGPUs(1))
	s.AdvanceClock(10 * time.Second)
	assert.Len(t, s.ListLiveInstances(), 3, "a replaced pod keeps its node")

	s.DeletePod("b")
	s.DeletePod("c")
	s.AdvanceClock(10 * time.Second)
	assert.Len(t, s.ListLiveInstances(), 1)
	assert.Len(t, s.EC2.Instances(), 3)
}

// kubernetes-sigs/karpenter#2915
func TestConcurrentPlannersGiveTheLimitToTheHigherPriority(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{Template: withFamily("g5"), Limits: map[string]string{"nodes": "1"}})
	s.ApplyManifest(`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 1000}`)
	s.CreatePendingPod("low", environment.WithGPUs(1), environment.WithNodeSelector("node.kubernetes.io/instance-type", "g5.xlarge"))
	s.CreatePendingPod("high", environment.WithGPUs(1), environment.WithNodeSelector("node.kubernetes.io/instance-type", "g5.2xlarge"),
		func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "urgent" })
	var planners sync.WaitGroup
	for range 4 {
		planners.Go(func() { s.Lambda.GetFunction(environment.ProvisionFunction).Invoke(t.Context(), []byte("{}")) })
	}
	planners.Wait()
	assert.Len(t, s.ListClaims(), 1)

	s.WaitForPodEvent("low", "LimitExceeded")
	assert.Equal(t, map[string]int{"g5.2xlarge": 1}, s.CountLiveInstancesByType())
	assert.Len(t, s.EC2.Instances(), 1)
}

func TestProtectedClaimIsNotReplaced(t *testing.T) {
	protection := environment.WithAnnotation("gpuclaim.dev/deletion-protection", "true")
	s := startWithPool(t, environment.DynamicPool{Template: append(withFamily("g5"), protection)})
	s.EC2.SetCapacity(ec2.Pool{}, 0)
	s.CreatePendingPod("pod", environment.WithGPUs(1))
	s.AdvanceClock(2 * time.Minute)
	assert.Len(t, s.ListClaims(), 1)
}

func TestRefusedClaimFallsBackToTheNextPool(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{Name: "refused", Weight: 100})
	var refusedCount atomic.Int64
	s.SetKubeHook(func(_ string, request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/nodeclaims") {
			body, _ := request.GetBody()
			if text, _ := io.ReadAll(body); bytes.Contains(text, []byte("refused")) {
				refusedCount.Add(1)
				return environment.NewKubeErrorResponse(request, http.StatusForbidden, metav1.StatusReasonForbidden)
			}
		}
		return next.RoundTrip(request)
	})
	s.CreatePendingPod("pod", environment.WithGPUs(1))
	assert.Contains(t, s.WaitForPodEvent("pod", "CallFailed").Message, "403")
	s.AdvanceClock(50 * time.Second)
	assert.Less(t, refusedCount.Load(), int64(15), "with no other pool, retries back off")

	s.ApplyDynamicPool(environment.DynamicPool{})
	assert.Equal(t, "workers", s.WaitForReadyClaims(1)[0].Labels["karpenter.sh/nodepool"])
}
