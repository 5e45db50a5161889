// Package forward turns the cluster's audit log into events on the stack's bus.
package forward

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/clients/eventbus"
	"github.com/gpuclaim/gpuclaim/internal/clients/lambdaenv"
	"github.com/gpuclaim/gpuclaim/internal/clients/queue"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

const (
	// maxUnzippedBytes is ample for Lambda's 1 MB payload. The SDK's own Parse has no limit, so a small payload could fill memory.
	maxUnzippedBytes = 32 << 20
	// publishTimeout leaves time to send a dead letter before the function's timeout.
	publishTimeout = 30 * time.Second
	// lastAttemptAge is between the ages of a delivery at Lambda's two retries, which are 1 and 3 minutes.
	lastAttemptAge = 2 * time.Minute
)

// Handler is the forward function.
type Handler struct {
	Bus   *eventbus.Bus
	Queue *queue.Queue
	Clock clock.PassiveClock
	Log   *slog.Logger
}

// New makes no call.
func New(runtime lambdaenv.Runtime) *Handler {
	return &Handler{Bus: runtime.NewBus(), Queue: runtime.NewQueue(), Clock: runtime.Clock, Log: runtime.NewLogger()}
}

// Handle forwards one delivery of the subscription. Lambda retries it after an error. The payload has whole pods,
// so the dead letter of the last attempt only describes it.
func (h *Handler) Handle(ctx context.Context, event events.CloudwatchLogsEvent) error {
	writes, err := ParseAuditEvents(event.AWSLogs.Data)
	if err == nil {
		publishCtx, cancel := context.WithTimeout(ctx, publishTimeout)
		defer cancel()
		err = h.Bus.PutEvents(publishCtx, reconcile.AuditSource, reconcile.AuditDetailType, writes)
	}
	if err == nil {
		return nil
	}
	h.Log.ErrorContext(ctx, "audit records not forwarded", "error", err)
	if h.shouldRetry(event.AWSLogs.Data) {
		return err
	}
	summary := fmt.Sprintf(`{"function":"forward","payloadBytes":%d,"eventCount":%d}`, len(event.AWSLogs.Data), len(writes))
	return h.Queue.SendToDeadLetterQueue(ctx, summary, err)
}

// shouldRetry uses the age of the records, because Lambda does not pass the attempt's number.
func (h *Handler) shouldRetry(data string) bool {
	delivery, err := decodePayload(data)
	return err == nil && slices.ContainsFunc(delivery.LogEvents, func(line events.CloudwatchLogsLogEvent) bool {
		return h.Clock.Since(time.UnixMilli(line.Timestamp)) < lastAttemptAge
	})
}

// ParseAuditEvents returns the distinct relevant writes in a subscription's payload.
func ParseAuditEvents(data string) ([]reconcile.AuditEvent, error) {
	delivery, err := decodePayload(data)
	if err != nil {
		return nil, fmt.Errorf("the payload is not a CloudWatch Logs delivery: %.200w", err)
	}
	if delivery.MessageType != "DATA_MESSAGE" {
		return nil, nil
	}
	var writes []reconcile.AuditEvent
	seen := sets.New[reconcile.AuditEvent]()
	for _, line := range delivery.LogEvents {
		for _, write := range parseAuditRecord(line.Message) {
			if !seen.Has(write) {
				seen.Insert(write)
				writes = append(writes, write)
			}
		}
	}
	return writes, nil
}

func decodePayload(data string) (*events.CloudwatchLogsData, error) {
	unzipped, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(data)))
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	if _, err := text.ReadFrom(io.LimitReader(unzipped, maxUnzippedBytes+1)); err != nil {
		return nil, err
	}
	if text.Len() > maxUnzippedBytes {
		return nil, fmt.Errorf("it unzips to more than %d MiB", maxUnzippedBytes>>20)
	}
	delivery := &events.CloudwatchLogsData{}
	return delivery, json.Unmarshal(text.Bytes(), delivery)
}
