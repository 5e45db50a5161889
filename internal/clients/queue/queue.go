// Package queue sends reconcile requests to SQS, and invalid messages to the dead-letter queue.
package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

const maxBatchSize = 10

// URLs are the stack's queues.
type URLs struct {
	Main string `env:"QUEUE_URL,notEmpty"`
	// Interruption has its own concurrency, so that a backlog in Main cannot delay a drain with a two-minute deadline.
	Interruption string `env:"INTERRUPTION_QUEUE_URL,notEmpty"`
	Provision    string `env:"PROVISION_QUEUE_URL,notEmpty"`
	DeadLetter   string `env:"DEAD_LETTER_QUEUE_URL,notEmpty"`
}

// Queue sends to the stack's queues.
type Queue struct {
	sqs  *sqs.Client
	urls URLs
}

// New returns a queue. It makes no call.
func New(config aws.Config, urls URLs) *Queue {
	return &Queue{sqs: sqs.NewFromConfig(config), urls: urls}
}

// Send enqueues the requests. Delays are rounded up to whole seconds.
func (q *Queue) Send(ctx context.Context, requests ...reconcile.DelayedRequest) error {
	var interruptions, pods, others []reconcile.DelayedRequest
	for _, request := range requests {
		switch {
		case request.Kind == reconcile.KindPod:
			pods = append(pods, request)
		case request.IsInterruption():
			interruptions = append(interruptions, request)
		default:
			others = append(others, request)
		}
	}
	return errors.Join(
		q.sendBatches(ctx, q.urls.Interruption, interruptions),
		q.sendBatches(ctx, q.urls.Main, others),
		q.sendBatches(ctx, q.urls.Provision, pods),
	)
}

func (q *Queue) sendBatches(ctx context.Context, url string, requests []reconcile.DelayedRequest) error {
	return parallel.ForEach(slices.Collect(slices.Chunk(requests, maxBatchSize)), func(batch []reconcile.DelayedRequest) error {
		input := &sqs.SendMessageBatchInput{QueueUrl: &url}
		for i, request := range batch {
			body, err := json.Marshal(request.Request)
			if err != nil {
				return err
			}
			input.Entries = append(input.Entries, types.SendMessageBatchRequestEntry{
				Id: new(strconv.Itoa(i)), MessageBody: new(string(body)), DelaySeconds: int32(math.Ceil(request.Delay.Seconds())),
			})
		}
		output, err := q.sqs.SendMessageBatch(ctx, input)
		if err != nil {
			return fmt.Errorf("enqueueing requests: %w", err)
		}
		if len(output.Failed) > 0 {
			return fmt.Errorf("enqueueing requests: SQS rejected %d of %d messages: %s",
				len(output.Failed), len(batch), aws.ToString(output.Failed[0].Message))
		}
		return nil
	})
}

// SendToDeadLetterQueue stores a message that cannot succeed on retry, with cause in the attribute ErrorMessage.
func (q *Queue) SendToDeadLetterQueue(ctx context.Context, body string, cause error) error {
	_, err := q.sqs.SendMessage(ctx, &sqs.SendMessageInput{
		QueueUrl:    &q.urls.DeadLetter,
		MessageBody: &body,
		MessageAttributes: map[string]types.MessageAttributeValue{
			"ErrorMessage": {DataType: new("String"), StringValue: new(cause.Error())},
		},
	})
	if err != nil {
		return fmt.Errorf("sending a message to the dead-letter queue: %w", err)
	}
	return nil
}
