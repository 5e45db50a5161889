package doctor

import (
	"context"
	"errors"
	"path"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/connection"
)

// heartbeatMaxAge allows for one sweep that failed and one that is late.
const heartbeatMaxAge = 3 * time.Minute

func (c *checker) checkStack(ctx context.Context) Finding {
	switch err := c.FindStack(ctx); {
	case errors.Is(err, connection.ErrMultipleStacks):
		return Fail.newFinding("%v", err).
			withRemediation(c.FormatAWSCommand("cloudformation delete-stack --stack-name OTHER_STACK"))
	case err != nil && !errors.Is(err, connection.ErrStackNotFound):
		return newUnknownFinding(err)
	}
	c.isStackResolved = true
	if c.Stack == nil {
		return Warn.newFinding("no stack was found, so the other checks test the prerequisites for deployment").
			withRemediation(c.formatDeployCommand(nil))
	}

	name, status := c.Stack.Name, c.Stack.Status
	eventsCommand := c.FormatAWSCommand("cloudformation describe-stack-events --stack-name %s", name)
	switch {
	case status == "CREATE_COMPLETE", status == "UPDATE_COMPLETE", status == "IMPORT_COMPLETE":
		if len(c.plannedParameters) > 0 {
			return Warn.newFinding("%s is deployed, so its parameters are checked and --parameter is ignored", name).
				withRemediation(c.formatDeployCommand(c.plannedParameters))
		}
		return OK.newFinding("%s is %s", name, status)
	case strings.HasSuffix(status, "_IN_PROGRESS"), status == "UPDATE_ROLLBACK_COMPLETE":
		return Warn.newFinding("%s is %s", name, status).withRemediation(eventsCommand)
	case !c.Stack.IsDeployed():
		return Fail.newFinding("%s is %s; read its events, delete it, and deploy again", name, status).
			withRemediation(eventsCommand, c.FormatAWSCommand("cloudformation delete-stack --stack-name %s", name), c.formatDeployCommand(nil))
	}
	return Fail.newFinding("%s is %s", name, status).withRemediation(eventsCommand)
}

func (c *checker) formatErrorLogCommand() string {
	return c.FormatAWSCommand("logs filter-log-events --log-group-name %s --start-time %d --filter-pattern ERROR --query %s --output text",
		c.Stack.Outputs["LogGroup"], c.Clock.Now().Add(-15*time.Minute).UnixMilli(), "events[].[message]")
}

func (c *checker) checkHeartbeat(ctx context.Context) Finding {
	heartbeat, err := c.Kube.ReadHeartbeat(ctx)
	if err != nil {
		return newUnknownFinding(err)
	}
	age := c.Clock.Since(heartbeat.Value.At).Round(time.Second)
	switch {
	case heartbeat.Value.At.IsZero():
		return Fail.newFinding("no sweep has finished; fix any failure above and wait a minute, or check the error log").
			withRemediation(c.formatErrorLogCommand())
	case age > heartbeatMaxAge:
		return Fail.newFinding("the last sweep finished %s ago; fix any failure above, or check the error log", age).
			withRemediation(c.formatErrorLogCommand())
	}
	return OK.newFinding("the last sweep finished %s ago", max(age, 0))
}

func (c *checker) checkDeadLetters(ctx context.Context) Finding {
	url := c.Stack.Outputs["DeadLetterQueueURL"]
	count, err := c.countMessages(ctx, url)
	if err != nil {
		return newUnknownFinding(err)
	}
	if count != "0" {
		return Fail.newFinding("messages in the dead-letter queue: %s; inspect and purge them, since the sweep resyncs their objects", count).
			withRemediation(
				c.FormatAWSCommand("sqs receive-message --queue-url %s --max-number-of-messages 10 --message-attribute-names All", url),
				c.FormatAWSCommand("sqs purge-queue --queue-url %s", url))
	}
	return OK.newFinding("the dead-letter queue is empty")
}

func (c *checker) checkProvisionFunction(ctx context.Context) Finding {
	if !c.Stack.HasProvisionFunction() {
		return Fail.newFinding("%s is of an earlier release and has no provision function, so pending pods get no nodes", c.Stack.Name).
			withRemediation(c.formatDeployCommand(nil))
	}
	url := c.Stack.Outputs["ProvisionQueueURL"]
	count, err := c.countMessages(ctx, url)
	if _, missing := errors.AsType[*types.QueueDoesNotExist](err); missing {
		return Fail.newFinding("queue %s does not exist, so no event reaches provision; create it again, with the template's attributes", url).
			withRemediation(c.FormatAWSCommand("sqs create-queue --queue-name %s --attributes VisibilityTimeout=60", path.Base(url)))
	} else if err != nil {
		return newUnknownFinding(err)
	}
	return OK.newFinding("the stack has the provision function; messages in its queue: %s", count)
}

func (c *checker) countMessages(ctx context.Context, queueURL string) (string, error) {
	const visible = types.QueueAttributeNameApproximateNumberOfMessages
	input := &sqs.GetQueueAttributesInput{QueueUrl: &queueURL, AttributeNames: []types.QueueAttributeName{visible}}
	response, err := sqs.NewFromConfig(c.AWS).GetQueueAttributes(ctx, input)
	if err != nil {
		return "", err
	}
	return response.Attributes[string(visible)], nil
}
