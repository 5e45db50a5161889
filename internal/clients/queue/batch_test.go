package queue

import (
	"testing"

	lambdaevents "github.com/aws/aws-lambda-go/events"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

func TestRedeliveredMessageMatchesAnyConditions(t *testing.T) {
	for receiveCount, expected := range map[string]string{"": "hash", "1": "hash", "2": reconcile.AnyConditionsHash} {
		requests, err := parseMessage(lambdaevents.SQSMessage{
			Body: `{"kind":"nodeclaims","name":"a","timer":"hash"}`, Attributes: map[string]string{"ApproximateReceiveCount": receiveCount},
		})
		require.NoError(t, err)
		assert.Equal(t, expected, requests[0].ConditionsHash)
	}
}
