package benchmark

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
)

// callRecorder records AWS calls and audit records. It defers decoding until the measurement has ended.
type callRecorder struct {
	mu         sync.Mutex
	calls      []awsCall
	auditLines []string
}

// awsCall is one AWS request. startTime is when the gateway received it.
type awsCall struct {
	startTime             time.Time
	duration              time.Duration
	role, service, action string
}

// auditRecord holds the fields of a Kubernetes audit event that the benchmark reads.
type auditRecord struct {
	Verb        string
	User        struct{ Username string }
	ObjectRef   struct{ Resource, Subresource, Name string }
	ReceivedAt  time.Time `json:"requestReceivedTimestamp"`
	RespondedAt time.Time `json:"stageTimestamp"`
	line        string
}

func (r auditRecord) isFromFunction() bool { return strings.HasPrefix(r.User.Username, "gpuclaim:") }

func (r auditRecord) isWrite() bool {
	return !slices.Contains([]string{"get", "list", "watch"}, r.Verb)
}

func (r auditRecord) isCreation() bool { return r.Verb == "create" && r.ObjectRef.Subresource == "" }

func (r *callRecorder) recordCall(request *gateway.Request) gateway.Fault {
	startTime := time.Now()
	return gateway.Fault{BeforeResponse: func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.calls = append(r.calls, awsCall{startTime, time.Since(startTime), request.Principal.ARN, request.Service, request.Action})
	}}
}

func (r *callRecorder) recordAuditLine(record string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.auditLines = append(r.auditLines, record)
}

// resetRecorder discards the recorded calls and audit records.
func (h *harness) resetRecorder() {
	require.NoError(h, h.Cluster.FlushAuditLog(h.ctx))
	h.recorder.mu.Lock()
	defer h.recorder.mu.Unlock()
	h.recorder.calls = nil
	h.recorder.auditLines = nil
}

// listCalls returns the calls since resetRecorder that match serviceOrAction. An empty string matches every call.
func (h *harness) listCalls(serviceOrAction string) []awsCall {
	h.recorder.mu.Lock()
	defer h.recorder.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.recorder.calls), func(c awsCall) bool {
		return serviceOrAction != "" && c.service != serviceOrAction && c.action != serviceOrAction
	})
}

// waitForCall returns the start time of the first call of action since resetRecorder.
func (h *harness) waitForCall(action string) time.Time {
	h.WaitUntil("a call of "+action, func() bool { return len(h.listCalls(action)) > 0 })
	return h.listCalls(action)[0].startTime
}

// listAuditRecords returns the audit records since resetRecorder for which matches returns true.
func (h *harness) listAuditRecords(matches func(auditRecord) bool) []auditRecord {
	require.NoError(h, h.Cluster.FlushAuditLog(h.ctx))
	h.recorder.mu.Lock()
	lines := slices.Clone(h.recorder.auditLines)
	h.recorder.mu.Unlock()
	var matched []auditRecord
	for _, line := range lines {
		record := auditRecord{line: line}
		require.NoError(h, json.Unmarshal([]byte(line), &record))
		if matches(record) {
			matched = append(matched, record)
		}
	}
	return matched
}

// getUserWriteTimes returns the response times of the user's first and last writes to resource since resetRecorder.
func (h *harness) getUserWriteTimes(resource string) (first, last time.Time) {
	writes := h.listAuditRecords(func(record auditRecord) bool {
		return record.isWrite() && !record.isFromFunction() && record.ObjectRef.Resource == resource
	})
	require.NotEmpty(h, writes, "the audit log shows no write to %s", resource)
	return writes[0].RespondedAt, writes[len(writes)-1].RespondedAt
}

// formatAPIServerLoad formats the functions' reads and writes per claim, up to the time until. It excludes Events,
// which EKS does not log.
func (h *harness) formatAPIServerLoad(until time.Time, claims int) string {
	var reads, writes float64
	for _, record := range h.listAuditRecords(auditRecord.isFromFunction) {
		if record.ReceivedAt.After(until) {
			continue
		}
		if record.isWrite() {
			writes++
		} else {
			reads++
		}
	}
	return fmt.Sprintf("%s reads and %s writes a claim", formatNumber(reads/float64(claims)), formatNumber(writes/float64(claims)))
}
