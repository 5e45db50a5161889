package benchmark

import (
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/store"
	"github.com/gpuclaim/gpuclaim/test/benchmark/workload"
	"github.com/gpuclaim/gpuclaim/test/environment"
)

// These experiments measure a dynamic pool, with the webhook as the trigger.

// pollInterval keeps the list requests of a wait from slowing what it measures.
const pollInterval = 500 * time.Millisecond

// newReferencePool returns an on-demand pool of the reference instance types, with consolidateAfter 0s.
func newReferencePool(limits map[string]string) environment.DynamicPool {
	var names []string
	for _, instanceType := range workload.ListInstanceTypes() {
		names = append(names, instanceType.Name)
	}
	return environment.DynamicPool{
		Limits:   limits,
		Template: []environment.ClaimOption{environment.WithInstanceTypes(names...), environment.WithCapacityTypes("on-demand")},
	}
}

func (h *harness) applyDynamicPool() {
	h.ApplyDynamicPool(newReferencePool(nil))
	h.RunUntilIdle()
}

func (s *session) startWithDynamicPool(options environment.Options) *harness {
	options.Parameters = newAdmissionOptions().Parameters
	h := s.startHarness(options)
	h.applyDynamicPool()
	// The scheduled pass reads the prices.
	h.RunSweep()
	return h
}

func measurePodLatencies(s *session) {
	const sampleCount = 11
	h := s.startWithDynamicPool(environment.Options{})
	// Only the first write, by the scheduler or the user, starts a measurement. The kubelet's writes follow it.
	measurePodLatency := func(action string, trigger func()) time.Duration {
		h.RunUntilIdle()
		h.resetRecorder()
		trigger()
		calledAt := h.waitForCall(action)
		acceptedAt, _ := h.getUserWriteTimes("pods")
		return calledAt.Sub(acceptedAt)
	}
	var launches, removals []float64
	for _, name := range generateNames("pod", 1+sampleCount) {
		h.CreatePod(environment.NewPod(name, environment.WithGPUs(1)))
		launch := measurePodLatency("CreateFleet", func() { h.MarkUnschedulable(name, "no nodes available to schedule pods") })
		claim := h.WaitForReadyClaims(1)[0]
		h.BindPod(name, claim.Status.NodeName)
		h.WaitForRunningPod(name)
		removal := measurePodLatency("TerminateInstances", func() { h.DeletePod(name) })
		h.WaitForDeletion(claim.Name)
		launches = append(launches, toMilliseconds(launch))
		removals = append(removals, removal.Seconds())
	}
	s.recordMedian("provision/launch", launches[1:], "the first, which creates a launch template, takes %s ms", formatNumber(launches[0]))
	s.recordMedian("provision/remove", removals[1:], "by webhook")
	h.CheckInvariants()
}

func measureThousandPods(s *session) {
	h := s.startWithDynamicPool(environment.Options{NoNodes: true})
	h.PauseFunctions()
	pods := workload.NewPods(s.generateShapes(50, 1000))
	podClient := h.Cluster.Client.CoreV1().Pods(metav1.NamespaceDefault)
	h.runConcurrently(len(pods), func(index int) error {
		created, err := podClient.Create(h.ctx, pods[index], metav1.CreateOptions{})
		if err != nil {
			return err
		}
		workload.MarkUnschedulable(created)
		_, err = podClient.UpdateStatus(h.ctx, created, metav1.UpdateOptions{})
		return err
	})

	kubeClient, err := kubeclient.New(h.Cluster.Config)
	require.NoError(h, err)
	h.resetRecorder()
	startTime := time.Now()
	h.ResumeFunctions()
	var claimCount int
	h.WaitUntilWithTimeout(experimentTimeout, "every member of the plan has a provider ID", func() bool {
		time.Sleep(pollInterval)
		plan, err := store.ReadProvisioningPlan(h.ctx, kubeClient)
		require.NoError(h, err)
		claimCount = len(plan.Value.Members)
		launched := slices.DeleteFunc(h.ListClaims(), func(claim environment.Object) bool { return claim.InstanceID() == "" })
		return claimCount > 0 && len(launched) == claimCount
	})
	endTime := time.Now()
	h.RunUntilIdle()
	require.Equal(h, claimCount, len(h.ListClaims()), "number of claims after the measurement has ended")
	s.recordValue("provision/thousand", endTime.Sub(startTime).Seconds(), "%d claims; %d `CreateFleet`; %s",
		claimCount, len(h.listCalls("CreateFleet")), h.formatAPIServerLoad(endTime, claimCount))
	peakRSS := h.Lambda.GetFunction(environment.ProvisionFunction).Stats().PeakRSS
	require.NotZero(h, peakRSS, "memory is measured only on Linux")
	s.recordValue("plan/memory", toMebibytes(peakRSS), "")
	h.CheckInvariants()
}

// launchForPod returns the claim that a dynamic pool launches for a new pod, once the pod is bound to its Node.
func (h *harness) launchForPod(name string, stepNodes func()) environment.Object {
	h.CreatePendingPod(name, environment.WithGPUs(1))
	h.WaitUntil("a NodeClaim is Ready", func() bool {
		stepNodes()
		return len(h.ListReadyClaims()) == 1
	})
	claim := h.ListReadyClaims()[0]
	h.BindPod(name, claim.Status.NodeName)
	return claim
}

func measureArrivingBatches(s *session) {
	for _, batch := range workload.ListBatches() {
		rowID := "provision/" + batch.Name
		if !s.isRowSelected("^" + rowID + "$") {
			continue
		}
		h := s.startWithDynamicPool(environment.Options{RealControllers: true})
		pods := workload.NewPods(batch.Shapes)
		startTime := time.Now()
		for _, pod := range pods {
			h.CreatePod(pod)
		}
		h.WaitUntilWithTimeout(experimentTimeout, "every pod is bound", func() bool {
			time.Sleep(pollInterval)
			list, err := h.Cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).List(h.ctx, metav1.ListOptions{})
			require.NoError(h, err)
			return !slices.ContainsFunc(list.Items, func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" })
		})

		types := workload.ListInstanceTypes()
		instances := h.ListLiveInstances()
		cost := 0.0
		for _, instance := range instances {
			cost += types[slices.IndexFunc(types, func(t workload.InstanceType) bool { return t.Name == instance.Type })].Price
		}
		s.recordValue(rowID, cost/batch.OptimalCost, "%s an hour on %d nodes; every pod is bound after %s s",
			formatDollars(cost), len(instances), formatNumber(time.Since(startTime).Seconds()))
		h.CheckInvariants()
	}
}
