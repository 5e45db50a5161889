package provision

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gpuclaim/gpuclaim/internal/clients/lambdaenv"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

func TestReserveTimerKeepsOneOutstanding(t *testing.T) {
	timeSource := clocktesting.NewFakeClock(builders.Now)
	handler := &Handler{runtime: lambdaenv.Runtime{Clock: timeSource}}
	for i, step := range []struct{ elapsed, dueAfter, expectedDelay time.Duration }{
		{dueAfter: time.Hour},
		{dueAfter: 30 * time.Second, expectedDelay: 30 * time.Second},
		{dueAfter: 30 * time.Second},
		{dueAfter: 40 * time.Second},
		{dueAfter: 10 * time.Second, expectedDelay: 10 * time.Second},
		{elapsed: 10 * time.Second, dueAfter: 20 * time.Second, expectedDelay: 20 * time.Second},
		{elapsed: 20 * time.Second, expectedDelay: time.Second},
	} {
		timeSource.Step(step.elapsed)
		delay, isNeeded := handler.reserveTimer(timeSource.Now().Add(step.dueAfter))
		assert.Equal(t, step.expectedDelay, delay, "step %d", i)
		assert.Equal(t, step.expectedDelay > 0, isNeeded, "step %d", i)
	}
}

func TestRetriesKeepTheirNodesAndEnd(t *testing.T) {
	received := []reconcile.Request{{NodeName: "a"}, {NodeName: "a", Name: "pod"}, {NodeName: "b"}}
	for retryCount := range maxRetries {
		retries := listRetries(received)
		require.Len(t, retries, 2)
		assert.Equal(t, time.Second<<retryCount, retries[0].Delay)
		received = []reconcile.Request{retries[0].Request, retries[1].Request}
		assert.Equal(t, reconcile.Request{Kind: reconcile.KindPod, NodeName: "b", RetryCount: retryCount + 1}, received[1])
	}
	assert.Empty(t, listRetries(received))
}

func TestPassCoversOnlyTheWritesThatItRead(t *testing.T) {
	pod := snapshots.NewPod("pod")
	pod.ResourceVersion = "10"
	record := newPassRecord(&provisioning.Snapshot{UnboundPods: []*corev1.Pod{pod}})
	for request, expected := range map[reconcile.Request]bool{
		{Name: "pod", PreviousResourceVersion: "9"}:                true,
		{Name: "pod", PreviousResourceVersion: "10"}:               false,
		{Name: "pod", PreviousResourceVersion: "9", Deleted: true}: false,
		{Name: "other", PreviousResourceVersion: "9"}:              false,
		{}: false,
	} {
		request.Namespace = pod.Namespace
		assert.Equal(t, expected, record.coversRequest(request), "%+v", request)
	}
}
