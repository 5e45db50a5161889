package admit_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
)

func TestHandleEnqueuesPodsAndNeverPatchesThem(t *testing.T) {
	const boundPod = `"oldObject":{"spec":{"nodeName":"node-a"}}`
	for name, testCase := range map[string]struct {
		mergePatch, expectedNode string
		isDeleted                bool
	}{
		"unschedulable":         {},
		"started":               {mergePatch: boundPod + `,"object":{"status":{"phase":"Running"}}`},
		"finished":              {mergePatch: boundPod + `,"object":{"status":{"phase":"Failed"}}`, expectedNode: "node-a"},
		"deleted while bound":   {mergePatch: boundPod + `,"object":null,"operation":"DELETE"`, expectedNode: "node-a", isDeleted: true},
		"deleted while unbound": {mergePatch: `"object":null,"operation":"DELETE"`, isDeleted: true},
		"loses our finalizer":   {mergePatch: `"oldObject":{"metadata":{"finalizers":["gpuclaim.dev/termination"]}}`},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWebhook(t)
			assert.Empty(t, requireAllowed(t, w.sendRequest(t, loadSample(t, "pod-unschedulable", testCase.mergePatch))).Patch)
			assert.Equal(t, []reconcile.Request{{
				Kind: reconcile.KindPod, Namespace: "default", Name: "trainer", NodeName: testCase.expectedNode,
				Deleted: testCase.isDeleted, BeforeCommit: true, PreviousResourceVersion: "41",
			}}, w.listEnqueuedRequests(t))
		})
	}
}

func TestHandleNeitherLogsNorEnqueuesPodContent(t *testing.T) {
	const secret = "sample-token"
	w, request := newWebhook(t), loadSample(t, "pod-unschedulable", "")
	require.Contains(t, request.Body, secret)
	requireAllowed(t, w.sendRequest(t, request))
	for _, mergePatch := range []string{
		`"object":{"metadata":{"creationTimestamp":"` + secret + `"}}`, `"object":{"metadata":{"annotations":{"` + secret + `":1}}}`,
	} {
		require.Equal(t, http.StatusBadRequest, w.sendRequest(t, loadSample(t, "pod-unschedulable", mergePatch)).StatusCode)
	}
	w.gateway.SetHook(func(*gateway.Request) gateway.Fault { return gateway.Fault{Err: gateway.Errorf("AccessDenied", "no")} })
	requireAllowed(t, w.sendRequest(t, request))

	require.Len(t, w.queue.Messages(), 1)
	require.Contains(t, w.log.String(), "malformed admission review")
	require.Contains(t, w.log.String(), "request not enqueued")
	assert.NotContains(t, fmt.Sprint(&w.log, w.queue.Messages()), secret)
}
