package benchmark

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/gpuclaim/gpuclaim/test/environment"
)

// These experiments measure an idle deployment.

const sweepSampleCount = 3

// runIdleHour simulates one hour with one pod on a node of a dynamic pool, because some periodic work has an interval of
// several minutes. It returns the number of invocations of each function.
func runIdleHour(s *session) (h *harness, invocationCounts map[string]int) {
	h = s.startHarness(environment.Options{FakeClock: true})
	h.applyDynamicPool()
	h.launchForPod("idle", func() {})
	h.AdvanceClock(10 * time.Minute)
	h.resetRecorder()
	initialCount := len(h.Invocations())
	h.AdvanceClock(time.Hour)
	invocationCounts = map[string]int{}
	for _, invocation := range h.Invocations()[initialCount:] {
		invocationCounts[invocation.Function]++
	}
	return h, invocationCounts
}

func measureIdleCalls(s *session) {
	h, invocationCounts := runIdleHour(s)
	s.recordValue("idle/calls", float64(len(h.listCalls("")))/60,
		"over an hour of the fake clock; %s of them to EC2; %d invocations of `provision`",
		formatNumber(float64(len(h.listCalls("ec2")))/60), invocationCounts[environment.ProvisionFunction])
	h.CheckInvariants()
}

// invocationUsage is the resource usage of one invocation.
type invocationUsage struct {
	wallTime, cpuTime, ec2Time, apiServerTime time.Duration
	awsCallCount, readCount, writeCount       int
	logBytes, auditBytes, memoryMB            int
}

// measureUsage calls trigger, which must cause exactly one invocation of function, and returns that invocation's usage.
func (h *harness) measureUsage(function string, trigger func()) invocationUsage {
	h.resetRecorder()
	lambdaFunction := h.Lambda.GetFunction(function)
	initialCPU := lambdaFunction.Stats().CPUTime
	initialLogBytes := len(h.Log.String())
	invocations := h.collectInvocations(function, trigger)
	require.Equal(h, 1, len(invocations), "invocations of %s", function)
	require.NoError(h, invocations[0].Err)

	usage := invocationUsage{
		wallTime: invocations[0].Duration, cpuTime: lambdaFunction.Stats().CPUTime - initialCPU, awsCallCount: len(h.listCalls("")),
		logBytes: len(h.Log.String()) - initialLogBytes, memoryMB: lambdaFunction.Config.MemorySize,
	}
	for _, entry := range h.listCalls("ec2") {
		usage.ec2Time += entry.duration
	}
	// List requests run concurrently, so count overlapping intervals once.
	requests := h.listAuditRecords(auditRecord.isFromFunction)
	slices.SortFunc(requests, func(a, b auditRecord) int { return a.ReceivedAt.Compare(b.ReceivedAt) })
	var countedUntil time.Time
	for _, entry := range requests {
		if entry.RespondedAt.After(countedUntil) {
			usage.apiServerTime += min(entry.RespondedAt.Sub(entry.ReceivedAt), entry.RespondedAt.Sub(countedUntil))
			countedUntil = entry.RespondedAt
		}
		usage.auditBytes += len(entry.line)
		if entry.isWrite() {
			usage.writeCount++
		} else {
			usage.readCount++
		}
	}
	return usage
}

// measureSchedule returns the usage of the median of sweepSampleCount warm, scheduled invocations of function.
func (h *harness) measureSchedule(function string) invocationUsage {
	var samples []invocationUsage
	for range sweepSampleCount {
		samples = append(samples, h.measureUsage(function, func() { h.RunFunctionSchedule(h.ctx, function) }))
		// In an idle fleet, the sweep enqueues only GPUNodeClass refreshes.
		require.LessOrEqual(h, len(h.listCalls("SendMessageBatch")), 1, "%s enqueued claims, so the fleet is not idle", function)
	}
	slices.SortFunc(samples, func(a, b invocationUsage) int { return cmp.Compare(a.wallTime, b.wallTime) })
	return samples[len(samples)/2]
}

func (u invocationUsage) String() string {
	return fmt.Sprintf("simulated EC2 %s s, API server %s s, our CPU %s s",
		formatNumber(u.ec2Time.Seconds()), formatNumber(u.apiServerTime.Seconds()), formatNumber(u.cpuTime.Seconds()))
}

func measureIdleFleets(s *session) {
	h, invocationCounts := runIdleHour(s)
	model := costModel{
		refreshesPerHour: invocationCounts[environment.ReconcileFunction], passesPerHour: invocationCounts[environment.ProvisionFunction],
		queueCallsPerHour: len(h.listCalls("sqs")), eventCallsPerHour: len(h.listCalls("events")),
	}

	f := &idleFleet{harness: s.startHarness(environment.Options{NoNodes: true})}
	f.RunUntilIdle()
	// Resolving a changed spec makes the same calls as a periodic refresh.
	model.refreshUsage = f.measureUsage(environment.ReconcileFunction, func() { f.ApplyClass(environment.DefaultClass, `{tags: {team: bench}}`) })
	f.applyDynamicPool()

	const largestRows = "^sweep/(5000|memory|growth)|^cost/5000|^idle/(writes|pass-5000)"
	sweeps := map[int]invocationUsage{}
	for _, size := range []int{0, 100, 500, 5000} {
		if size == 500 && !s.isRowSelected("^sweep/|"+largestRows) || size == 5000 && !s.isRowSelected(largestRows) {
			break
		}
		f.growTo(size)
		f.RunSweep()
		pass := f.measureSchedule(environment.ProvisionFunction)
		sweeps[size] = f.measureSchedule(environment.SweepFunction)
		require.Contains(f, f.Log.Tail(5), fmt.Sprintf(`"Instances":%d,`, f.size))
		s.recordValue(fmt.Sprint("idle/pass-", size), pass.wallTime.Seconds(), "%s; peak %s MiB", pass,
			formatNumber(toMebibytes(f.Lambda.GetFunction(environment.ProvisionFunction).Stats().PeakRSS)))
		if size == 100 {
			model.nodeAuditBytesPerHour = f.measureKubeletAuditBytesPerHour()
		}
		s.recordValue(fmt.Sprint("sweep/", size), sweeps[size].wallTime.Seconds(), "%s", sweeps[size])
		if id := fmt.Sprint("cost/", size); s.isRowSelected("^" + id + "$") {
			cost := model.computeMonthlyCost(f.harness, size, sweeps[size], pass)
			s.report.Costs = append(s.report.Costs, cost)
			s.recordValue(id, cost.Total, "modelled, with no free tier")
		}
	}
	if largestSweep, ok := sweeps[5000]; ok {
		s.recordValue("sweep/memory", toMebibytes(f.Lambda.GetFunction(environment.SweepFunction).Stats().PeakRSS), "")
		s.recordValue("sweep/growth", largestSweep.wallTime.Seconds()/sweeps[500].wallTime.Seconds(), "our CPU grows %s times", formatNumber(largestSweep.cpuTime.Seconds()/sweeps[500].cpuTime.Seconds()))
		s.recordValue("idle/writes", float64(largestSweep.writeCount-sweeps[0].writeCount)/5000, "%d in all", largestSweep.writeCount)
	}
}

// measureKubeletAuditBytesPerHour sends one lease renewal and one Node status update, and extrapolates from the size of
// their audit records.
func (f *idleFleet) measureKubeletAuditBytesPerHour() int {
	const renewalsPerHour, statusUpdatesPerHour = 360, 12
	name := f.instance.PrivateDNSName
	kubeletClient, err := kubernetes.NewForConfig(f.Cluster.NewUserConfig("system:node:"+name, "system:nodes"))
	require.NoError(f, err)
	leases := kubeletClient.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease, err := leases.Create(f.ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	require.NoError(f, err)

	f.resetRecorder()
	lease.Spec.RenewTime = new(metav1.NowMicro())
	_, err = leases.Update(f.ctx, lease, metav1.UpdateOptions{})
	require.NoError(f, err)
	heartbeatPatch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","lastHeartbeatTime":%q}]}}`, time.Now().UTC().Format(time.RFC3339))
	_, err = kubeletClient.CoreV1().Nodes().Patch(f.ctx, name, types.StrategicMergePatchType, heartbeatPatch, metav1.PatchOptions{}, "status")
	require.NoError(f, err)

	records := f.listAuditRecords(func(record auditRecord) bool { return record.ObjectRef.Name == name })
	require.Len(f, records, 2)
	return renewalsPerHour*len(records[0].line) + statusUpdatesPerHour*len(records[1].line)
}
