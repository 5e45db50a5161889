package provisioning_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

func TestDeploymentGetsAndLosesItsNodes(t *testing.T) {
	for name, options := range map[string]environment.Options{
		"audit log": {ScheduleInterval: -1},
		"webhook":   {ScheduleInterval: -1, Parameters: map[string]string{"AuditForwarding": "false", "AdmissionWebhook": "true"}},
		"no events": {ScheduleInterval: time.Second, DropEvents: true},
	} {
		t.Run(name, func(t *testing.T) {
			options.RealControllers = true
			s := suite.StartWithRealClock(t, options)
			s.ApplyDynamicPool(environment.DynamicPool{Template: withFamily("g5"), Budgets: []environment.DisruptionBudget{{Nodes: "100%"}}})
			s.CreateDeployment("web", 0, environment.WithGPUs(1), environment.WithPodResource("cpu", "2"))

			for _, replicas := range []int{6, 2, 0} {
				s.ScaleDeployment("web", int32(replicas))
				s.WaitForRunningPods("web", replicas)
				waitForInstanceCount(s, replicas)
			}
			require.Len(t, s.EC2.Instances(), 6)
			for _, instance := range s.EC2.Instances() {
				assert.Equal(t, "g5.xlarge", instance.Type)
			}
		})
	}
}

func TestFinishedJobLosesItsNodes(t *testing.T) {
	s := suite.StartWithRealClock(t, environment.Options{RealControllers: true, ScheduleInterval: -1})
	s.ApplyDynamicPool(environment.DynamicPool{})
	s.CreateJob("train", 2, environment.WithGPUs(1))
	s.WaitForRunningPods("train", 2)

	s.FinishPods("train")
	waitForInstanceCount(s, 0)
	assert.Len(t, s.EC2.Instances(), 2)
}

// aws/karpenter-provider-aws#5379
func TestTwoSmallPodsGetTwoSmallNodes(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{Template: withFamily("g5")})
	for _, name := range []string{"a", "b"} {
		s.CreatePendingPod(name, environment.WithGPUs(1), environment.WithPodResource("cpu", "2"), environment.WithPodResource("memory", "13Gi"))
	}
	s.WaitForReadyClaims(2)
	s.AdvanceClock(2 * time.Minute)

	assert.Equal(t, map[string]int{"g5.xlarge": 2}, s.CountLiveInstancesByType())
	assert.Equal(t, 1, s.CountFleetCalls(), "identical claims share a call")
	events := s.ListPodEvents("a")
	require.Len(t, events, 1, "passes that change nothing add no Event")
	assert.Equal(t, "Nominated", events[0].Reason)
	assert.Contains(t, events[0].Message, "of NodePool workers launches on-demand g5.xlarge at 1.01 USD per hour")
	assert.Equal(t, "2 2", s.RunKubectl("get", "nodepool", "workers", "-o", `jsonpath={.status.nodes} {.status.resources.nvidia\.com/gpu}`))
	assert.True(t, s.GetPool("workers").IsConditionTrue("Ready"))
}

func TestPodThatNoPoolServesDelaysNoOther(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	s.CreatePendingPod("huge", environment.WithGPUs(9))
	s.CreatePendingPod("cpu-only", environment.WithPodResource("cpu", "1"))
	s.CreatePendingPod("small", environment.WithGPUs(1))
	s.RunUntilIdle()

	assert.Len(t, s.ListLiveInstances(), 1)
	assert.Contains(t, s.WaitForPodEvent("huge", "NoMatchingNodePool").Message, "nvidia.com/gpu")
	assert.Empty(t, s.ListPodEvents("cpu-only"))
}

func TestPodThatPrecedesItsPoolIsServedWithoutTheSchedule(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{ScheduleInterval: -1})
	s.CreatePendingPod("early", environment.WithGPUs(1))
	s.WaitForPodEvent("early", "NoMatchingNodePool")

	s.ApplyDynamicPool(environment.DynamicPool{Template: []environment.ClaimOption{environment.WithClass("late")}})
	s.RunUntilIdle()
	assert.Empty(t, s.ListClaims())
	s.ApplyReadyClass("late", "{}")
	s.WaitForReadyClaims(1)
}

func TestStartingStaticNodeIsRoomForAPod(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	s.Nodes.SetDefaultBehaviour(kubelet.Behaviour{JoinDelay: 3 * time.Minute})
	s.CreateClaim("standalone")
	s.RunUntilIdle()
	s.CreatePendingPod("waiting", environment.WithGPUs(1))
	s.WaitForReadyClaims(1)

	assert.Len(t, s.EC2.Instances(), 1)
	assert.Contains(t, s.WaitForPodEvent("waiting", "Nominated").Message, "standalone")
}

func TestPodThatNeverBindsCausesTwoLaunches(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	s.CreatePendingPod("stuck", environment.WithGPUs(1))
	s.WaitForPodEvent("stuck", "PodNotBinding")
	s.AdvanceClock(20 * time.Minute)

	assert.Len(t, s.EC2.Instances(), 2)
	assert.Empty(t, s.ListLiveInstances())
}

func TestInvalidVolumeNameBlocksOnlyItsPod(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	s.ApplyManifest(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: default},
		spec: {volumeName: "aws://us-east-1a/vol-1", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	s.CreatePendingPod("broken", environment.WithGPUs(1), func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}
	})
	s.CreatePendingPod("plain", environment.WithGPUs(1))

	s.WaitForPodEvent("broken", "VolumeNotUsable")
	assert.Len(t, s.ListLiveInstances(), 1)
}

func TestNodeThatRegistersTooSmallWastesOneLaunch(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{Template: withFamily("g5"), Limits: map[string]string{"nodes": "1"}})
	tooSmall := kubelet.Behaviour{DeviceDelay: 3 * time.Minute, Allocatable: map[corev1.ResourceName]int64{"cpu": 2}}
	s.Nodes.SetDefaultBehaviour(tooSmall)
	s.CreatePendingPod("pod", environment.WithGPUs(1), environment.WithPodResource("cpu", "3"))
	s.WaitUntil("a Node registers", func() bool { return len(s.ListClaims()) == 1 && s.ListClaims()[0].IsConditionTrue("Registered") })
	s.Nodes.SetBehaviour(s.ListClaims()[0].InstanceID(), tooSmall)
	s.Nodes.SetDefaultBehaviour(kubelet.Behaviour{})
	s.WaitForReadyClaims(1)

	assert.Equal(t, map[string]int{"g5.2xlarge": 1}, s.CountLiveInstancesByType())
	assert.Len(t, s.EC2.Instances(), 2)
}

func TestBatchOfPodsLaunchesWithoutTheSchedule(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{ScheduleInterval: -1, NoNodes: true})
	s.ApplyDynamicPool(environment.DynamicPool{})
	for i := range 12 {
		s.CreatePendingPod(fmt.Sprint("pod-", i), environment.WithGPUs(1))
	}
	s.RunUntilIdle()

	assert.Len(t, s.ListLiveInstances(), 12)
	assert.Equal(t, 1, s.CountFleetCalls())
}

func TestWebhookSkipsAPodWithALimitOfZeroGPUs(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{Parameters: map[string]string{"AuditForwarding": "false", "AdmissionWebhook": "true"}})
	invocationCount := s.CountInvocations(environment.AdmitFunction)
	for gpuCount := range 2 {
		s.CreatePendingPod(fmt.Sprint("gpus-", gpuCount), environment.WithGPUs(gpuCount))
		assert.Equal(t, invocationCount+gpuCount, s.CountInvocations(environment.AdmitFunction))
	}
}
