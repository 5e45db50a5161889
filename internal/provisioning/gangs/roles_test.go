package gangs

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
)

// formatJob returns a replicated job in YAML. fields and jobFields are empty or end with a comma.
func formatJob(name, fields, jobFields, podTemplate string) string {
	return fmt.Sprintf("{name: %s, %s template: {spec: {%s template: %s}}}", name, fields, jobFields, podTemplate)
}

// putJobSet stores a JobSet that has jobs before "workers", and the two pods of "workers".
func (f *fixture) putJobSet(status string, jobs ...string) {
	uid := f.declareGang(workloads.JobSet, "train", 2, 2)[0].Labels[jobSetUIDLabel]
	jobs = append(jobs, formatJob("workers", "", "parallelism: 2,", "{spec: "+gpuSpec+"}"))
	f.putObject("jobset.x-k8s.io/jobsets",
		"{metadata: {name: train, uid: %q}, spec: {replicatedJobs: [%s]}, status: {replicatedJobsStatus: [%s]}}",
		uid, strings.Join(jobs, ","), status)
}

func TestJobSetRoles(t *testing.T) {
	const gpu, cpu = "{spec: " + gpuSpec + "}", "{spec: " + cpuSpec + "}"
	setup := formatJob("setup", "", "", cpu)
	afterSetup := formatJob("a", "dependsOn: [{name: setup, status: Complete}],", "", gpu)
	withOwnSize := func(size string) []string {
		const format = `{metadata: {labels: {gpuclaim.dev/gang: own}, annotations: {gpuclaim.dev/gang-size: %q}}, spec: %s}`
		return []string{formatJob("a", "", "", fmt.Sprintf(format, size, gpuSpec))}
	}
	for name, test := range map[string]struct {
		jobs                    []string
		status, expectedMissing string
	}{
		"defaults": {jobs: []string{formatJob("a", "", "", gpu)}, expectedMissing: " missing=1×a"},
		"replicas × parallelism": {jobs: []string{formatJob("a", "replicas: 3,", "parallelism: 2, completions: 9,", gpu)},
			expectedMissing: " missing=6×a"},
		"fewer completions": {jobs: []string{formatJob("a", "replicas: 3,", "parallelism: 9, completions: 1,", gpu)},
			expectedMissing: " missing=3×a"},
		"no replicas": {jobs: []string{formatJob("a", "replicas: 0,", "", gpu)}},
		"CPU-only":    {jobs: []string{setup}},
		"waits for Ready": {jobs: []string{setup, formatJob("a", "dependsOn: [{name: setup, status: Ready}],", "", gpu)},
			expectedMissing: " missing=1×a"},
		"waits for Complete": {jobs: []string{setup, afterSetup}},
		"waits indirectly":   {jobs: []string{setup, afterSetup, formatJob("b", "dependsOn: [{name: a, status: Ready}],", "", gpu)}},
		"dependency is complete": {jobs: []string{setup, afterSetup}, status: "{name: setup, succeeded: 1}",
			expectedMissing: " missing=1×a"},
		"finished":                {jobs: []string{formatJob("a", "replicas: 2,", "", gpu)}, status: "{name: a, succeeded: 1, failed: 1}"},
		"finished with live pods": {status: "{name: workers, succeeded: 1}"},
		"in another gang":         {jobs: withOwnSize("2")},
		"opted out":               {jobs: withOwnSize("1")},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.putJobSet(test.status, test.jobs...)
			f.requireGangs("jobset pods=2" + test.expectedMissing)
			assert.Equal(t, test.expectedMissing != "", f.resourcesRead.Has("limitranges"))
			assert.False(t, f.resourcesRead.Has("node.k8s.io/runtimeclasses"))
		})
	}
}

func TestJobSetWithOneActivePodIsNoGang(t *testing.T) {
	f := newFixture(t)
	f.putJobSet("{name: workers, succeeded: 1}", formatJob("last", "", "", "{spec: "+gpuSpec+"}"))
	f.pods = f.pods[:1]
	f.pods[0].Labels[jobSetRoleLabel] = "last"
	f.requireGangs()
}

func TestPodOfAnotherGangIsNotMissing(t *testing.T) {
	f := newFixture(t)
	pod := f.declareGang(workloads.JobSet, "train", 3, 3)[0]
	pod.Labels["gpuclaim.dev/gang"] = "own"
	pod.Annotations["gpuclaim.dev/gang-size"] = "1"
	f.requireGangs("jobset pods=2")
}

func TestLeaderWorkerSetRoles(t *testing.T) {
	for name, test := range map[string]struct {
		leaderTemplate, workerSpec string
		hasLeader                  bool
		expected                   string
	}{
		"workers from their template":       {"", gpuSpec, true, "lws pods=1 missing=2×worker"},
		"CPU-only workers":                  {"", cpuSpec, true, "lws pods=1"},
		"leader from the workers' template": {"", gpuSpec, false, "lws pods=2 missing=1×leader"},
		"CPU-only leader":                   {"leaderTemplate: {spec: " + cpuSpec + "},", gpuSpec, false, "lws pods=2"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			pods := f.declareGang(workloads.LeaderWorkerSet, "train", 3, 3)
			f.pods = pods[1:]
			if test.hasLeader {
				f.pods = pods[:1]
			}
			f.putObject("leaderworkerset.x-k8s.io/leaderworkersets",
				"{metadata: {name: train}, spec: {leaderWorkerTemplate: {%s workerTemplate: {spec: %s}}}}", test.leaderTemplate,
				test.workerSpec)
			for _, missing := range f.requireGangs(test.expected).Gangs[0].Missing {
				assert.Equal(t, pods[0].Labels[lwsGroupKeyLabel], missing.Pod.Labels[lwsGroupKeyLabel])
			}
		})
	}
}

func TestTemplatePodHasWhatTheAPIServerAdds(t *testing.T) {
	f := newFixture(t)
	f.putJobSet("", formatJob("a", "", "", `{spec: {priorityClassName: high, runtimeClassName: nvidia, schedulingGates: [{name: gate}],
		containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]}}`))
	f.putObject("limitranges", "{metadata: {name: limits}, spec: {limits: [{type: Container, defaultRequest: {cpu: 2}}]}}")
	f.putObject("node.k8s.io/runtimeclasses", "{metadata: {name: nvidia}, overhead: {podFixed: {memory: 1Gi}}}")
	assert.ErrorContains(t, f.requireGangs("jobset pods=2 InvalidGang").Gangs[0].Err,
		`spec.priorityClassName="high" names no PriorityClass`)

	f.putObject("scheduling.k8s.io/priorityclasses", "{metadata: {name: high}, value: 100}")
	pod := f.requireGangs("jobset pods=2 missing=1×a").Gangs[0].Missing[0].Pod
	require.NotNil(t, pod.Spec.Priority)
	assert.EqualValues(t, 100, *pod.Spec.Priority)
	assert.Equal(t, "2", pod.Spec.Containers[0].Resources.Requests.Cpu().String())
	assert.Equal(t, "1Gi", pod.Spec.Overhead.Memory().String())
	assert.Equal(t, namespace, pod.Namespace)
	assert.Empty(t, pod.UID)
	assert.Empty(t, pod.Spec.SchedulingGates)

	for _, groupResource := range []string{"limitranges", "node.k8s.io/runtimeclasses", "scheduling.k8s.io/priorityclasses"} {
		f.failures.Clear().Insert(groupResource)
		f.requireGangs("jobset pods=2 CallFailed")
	}
}
