package gangs

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/provisioningrequest"
	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
)

// Kubernetes deletes a finished pod with its Node, so only its Job still counts it.
func TestFinishedMembersOfAJobAreNotMissing(t *testing.T) {
	for status, expected := range map[string]string{
		"{}":                                     " missing=7×train-0",
		"{succeeded: 7}":                         "",
		`{succeeded: 1, failedIndexes: "0,2-4"}`: " missing=2×train-0",
	} {
		for _, source := range []workloads.Source{workloads.Label, workloads.Volcano} {
			f := newFixture(t)
			setJob(f.declareGang(source, "train", 8, 1)[0], "job")
			f.putObject("batch/jobs", "{metadata: {name: job, uid: job}, status: %s}", status)
			assert.Regexp(t, "^[a-z]+ pods=1"+expected+"$", summarizeGangs(f.findGangs())[0], "%s with %s", source.Name, status)
		}
	}
}

func TestFinishedJobsOfAJobSetAreNotMissing(t *testing.T) {
	f := newFixture(t)
	f.putObject("jobset.x-k8s.io/jobsets", `{metadata: {name: set}, status: {replicatedJobsStatus: [{name: main, succeeded: 3}]},
		spec: {replicatedJobs: [{name: main, replicas: 4, template: {spec: {parallelism: 2, template: {spec: %s}}}}]}}`, gpuSpec)
	pod := newPod("retry")
	pod.Labels = map[string]string{jobSetNameLabel: "set", jobSetRoleLabel: "main"}
	f.addPods(pod)
	f.requireGangs("jobset pods=1 missing=1×retry")
}

func TestConsumedRequestHasNoMissingMembers(t *testing.T) {
	for reason, expected := range map[string]int{provisioningrequest.ReasonPodsBound: 1, provisioningrequest.ReasonBookingTimeout: 8} {
		f := newFixture(t)
		f.declareGang(workloads.ProvisioningRequest, "train", 8, 1)
		f.Requests["train"].Status.Conditions = core.Conditions{{Type: provisioningrequest.BookingExpired, Status: core.True, Reason: reason}}
		assert.Equal(t, expected, f.findOneGang().CountPending(), reason)
	}
}

func TestFinishedInitializerOfTheSameJobSetIsNotMissing(t *testing.T) {
	f := newFixture(t)
	pods := f.declareGang(workloads.Volcano, "train", 3, 3)
	for _, pod := range pods {
		setJob(pod, pod.Name)
		pod.Labels[jobSetUIDLabel] = "set"
	}
	removeGPU(pods[0])
	finishPod(pods[0], -time.Hour)
	f.requireGangs("volcano pods=2")
}

func TestPodGroupWaitsBrieflyForAMemberThatMayNeedNoAccelerator(t *testing.T) {
	f := newFixture(t)
	pods := f.declareGang(workloads.SchedulerPlugins, "mpi", 3, 2)
	assert.Equal(t, pods[1].CreationTimestamp.Add(memberTimeout), f.findOneGang().LaunchAfter)
}

func TestKueueGroupOfAStatefulSetIsNoGang(t *testing.T) {
	f := newFixture(t)
	for _, pod := range f.declareGang(workloads.KueuePodGroup, "serve", 3, 3) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "serve", Controller: new(true)}}
	}
	f.requireGangs()
}

func TestMissingMembersOfANamespaceAreLimited(t *testing.T) {
	f := newFixture(t)
	for i := range 3 {
		f.declareGang(workloads.Label, fmt.Sprint("g", i), MaxSize, 1)
	}
	f.requireGangs("gang pods=1 missing=9999×g0-0", "gang pods=1 missing=9999×g1-0", "gang pods=1 GangQueued")
}
