package admit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

func TestHandleStartsTwoPassesForAProvisioningRequest(t *testing.T) {
	passes := []reconcile.Request{{Kind: reconcile.KindPod}, {Kind: reconcile.KindPod}}
	for name, testCase := range map[string]struct {
		mergePatch string
		expected   []reconcile.Request
	}{
		"create":       {"", passes},
		"generateName": {`"object":{"metadata":{"name":null,"generateName":"trainer-"}}`, passes},
		"delete":       {`"operation":"DELETE","object":null,"oldObject":{"metadata":{"name":"trainer"}}`, passes},
		"dry run":      {`"dryRun":true`, nil},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWebhook(t)
			response := w.sendRequest(t, loadSample(t, "provisioningrequest-created", testCase.mergePatch))
			assert.Empty(t, requireAllowed(t, response).Patch)
			assert.Equal(t, testCase.expected, w.listEnqueuedRequests(t))
		})
	}
}
