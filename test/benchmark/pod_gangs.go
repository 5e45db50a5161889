package benchmark

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/test/environment"
)

// These experiments measure gangs of pods, which the real Job controller creates and the real scheduler marks unschedulable.

// withWholeNode requests as many GPUs as the pool's largest instance types have.
func withWholeNode() environment.PodOption { return environment.WithGPUs(8) }

func (h *harness) createGangJob(name string, size int) {
	h.CreateJob(name, int32(size), withWholeNode(), environment.WithPodAnnotation(wellknown.GangSize, strconv.Itoa(size)),
		func(pod *corev1.Pod) { pod.Labels[wellknown.Gang] = name })
}

func (h *harness) deleteJob(name string) {
	options := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	require.NoError(h, h.Cluster.Client.BatchV1().Jobs(metav1.NamespaceDefault).Delete(h.ctx, name, options))
	h.WaitUntil("the Job's pods are deleted", func() bool { return len(h.ListPods(name)) == 0 })
}

// deleteAllClaims keeps the next gang from taking over the nodes of this one, and from sharing the cores with its timers.
func (h *harness) deleteAllClaims() {
	h.waitForClaimTags()
	require.NoError(h, h.ClaimClient().DeleteCollection(h.ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	h.WaitUntilWithTimeout(experimentTimeout, "no claim and no delayed message remains", func() bool {
		time.Sleep(pollInterval)
		return h.GetMainQueue().Depth().Delayed == 0 && len(h.ListClaims()) == 0
	})
	h.RunUntilIdle()
}

// gangSamples holds one element for each launch of a gang.
type gangSamples struct {
	latencies, fleetCallCounts []float64
	lastLoad                   string
}

// recordGangLaunch adds the launch of size claims that ended at endTime. It first waits for late calls and claims.
func (h *harness) recordGangLaunch(samples *gangSamples, size int, startTime, endTime time.Time) {
	h.RunUntilIdle()
	claims := h.ListClaims()
	require.Equal(h, size, len(claims), "number of claims after the measurement has ended")
	require.NotEmpty(h, claims[0].Labels[wellknown.PodGang], "label %s of claim %s", wellknown.PodGang, claims[0].Name)
	samples.latencies = append(samples.latencies, toMilliseconds(endTime.Sub(startTime)))
	samples.fleetCallCounts = append(samples.fleetCallCounts, float64(len(h.listCalls("CreateFleet"))))
	samples.lastLoad = h.formatAPIServerLoad(endTime, size)
}

// getCreationTimes returns the response times of the first and last creation of resource since resetRecorder.
func (h *harness) getCreationTimes(resource string) (first, last time.Time) {
	var times []time.Time
	for _, record := range h.listAuditRecords(auditRecord.isCreation) {
		if record.ObjectRef.Resource == resource {
			times = append(times, record.RespondedAt)
		}
	}
	require.NotEmpty(h, times, "the audit log shows no creation of %s", resource)
	return slices.MinFunc(times, time.Time.Compare), slices.MaxFunc(times, time.Time.Compare)
}

func (h *harness) launchGangJobs(prefix string, size, jobCount int) (samples gangSamples, creationDurations []float64) {
	for _, name := range generateNames(prefix, jobCount) {
		endTime := h.runAndWaitForObjects(h.ClaimClient(), size, isLaunched, func() { h.createGangJob(name, size) })
		firstPodTime, lastPodTime := h.getCreationTimes("pods")
		h.recordGangLaunch(&samples, size, lastPodTime, endTime)
		creationDurations = append(creationDurations, toMilliseconds(lastPodTime.Sub(firstPodTime)))
		h.deleteJob(name)
		h.deleteAllClaims()
	}
	return samples, creationDurations
}

func measurePodGangs(s *session) {
	h := s.startWithDynamicPool(environment.Options{NoNodes: true, RealControllers: true})
	h.launchGangJobs("warm", 10, 1)
	for _, size := range []int{4, 64} {
		rowID := fmt.Sprint("pods-gang/", size)
		if !s.isRowSelected("^" + rowID) {
			continue
		}
		samples, creationDurations := h.launchGangJobs(fmt.Sprint("of", size), size, burstSampleCount)
		maxCallCount := slices.Max(samples.fleetCallCounts)
		s.recordMedian(rowID, samples.latencies, "creating the pods takes %s ms; %.0f `CreateFleet`; %s",
			formatNumber(computeMedian(creationDurations)), maxCallCount, samples.lastLoad)
		s.recordValue(rowID+"-calls", maxCallCount, "worst of %d runs", burstSampleCount)
	}
	h.CheckInvariants()
}

// measureWaitingGangs times the scheduled pass while the first gang has all the nodes that the pool's limit allows.
func measureWaitingGangs(s *session) {
	const gangSize = 4
	h := s.startWithDynamicPool(environment.Options{NoNodes: true, RealControllers: true})
	h.ApplyDynamicPool(newReferencePool(map[string]string{"nodes": strconv.Itoa(gangSize)}))
	h.runAndWaitForObjects(h.ClaimClient(), gangSize, isLaunched, func() { h.createGangJob("first", gangSize) })

	names := generateNames("waiting", 100)
	createdCount := 0
	for _, gangCount := range []int{10, 100} {
		h.PauseFunctions()
		for _, name := range names[createdCount:gangCount] {
			h.createGangJob(name, gangSize)
		}
		createdCount = gangCount
		h.waitForUnschedulablePods((1 + gangCount) * gangSize)
		h.ResumeFunctions()
		h.RunUntilIdle()
		h.RunProvision() // It publishes the remaining Events.

		pass := h.measureSchedule(environment.ProvisionFunction)
		require.Equal(h, gangSize, len(h.ListClaims()), "number of claims while %d gangs wait", gangCount)
		s.recordValue(fmt.Sprint("waiting-gangs/", gangCount), toMilliseconds(pass.wallTime), "%d reads and %d writes; %s",
			pass.readCount, pass.writeCount, pass)
	}
	h.CheckInvariants()
}

func (h *harness) waitForUnschedulablePods(count int) {
	h.WaitUntilWithTimeout(experimentTimeout, fmt.Sprint(count, " pods are unschedulable"), func() bool {
		time.Sleep(pollInterval)
		list, err := h.Cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).List(h.ctx, metav1.ListOptions{})
		require.NoError(h, err)
		return len(slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !provisioning.IsUnschedulable(&pod) })) == count
	})
}
