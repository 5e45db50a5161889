package gangs

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
)

// idPrefixes are stored in the labels of claims and Nodes.
var idPrefixes = map[string]string{
	"label": "gang", "kueue": "kueue", "kubernetes": "podgroup", "scheduler-plugins": "coscheduling", "volcano": "volcano", "kai": "kai",
	"leaderworkerset": "lws", "jobset": "jobset", "raycluster": "ray", "provisioningrequest": "request",
}

// runForSources runs test for each source, or only for those that pods declare with an object of another project.
func runForSources(t *testing.T, needsKind bool, test func(t *testing.T, f *fixture, source workloads.Source, prefix string)) {
	for _, source := range workloads.Sources {
		if !needsKind || (source.Kind != nil && source.Name != workloads.ProvisioningRequest.Name) {
			t.Run(source.Name, func(t *testing.T) { test(t, newFixture(t), source, idPrefixes[source.Name]) })
		}
	}
}

func TestEverySourceCountsMissingMembers(t *testing.T) {
	runForSources(t, false, func(t *testing.T, f *fixture, source workloads.Source, prefix string) {
		pods := f.declareGang(source, "train", 5, 3)
		bindPod(pods[0])
		f.addPods(newPod("unrelated"))

		shapeName := pods[1].Name
		if prefix == "request" {
			shapeName = "ppt-train-main"
		}
		gang := f.requireGangs(prefix + " pods=2 missing=2×" + shapeName).Gangs[0]
		assert.Contains(t, gang.Description, `"train"`)
		assert.Equal(t, prefix == "request", gang.IsRequest)
		assert.Equal(t, gang.IsRequest, IsRequestID(gang.ID))
		assert.Equal(t, startTime, gang.CreatedAt)
	})
}

func TestManyGangsOfOneSourceShareOnePodList(t *testing.T) {
	runForSources(t, false, func(t *testing.T, f *fixture, source workloads.Source, prefix string) {
		for i := range maxSelectorValues + 1 {
			f.declareGang(source, fmt.Sprint("train", i), 2, 2)
		}
		f.requireGangs(slices.Repeat([]string{prefix + " pods=2"}, maxSelectorValues+1)...)
		require.Len(t, f.podSelectors, 1)
		assert.NotContains(t, f.podSelectors[0], " in ")
	})
}

func TestPodListsAreSelectedByLabelUnlessOneNeedsTheNamespace(t *testing.T) {
	f := newFixture(t)
	f.declareGang(workloads.Label, "a", 2, 2)
	f.declareGang(workloads.JobSet, "b", 2, 2)
	f.requireGangs("gang pods=2", "jobset pods=2")
	assert.ElementsMatch(t, []string{"gpuclaim.dev/gang in (a)", "jobset.sigs.k8s.io/jobset-name in (b)"}, f.podSelectors)

	f.podSelectors = nil
	for _, pod := range f.declareGang(workloads.KueuePodGroup, "c", 3, 3) {
		pod.Annotations[kueueGroupKey] = "c"
		delete(pod.Labels, kueueGroupKey)
	}
	f.requireGangs("gang pods=2", "jobset pods=2", "kueue pods=3")
	assert.Equal(t, []string{""}, f.podSelectors)
}

func TestPodWithoutKeyCausesNoCall(t *testing.T) {
	f := newFixture(t)
	f.addPods(newPod("plain"))
	setJob(f.pods[0], "job")
	f.requireGangs()
	assert.Empty(t, f.podSelectors)
	assert.Empty(t, f.resourcesRead)
}

func TestSizeOfOneIsAGangOnlyForARequest(t *testing.T) {
	runForSources(t, false, func(t *testing.T, f *fixture, source workloads.Source, prefix string) {
		f.declareGang(source, "train", 1, 1)
		if prefix == "request" {
			f.requireGangs("request pods=1")
			return
		}
		f.requireGangs()
		assert.Empty(t, f.podSelectors)
	})
}

func TestFirstSourceThatDeclaresAGangHasPrecedence(t *testing.T) {
	order := slices.Concat([]workloads.Source{workloads.ProvisioningRequest}, workloads.Sources[:len(workloads.Sources)-1])
	for i, first := range order {
		t.Run(first.Name, func(t *testing.T) {
			f, pod := newFixture(t), newPod("member")
			for _, source := range order[i:] {
				member := f.declareGang(source, "train", 2, 1)[0]
				maps.Copy(pod.Labels, member.Labels)
				maps.Copy(pod.Annotations, member.Annotations)
				if member.Spec.SchedulingGroup != nil {
					pod.Spec.SchedulingGroup = member.Spec.SchedulingGroup
				}
			}
			f.pods = []*corev1.Pod{pod}
			gang := f.findOneGang()
			assert.True(t, strings.HasPrefix(gang.ID, idPrefixes[first.Name]+"-train-"), gang.ID)
			assert.Equal(t, 2, gang.CountPending())
		})
	}
}

func TestPodFallsThroughToTheNextSource(t *testing.T) {
	const volcano = "scheduling.volcano.sh/podgroups"
	for name, test := range map[string]struct {
		ownSize, podGroup string
		expected          []string
	}{
		"absent CRD":                  {expected: []string{"jobset pods=2"}},
		"PodGroup of one":             {podGroup: "{minMember: 1}", expected: []string{"jobset pods=2"}},
		"PodGroup without a size":     {podGroup: "{}", expected: []string{"jobset pods=2"}},
		"own size of 0":               {ownSize: "0", expected: []string{"jobset pods=2"}},
		"own size of 1 is opting out": {ownSize: "1", podGroup: "{minMember: 2}"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			for _, pod := range f.declareGang(workloads.JobSet, "train", 2, 2) {
				pod.Annotations[volcanoNameAnnotation] = "group"
				if test.ownSize != "" {
					pod.Labels["gpuclaim.dev/gang"] = "own"
					pod.Annotations["gpuclaim.dev/gang-size"] = test.ownSize
				}
			}
			if test.podGroup != "" {
				f.putObject(volcano, "{metadata: {name: group}, spec: %s}", test.podGroup)
			}
			f.requireGangs(test.expected...)
		})
	}
}

func TestAbsentCRDIsNoGangAndNoError(t *testing.T) {
	runForSources(t, true, func(_ *testing.T, f *fixture, source workloads.Source, _ string) {
		f.declareGang(source, "train", 2, 2)
		delete(f.objects, getGroupResource(source.Kind))
		f.requireGangs()
	})
}

func TestKubernetesPodGroupWithBasicPolicyIsNoGang(t *testing.T) {
	f := newFixture(t)
	f.declareGang(workloads.KubernetesPodGroup, "train", 2, 2)
	f.putObject("scheduling.k8s.io/podgroups", "{metadata: {name: train}, spec: {schedulingPolicy: {basic: {}}}}")
	f.requireGangs()
}

func TestIDIsADistinctLabelValue(t *testing.T) {
	longName := strings.Repeat("a", 300)
	var ids []string
	for _, source := range sources {
		for _, name := range []string{"train", longName, longName + "b", "a b/ü\n.", "-"} {
			ids = append(ids, key{source, name, ""}.formatID("a"), key{source, name, ""}.formatID("b"),
				key{source, name, "2"}.formatID("a"))
		}
	}
	for _, id := range ids {
		assert.Empty(t, content.IsLabelValue(id), id)
	}
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(ids))), len(ids))
}

func TestIDStoredV1(t *testing.T) {
	assert.Equal(t, "gang-train-2410e8f168d2b14b", key{source: labelSource, name: "train"}.formatID(namespace))
}

func TestInstancesOfOneObjectAreSeparateGangs(t *testing.T) {
	for label, source := range map[string]workloads.Source{
		lwsGroupKeyLabel: workloads.LeaderWorkerSet, lwsRevisionLabel: workloads.LeaderWorkerSet, rayReplicaLabel: workloads.RayCluster,
	} {
		f := newFixture(t)
		for _, pod := range f.declareGang(source, "train", 2, 2) {
			other := pod.DeepCopy()
			other.Name += "-other"
			other.Labels[label] = "other"
			f.addPods(other)
		}
		f.requireGangs(idPrefixes[source.Name]+" pods=2", idPrefixes[source.Name]+" pods=2")
	}
}
