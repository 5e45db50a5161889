package plugin_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/cmd"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

func (f *fixture) explainPod(name string) cmd.PodExplanation {
	f.t.Helper()
	return parseJSONOutput[cmd.PodExplanation](f.t, f.requireSuccess("explain", "pod/"+name, "-o", "json"))
}

func TestStatusAndExplainShowWhatPendingPodsWaitFor(t *testing.T) {
	f := startFixture(t, environment.Options{})
	f.ApplyDynamicPool(environment.DynamicPool{
		Name: "gpus", Limits: map[string]string{"nvidia.com/gpu": "1"},
		Template: []environment.ClaimOption{environment.WithInstanceTypes("g6.xlarge")},
	})
	f.ApplyDynamicPool(environment.DynamicPool{
		Name: "research", Template: []environment.ClaimOption{environment.WithTaint("team", "research", corev1.TaintEffectNoSchedule)},
	})
	f.EC2.SetCapacity(ec2.Pool{}, 0)
	f.CreatePendingPod("first", environment.WithGPUs(1))
	f.WaitForPodEvent("first", "InsufficientCapacity")
	assert.Equal(t, "InsufficientCapacity", f.explainPod("first").Reason)
	f.EC2.SetCapacity(ec2.Pool{}, 10)
	claim := f.WaitForReadyClaims(1)[0]

	for i := range 3 {
		f.CreatePendingPod(fmt.Sprint("large-", i), environment.WithGPUs(2))
	}
	f.CreatePendingPod("cpu")
	f.CreatePod(environment.NewPod("gated", environment.WithGPUs(1), func(pod *corev1.Pod) {
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/quota"}}
	}))
	f.requireReadOnly(func() {
		text := f.requireSuccess("status").stdout
		assert.Regexp(t, `(?m)^gpus +1 +cpu=4,memory=\d+Mi,nvidia.com/gpu=1 +nvidia.com/gpu=1 `, text)
		assert.Regexp(t, `(?m)^default +first +1 +`+claim.Name+` +Nominated: `, text)
		assert.Regexp(t, `(?m)^default +large-0 \(\+2\) +3 +- +NoMatchingNodePool: `, text)
		assert.Regexp(t, `(?m)^default +gated +1 +- +SchedulingGated: .*example.com/quota`, text)
		assert.Len(t, parseJSONOutput[cmd.Status](t, f.requireSuccess("status", "-o", "json")).PendingPods, 3)

		text = f.requireSuccess("explain", "po", "large-0").stdout
		assert.Regexp(t, `Outcome: +NoMatchingNodePool: .*gpus.*nvidia.com/gpu.*research.*team`, text)
		first := f.explainPod("first")
		assert.Equal(t, []string{"Pending", claim.Name, "g6.xlarge"}, []string{first.State, first.Claim, first.InstanceType})
		assert.Equal(t, "NoAccelerator", f.explainPod("cpu").Reason)
		assert.Equal(t, "Gated", f.explainPod("gated").State)
	})

	assert.Contains(t, f.requireExitCode(cmd.ExitCheckFailed, "explain", "first").stderr, "pass pod/first")
	assert.Contains(t, f.requireExitCode(cmd.ExitCheckFailed, "explain", "pod/first", "-n", "other").stderr, "in namespace other")
	config, err := clientcmd.LoadFromFile(f.Cluster.Kubeconfig)
	require.NoError(t, err)
	config.Contexts[config.CurrentContext].Namespace = "team"
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*config, path))
	assert.Contains(t, f.requireExitCode(cmd.ExitCheckFailed, "explain", "pod/first", "--kubeconfig", path).stderr, "in namespace team")
	f.requireSuccess("explain", "pod/first", "--kubeconfig", path, "-n", "default")
}

func TestExplainSaysWhenAnEmptyNodeIsRemoved(t *testing.T) {
	f := startFixture(t, environment.Options{})
	f.ApplyDynamicPool(environment.DynamicPool{ConsolidateAfter: "1h"})
	f.CreatePendingPod("train", environment.WithGPUs(1), func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever })
	claim := f.WaitForReadyClaims(1)[0]
	f.BindPod("train", claim.Status.NodeName)
	f.WaitForRunningPod("train")
	bound := f.explainPod("train")
	assert.Equal(t, []string{"Bound", claim.Name}, []string{bound.State, bound.Claim})
	assert.NotContains(t, f.requireSuccess("explain", claim.Name).stdout, "Removal:")

	deployment := formatDeployment("next", 1, oneGPU, "")
	f.AdvanceClockBySweeps(6 * time.Minute)
	assert.Equal(t, &cmd.PodCounts{OnNewInstances: 1}, f.planManifest(cmd.ExitOK, deployment).Items[0].Pods)
	f.FinishPods("train")
	f.WaitUntil("the pod has finished", func() bool { return f.explainPod("train").State == "Finished" })
	f.RunProvision()
	assert.Equal(t, &cmd.PodCounts{OnClaims: 1}, f.planManifest(cmd.ExitOK, deployment).Items[0].Pods)

	f.requireReadOnly(func() {
		assert.Regexp(t, `Removal: +the node is empty, and is removed at \d{4}-`, f.requireSuccess("explain", claim.Name).stdout)
	})
	f.PatchClaim(claim.Name, `{"metadata":{"annotations":{"karpenter.sh/do-not-disrupt":"true"}}}`)
	assert.Regexp(t, `Removal: .* is kept because .*do-not-disrupt`, f.requireSuccess("explain", claim.Name).stdout)

	assert.Contains(t, f.requireSuccess("release", claim.Name).stdout, "launches a replacement only for pending pods")
	f.AdvanceClockBySweeps(2 * time.Minute)
	assert.Empty(t, f.ListClaims())
	assert.True(t, f.isInstanceLive(claim.InstanceID()))
}

func TestPlanUsesFreeRoomOnARunningNode(t *testing.T) {
	f := startFixture(t, environment.Options{})
	claim := f.CreateReadyClaim("shared", environment.WithInstanceTypes("g6.12xlarge"))
	f.RunPod("running", claim.Status.NodeName, environment.WithGPUs(1))
	f.AdvanceClockAndSweep(10 * time.Minute)
	counts := f.planManifest(cmd.ExitCheckFailed, formatDeployment("next", 4, oneGPU, "")).Items[0].Pods
	assert.Equal(t, 3, counts.OnClaims)
	require.Len(t, counts.Unserved, 1)
	assert.Equal(t, 1, counts.Unserved[0].Count)
}

func TestStatusNamesWhatAUserMayNotRead(t *testing.T) {
	f := startFixture(t, environment.Options{})
	f.ApplyDynamicPool(environment.DynamicPool{})
	f.CreatePendingPod("large", environment.WithGPUs(64))
	f.RunUntilIdle()
	orphan := f.SeedNode(ec2.Instance{Tags: f.BuildOwnershipTags()})
	f.AllowViolations(environment.OrphanedInstances, environment.Denials)
	runAsViewer := func(name, coreResources string) string {
		f.ApplyManifest(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s}, rules: [
			{apiGroups: [karpenter.sh, gpuclaim.dev], resources: ["*"], verbs: [get, list]},
			{apiGroups: [""], resources: [%s], verbs: [get, list]}]}`, name, coreResources)
		f.RunKubectl("create", "clusterrolebinding", name, "--clusterrole", name, "--user", name)
		return f.requireSuccess("status", "--as", name).stdout
	}

	text := runAsViewer("no-pods", "nodes, configmaps")
	assert.Regexp(t, `ORPHAN +`+orphan.ID+`.* -\n`, text)
	assert.Regexp(t, `(?m)^workers +0 `, text)
	assert.Regexp(t, `Not shown: the sweep's action .*\n\nNot shown: pending pods: .*forbidden`, text)

	text = runAsViewer("no-daemonsets", "nodes, configmaps, pods")
	assert.Regexp(t, `(?m)^default +large +1 +- +-\n\nNot shown: what is launched for the pending pods: .*daemonsets`, text)
}
