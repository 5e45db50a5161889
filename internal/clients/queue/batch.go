package queue

import (
	"context"
	"log/slog"

	lambdaevents "github.com/aws/aws-lambda-go/events"

	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// HandleBatch passes the requests in a batch to handle, and sends malformed messages to the dead-letter queue.
// If handle fails, it reports the other messages as failed, and SQS delivers them again.
func (q *Queue) HandleBatch(
	ctx context.Context, log *slog.Logger, batch lambdaevents.SQSEvent, handle func([]reconcile.Request) error,
) lambdaevents.SQSEventResponse {
	var response lambdaevents.SQSEventResponse
	var parsedItems []lambdaevents.SQSBatchItemFailure
	var requests []reconcile.Request
	for _, message := range batch.Records {
		item := lambdaevents.SQSBatchItemFailure{ItemIdentifier: message.MessageId}
		parsed, err := parseMessage(message)
		if err == nil {
			requests = append(requests, parsed...)
			parsedItems = append(parsedItems, item)
			continue
		}
		log.ErrorContext(ctx, "malformed message", "id", message.MessageId, "error", err)
		if q.SendToDeadLetterQueue(ctx, message.Body, err) != nil {
			response.BatchItemFailures = append(response.BatchItemFailures, item)
		}
	}
	if err := handle(requests); err != nil {
		log.ErrorContext(ctx, "batch failed", "error", err)
		response.BatchItemFailures = append(response.BatchItemFailures, parsedItems...)
	}
	return response
}

func parseMessage(message lambdaevents.SQSMessage) ([]reconcile.Request, error) {
	requests, err := reconcile.ParseRequests(message.Body)
	// The invocation that received it first may have changed a claim and crashed before it set the timer.
	if count := message.Attributes["ApproximateReceiveCount"]; count != "" && count != "1" {
		for i := range requests {
			requests[i].ConditionsHash = reconcile.AnyConditionsHash
		}
	}
	return requests, err
}
