package nodepool_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

const doNotDisruptAnnotation = "karpenter.sh/do-not-disrupt"

func limitResource(name corev1.ResourceName, quantity string) environment.PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{name: resource.MustParse(quantity)}
	}
}

func useResourceClaim(pod *corev1.Pod) {
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("gpu")}}
	pod.Spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: "gpu"}}
}

// memberSetup changes the state of one member of a pool.
type memberSetup func(t *testing.T, s *environment.Scenario, member environment.Object)

func runPods(prefix string, count int, options ...environment.PodOption) memberSetup {
	return func(_ *testing.T, s *environment.Scenario, member environment.Object) {
		for index := range count {
			s.RunPod(fmt.Sprintf("%s-%s-%d", member.Name, prefix, index), member.Status.NodeName, options...)
		}
	}
}

func patchNode(patch string) memberSetup {
	return func(_ *testing.T, s *environment.Scenario, member environment.Object) {
		s.PatchNode(member.Status.NodeName, patch)
	}
}

func annotateNode(key, value string) memberSetup {
	return patchNode(fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, key, value))
}

func annotateClaim(key, value string) memberSetup {
	return func(_ *testing.T, s *environment.Scenario, member environment.Object) {
		s.PatchClaim(member.Name, fmt.Sprintf(`{metadata: {annotations: {%q: %q}}}`, key, value))
	}
}

func makeNodeNotReady(_ *testing.T, s *environment.Scenario, member environment.Object) {
	s.Nodes.SetBehaviour(member.InstanceID(), kubelet.Behaviour{NotReady: true})
	s.RunUntilIdle()
}

func runGPUPodToCompletion(t *testing.T, s *environment.Scenario, member environment.Object) {
	s.RunPod("completed", member.Status.NodeName, limitResource("nvidia.com/gpu", "1"), environment.WithDoNotDisrupt())
	pod := s.GetPod("completed")
	pod.Status.Phase = corev1.PodSucceeded
	_, err := s.Cluster.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
	require.NoError(t, err)
}

// In each case a criterion of lower priority favours the deleted member, or the kept member differs in one criterion only.
func TestPoolScalesDownTheMemberWithTheLowestDisruptionCost(t *testing.T) {
	type setups = []memberSetup
	oneGPU := limitResource("nvidia.com/gpu", "1")
	gpuPod := runPods("gpu", 1, oneGPU)
	oneCPUPod := runPods("cpu", 1)
	twoCPUPods := runPods("cpu", 2)
	cordon := patchNode(`{"spec": {"unschedulable": true}}`)
	for name, test := range map[string]struct{ kept, deleted setups }{
		"a GPU pod outranks CPU pods":           {setups{gpuPod}, setups{twoCPUPods}},
		"a MIG pod outranks CPU pods":           {setups{runPods("mig", 1, limitResource("nvidia.com/mig-1g.10gb", "1"))}, setups{twoCPUPods}},
		"a DRA pod outranks CPU pods":           {setups{runPods("dra", 1, useResourceClaim)}, setups{twoCPUPods}},
		"more GPUs outrank more GPU pods":       {setups{runPods("gpu", 1, limitResource("nvidia.com/gpu", "4"))}, setups{runPods("gpu", 2, oneGPU)}},
		"a completed pod does not count":        {setups{oneCPUPod}, setups{runGPUPodToCompletion}},
		"do-not-disrupt on a pod outranks GPUs": {setups{runPods("head", 1, environment.WithDoNotDisrupt())}, setups{gpuPod, oneCPUPod}},
		"do-not-disrupt on the Node":            {setups{annotateNode(doNotDisruptAnnotation, "true")}, setups{gpuPod}},
		"do-not-disrupt on the claim":           {setups{annotateClaim(doNotDisruptAnnotation, "true")}, setups{gpuPod}},
		"do-not-disrupt false on a pod":         {setups{twoCPUPods}, setups{runPods("head", 1, environment.WithPodAnnotation(doNotDisruptAnnotation, "false"))}},
		"do-not-disrupt false on Node or claim": {setups{oneCPUPod}, setups{annotateNode(doNotDisruptAnnotation, "false"), annotateClaim(doNotDisruptAnnotation, "false")}},
		"a GPU pod outranks the Node's state":   {setups{gpuPod, cordon}, setups{twoCPUPods}},
		"healthy outranks cordoned":             {setups{oneCPUPod}, setups{twoCPUPods, cordon}},
		"cordoned outranks not Ready":           {setups{oneCPUPod, cordon}, setups{twoCPUPods, makeNodeNotReady}},
	} {
		t.Run(name, func(t *testing.T) {
			s := startScenario(t)
			s.ApplyPool(2, environment.WithInstanceTypes("g5.12xlarge"))
			members := s.WaitForPoolSize(2)
			for index, memberSetups := range []setups{test.kept, test.deleted} {
				for _, setUp := range memberSetups {
					setUp(t, s, members[index])
				}
			}
			s.ApplyPool(1, environment.WithInstanceTypes("g5.12xlarge"))
			s.RunUntilIdle()

			s.AssertNotDisrupted(members[0])
			deleted := s.GetClaim(members[1].Name)
			assert.True(t, !deleted.Exists() || deleted.DeletionTimestamp != nil, "expected a deletion: %s", deleted)
		})
	}
}

func TestScaleDownListsPodsOnce(t *testing.T) {
	s := startScenario(t)
	s.ApplyPool(8)
	s.WaitForPoolSize(8)
	firstCallIndex := len(s.KubeCalls())
	s.ApplyPool(7)
	s.WaitForPoolSize(7)

	listCount := 0
	for _, call := range s.KubeCalls()[firstCallIndex:] {
		if call.Method == http.MethodDelete && strings.Contains(call.Path, "/nodeclaims/") {
			break // Later lists belong to the drain.
		}
		if call.Function == environment.ReconcileFunction && call.Method == http.MethodGet && strings.HasSuffix(call.Path, "/pods") {
			listCount++
		}
	}
	assert.Equal(t, 1, listCount)
}

func TestPoolDoesNotScaleDownAMemberWithDeletionProtection(t *testing.T) {
	const protectionKey = "gpuclaim.dev/deletion-protection"
	s := startScenario(t)
	s.ApplyPool(2)
	members := s.WaitForPoolSize(2)
	protected, busy := members[0], members[1]
	annotateClaim(protectionKey, "true")(t, s, protected)
	runPods("gpu", 1, limitResource("nvidia.com/gpu", "1"))(t, s, busy)

	for _, replicas := range []int{1, 0} {
		s.ApplyPool(replicas)
		s.AdvanceClock(2 * time.Minute)
		s.AssertNotDisrupted(protected)
		require.Len(t, s.ListClaims(), 1)
	}

	annotateClaim(protectionKey, "false")(t, s, protected)
	s.WaitUntilWithTimeout(2*time.Minute, "the member is deleted", func() bool { return len(s.ListClaims()) == 0 })
}

func TestPoolScalesDownInDisruptionCostOrder(t *testing.T) {
	s := startScenario(t)
	s.EC2.SetCapacity(ec2.Pool{}, 0)
	s.EC2.SetCapacity(ec2.Pool{Zone: ec2.ZoneA}, 4)
	s.ApplyPool(5)
	ready := s.WaitForReadyClaims(4)
	s.EC2.SetCapacity(ec2.Pool{}, 0)
	busy, empty, protected, onePodMember := ready[0], ready[1], ready[2], ready[3]
	s.RunPod("busy-1", busy.Status.NodeName)
	s.RunPod("busy-2", busy.Status.NodeName)
	s.RunPod("agent-1", empty.Status.NodeName, environment.WithDaemonSetOwner())
	s.RunPod("agent-2", empty.Status.NodeName, environment.WithDaemonSetOwner())
	s.RunPod("head", protected.Status.NodeName, environment.WithDoNotDisrupt())
	s.RunPod("single", onePodMember.Status.NodeName)

	// The unlaunched claim is deleted first. Each iteration then deletes the last of the remaining members.
	namesByDescendingCost := []string{protected.Name, busy.Name, onePodMember.Name, empty.Name}
	for replicas := len(namesByDescendingCost); replicas > 0; replicas-- {
		s.ApplyPool(replicas)
		var actualNames []string
		for _, claim := range s.WaitForPoolSize(replicas) {
			actualNames = append(actualNames, claim.Name)
		}
		assert.ElementsMatch(t, namesByDescendingCost[:replicas], actualNames)
	}
}
