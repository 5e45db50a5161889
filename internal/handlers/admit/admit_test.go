package admit_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/aws/aws-lambda-go/events"
	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/clients/queue"
	"github.com/gpuclaim/gpuclaim/internal/handlers/admit"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/test/environment/samtemplate"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/sqs"
)

const (
	addFinalizerPatch  = `{"op":"add","path":"/metadata/finalizers","value":["gpuclaim.dev/termination"]}`
	restoreLabelsPatch = `{"op":"add","path":"/metadata/labels","value":{"gpuclaim.dev/instance-id":"i-0123456789abcdef0"}}`
)

type webhook struct {
	admit.Handler
	gateway *gateway.Gateway
	queue   *sqs.Queue
	log     bytes.Buffer
}

func newWebhook(t *testing.T) *webhook {
	w := &webhook{gateway: gateway.New(clock.RealClock{})}
	var err error
	w.queue, err = sqs.New(w.gateway).CreateQueue(
		samtemplate.Queue{Resource: samtemplate.Resource{ARN: "main"}, URL: "main", MessageRetentionPeriod: 3600},
	)
	require.NoError(t, err)
	urls := queue.URLs{Main: "main", Provision: "main"}
	w.Handler = admit.Handler{Secret: "sample", Queue: queue.New(w.gateway.Config(gateway.AdminKey), urls),
		Log: slog.New(slog.NewJSONHandler(&w.log, nil))}
	return w
}

func (w *webhook) sendRequest(t *testing.T, request events.LambdaFunctionURLRequest) events.LambdaFunctionURLResponse {
	response, err := w.Handle(t.Context(), request)
	require.NoError(t, err)
	return response
}

func (w *webhook) listEnqueuedRequests(t *testing.T) (requests []reconcile.Request) {
	for _, message := range w.queue.Messages() {
		parsed, err := reconcile.ParseRequests(message.Body)
		require.NoError(t, err)
		requests = append(requests, parsed...)
	}
	return requests
}

// loadSample reads events/admit/<name>.json, and applies mergePatch to the request of its AdmissionReview.
func loadSample(t testing.TB, name, mergePatch string) (request events.LambdaFunctionURLRequest) {
	payload, err := os.ReadFile("../../../events/admit/" + name + ".json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(payload, &request))
	body, err := jsonpatch.MergePatch([]byte(request.Body), []byte(`{"request":{`+mergePatch+`}}`))
	require.NoError(t, err)
	request.Body = string(body)
	return request
}

func requireAllowed(t *testing.T, response events.LambdaFunctionURLResponse) *admissionv1.AdmissionResponse {
	require.Equal(t, http.StatusOK, response.StatusCode, response.Body)
	var review admissionv1.AdmissionReview
	require.NoError(t, json.Unmarshal([]byte(response.Body), &review))
	require.True(t, review.Response.Allowed)
	return review.Response
}

func TestHandlePatchesAndEnqueues(t *testing.T) {
	const deleting = `{"metadata":{"deletionTimestamp":"2026-01-01T00:00:00Z"}}`
	createRequests := []reconcile.Request{{Kind: reconcile.KindNodeClaim, Name: "trainer", BeforeCommit: true}}
	updateRequests := []reconcile.Request{
		{Kind: reconcile.KindNodeClaim, Name: "trainer", BeforeCommit: true, PreviousResourceVersion: "41"},
	}
	for name, testCase := range map[string]struct {
		sample, mergePatch string
		expectedPatch      string
		expectedRequests   []reconcile.Request
	}{
		"create adds the finalizer":         {"claim-created", "", addFinalizerPatch, createRequests},
		"replace restores managed metadata": {"claim-replaced", "", addFinalizerPatch + "," + restoreLabelsPatch, updateRequests},
		"delete is enqueued without a patch": {"claim-deleted", "", "",
			[]reconcile.Request{
				{Kind: reconcile.KindNodeClaim, Name: "trainer", BeforeCommit: true, PreviousResourceVersion: "41", Deleted: true},
			}},
		"well-known label can be removed before a launch": {
			"claim-replaced", `"oldObject":{"metadata":{"labels":{"gpuclaim.dev/instance-id":null,"gpuclaim.dev/gpunodeclass":null,` +
				`"topology.kubernetes.io/zone":"us-east-1a"}}}`, addFinalizerPatch, updateRequests,
		},
		"dry run is not enqueued":      {"claim-created", `"dryRun":true`, addFinalizerPatch, nil},
		"write by gpuclaim is ignored": {"claim-replaced", `"userInfo":{"username":"gpuclaim:reconcile"}`, "", nil},
		"claim of an EC2NodeClass is ignored": {
			"claim-created", `"object":{"spec":{"nodeClassRef":{"group":"karpenter.k8s.aws","kind":"EC2NodeClass"}}}`, "", nil,
		},
		"unknown resource is ignored": {"claim-created", `"resource":{"resource":"orphans"}`, "", nil},
		"deleting claim is not patched": {
			"claim-replaced", `"object":` + deleting + `,"oldObject":` + deleting, "", updateRequests,
		},
		"invalid name is not enqueued": {"claim-created", `"object":{"metadata":{"name":"../pods"}}`, addFinalizerPatch, nil},
		"oversized resourceVersion is not enqueued": {
			"claim-deleted", `"oldObject":{"metadata":{"resourceVersion":"` + strings.Repeat("1", 300_000) + `"}}`, "", nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWebhook(t)
			admissionResponse := requireAllowed(t, w.sendRequest(t, loadSample(t, testCase.sample, testCase.mergePatch)))
			assert.EqualValues(t, "3c9d4e7b-0000-4000-8000-000000000001", admissionResponse.UID)
			assert.Equal(t, testCase.expectedPatch, strings.Trim(string(admissionResponse.Patch), "[]"))
			assert.Equal(t, testCase.expectedRequests, w.listEnqueuedRequests(t))
		})
	}
}

func TestHandleDecodesBase64Body(t *testing.T) {
	w, request := newWebhook(t), loadSample(t, "claim-created", "")
	expected := w.sendRequest(t, request)
	request.Body, request.IsBase64Encoded = base64.StdEncoding.EncodeToString([]byte(request.Body)), true
	assert.Equal(t, expected, w.sendRequest(t, request))
}

func TestHandleReturnsNotFoundWithoutSecret(t *testing.T) {
	for _, testCase := range []struct{ secret, path string }{
		{"sample", "/"}, {"sample", "/sampl"}, {"sample", "/sample/more"}, {"sample", "/SAMPLE"}, {"", "/"},
	} {
		w, request := newWebhook(t), loadSample(t, "claim-created", "")
		w.Secret, request.RawPath = testCase.secret, testCase.path
		assert.Equal(t, events.LambdaFunctionURLResponse{StatusCode: http.StatusNotFound}, w.sendRequest(t, request), testCase)
		assert.Empty(t, w.gateway.Calls())
		assert.Empty(t, w.log.String())
	}
}

func TestHandleRejectsMalformedReviewWithBoundedError(t *testing.T) {
	for cause, request := range map[string]events.LambdaFunctionURLRequest{
		"not an AdmissionReview": {Body: "hello"},
		"has no request":         {Body: "{}"},
		"not base64":             {Body: "{}", IsBase64Encoded: true},
		"over 4 MiB":             {Body: strings.Repeat(" ", 4<<20+1)},
		"exceeded max depth":     {Body: strings.Repeat("[", 1<<20)},
		"parsing time": loadSample(t, "claim-created",
			`"object":{"metadata":{"creationTimestamp":"`+strings.Repeat("x", 1<<20)+`"}}`),
	} {
		w := newWebhook(t)
		request.RawPath = "/sample"
		response := w.sendRequest(t, request)
		assert.Equal(t, http.StatusBadRequest, response.StatusCode)
		require.Less(t, len(response.Body)+w.log.Len(), 1000, cause)
		assert.Contains(t, response.Body, cause)
		assert.Empty(t, w.listEnqueuedRequests(t))
	}
}

func TestHandleAllowsAndPatchesWhenEnqueueFails(t *testing.T) {
	w := newWebhook(t)
	w.gateway.SetHook(func(*gateway.Request) gateway.Fault { return gateway.Fault{Err: gateway.Errorf("AccessDenied", "no")} })
	assert.Equal(t, "["+addFinalizerPatch+"]", string(requireAllowed(t, w.sendRequest(t, loadSample(t, "claim-created", ""))).Patch))
	assert.Contains(t, w.log.String(), "request not enqueued")
}

// FuzzHandle checks that any body is rejected or allowed, that a patch only adds metadata,
// and that an enqueued request only identifies the written object.
func FuzzHandle(f *testing.F) {
	for _, name := range []string{"claim-created", "claim-replaced", "claim-deleted", "pod-unschedulable"} {
		f.Add(loadSample(f, name, "").Body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		w := newWebhook(t)
		response := w.sendRequest(t, events.LambdaFunctionURLRequest{RawPath: "/sample", Body: body})
		if response.StatusCode == http.StatusBadRequest {
			assert.Empty(t, w.listEnqueuedRequests(t))
			return
		}
		if patch := requireAllowed(t, response).Patch; patch != nil {
			var operations []struct{ Op, Path string }
			require.NoError(t, json.Unmarshal(patch, &operations))
			for _, operation := range operations {
				assert.Regexp(t, "^add /metadata/(finalizers|labels|annotations)$", operation.Op+" "+operation.Path)
			}
		}
		for _, enqueued := range w.listEnqueuedRequests(t) {
			expected := reconcile.Request{Kind: enqueued.Kind, Name: enqueued.Name, Deleted: enqueued.Deleted,
				BeforeCommit: true, PreviousResourceVersion: enqueued.PreviousResourceVersion}
			if enqueued.Kind == reconcile.KindPod {
				expected.Namespace, expected.NodeName = enqueued.Namespace, enqueued.NodeName
			}
			assert.Contains(t,
				[]reconcile.Kind{
					reconcile.KindNodeClaim, reconcile.KindNodeClass, reconcile.KindNodePool, reconcile.KindNode, reconcile.KindPod,
				}, enqueued.Kind)
			assert.Equal(t, expected, enqueued)
		}
	})
}
