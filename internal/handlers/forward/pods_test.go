package forward_test

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"testing"
	"time"

	lambdaevents "github.com/aws/aws-lambda-go/events"
	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gpuclaim/gpuclaim/internal/clients/eventbus"
	"github.com/gpuclaim/gpuclaim/internal/clients/queue"
	"github.com/gpuclaim/gpuclaim/internal/handlers/forward"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/test/fake/unitenv"
)

const (
	podSecret = "s3cr3t-token"

	// These are merge patches for formatPod.
	boundPod         = `{"spec":{"nodeName":"node-a"},"status":{"phase":"Running"}}`
	succeededPod     = `{"spec":{"nodeName":"node-a"},"status":{"phase":"Succeeded"}}`
	unschedulablePod = `{"status":{"conditions":[{"type":"PodScheduled","status":"False","reason":"Unschedulable"}]}}`
	schedulablePod   = `{"status":{"conditions":[{"type":"PodScheduled","status":"False","reason":"Schedulable"}]}}`
	cpuPod           = `{"spec":{"containers":[{"resources":{"limits":{"cpu":"1"}}}]}}`
	draPod           = `{"spec":{"containers":[{}],"resourceClaims":[{"name":"gpu"}]}}`

	messagePatch = `{"status":{"conditions":[{"type":"PodScheduled","message":"0/3 nodes are available"}]}}`
)

// formatPod returns a pending pod with one GPU and a secret in its environment, with mergePatches applied.
func formatPod(mergePatches ...string) string {
	pod := []byte(`{"metadata":{"name":"trainer"},"status":{"phase":"Pending"},"spec":{"containers":[
		{"env":[{"name":"TOKEN","value":"` + podSecret + `"}],"resources":{"limits":{"nvidia.com/gpu":"1"}}}]}}`)
	for _, patch := range mergePatches {
		var err error
		if pod, err = jsonpatch.MergePatch(pod, []byte(patch)); err != nil {
			panic(err)
		}
	}
	return string(pod)
}

type podRecord struct{ verb, subresource, query, request, response string }

func (r podRecord) String() string {
	return fmt.Sprintf(`{"verb":%q,"requestURI":"/api?%s","user":{"username":"someone"},"responseStatus":{"code":200},`+
		`"objectRef":{"resource":"pods","subresource":%q,"name":"trainer"},"requestObject":%s,"responseObject":%s}`,
		r.verb, r.query, r.subresource, cmp.Or(r.request, "null"), cmp.Or(r.response, "null"))
}

func newStatusPatch(request string, responsePatches ...string) podRecord {
	return podRecord{verb: "patch", subresource: "status", request: request, response: formatPod(responsePatches...)}
}

func newDeletion(responsePatches ...string) podRecord {
	return podRecord{verb: "delete", response: formatPod(responsePatches...)}
}

func TestParseAuditEventsKeepsOnlyTransitionsOfAcceleratorPods(t *testing.T) {
	unbound := []reconcile.AuditEvent{{Resource: reconcile.KindPod}}
	bound := []reconcile.AuditEvent{{Resource: reconcile.KindPod, Node: "node-a"}}
	const neuronInitContainer = `{"spec":{"initContainers":[{"resources":{"limits":{"aws.amazon.com/neuroncore":"2"}}}]}}`
	for name, testCase := range map[string]struct {
		record   podRecord
		expected []reconcile.AuditEvent
	}{
		"unschedulable":               {newStatusPatch(unschedulablePod, unschedulablePod), unbound},
		"unschedulable by JSON patch": {newStatusPatch(`[{"op":"add"}]`, unschedulablePod), unbound},
		"Volcano's Schedulable":       {newStatusPatch(schedulablePod, schedulablePod), unbound},
		"nomination removed":          {newStatusPatch(`{"status":{"nominatedNodeName":null}}`, unschedulablePod), unbound},
		"new message":                 {newStatusPatch(messagePatch, unschedulablePod), nil},
		"new message of a DRA pod":    {newStatusPatch(messagePatch, unschedulablePod, draPod), unbound},
		"claim name of a DRA pod":     {newStatusPatch(`{"status":{"resourceClaimStatuses":[]}}`, draPod), nil},
		"unschedulable CPU pod":       {newStatusPatch(unschedulablePod, unschedulablePod, cpuPod), nil},
		"created":                     {podRecord{verb: "create", response: formatPod()}, nil},
		"label on a running pod":      {podRecord{verb: "patch", response: formatPod(boundPod)}, nil},
		"finalizer of a finished pod": {podRecord{verb: "patch", response: formatPod(succeededPod)}, bound},
		"kubelet's status write":      {podRecord{verb: "patch", subresource: "status", request: succeededPod}, nil},
		"eviction":                    {podRecord{verb: "create", subresource: "eviction", response: `{"status":"Success"}`}, nil},
		"deleted while unbound":       {newDeletion(), unbound},
		"deleted while bound":         {newDeletion(boundPod), bound},
		"deleted in a dry run":        {podRecord{verb: "delete", query: "dryRun=All", response: formatPod()}, nil},
		"deleted CPU pod":             {newDeletion(boundPod, cpuPod), nil},
		"deleted Neuron pod":          {newDeletion(cpuPod, neuronInitContainer), unbound},
		"deleted DaemonSet pod":       {newDeletion(`{"metadata":{"ownerReferences":[{"kind":"DaemonSet"}]}}`), nil},
		"invalid node name":           {newDeletion(`{"spec":{"nodeName":"../secrets"}}`), nil},
		"deleted collection": {
			podRecord{verb: "deletecollection", response: fmt.Sprintf(`{"items":[%s,%s,%[2]s]}`, formatPod(cpuPod), formatPod(boundPod))}, bound,
		},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, testCase.expected, parseAuditLines(t, testCase.record.String())) })
	}
}

func TestHandleNeitherLogsNorSendsPodContent(t *testing.T) {
	deletion := newDeletion(boundPod).String()
	encodeLines := func(lines ...string) string { return encodePayload(t, marshalLogsData(t, "DATA_MESSAGE", lines...)) }
	for name, testCase := range map[string]struct {
		payload            string
		age                time.Duration
		isRetried          bool
		expectedDeadLetter string
	}{
		"second attempt fails": {payload: encodeLines(deletion), age: time.Minute, isRetried: true},
		"last attempt fails":   {payload: encodeLines(deletion), age: 3 * time.Minute, expectedDeadLetter: `eventCount\":1`},
		"truncated record":     {payload: encodeLines(deletion[:len(deletion)-9])},
		"malformed pod":        {payload: encodeLines(newDeletion(`{"metadata":{"creationTimestamp":"` + podSecret + `"}}`).String())},
		"malformed delivery": {
			payload:            encodePayload(t, []byte(`{"logEvents":[{"message":`+formatPod()+`}]}`)),
			expectedDeadLetter: "not a CloudWatch Logs delivery",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var log, events, deadLetters bytes.Buffer
			failingBus := unitenv.NewAWSConfig(func(body string) (int, string) {
				events.WriteString(body)
				return http.StatusBadRequest, `{"__type":"AccessDeniedException"}`
			})
			deadLetterQueue := unitenv.NewAWSConfig(func(body string) (int, string) {
				deadLetters.WriteString(body)
				return http.StatusOK, `{}`
			})
			handler := forward.Handler{
				Bus: eventbus.New(failingBus, "bus"), Queue: queue.New(deadLetterQueue, queue.URLs{DeadLetter: "dead-letter"}),
				Clock: clocktesting.NewFakePassiveClock(time.Now().Add(testCase.age)), Log: slog.New(slog.NewJSONHandler(&log, nil)),
			}

			err := handler.Handle(t.Context(), lambdaevents.CloudwatchLogsEvent{AWSLogs: lambdaevents.CloudwatchLogsRawData{Data: testCase.payload}})

			assert.Equal(t, testCase.isRetried, err != nil, "error: %v", err)
			assert.Equal(t, testCase.expectedDeadLetter != "", deadLetters.Len() > 0)
			assert.Contains(t, deadLetters.String(), testCase.expectedDeadLetter)
			output := fmt.Sprint(err, &log, &events, &deadLetters)
			assert.NotContains(t, output, podSecret)
			assert.NotContains(t, output, testCase.payload[:40])
		})
	}
}
