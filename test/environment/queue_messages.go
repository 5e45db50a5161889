package environment

import (
	"encoding/json"
	"fmt"
	"sync"

	"github.com/aws/aws-lambda-go/events"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/fake/aws/sqs"
)

// GetMainQueue returns the queue that triggers the reconcile function.
func (s *Scenario) GetMainQueue() *sqs.Queue { return s.SQS.GetQueue(s.Template.Outputs["QueueURL"]) }

// GetProvisionQueue returns the queue that triggers the provision function.
func (s *Scenario) GetProvisionQueue() *sqs.Queue {
	return s.SQS.GetQueue(s.Template.Outputs["ProvisionQueueURL"])
}

// SendQueueMessage sends body to the main queue.
func (s *Scenario) SendQueueMessage(body string) {
	s.t.Helper()
	_, err := s.GetMainQueue().Send(sqs.Content{Body: body})
	require.NoError(s.t, err)
}

// ReconcileConcurrently starts one invocation of the reconcile function for each name simultaneously, and waits for all of them.
func (s *Scenario) ReconcileConcurrently(resource string, names ...string) {
	s.t.Helper()
	var waitGroup sync.WaitGroup
	startSignal := make(chan struct{})
	for _, name := range names {
		message := events.SQSMessage{MessageId: name, Body: fmt.Sprintf(`{"kind":%q,"name":%q}`, resource, name)}
		payload, err := json.Marshal(events.SQSEvent{Records: []events.SQSMessage{message}})
		require.NoError(s.t, err)
		waitGroup.Go(func() {
			<-startSignal
			s.Lambda.GetFunction(ReconcileFunction).Invoke(s.ctx, payload)
		})
	}
	close(startSignal)
	waitGroup.Wait()
}
