package gangs_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// kubernetes-sigs/karpenter#3138
func TestGangOfFourWaitsUntilOneZoneHasFour(t *testing.T) {
	for _, source := range workloads.Sources {
		if source.Name == workloads.KubernetesPodGroup.Name {
			continue // This API server drops spec.schedulingGroup, so only test/faultinjection has that source.
		}
		t.Run(source.Name, func(t *testing.T) {
			s := startWithPool(t, environment.DynamicPool{})
			s.InstallSourceCRD(source)
			s.EC2.SetCapacity(ec2.Pool{}, 3)
			pods := createGang(s, source, "train", 4)
			assert.Contains(t, s.WaitForPodEvent(pods[3].Name, "InsufficientCapacity").Message, "all its nodes or none")
			s.AdvanceClock(20 * time.Second)
			require.Empty(t, s.EC2.Instances())

			s.EC2.SetCapacity(ec2.Pool{Zone: ec2.ZoneB}, 4)
			s.AdvanceClock(time.Minute)
			bindPods(s, pods, s.WaitForReadyClaims(4))
			s.RunProvision()
			assert.Equal(t, map[string]int{ec2.ZoneB: 4}, s.CountLiveInstancesByZone())
			assert.Len(t, s.EC2.Instances(), 4)
		})
	}
}

func TestJobWithTheLabelRunsUnderTheRealScheduler(t *testing.T) {
	s := suite.StartWithRealClock(t, environment.Options{RealControllers: true, ScheduleInterval: -1})
	s.ApplyDynamicPool(environment.DynamicPool{})
	s.CreateJob("train", 6, oneGPU, environment.WithPodAnnotation("gpuclaim.dev/gang-size", " 6 "), func(pod *corev1.Pod) {
		pod.Labels["gpuclaim.dev/gang"] = "train"
	})
	s.WaitForRunningPods("train", 6)
	assert.Equal(t, 1, s.CountFleetCalls())
	assert.Equal(t, []int{6}, slices.Collect(maps.Values(s.CountLiveInstancesByZone())))
}

func TestGangFallsBackAsAWhole(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{Weight: 100})
	s.ApplyDynamicPool(environment.DynamicPool{Name: "second", Template: []environment.ClaimOption{environment.WithInstanceTypes("g5.2xlarge")}})
	s.EC2.SetCapacity(ec2.Pool{Type: environment.DefaultType}, 2)
	createGang(s, workloads.Label, "train", 3)
	s.WaitForReadyClaims(3)
	waitForInstanceCount(s, 3)
	assert.Equal(t, map[string]int{"g5.2xlarge": 3}, s.CountLiveInstancesByType())

	s.CreatePendingPod("lone", oneGPU)
	s.WaitForReadyClaims(4)
	assert.Equal(t, 1, s.CountLiveInstancesByType()[environment.DefaultType], "one instance was never unavailable")
}

func TestGangWaitsForItsCapacityBlockAndGetsEFA(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{Template: []environment.ClaimOption{environment.WithInstanceTypes(environment.CapacityBlockType)}})
	block := s.AddCapacityBlock(2, 4*time.Minute)
	s.SelectReservations(block)
	pods := createGang(s, workloads.Label, "train", 2, environment.WithPodResource("vpc.amazonaws.com/efa", "1"))
	s.RunUntilIdle()
	assert.Contains(t, s.JoinEventMessages(pods[0].Name, "NoMatchingNodePool"), block)
	require.Empty(t, s.ListClaims())

	s.AdvanceClock(6 * time.Minute)
	claims := s.WaitForReadyClaims(2)
	assert.Equal(t, map[string]int{block: 2}, s.CountLiveInstancesByReservation())
	efaCount := s.GetNode(claims[0].Status.NodeName).Status.Allocatable["vpc.amazonaws.com/efa"]
	assert.Equal(t, "1", efaCount.String())
}

func TestHigherPriorityGetsTheCapacityThatTwoGangsWaitFor(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	s.ApplyManifest(`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 100}`)
	s.EC2.SetCapacity(ec2.Pool{}, 0)
	older := createGang(s, workloads.Label, "older", 2)
	s.WaitForPodEvent(older[0].Name, "InsufficientCapacity")
	urgent := createGang(s, workloads.Label, "urgent", 2, func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "urgent" })
	s.WaitForPodEvent(older[0].Name, "GangQueued")

	s.EC2.SetCapacity(ec2.Pool{Zone: ec2.ZoneA}, 2)
	s.AdvanceClock(time.Minute)
	claims := s.WaitForReadyClaims(2)
	assert.Contains(t, claims[0].Labels[podGangLabel], "urgent")

	bindPods(s, urgent, claims)
	deletePods(s, urgent)
	s.AdvanceClock(30 * time.Second)
	assert.Contains(t, s.GetClaim(claims[0].Name).Labels[podGangLabel], "older", "the scarce nodes pass to the next gang")
	assert.Len(t, s.EC2.Instances(), 2)
	waitForInstanceCount(s, 2)
}

func TestInvalidOrDeletedGangLaunchesNothing(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	inconsistent := s.CreateWorkload(workloads.Label, "inconsistent", 2, oneGPU)
	inconsistent.Pods[1].Annotations["gpuclaim.dev/gang-size"] = "3"
	unreadable := s.CreateWorkload(workloads.Label, "unreadable", 2, oneGPU)
	unreadable.Pods[0].Annotations["gpuclaim.dev/gang-size"] = "two"
	s.InstallSourceCRD(workloads.JobSet)
	deleted := s.CreateWorkload(workloads.JobSet, "deleted", 2, oneGPU)
	s.RunKubectl("patch", "jobsets.jobset.x-k8s.io", "deleted", "--type=merge", "-p", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	s.RunKubectl("delete", "jobsets.jobset.x-k8s.io", "deleted", "--wait=false")
	for _, workload := range []workloads.Workload{inconsistent, unreadable, deleted} {
		s.CreatePendingPods(workload)
	}
	s.CreatePendingPod("lone", oneGPU)

	assert.Contains(t, s.WaitForPodEvent(inconsistent.Pods[0].Name, "InvalidGang").Message, `"3"`)
	assert.Contains(t, s.WaitForPodEvent(unreadable.Pods[1].Name, "InvalidGang").Message, `"two"`)
	s.WaitForPodEvent(deleted.Pods[0].Name, "WorkloadDeleted")
	s.WaitForReadyClaims(1)
	assert.Len(t, s.EC2.Instances(), 1, "only the lone pod has a node")
}
