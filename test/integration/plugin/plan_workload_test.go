package plugin_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/cmd"
	"github.com/gpuclaim/gpuclaim/test/environment"
)

// formatDeployment returns a Deployment whose one container has the given limits. podFields end with a comma.
func formatDeployment(name string, replicas int, limits, podFields string) string {
	return fmt.Sprintf(`---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {replicas: %d, selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {%[4]s containers: [{name: main, image: none, resources: {limits: {%[3]s}}}]}}}}
`, name, replicas, limits, podFields)
}

const oneGPU = "nvidia.com/gpu: 1"

func (f *fixture) formatG6Pool(specFields string, options ...environment.ClaimOption) string {
	options = append(options, environment.WithInstanceTypes("g6.xlarge", "g6.2xlarge", "g6.4xlarge", "g6.12xlarge"))
	return f.formatPool("gpus", specFields, options...)
}

func (f *fixture) planManifest(expectedCode int, manifest string, flags ...string) cmd.Plan {
	f.t.Helper()
	result := f.runWithStdin(manifest, append([]string{"plan", "-f", "-", "-o", "json"}, flags...)...)
	require.Equal(f.t, expectedCode, result.exitCode, result)
	return parseJSONOutput[cmd.Plan](f.t, result)
}

func countPlannedTypes(plan cmd.Plan) map[string]int {
	counts := map[string]int{}
	for _, group := range plan.Fleet.Instances {
		counts[group.Type] += group.Count
	}
	return counts
}

func TestPlanOfWorkloadsAgreesWithWhatIsLaunched(t *testing.T) {
	f := startRealClockFixture(t, environment.Options{RealControllers: true})
	// The LimitRange's 20Gi do not fit a g6.xlarge.
	f.ApplyManifest(`{apiVersion: v1, kind: LimitRange, metadata: {name: defaults, namespace: default},
		spec: {limits: [{type: Container, defaultRequest: {memory: 20Gi}}]}}`)
	// The selector and the taint leave the scheduler no other placement, which would need more nodes.
	const oneGPUNode = `nodeSelector: {karpenter.k8s.aws/instance-gpu-count: "1"},`
	workloads := formatDeployment("small", 2, oneGPU, oneGPUNode) + `---
{apiVersion: batch/v1, kind: Job, metadata: {name: train}, spec: {parallelism: 5, completions: 1,
  template: {metadata: {labels: {app: train}},
  spec: {restartPolicy: Never, containers: [{name: main, image: none, resources: {limits: {nvidia.com/gpu: 3}}}]}}}}
` + formatDeployment("web", 3, "cpu: 1", "") + "---\n{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}\n"
	pool := f.formatG6Pool("weight: 1", environment.WithTaint("nvidia.com/gpu", "present", corev1.TaintEffectNoSchedule))

	plan := f.planManifest(cmd.ExitOK, workloads+pool)
	assert.Empty(t, f.RunKubectl("get", "deployments,jobs,pods,nodepools,nodeclaims", "-o", "name"))
	assert.Equal(t, map[string]int{"g6.12xlarge": 1, "g6.2xlarge": 2}, countPlannedTypes(plan))
	assert.InDelta(t, 4.6016+2*0.9776, plan.Fleet.CostPerHour, 1e-9)

	_, err := f.TryKubectl(workloads, "apply", "-f", "-")
	require.NoError(t, err)
	f.WaitUntil("every pod is unschedulable", func() bool {
		pods := append(f.ListPods("small"), f.ListPods("train")...)
		return len(slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return len(pod.Status.Conditions) == 0 })) == 3
	})
	assert.Equal(t, plan.Fleet, f.planManifest(cmd.ExitOK, workloads+pool).Fleet, "pending pods must not count twice")
	assert.Equal(t, plan.Fleet, f.planManifest(cmd.ExitOK, pool).Fleet, "the pool alone serves the pending pods")

	_, err = f.TryKubectl(pool, "apply", "-f", "-")
	require.NoError(t, err)
	f.WaitForRunningPods("train", 1)
	f.WaitForRunningPods("small", 2)
	launched := map[string]int{}
	for _, instance := range f.EC2.Instances() {
		launched[instance.Type]++
	}
	assert.Equal(t, countPlannedTypes(plan), launched)

	again := f.planManifest(cmd.ExitOK, workloads)
	assert.Empty(t, again.Fleet.Instances)
	assert.Equal(t, &cmd.PodCounts{Bound: 2}, again.Items[0].Pods)
	scaled := f.planManifest(cmd.ExitOK, formatDeployment("small", 3, oneGPU, oneGPUNode))
	assert.Equal(t, &cmd.PodCounts{Bound: 2, OnNewInstances: 1}, scaled.Items[0].Pods)
}

func TestPlanReportsEachWorkloadsOutcome(t *testing.T) {
	f := startFixture(t, environment.Options{DRA: true})
	f.applyWithKubectl(f.formatG6Pool(`limits: {nvidia.com/gpu: "4"}`) + `---
{apiVersion: storage.k8s.io/v1, kind: StorageClass,
  metadata: {name: ebs, annotations: {storageclass.kubernetes.io/is-default-class: "true"}},
  provisioner: ebs.csi.aws.com, volumeBindingMode: WaitForFirstConsumer}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: sandbox}, handler: sandbox, overhead: {podFixed: {cpu: 10}}}`)
	const statefulSet = `---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: a}, spec: {replicas: 2, selector: {matchLabels: {app: a}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {%s accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}],
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: none, resources: {limits: {nvidia.com/gpu: 1}},
  volumeMounts: [{name: data, mountPath: /data}]}]}}}}`
	const cronJob = `---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: a}, spec: {schedule: "0 * * * *", jobTemplate: {spec: {parallelism: 2, template:
  {spec: {restartPolicy: Never, containers: [{name: main, image: none, resources: {limits: {nvidia.com/gpu: 1}}}]}}}}}}`
	const namespace = "---\n{apiVersion: v1, kind: Namespace, metadata: {name: new}}\n"
	deployment := formatDeployment("a", 1, oneGPU, "")

	f.requireReadOnly(func() {
		for name, test := range map[string]struct {
			manifest string
			flags    []string
			exitCode int
			expected string
		}{
			"CronJob":              {manifest: cronJob, expected: `gpus +g6.xlarge +on-demand +2 +0.8048 +1.6096\nTotal: 1.61 USD per hour`},
			"default StorageClass": {manifest: fmt.Sprintf(statefulSet, ""), expected: `g6.xlarge +on-demand +2 `},
			"StorageClass in the file": {
				manifest: fmt.Sprintf(statefulSet, "storageClassName: efs,") +
					"\n---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: efs}, provisioner: efs.csi.aws.com}",
				expected: `g6.xlarge +on-demand +2 `,
			},
			"missing StorageClass": {
				fmt.Sprintf(statefulSet, "storageClassName: absent,"), nil, 1, `2 not served: VolumeNotUsable: .*absent`,
			},
			"ResourceClaimTemplate": {
				manifest: string(readFile(t, repositoryRoot, "infra/examples/dra-pod.yaml")), expected: `g6.xlarge +on-demand +1 `,
			},
			"overhead": {
				manifest: formatDeployment("a", 1, oneGPU, "runtimeClassName: sandbox,"), expected: `g6.4xlarge +on-demand +1 `,
			},
			"claim in the file": {
				manifest: deployment + f.formatClaim("gpu"), expected: `on other claims: 1,(?s).*would launch no instance`,
			},
			"no replicas": {manifest: formatDeployment("a", 0, oneGPU, ""), expected: `would run no pod`},
			"pool limit":  {deployment, []string{"--replicas=6"}, 1, `(?s)2 not served: LimitExceeded: .*g6.xlarge +on-demand +4 `},
			"pool in the file": {
				deployment + f.formatG6Pool(`limits: {nvidia.com/gpu: "6"}`), []string{"--replicas=6"}, 0, `on-demand +6 `,
			},
			"too large":         {formatDeployment("a", 1, "nvidia.com/gpu: 8", ""), nil, 1, `1 not served: NoMatchingNodePool: .*gpus`},
			"too many pods":     {formatDeployment("a", 1<<40, oneGPU, ""), nil, 1, `TooManyPods: it has 1099511627776 pods.* 10000 pods`},
			"unknown field":     {formatDeployment("a", 1, oneGPU, "nodeSelecter: {},"), nil, 1, `Invalid: .*unknown field .*nodeSelecter`},
			"missing priority":  {formatDeployment("a", 1, oneGPU, "priorityClassName: absent,"), nil, 1, `Invalid: .*no PriorityClass`},
			"missing namespace": {deployment, []string{"-n", "new"}, 1, `Invalid: namespaces "new" not found`},
			"namespace in the file": {
				namespace + formatDeployment("a", 1, oneGPU+", cpu: 6", ""), []string{"-n", "new"}, 0, `(?s)new/a: .*Warning: .*g6.2xlarge`,
			},
			"no accelerator": {formatDeployment("a", 1, "cpu: 1", ""), nil, 1, `NothingToPlan`},
		} {
			result := f.runWithStdin(test.manifest, append([]string{"plan", "-f", "-"}, test.flags...)...)
			assert.Equal(t, test.exitCode, result.exitCode, "%s: %s", name, result)
			assert.Regexp(t, test.expected, result.String(), name)
		}
	})
	assert.Empty(t, f.RunKubectl("get", "deployments,statefulsets,cronjobs,pods,resourceclaimtemplates", "-o", "name"))
}

func TestPlanOfADynamicPoolListsItsOfferings(t *testing.T) {
	f := startFixture(t, environment.Options{})
	f.requireReadOnly(func() {
		pool := filepath.Join(repositoryRoot, "infra/examples/dynamic-pool.yaml")
		deployment := filepath.Join(repositoryRoot, "infra/examples/deployment.yaml")
		assert.Contains(t, f.requireSuccess("plan", "-f", pool, "-f", deployment, "--replicas=2").stdout, "Total: 1.61 USD")
		text := f.requireSuccess("plan", "-f", pool).stdout
		assert.Regexp(t, `NodePool gpus is valid.*\n.*\n +g6.xlarge +1 l4 +on-demand +0.8048 +us-east-1a,us-east-1b,us-east-1c\n`, text)
	})
	items := f.runPlan(cmd.ExitCheckFailed, f.formatPool("type", "weight: 1", environment.WithInstanceTypes("p9.huge"))+
		f.formatPool("class", "weight: 1", environment.WithClass("absent"))+f.formatPool("gang", "weight: 1", environment.WithGang("a", 2)))
	assert.Equal(t, []string{"NoMatchingOffering", "NodeClassNotFound", "NotServed"},
		[]string{items["type"].Reason, items["class"].Reason, items["gang"].Reason})
}
