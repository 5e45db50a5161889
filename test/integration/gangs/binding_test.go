package gangs_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

func TestNodesAreKeptForWorkersThatDoNotExistYet(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	s.InstallSourceCRD(workloads.LeaderWorkerSet)
	pods := s.CreateWorkload(workloads.LeaderWorkerSet, "serve", 3, oneGPU).Pods
	s.CreatePendingPods(workloads.Workload{Pods: pods[:1]})
	claims := s.WaitForReadyClaims(3)
	bindPods(s, pods[:1], claims)

	s.AdvanceClock(8 * time.Minute) // Any other empty node is removed after 5 minutes at most.
	require.Len(t, s.ListLiveInstances(), 3)
	s.CreatePendingPods(workloads.Workload{Pods: pods[1:]})
	s.RunUntilIdle()
	bindPods(s, pods[1:], claims[1:])
	assert.Equal(t, 1, s.CountFleetCalls())
}

func TestGangThatDoesNotBindCausesOneLaunch(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	pods := createGang(s, workloads.Label, "train", 2)
	s.WaitForReadyClaims(2)
	s.AdvanceClock(12 * time.Minute)
	s.WaitForPodEvent(pods[0].Name, "PodNotBinding")
	waitForInstanceCount(s, 0)
	s.AdvanceClock(2 * time.Minute)
	require.Len(t, s.EC2.Instances(), 2)

	deletePods(s, pods)
	s.RunUntilIdle()
	createGang(s, workloads.Label, "train", 2)
	s.WaitForReadyClaims(2)
}

func TestLostNodeIsReplacedWithTheSameTypeInTheSameZone(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{Template: []environment.ClaimOption{environment.WithInstanceTypes("g5.xlarge", "g5.2xlarge")}})
	s.EC2.SetCapacity(ec2.Pool{}, 0)
	s.EC2.SetCapacity(ec2.Pool{Type: "g5.2xlarge", Zone: ec2.ZoneB}, 3)
	pods := createGang(s, workloads.Label, "train", 3)
	claims := s.WaitForReadyClaims(3)
	bindPods(s, pods, claims)
	s.EC2.SetCapacity(ec2.Pool{}, 100)
	s.AdvanceClock(6 * time.Minute)

	require.NoError(t, s.EC2.TerminateInstance(s.GetClaimInstance(claims[0].Name).ID, "Server.InternalError"))
	s.WaitForDeletion(claims[0].Name)
	s.RunKubectl("delete", "pod", pods[0].Name, "--force", "--ignore-not-found")
	s.CreatePendingPods(workloads.Workload{Pods: s.CreateWorkload(workloads.Label, "train", 3, oneGPU).Pods[:1]})
	s.WaitForReadyClaims(3)

	assert.Equal(t, map[string]int{"g5.2xlarge": 3}, s.CountLiveInstancesByType())
	assert.Equal(t, map[string]int{ec2.ZoneB: 3}, s.CountLiveInstancesByZone())
}

func TestRestartedGangReusesItsNodesWithoutTheirEvents(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	s.Nodes.SetDefaultBehaviour(kubelet.Behaviour{PodTerminationDelay: 20 * time.Second})
	pods := createGang(s, workloads.Label, "train", 3)
	bindPods(s, pods, s.WaitForReadyClaims(3))
	s.AdvanceClock(6 * time.Minute)

	s.SetDropEvents(true)
	deletePods(s, pods)
	s.RunUntilIdle()
	s.SetDropEvents(false)
	first := s.CreateWorkload(workloads.Label, "train", 3, oneGPU).Pods[0]
	first.Name = "restarted"
	s.CreatePendingPods(workloads.Workload{Pods: []*corev1.Pod{first}})
	s.WaitForPodEvent(first.Name, "Nominated")
	s.AdvanceClock(2 * time.Minute)

	assert.Len(t, s.EC2.Instances(), 3)
	assert.Len(t, s.ListLiveInstances(), 3)
}
