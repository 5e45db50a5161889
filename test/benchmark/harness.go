package benchmark

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/environment/controlplane"
)

const (
	// ec2Latency equals the latency of the EC2 mock in the Karpenter baseline.
	ec2Latency = 13 * time.Millisecond
	// experimentTimeout limits each wait in an experiment.
	experimentTimeout = 5 * time.Minute
)

// harness is an environment whose calls are recorded.
type harness struct {
	*environment.Scenario
	*session
	recorder callRecorder
}

// startHarness stops the session's previous environment and starts a new one. With a real clock, the schedule is
// disabled unless options.ScheduleInterval is set.
func (s *session) startHarness(options environment.Options) *harness {
	if s.cluster == nil {
		cluster, err := controlplane.Start(s.ctx, controlplane.Options{})
		require.NoError(s, err)
		s.cluster = cluster
	}
	if s.harness != nil {
		require.NoError(s, s.harness.Stop())
		require.NoError(s, s.cluster.Reset(s.ctx))
	}
	log := &environment.LogBuffer{}
	options.Cluster = s.cluster
	options.BuildCache = s.builds
	options.Log = log
	if !options.FakeClock {
		options.ScheduleInterval = cmp.Or(options.ScheduleInterval, -1)
	}
	env, err := environment.Start(s.ctx, options)
	require.NoError(s, err)

	h := &harness{Scenario: environment.NewScenario(s.ctx, s, env), session: s}
	h.Log = log
	s.harness = h
	h.Gateway.SetHook(h.recorder.recordCall)
	h.ObserveAudit(h.recorder.recordAuditLine)
	if !options.FakeClock {
		h.Gateway.SetLatency("ec2", "", ec2Latency)
	}
	return h
}

// disableAuditBatching delivers each audit record immediately, instead of in batches every 10 ms.
func (h *harness) disableAuditBatching() *harness {
	h.ObserveAudit(func(record string) {
		h.recorder.recordAuditLine(record)
		h.DeliverAudit()
	})
	return h
}

// predicate reports whether a watch event shows the expected state of an object.
type predicate func(event watch.EventType, object *unstructured.Unstructured) bool

func isLaunched(_ watch.EventType, claim *unstructured.Unstructured) bool {
	id, _, _ := unstructured.NestedString(claim.Object, "status", "providerID")
	return id != ""
}

func isDeleted(eventType watch.EventType, _ *unstructured.Unstructured) bool {
	return eventType == watch.Deleted
}

// runAndWaitForObjects calls trigger, and returns the time at which count distinct objects have satisfied matches.
func (h *harness) runAndWaitForObjects(client dynamic.ResourceInterface, count int, matches predicate, trigger func()) time.Time {
	ctx, cancel := context.WithTimeout(h.ctx, experimentTimeout)
	defer cancel()
	initialList, err := client.List(ctx, metav1.ListOptions{Limit: 1})
	require.NoError(h, err)
	watcher, err := client.Watch(ctx, metav1.ListOptions{ResourceVersion: initialList.GetResourceVersion()})
	require.NoError(h, err)
	defer watcher.Stop()

	matchedNames := sets.New[string]()
	endTimes := make(chan time.Time, 1)
	go func() {
		for event := range watcher.ResultChan() {
			if object, ok := event.Object.(*unstructured.Unstructured); ok && matches(event.Type, object) {
				matchedNames.Insert(object.GetName())
				if len(matchedNames) == count {
					break
				}
			}
		}
		endTimes <- time.Now()
	}()
	h.resetRecorder()
	trigger()
	endTime := <-endTimes
	require.Equal(h, count, len(matchedNames), "number of objects that reached the expected state before the watch ended")
	return endTime
}

// createClaims creates claims sequentially, as kubectl does, and returns the time at which all had a provider ID.
func (h *harness) createClaims(names []string, option func(i int) environment.ClaimOption) time.Time {
	return h.runAndWaitForObjects(h.ClaimClient(), len(names), isLaunched, func() {
		for i, name := range names {
			h.CreateClaim(name, option(i))
		}
	})
}

// deleteClaims deletes claims sequentially, and returns the time at which the last was removed.
func (h *harness) deleteClaims(names []string) time.Time {
	endTime := h.runAndWaitForObjects(h.ClaimClient(), len(names), isDeleted, func() {
		for _, name := range names {
			h.DeleteClaim(name)
		}
	})
	h.RunUntilIdle()
	return endTime
}

func withDefaultType(int) environment.ClaimOption {
	return environment.WithInstanceTypes(environment.DefaultType)
}

func generateNames(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%04d", prefix, i)
	}
	return names
}

// runConcurrently runs count setup tasks concurrently. They are not timed.
func (h *harness) runConcurrently(count int, task func(i int) error) {
	var group errgroup.Group
	group.SetLimit(8)
	for i := range count {
		group.Go(func() error { return task(i) })
	}
	require.NoError(h, group.Wait())
}
