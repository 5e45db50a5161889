package gangs

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
)

func TestAbsentOrDeletingObjectIsWorkloadDeleted(t *testing.T) {
	runForSources(t, true, func(t *testing.T, f *fixture, source workloads.Source, prefix string) {
		f.declareGang(source, "train", 3, 2)
		f.putObject(getGroupResource(source.Kind), `{metadata: {name: train, deletionTimestamp: "2027-01-01T00:00:00Z"}}`)
		f.requireGangs(prefix + " pods=2 WorkloadDeleted")

		clear(f.objects[getGroupResource(source.Kind)])
		err := f.requireGangs(prefix + " pods=2 WorkloadDeleted").Gangs[0].Err
		assert.ErrorContains(t, err, `"train": the object does not exist or is being deleted`)
	})
}

func TestPodsOfAReplacedJobSetOrARemovedRayGroupAreWorkloadDeleted(t *testing.T) {
	f := newFixture(t)
	f.declareGang(workloads.JobSet, "a", 2, 1)[0].Labels[jobSetUIDLabel] = "earlier"
	f.declareGang(workloads.RayCluster, "b", 2, 1)[0].Labels[rayGroupLabel] = "removed"
	output := f.requireGangs("jobset pods=1 WorkloadDeleted", "ray pods=1 WorkloadDeleted")
	assert.ErrorContains(t, output.Gangs[1].Err, `its worker group "removed" does not exist`)
}

func TestControllingJobMustExist(t *testing.T) {
	for name, test := range map[string]struct{ metadata, expectedSuffix string }{
		"present":  {`{name: job, uid: job}`, ""},
		"absent":   {`{name: other, uid: other}`, " WorkloadDeleted"},
		"replaced": {`{name: job, uid: newer}`, " WorkloadDeleted"},
		"deleting": {`{name: job, uid: job, deletionTimestamp: "2027-01-01T00:00:00Z"}`, " WorkloadDeleted"},
	} {
		for _, source := range []workloads.Source{workloads.Label, workloads.KueuePodGroup} {
			t.Run(name+" "+source.Name, func(t *testing.T) {
				f := newFixture(t)
				setJob(f.declareGang(source, "train", 2, 2)[1], "job")
				f.putObject("batch/jobs", "metadata: %s", test.metadata)
				f.requireGangs(idPrefixes[source.Name] + " pods=2" + test.expectedSuffix)
			})
		}
	}
}

func TestInvalidSizeAnnotationBlocksTheWholeGang(t *testing.T) {
	const annotation = "gpuclaim.dev/gang-size"
	for name, test := range map[string]struct{ size, expected string }{
		"text":      {"two", annotation + `="two" is not an integer`},
		"empty":     {"", annotation + `="" is not an integer`},
		"fraction":  {"2.5", annotation + `="2.5" is not an integer`},
		"long":      {"\x1b" + strings.Repeat("ü", 500), `="\x1b` + strings.Repeat("ü", 31) + `…" is not`},
		"too large": {"10001", `="10001" exceeds the limit of 10000 pods`},
		"overflow":  {"99999999999999999999", "exceeds the limit of 10000 pods"},
		"different": {"3", `"3" on pod "train-`},
	} {
		for index := range 2 {
			t.Run(name, func(t *testing.T) {
				f := newFixture(t)
				f.declareGang(workloads.Label, "train", 2, 2)[index].Annotations[annotation] = test.size
				f.declareGang(workloads.Label, "valid", 2, 2)
				assert.ErrorContains(t, f.requireGangs("gang pods=2 InvalidGang", "gang pods=2").Gangs[0].Err, test.expected)
			})
		}
	}
}

func TestSizeOfABoundMemberIsCompared(t *testing.T) {
	for _, source := range []workloads.Source{workloads.Label, workloads.KueuePodGroup, workloads.LeaderWorkerSet} {
		f := newFixture(t)
		pod := f.declareGang(source, "train", 2, 2)[0]
		bindPod(pod)
		for annotation, value := range pod.Annotations {
			if value == "2" {
				pod.Annotations[annotation] = "4"
			}
		}
		f.requireGangs(idPrefixes[source.Name] + " pods=1 InvalidGang")
	}
}

func TestSizeMayHaveSpacesAndBeTheLimit(t *testing.T) {
	f := newFixture(t)
	pods := f.declareGang(workloads.Label, "train", 2, 2)
	pods[0].Annotations["gpuclaim.dev/gang-size"] = " 10000\n"
	pods[1].Annotations["gpuclaim.dev/gang-size"] = "10000"
	f.requireGangs("gang pods=2 missing=9998×train-0")
}

func TestOwnLabelAndAnnotationRequireEachOther(t *testing.T) {
	f := newFixture(t)
	clear(f.declareGang(workloads.Label, "a", 2, 1)[0].Labels)
	clear(f.declareGang(workloads.Label, "b", 2, 1)[0].Annotations)
	gangs := f.requireGangs("gang pods=1 InvalidGang", "gang pods=1 InvalidGang").Gangs
	assert.ErrorContains(t, gangs[0].Err, `annotation gpuclaim.dev/gang-size="2" requires the label gpuclaim.dev/gang`)
	assert.ErrorContains(t, gangs[1].Err, `gang "b" is invalid: annotation gpuclaim.dev/gang-size is missing`)
}

func TestMalformedObjectBlocksOnlyItsGang(t *testing.T) {
	runForSources(t, true, func(t *testing.T, f *fixture, source workloads.Source, prefix string) {
		f.declareGang(source, "a", 2, 2)
		f.declareGang(source, "b", 2, 2)
		f.putObject(getGroupResource(source.Kind), "{metadata: {name: a}, spec: secret}")
		err := f.requireGangs(prefix+" pods=2 InvalidGang", prefix+" pods=2").Gangs[0].Err
		assert.ErrorContains(t, err, `the field "/spec" has an invalid type or value`)
		assert.NotContains(t, err.Error(), "secret")
	})
}

func TestInvalidSizeOfAnObjectNamesItsField(t *testing.T) {
	for _, test := range []struct {
		source         workloads.Source
		spec, expected string
	}{
		{workloads.Volcano, `{minMember: many}`, `spec.minMember="\"many\"" is not an integer`},
		{workloads.KubernetesPodGroup, `{schedulingPolicy: {gang: {minCount: 10001}}}`, `gang.minCount="10001" exceeds`},
		{workloads.RayCluster, `{workerGroupSpecs: [{groupName: workers, numOfHosts: 20000}]}`, `[0].numOfHosts="20000" exceeds`},
		{workloads.JobSet, `{replicatedJobs: [{replicas: 2147483647, template: {spec: {parallelism: 2147483647}}}]}`, "exceeds the limit"},
	} {
		f := newFixture(t)
		delete(f.declareGang(test.source, "train", 2, 1)[0].Labels, jobSetUIDLabel)
		f.putObject(getGroupResource(test.source.Kind), "{metadata: {name: train}, spec: %s}", test.spec)
		assert.ErrorContains(t, f.requireGangs(idPrefixes[test.source.Name] + " pods=1 InvalidGang").Gangs[0].Err, test.expected)
	}
}

func TestFailedReadOfAKindKeepsTheIDAndBlocksNoOtherGang(t *testing.T) {
	runForSources(t, true, func(t *testing.T, f *fixture, source workloads.Source, _ string) {
		f.declareGang(source, "train", 3, 2)
		id := f.findOneGang().ID
		f.declareGang(workloads.Label, "other", 2, 2)
		f.failures.Insert(getGroupResource(source.Kind))

		output := f.findGangs()
		assert.ElementsMatch(t, []string{"gang pods=2", idPrefixes[source.Name] + " pods=2 CallFailed"}, summarizeGangs(output))
		assert.Contains(t, []string{output.Gangs[0].ID, output.Gangs[1].ID}, id)
	})
}

func TestFailedReadAlsoKeepsTheGangOfALaterSource(t *testing.T) {
	f := newFixture(t)
	pods := f.declareGang(workloads.JobSet, "train", 2, 2)
	id := f.findOneGang().ID
	for _, pod := range pods {
		pod.Annotations[volcanoNameAnnotation] = "group"
	}
	f.failures.Insert("scheduling.volcano.sh/podgroups")
	assert.Equal(t, id, f.requireGangs("jobset pods=0 CallFailed", "volcano pods=2 CallFailed").Gangs[0].ID)

	// A member that only the gang's own list finds must not count as missing.
	clear(pods[0].Annotations)
	bindPod(pods[1])
	f.requireGangs("jobset pods=1 CallFailed")
}

func TestFailedReadOfPodsJobsOrNodesIsCallFailed(t *testing.T) {
	for _, groupResource := range []string{"pods", "batch/jobs", "nodes"} {
		f := newFixture(t)
		pods := f.declareGang(workloads.Label, "train", 3, 2)
		setJob(pods[0], "job")
		bindPod(pods[1])
		f.putObject("batch/jobs", "metadata: {name: job, uid: job}")
		f.addPods(newPod("unrelated"))
		f.failures.Insert(groupResource)
		f.requireGangs("gang pods=1 CallFailed")
	}
}
