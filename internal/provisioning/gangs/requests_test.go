package gangs

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/provisioningrequest"
	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
)

// putRequest stores the request "train", with count pods of each spec. The template of specs[i] is named "ppt-train-<i>".
func (f *fixture) putRequest(count int, specs ...string) {
	var podSets []string
	for i, spec := range specs {
		f.putObject("podtemplates", "{metadata: {name: ppt-train-%d}, template: {spec: %s}}", i, spec)
		podSets = append(podSets, fmt.Sprintf("{count: %d, podTemplateRef: {name: ppt-train-%d}}", count, i))
	}
	f.putObject("autoscaling.x-k8s.io/provisioningrequests", "{metadata: {name: train}, spec: {podSets: [%s]}}", strings.Join(podSets, ","))
}

func (f *fixture) addConsumer(gpuCount int64) *corev1.Pod {
	pod := newPod(fmt.Sprint("consumer-", len(f.pods)))
	pod.Annotations[provisioningrequest.ConsumeAnnotation] = "train"
	setGPUCount(pod, gpuCount)
	f.addPods(pod)
	return pod
}

func (f *fixture) setRequestCondition(conditionType string) {
	f.Requests["train"].Status.Conditions.Set(core.Condition{Type: conditionType, Status: core.True}, startTime)
}

func TestRequestIsBoundOnceItsAcceleratorPodsAre(t *testing.T) {
	f := newFixture(t)
	f.putRequest(2, cpuSpec, gpuSpec)
	output := f.requireGangs("request pods=0 missing=2×ppt-train-1")
	assert.Equal(t, provisioningrequest.Observation{GangID: output.Gangs[0].ID}, output.Requests["train"])

	bindPod(f.addConsumer(0))
	finishPod(f.addConsumer(1), 0)
	last := f.addConsumer(1)
	assert.False(t, f.requireGangs("request pods=1").Requests["train"].IsBound)

	finishPod(last, 0)
	assert.True(t, f.requireGangs().Requests["train"].IsBound)
}

func TestSucceededConsumerOfAnEarlierRequestDoesNotCount(t *testing.T) {
	f := newFixture(t)
	f.putRequest(1, gpuSpec)
	pod := f.addConsumer(1)
	pod.CreationTimestamp.Time = startTime.Add(-time.Hour)
	finishPod(pod, -time.Minute)
	f.requireGangs("request pods=0 missing=1×ppt-train-0")
}

func TestConsumerIsMatchedToAPodSet(t *testing.T) {
	const (
		largeSpec   = `{containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}`
		withCPUSpec = `{containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1, cpu: 4}}}]}`
	)
	setCPU := func(pod *corev1.Pod, cpu string) {
		pod.Spec.Containers[0].Resources.Limits["cpu"] = resource.MustParse(cpu)
	}
	for name, test := range map[string]struct {
		specs        []string
		addConsumers func(f *fixture)
		expected     string
	}{
		"by Kueue's label": {[]string{gpuSpec, gpuSpec}, func(f *fixture) { f.addConsumer(1).Labels[kueuePodSetLabel] = "1" },
			"pods=1 missing=1×ppt-train-0"},
		"by requests if the label is unknown": {[]string{gpuSpec, largeSpec},
			func(f *fixture) { f.addConsumer(8).Labels[kueuePodSetLabel] = "x" },
			"pods=1 missing=1×ppt-train-0"},
		"by all requests": {[]string{gpuSpec, withCPUSpec}, func(f *fixture) { setCPU(f.addConsumer(1), "4") },
			"pods=1 missing=1×ppt-train-0"},
		"by accelerators": {[]string{gpuSpec, largeSpec}, func(f *fixture) { setCPU(f.addConsumer(8), "1") },
			"pods=1 missing=1×ppt-train-0"},
		"to any if none equals": {[]string{gpuSpec}, func(f *fixture) { f.addConsumer(2) }, "pods=1"},
		"to an equal one that is not full": {[]string{gpuSpec, gpuSpec}, func(f *fixture) {
			f.addConsumer(1)
			f.addConsumer(1)
		}, "pods=2"},
		"as surplus, not to an unequal one": {[]string{largeSpec, gpuSpec}, func(f *fixture) {
			f.addConsumer(1)
			bindPod(f.addConsumer(1))
		}, "pods=0 missing=1×ppt-train-0 surplus=1"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.putRequest(1, test.specs...)
			test.addConsumers(f)
			f.requireGangs("request " + test.expected)
		})
	}
}

func TestAbsentPodTemplateIsAWaitAndThenInvalid(t *testing.T) {
	f := newFixture(t)
	f.putRequest(1, gpuSpec)
	clear(f.objects["podtemplates"])
	f.Now = startTime.Add(2*time.Minute - time.Second)
	err := f.requireGangs("request pods=0 InvalidGang").Requests["train"].Err
	assert.Equal(t, provisioningrequest.ReasonTemplateNotReady, err.Reason)
	assert.False(t, err.IsTerminal())
	assert.Equal(t, time.Second, err.RequeueAfter)

	f.Now = f.Now.Add(time.Second)
	err = f.requireGangs("request pods=0 InvalidGang").Requests["train"].Err
	assert.True(t, err.IsTerminal())
	assert.Contains(t, err.Message, `spec.podSets[0].podTemplateRef.name="ppt-train-0" names no PodTemplate`)

	f.failures.Insert("podtemplates")
	assert.False(t, f.requireGangs("request pods=0 CallFailed").Requests["train"].Err.IsTerminal())
}

func TestInvalidRequest(t *testing.T) {
	for expected, test := range map[string]struct {
		count int
		specs []string
	}{
		"spec.managedResources":                {1, []string{cpuSpec}},
		"spec.podSets[0].count=0 is out of":    {0, []string{gpuSpec}},
		"spec.podSets[1].count=5001 is out of": {5001, []string{gpuSpec, gpuSpec}},
	} {
		f := newFixture(t)
		f.putRequest(test.count, test.specs...)
		err := f.requireGangs("request pods=0 InvalidGang").Requests["train"].Err
		assert.Equal(t, provisioningrequest.ReasonInvalidRequest, err.Reason)
		assert.True(t, err.IsTerminal())
		assert.Contains(t, err.Message, expected)
	}
}

func TestClosedRequestIsAGangOnlyWithAnUnboundConsumer(t *testing.T) {
	for expected, closeRequest := range map[string]func(f *fixture){
		"request pods=1":                 func(f *fixture) { f.setRequestCondition(provisioningrequest.BookingExpired) },
		"request pods=1 InvalidGang":     func(f *fixture) { f.setRequestCondition(provisioningrequest.Failed) },
		"request pods=1 WorkloadDeleted": func(f *fixture) { f.Requests["train"].DeletionTimestamp = startTime },
	} {
		f := newFixture(t)
		f.putRequest(2, gpuSpec)
		closeRequest(f)
		bound := f.addConsumer(1)
		bindPod(bound)
		assert.Empty(t, f.findGangs(bound).Gangs)
		assert.Empty(t, f.podSelectors)
		assert.Empty(t, f.resourcesRead)

		f.addConsumer(1)
		f.requireGangs(expected)
	}
}

func TestConsumerOfAnUnknownRequestJoinsNoOtherGang(t *testing.T) {
	f := newFixture(t)
	pod := f.declareGang(workloads.Label, "own", 2, 1)[0]
	pod.Annotations[provisioningrequest.ConsumeAnnotation] = "train"
	f.requireGangs()

	pod.Annotations[provisioningrequest.ClassAnnotation] = workloads.RequestClass
	f.requireGangs("request pods=1 WorkloadDeleted")

	f.RequestsErr = errors.New("injected failure")
	f.requireGangs("request pods=1 CallFailed")
}
