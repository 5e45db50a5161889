package planner_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

func TestOnlyUnschedulablePodsCauseALaunch(t *testing.T) {
	for name, test := range map[string]struct {
		option snapshots.PodOption
		// keptClaims are those of "launched" and "unlaunched" that two such pods are assigned to.
		keptClaims []string
		message    string
	}{
		"not tried yet": {func(pod *corev1.Pod) { pod.Status.Conditions = nil }, []string{"launched", "unlaunched"},
			"has not marked the pod"},
		"preempting": {func(pod *corev1.Pod) { pod.Status.NominatedNodeName = "n" }, []string{"launched", "unlaunched"},
			`nominated Node "n"`},
		"consuming a ProvisioningRequest": {func(pod *corev1.Pod) {
			pod.Annotations = map[string]string{"autoscaling.x-k8s.io/consume-provisioning-request": "r"}
		}, []string{"launched"}, "its ProvisioningRequest"},
		"gated":   {func(pod *corev1.Pod) { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "kueue"}} }, nil, `gate "kueue"`},
		"deleted": {func(pod *corev1.Pod) { pod.DeletionTimestamp = &pod.CreationTimestamp }, nil, "being deleted"},
		"of a DaemonSet": {func(pod *corev1.Pod) {
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Name: "agent", Controller: new(true)}}
		}, nil, `DaemonSet "agent"`},
	} {
		t.Run(name, func(t *testing.T) {
			result := runPlan(t, snapshots.New(snapshots.WithPods("pod", 3, test.option),
				withHost("launched", "g5.xlarge", withReadyNode), withHost("unlaunched", "g5.xlarge")), nil)
			assert.Empty(t, result.NewClaims)
			assert.ElementsMatch(t, test.keptClaims, result.FittingClaims.UnsortedList())
			assert.Equal(t, 3-len(test.keptClaims), countOutcomes(result)[wellknown.ReasonAwaitingScheduler])
			assert.Contains(t, findPod(t, result, "pod-2").Message, test.message)
		})
	}
}

func TestRejectedPodLaunchesNothingButItsReplacementDoes(t *testing.T) {
	snapshot := snapshots.New(snapshots.WithPods("old", 1),
		snapshots.WithPods("new", 1, func(pod *corev1.Pod) { pod.CreationTimestamp.Time = builders.Now }))
	launchedAt := builders.Now.Add(-time.Minute)
	snapshot.Rejections = map[string]v1alpha1.Rejection{runPlan(t, snapshot,
		nil).Pods[0].Shape: {Times: []time.Time{launchedAt, launchedAt}}}

	result := runPlan(t, snapshot, nil)
	assert.Len(t, result.NewClaims, 1)
	assert.Equal(t, wellknown.ReasonPodNotBinding, findPod(t, result, "old-0").Reason)
	assert.Contains(t, findPod(t, result, "old-0").Message, "delete the pod, or change the NodePool or GPUNodeClass")
}

func TestClaimRequestsEFAOnlyIfAPodDoes(t *testing.T) {
	result := runPlan(t, snapshots.New(
		snapshots.WithPods("efa", 1, snapshots.WithGPUs(8), snapshots.WithRequest(wellknown.EFA, "32")),
		snapshots.WithPods("plain", 1, snapshots.WithGPUs(8), snapshots.WithNodeSelector(gpuName, "h100"))), nil)
	assert.Equal(t, map[string]int{"p5.48xlarge": 2}, countClaims(result))
	assert.Equal(t, core.ResourceList{wellknown.EFA: "32"}, findPod(t, result, "efa-0").NewClaim.Requests)
	assert.Empty(t, findPod(t, result, "plain-0").NewClaim.Requests)
}

func TestReplicasShareAShapeThatOtherPodsDoNotChange(t *testing.T) {
	withIdentity := func(pod *corev1.Pod) {
		pod.Labels = map[string]string{"statefulset.kubernetes.io/pod-name": pod.Name}
		pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "ID", Value: pod.Name}}
		pod.Spec.Volumes = []corev1.Volume{{Name: "token-" + pod.Name,
			VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{}}}}
	}
	alone := runPlan(t, snapshots.New(snapshots.WithPods("pod", 2, withIdentity)), nil)
	mixed := runPlan(t, snapshots.New(snapshots.WithPods("pod", 1), snapshots.WithPods("urgent", 1, snapshots.WithPriority(1))), nil)
	assert.Equal(t, alone.Pods[0].Shape, alone.Pods[1].Shape)
	assert.Equal(t, alone.Pods[0].Shape, findPod(t, mixed, "pod-0").Shape)
	assert.NotEqual(t, alone.Pods[0].Shape, findPod(t, mixed, "urgent-0").Shape)
}
