package forward_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/clients/eventbus"
	"github.com/gpuclaim/gpuclaim/internal/handlers/forward"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/eventbridge"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/sqs"
)

// auditRecord holds the fields of an audit log line that forward reads.
type auditRecord struct {
	verb, query, user, group, resource, subresource, name string
	code                                                  int
}

func newCreateRecord(name string) auditRecord {
	return auditRecord{verb: "create", user: "admin", group: "karpenter.sh", resource: "nodeclaims", name: name, code: 201}
}

func (r auditRecord) String() string {
	return fmt.Sprintf(`{"verb":%q,"requestURI":%q,"user":{"username":%q},"responseStatus":{"code":%d},`+
		`"objectRef":{"apiGroup":%q,"resource":%q,"subresource":%q,"name":%q}}`,
		r.verb, "/apis?"+r.query, r.user, r.code, r.group, r.resource, r.subresource, r.name)
}

func encodePayload(t testing.TB, text []byte) string {
	var compressed bytes.Buffer
	writer, err := gzip.NewWriterLevel(&compressed, gzip.BestSpeed)
	require.NoError(t, err)
	_, err = writer.Write(text)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return base64.StdEncoding.EncodeToString(compressed.Bytes())
}

func marshalLogsData(t testing.TB, messageType string, lines ...string) []byte {
	data := events.CloudwatchLogsData{MessageType: messageType}
	for _, line := range lines {
		data.LogEvents = append(data.LogEvents, events.CloudwatchLogsLogEvent{Message: line, Timestamp: time.Now().UnixMilli()})
	}
	text, err := json.Marshal(data)
	require.NoError(t, err)
	return text
}

func parseAuditLines(t *testing.T, lines ...string) []reconcile.AuditEvent {
	writes, err := forward.ParseAuditEvents(encodePayload(t, marshalLogsData(t, "DATA_MESSAGE", lines...)))
	require.NoError(t, err)
	return writes
}

func TestParseAuditEventsReturnsRelevantWrites(t *testing.T) {
	for name, mutate := range map[string]func(*auditRecord){
		"a create":                         func(*auditRecord) {},
		"a create with generateName":       func(r *auditRecord) { r.name = "" },
		"a server-side apply that creates": func(r *auditRecord) { r.verb, r.query = "patch", "fieldManager=kubectl&force=false" },
		"a replace":                        func(r *auditRecord) { r.verb, r.code = "update", 200 },
		"a delete":                         func(r *auditRecord) { r.verb, r.code = "delete", 202 },
		"a deletecollection":               func(r *auditRecord) { r.verb, r.name, r.code = "deletecollection", "", 200 },
		"a field manager named dryRun":     func(r *auditRecord) { r.query = "fieldManager=dryRun%3DAll" },
		"a class":                          func(r *auditRecord) { r.group, r.resource = "gpuclaim.dev", "gpunodeclasses" },
		"a pool that is scaled":            func(r *auditRecord) { r.verb, r.resource, r.subresource = "patch", "nodepools", "scale" },
		"a Node that registers":            func(r *auditRecord) { r.group, r.resource = "", "nodes" },
	} {
		t.Run(name, func(t *testing.T) {
			r := newCreateRecord("a")
			mutate(&r)
			assert.Equal(t, []reconcile.AuditEvent{{Resource: reconcile.Kind(r.resource), Name: r.name, Verb: r.verb}},
				parseAuditLines(t, r.String()))
		})
	}
}

func TestParseAuditEventsDropsIrrelevantRecords(t *testing.T) {
	for name, mutate := range map[string]func(*auditRecord){
		"a dry run":                          func(r *auditRecord) { r.query = "fieldManager=kubectl&dryRun=All" },
		"a forbidden request":                func(r *auditRecord) { r.code = 403 },
		"a conflict":                         func(r *auditRecord) { r.code = 409 },
		"a read":                             func(r *auditRecord) { r.verb, r.code = "get", 200 },
		"a write by gpuclaim":                func(r *auditRecord) { r.user = "gpuclaim:reconcile" },
		"a status write":                     func(r *auditRecord) { r.verb, r.subresource = "patch", "status" },
		"another group's nodeclaims":         func(r *auditRecord) { r.group = "example.com" },
		"a Node that is labelled":            func(r *auditRecord) { r.verb, r.group, r.resource = "patch", "", "nodes" },
		"a resource named as a request kind": func(r *auditRecord) { r.resource = "orphans" },
		"an invalid name":                    func(r *auditRecord) { r.name = "../secrets" },
	} {
		t.Run(name, func(t *testing.T) {
			r := newCreateRecord("a")
			mutate(&r)
			assert.Empty(t, parseAuditLines(t, r.String()))
		})
	}
}

func TestParseAuditEventsSkipsMalformedLines(t *testing.T) {
	complete := newCreateRecord("a").String()
	writes := parseAuditLines(t, "I0101 00:00:00 httplog.go:132] verb=GET",
		complete[:len(complete)/2], "", "null", `{"verb":7}`, complete, complete)
	assert.Equal(t, []reconcile.AuditEvent{{Resource: reconcile.KindNodeClaim, Name: "a", Verb: "create"}}, writes)
}

func TestParseAuditEventsReadsSampleEvents(t *testing.T) {
	for sample, expected := range map[string][]reconcile.AuditEvent{
		"claim-created":               {{Resource: reconcile.KindNodeClaim, Name: "trainer", Verb: "create"}},
		"claim-deleted":               {{Resource: reconcile.KindNodeClaim, Name: "trainer", Verb: "delete"}},
		"pod-unschedulable":           {{Resource: reconcile.KindPod}},
		"provisioningrequest-created": {{Resource: reconcile.KindPod}},
		"control-message":             nil,
	} {
		payload, err := os.ReadFile("../../../events/forward/" + sample + ".json")
		require.NoError(t, err)
		var event events.CloudwatchLogsEvent
		require.NoError(t, json.Unmarshal(payload, &event))
		writes, err := forward.ParseAuditEvents(event.AWSLogs.Data)
		require.NoError(t, err)
		assert.Equal(t, expected, writes, sample)
	}
}

func TestParseAuditEventsSkipsControlMessage(t *testing.T) {
	writes, err := forward.ParseAuditEvents(encodePayload(t, marshalLogsData(t, "CONTROL_MESSAGE", newCreateRecord("a").String())))
	require.NoError(t, err)
	assert.Empty(t, writes)
}

func TestParseAuditEventsRejectsCorruptPayload(t *testing.T) {
	complete := encodePayload(t, marshalLogsData(t, "DATA_MESSAGE", newCreateRecord("a").String()))
	for cause, data := range map[string]string{
		"illegal base64":    "!!!!",
		"invalid header":    base64.StdEncoding.EncodeToString([]byte("this is not gzip data")),
		"unexpected EOF":    complete[:len(complete)/8*4],
		"invalid character": encodePayload(t, []byte("plain text")),
	} {
		_, err := forward.ParseAuditEvents(data)
		assert.ErrorContains(t, err, cause)
	}
}

func TestParseAuditEventsLimitsDecompressedSize(t *testing.T) {
	// The concatenated gzip members decompress to 600 MiB. Only a full read reaches the invalid header after them.
	member, err := base64.StdEncoding.DecodeString(encodePayload(t, make([]byte, 1<<20)))
	require.NoError(t, err)
	_, err = forward.ParseAuditEvents(base64.StdEncoding.EncodeToString(append(bytes.Repeat(member, 600), "no gzip header here"...)))
	assert.ErrorContains(t, err, "it unzips to more than 32 MiB")
}

func TestHandleRetriesFailedPutEventsEntries(t *testing.T) {
	for name, testCase := range map[string]struct {
		code                       string
		failureCount, attemptCount int
		isDropped                  bool
	}{
		"internal failure is retried":         {code: "InternalFailure", failureCount: 2, attemptCount: 3},
		"throttling is retried":               {code: "ThrottlingException", failureCount: 1, attemptCount: 2},
		"exhausted retries return an error":   {code: "InternalFailure", failureCount: 99, attemptCount: 3, isDropped: true},
		"non-retryable code returns an error": {code: "MalformedDetail", failureCount: 99, attemptCount: 1, isDropped: true},
	} {
		t.Run(name, func(t *testing.T) {
			awsGateway := gateway.New(clock.RealClock{})
			buses := eventbridge.New(awsGateway, sqs.New(awsGateway))
			buses.CreateBus("stack-bus")
			var mu sync.Mutex
			attemptCount := 0
			buses.FailEntries(func(entry eventbridge.Entry) string {
				mu.Lock()
				defer mu.Unlock()
				if strings.Contains(entry.Detail, `"claim-12"`) {
					attemptCount++
					if attemptCount <= testCase.failureCount {
						return testCase.code
					}
				}
				return ""
			})
			var lines, expected []string
			for i := range 25 {
				lines = append(lines, newCreateRecord(fmt.Sprint("claim-", i)).String())
				if i != 12 || !testCase.isDropped {
					expected = append(expected, fmt.Sprintf(`{"resource":"nodeclaims","name":"claim-%d","verb":"create"}`, i))
				}
			}

			handler := forward.Handler{
				Bus: eventbus.New(awsGateway.Config(gateway.AdminKey), "stack-bus"), Log: slog.New(slog.DiscardHandler),
				Clock: clock.RealClock{},
			}
			err := handler.Handle(t.Context(),
				events.CloudwatchLogsEvent{
					AWSLogs: events.CloudwatchLogsRawData{Data: encodePayload(t, marshalLogsData(t, "DATA_MESSAGE", lines...))},
				})

			if testCase.isDropped {
				assert.ErrorContains(t, err, testCase.code)
			} else {
				assert.NoError(t, err)
			}
			var details []string
			for _, event := range buses.Events("stack-bus") {
				details = append(details, string(event.Detail))
			}
			assert.ElementsMatch(t, expected, details)
			assert.Equal(t, testCase.attemptCount, attemptCount)
		})
	}
}

// FuzzParseAuditEvents parses its input as a payload, as logs data and as one line.
// reconcile.ParseRequests must accept every resulting event.
func FuzzParseAuditEvents(f *testing.F) {
	line := newCreateRecord("a").String()
	f.Add(line)
	f.Add(podRecord{verb: "delete", response: formatPod(boundPod)}.String())
	f.Add(string(marshalLogsData(f, "DATA_MESSAGE", line)))
	f.Add(encodePayload(f, marshalLogsData(f, "DATA_MESSAGE", line)))
	f.Fuzz(func(t *testing.T, input string) {
		asPayload, _ := forward.ParseAuditEvents(input)
		asLogsData, _ := forward.ParseAuditEvents(encodePayload(t, []byte(input)))
		for _, writes := range [][]reconcile.AuditEvent{asPayload, asLogsData, parseAuditLines(t, input)} {
			for _, write := range writes {
				detail, err := json.Marshal(write)
				require.NoError(t, err)
				requests, err := reconcile.ParseRequests(
					fmt.Sprintf(`{"source":%q,"detail-type":%q,"detail":%s}`, reconcile.AuditSource, reconcile.AuditDetailType, detail),
				)
				require.NoError(t, err)
				assert.Contains(t,
					[]reconcile.Kind{
						reconcile.KindNodeClaim, reconcile.KindNodeClass, reconcile.KindNodePool, reconcile.KindNode, reconcile.KindPod,
					}, requests[0].Kind)
			}
		}
	})
}
