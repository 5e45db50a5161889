package reconciler

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	lambdaevents "github.com/aws/aws-lambda-go/events"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gpuclaim/gpuclaim/internal/clients/lambdaenv"
	"github.com/gpuclaim/gpuclaim/internal/clients/queue"
	"github.com/gpuclaim/gpuclaim/test/environment/samtemplate"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/eks"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/sqs"
)

// newDisconnectedHandler returns a handler whose cluster does not exist in the simulated EKS, and its queues by URL.
func newDisconnectedHandler(t *testing.T) (*Handler, map[string]*sqs.Queue) {
	fakeClock := clocktesting.NewFakeClock(now)
	awsGateway := gateway.New(fakeClock)
	eks.New(awsGateway)
	service := sqs.New(awsGateway)
	queues := map[string]*sqs.Queue{}
	for _, url := range []string{"main", "interruption", "dead-letter"} {
		created, err := service.CreateQueue(
			samtemplate.Queue{Resource: samtemplate.Resource{ARN: url}, URL: url, MessageRetentionPeriod: 3600},
		)
		require.NoError(t, err)
		queues[url] = created
	}
	config := lambdaenv.Config{Cluster: "test", Queues: queue.URLs{Main: "main", Interruption: "interruption", DeadLetter: "dead-letter"}}
	return New(lambdaenv.Runtime{Config: config, AWS: awsGateway.Config(gateway.AdminKey), Clock: fakeClock, Output: io.Discard}), queues
}

func TestHandleDeadLettersMalformedMessageAndFailsOthersWithoutCluster(t *testing.T) {
	handler, queues := newDisconnectedHandler(t)
	response, err := handler.Handle(t.Context(), lambdaevents.SQSEvent{Records: []lambdaevents.SQSMessage{
		{MessageId: "malformed", Body: "not JSON"},
		{MessageId: "valid", Body: `{"kind":"nodeclaims","name":"a"}`},
	}})
	require.NoError(t, err)
	assert.Equal(t, []lambdaevents.SQSBatchItemFailure{{ItemIdentifier: "valid"}}, response.BatchItemFailures)
	require.Len(t, queues["dead-letter"].Messages(), 1)
	assert.Equal(t, "not JSON", queues["dead-letter"].Messages()[0].Body)
}

func TestHandleRequeuesWarningWithoutCluster(t *testing.T) {
	handler, queues := newDisconnectedHandler(t)
	body := `{"kind":"instances","name":"` + instanceID + `","warning":"SpotInterruption"`
	response, err := handler.Handle(t.Context(),
		lambdaevents.SQSEvent{Records: []lambdaevents.SQSMessage{{MessageId: "1", Body: body + "}"}}})
	require.NoError(t, err)
	assert.Empty(t, response.BatchItemFailures)
	require.Len(t, queues["interruption"].Messages(), 1)
	assert.JSONEq(t, body+`,"tries":1,"expires":"2027-03-01T12:10:00Z"}`, queues["interruption"].Messages()[0].Body)
}

func TestTimeLimitIsOneThirdOfRemainingTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, 20*time.Second, getTimeLimit(t.Context()))
		for timeout, expected := range map[time.Duration]time.Duration{9 * time.Second: 3 * time.Second, time.Hour: 20 * time.Second} {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			assert.Equal(t, expected, getTimeLimit(ctx))
			cancel()
		}
	})
}

func TestHandleRequeuesClaimWarningUnderItsInstanceWithoutCluster(t *testing.T) {
	handler, queues := newDisconnectedHandler(t)
	body := `{"kind":"nodeclaims","name":"a","warning":"SpotInterruption","warned":"` + instanceID + `"}`
	_, err := handler.Handle(t.Context(), lambdaevents.SQSEvent{Records: []lambdaevents.SQSMessage{{MessageId: "1", Body: body}}})
	require.NoError(t, err)
	require.Len(t, queues["interruption"].Messages(), 1)
	assert.Contains(t, queues["interruption"].Messages()[0].Body, `"name":"`+instanceID+`","warning":"SpotInterruption"`)
}
