package gangs

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
)

func TestMembersThatCountTowardsTheSize(t *testing.T) {
	const counted, notCounted = "gang pods=2 missing=1×train-1", "gang pods=2 missing=2×train-1"
	for name, test := range map[string]struct {
		change   func(oldest, other *corev1.Pod)
		expected string
	}{
		"bound":       {func(pod, _ *corev1.Pod) { bindPod(pod) }, counted},
		"CPU-only":    {func(pod, _ *corev1.Pod) { removeGPU(pod) }, counted},
		"gated":       {func(pod, _ *corev1.Pod) { gatePod(pod) }, "gang pods=3 missing=1×train-1"},
		"failed":      {func(pod, _ *corev1.Pod) { pod.Status.Phase = corev1.PodFailed }, notCounted},
		"terminating": {func(pod, _ *corev1.Pod) { deletePod(pod) }, notCounted},
		"opted out":   {func(pod, _ *corev1.Pod) { pod.Annotations["gpuclaim.dev/gang-size"] = "1" }, notCounted},

		"succeeded after a live member was created": {func(pod, _ *corev1.Pod) { finishPod(pod, time.Minute) }, counted},
		"succeeded in an earlier run":               {func(pod, _ *corev1.Pod) { finishPod(pod, time.Second) }, notCounted},
		"succeeded in an earlier run of another size": {func(pod, _ *corev1.Pod) {
			finishPod(pod, 0)
			pod.Annotations["gpuclaim.dev/gang-size"] = "8"
		}, notCounted},
		"succeeded with the controller of a live member": {func(pod, other *corev1.Pod) {
			finishPod(pod, 0)
			setJob(pod, "job")
			setJob(other, "job")
		}, counted},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			pods := f.declareGang(workloads.Label, "train", 4, 3)
			test.change(pods[0], pods[1])
			f.requireGangs(test.expected)
		})
	}
}

func TestSucceededMemberOfAUniqueKeyAlwaysCounts(t *testing.T) {
	f := newFixture(t)
	pods := f.declareGang(workloads.JobSet, "train", 2, 2)
	finishPod(pods[0], 0)
	pods[0].OwnerReferences = nil
	f.requireGangs("jobset pods=1")
}

func TestNewestUnboundMembersAreSurplus(t *testing.T) {
	f := newFixture(t)
	pods := f.declareGang(workloads.Volcano, "train", 6, 6)
	f.putObject("scheduling.volcano.sh/podgroups", "{metadata: {name: train}, spec: {minMember: 4}}")
	pods[0].CreationTimestamp.Time = startTime.Add(time.Hour)
	bindPod(pods[4])
	removeGPU(pods[5])
	gang := f.requireGangs("volcano pods=2 surplus=2").Gangs[0]
	assert.Equal(t, []string{"train-3", "train-0"}, listNames(gang.Surplus))

	bindPod(pods[1])
	bindPod(pods[2])
	bindPod(pods[3])
	f.requireGangs("volcano pods=0 surplus=1")
}

func TestSuccessorsOfSucceededMembersAreNoSurplus(t *testing.T) {
	f := newFixture(t)
	pods := f.declareGang(workloads.Volcano, "train", 4, 4)
	f.putObject("scheduling.volcano.sh/podgroups", "{metadata: {name: train}, spec: {minMember: 2}}")
	finishPod(pods[0], time.Hour)
	finishPod(pods[1], time.Hour)
	f.requireGangs("volcano pods=2")
}

func TestGangOfGatedPodsIsNotRead(t *testing.T) {
	f := newFixture(t)
	for _, pod := range f.declareGang(workloads.KueuePodGroup, "train", 3, 2) {
		gatePod(pod)
	}
	f.requireGangs()
	assert.Empty(t, f.podSelectors)
}

func TestBoundPodFindsItsGangOnlyWhileAMemberIsPending(t *testing.T) {
	f := newFixture(t)
	pods := f.declareGang(workloads.Label, "train", 2, 2)
	bindPod(pods[0])
	bindPod(pods[1])
	output := f.findGangs(pods[0])
	assert.Empty(t, output.Gangs)
	assert.Empty(t, output.UnboundPods)

	deletePod(pods[1])
	assert.Equal(t, []string{"gang pods=0 missing=1×train-0"}, summarizeGangs(f.findGangs(pods[0])))
}

func TestLaterListReplacesTheUnboundMembers(t *testing.T) {
	f := newFixture(t)
	pods := f.declareGang(workloads.Label, "train", 3, 3)
	f.Pods = []*corev1.Pod{pods[0].DeepCopy(), pods[1].DeepCopy(), pods[2].DeepCopy(), pods[2].DeepCopy()}
	f.Pods[2].Name = "deleted"
	clear(f.Pods[3].Labels)
	clear(f.Pods[3].Annotations)
	bindPod(pods[0])

	output := Find(f, &f.Input)
	assert.Equal(t, []string{"gang pods=2"}, summarizeGangs(output))
	assert.Equal(t, pods[1:], output.UnboundPods)
}

func TestBoundMembersGiveTheNodesAndTheStartingState(t *testing.T) {
	f := newFixture(t)
	pods := f.declareGang(workloads.Label, "train", 5, 5)
	for _, pod := range pods[:4] {
		bindPod(pod)
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	removeGPU(pods[0])
	deletePod(pods[1])
	for _, name := range []string{"node-train-0", "node-train-1", "node-train-3"} {
		f.putObject("nodes", "metadata: {name: %s}", name)
	}
	gang := f.findOneGang()
	require.Len(t, gang.BoundNodes, 1, "node-train-2 does not exist")
	assert.Equal(t, "node-train-3", gang.BoundNodes[0].Name)
	assert.False(t, gang.HasStartingMember)

	f.Nodes = map[string]*core.Node{"node-train-0": {}, "node-train-2": {Name: "node-train-2"}}
	f.failures.Insert("nodes")
	pods[0].Status.Conditions = nil
	gang = f.findOneGang()
	assert.NoError(t, gang.Err)
	assert.Equal(t, []*core.Node{f.Nodes["node-train-2"]}, gang.BoundNodes)
	assert.True(t, gang.HasStartingMember)
}
