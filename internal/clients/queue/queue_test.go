package queue_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/clients/queue"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/test/fake/unitenv"
)

func newQueue(respond func(body string) (int, string)) *queue.Queue {
	urls := queue.URLs{Main: "main", Interruption: "interruption", Provision: "provision", DeadLetter: "dead-letter"}
	return queue.New(unitenv.NewAWSConfig(respond), urls)
}

func TestSendRoutesRequestsAndRoundsDelaysUp(t *testing.T) {
	delaysByQueue := map[string][]int{}
	client := newQueue(func(body string) (int, string) {
		var input struct {
			QueueURL string
			Entries  []struct{ DelaySeconds int }
		}
		assert.NoError(t, json.Unmarshal([]byte(body), &input))
		for _, entry := range input.Entries {
			delaysByQueue[input.QueueURL] = append(delaysByQueue[input.QueueURL], entry.DelaySeconds)
		}
		return http.StatusOK, `{}`
	})

	require.NoError(t, client.Send(t.Context(),
		reconcile.DelayedRequest{Delay: 1100 * time.Millisecond},
		reconcile.DelayedRequest{Interruption: reconcile.SpotInterruption},
		reconcile.DelayedRequest{Interruption: reconcile.ScheduledMaintenance, Delay: 5 * time.Second},
		reconcile.DelayedRequest{InterruptionDrain: true, Delay: time.Millisecond},
		reconcile.DelayedRequest{Kind: reconcile.KindPod, Delay: 3 * time.Second},
	))

	assert.Equal(t, map[string][]int{"main": {2, 5}, "interruption": {0, 1}, "provision": {3}}, delaysByQueue)
}

func TestSendReportsRejectedEntries(t *testing.T) {
	client := newQueue(func(string) (int, string) { return http.StatusOK, `{"Failed": [{"Id": "1", "Message": "too long"}]}` })
	err := client.Send(t.Context(), make([]reconcile.DelayedRequest, 2)...)
	assert.ErrorContains(t, err, "SQS rejected 1 of 2 messages: too long")
}

func TestDeadLetterHasTheCauseAsAnAttribute(t *testing.T) {
	var actual string
	client := newQueue(func(body string) (int, string) {
		actual = body
		return http.StatusOK, `{}`
	})
	require.NoError(t, client.SendToDeadLetterQueue(t.Context(), "body", errors.New("invalid JSON")))
	assert.JSONEq(t, `{
		"QueueUrl": "dead-letter", "MessageBody": "body",
		"MessageAttributes": {"ErrorMessage": {"DataType": "String", "StringValue": "invalid JSON"}}
	}`, actual)
}
