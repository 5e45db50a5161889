package gangs_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

func pinPods(workload workloads.Workload, podGang string) workloads.Workload {
	for _, pod := range workload.Pods {
		pod.Spec.NodeSelector = map[string]string{podGangLabel: podGang}
	}
	return workload
}

// kubernetes-sigs/kueue#5133
func TestRequestIsProvisionedOnceItsNodesAreReady(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	s.Nodes.SetDefaultBehaviour(kubelet.Behaviour{JoinDelay: 2 * time.Minute})
	workload := s.CreateWorkload(workloads.ProvisioningRequest, "train", 4, oneGPU)
	waitForInstanceCount(s, 4)
	assert.Equal(t, metav1.ConditionFalse, waitForRequestReason(t, s, "train", "Provisioned", "Launching").Status)

	s.AdvanceClock(3 * time.Minute)
	waitForRequestReason(t, s, "train", "Provisioned", "NodesReady")
	claims, details := s.WaitForReadyClaims(4), getRequestStatus(t, s, "train").Details
	for _, claim := range claims {
		labels := s.GetNode(claim.Status.NodeName).Labels
		assert.Equal(t, details, map[string]string{
			"podGang": labels[podGangLabel], "zone": labels["topology.kubernetes.io/zone"], "instanceType": environment.DefaultType,
		})
	}
	s.CreatePendingPods(pinPods(workload, details["podGang"]))
	s.RunUntilIdle()
	bindPods(s, workload.Pods, claims)
	s.RunProvision()
	waitForRequestReason(t, s, "train", "BookingExpired", "PodsBound")
	assert.Len(t, s.EC2.Instances(), 4)
}

func TestUnusedBookingExpiresAndLateConsumersStillRun(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	workload := s.CreateWorkload(workloads.ProvisioningRequest, "train", 2, oneGPU)
	waitForRequestReason(t, s, "train", "Provisioned", "NodesReady")
	s.AdvanceClock(9 * time.Minute)
	require.Len(t, s.ListLiveInstances(), 2)
	s.AdvanceClock(3 * time.Minute)
	waitForRequestReason(t, s, "train", "BookingExpired", "BookingTimeout")
	waitForInstanceCount(s, 0)

	podGang := getRequestStatus(t, s, "train").Details["podGang"]
	s.CreatePendingPods(pinPods(workload, podGang))
	assert.Equal(t, podGang, s.GetNode(s.WaitForReadyClaims(2)[0].Status.NodeName).Labels[podGangLabel])
}

func TestDeletedRequestPassesItsNodesToTheNextAndThenReleasesThem(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{Limits: map[string]string{"nodes": "3"}})
	s.CreateWorkload(workloads.ProvisioningRequest, "first", 2, oneGPU)
	waitForRequestReason(t, s, "first", "Provisioned", "NodesReady")
	s.CreateWorkload(workloads.ProvisioningRequest, "second", 3, oneGPU)
	waitForRequestReason(t, s, "second", "Provisioned", "LimitExceeded")
	require.Len(t, s.EC2.Instances(), 2)

	s.RunKubectl("delete", "provisioningrequest", "first")
	waitForRequestReason(t, s, "second", "Provisioned", "NodesReady")
	for _, claim := range s.WaitForReadyClaims(3) {
		assert.Equal(t, getRequestStatus(t, s, "second").Details["podGang"], s.GetNode(claim.Status.NodeName).Labels[podGangLabel])
	}
	assert.Len(t, s.EC2.Instances(), 3)
	assert.Len(t, s.CountLiveInstancesByZone(), 1)

	s.RunKubectl("delete", "provisioningrequest", "second")
	s.AdvanceClock(10 * time.Second)
	waitForInstanceCount(s, 0)
}

func TestRequestFailsOnlyIfNoPoolCouldEverServeIt(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{Limits: map[string]string{"nodes": "4"}})
	s.EC2.SetCapacity(ec2.Pool{}, 0)
	s.CreateWorkload(workloads.ProvisioningRequest, "too-many", 5, oneGPU)
	s.CreateWorkload(workloads.ProvisioningRequest, "too-large", 2, environment.WithGPUs(16))
	s.CreateWorkload(workloads.ProvisioningRequest, "waiting", 4, oneGPU)

	assert.Contains(t, waitForRequestReason(t, s, "too-many", "Failed", "LimitExceeded").Message, `spec.limits["nodes"]=4`)
	assert.Contains(t, waitForRequestReason(t, s, "too-large", "Failed", "NoMatchingNodePool").Message, "nvidia.com/gpu=16")
	waitForRequestReason(t, s, "waiting", "Provisioned", "InsufficientCapacity")
	s.AdvanceClock(4 * time.Minute)
	assert.Nil(t, meta.FindStatusCondition(getRequestStatus(t, s, "waiting").Conditions, "Failed"))

	s.RunKubectl("delete", "provisioningrequest", "waiting")
	waitForInstanceCount(s, 0)
}

func TestCapacityIsRevokedIfALostNodeCannotBeReplaced(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	s.CreateWorkload(workloads.ProvisioningRequest, "train", 2, oneGPU)
	waitForRequestReason(t, s, "train", "Provisioned", "NodesReady")
	s.RunKubectl("delete", "nodepool", environment.DefaultPool, "--wait=false")

	assert.Contains(t, waitForRequestReason(t, s, "train", "CapacityRevoked", "NoMatchingNodePool").Message, "no NodePool")
}
