package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	logtypes "github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// maxSubscriptionFilters is the CloudWatch Logs quota for one log group.
const maxSubscriptionFilters = 5

func (c *checker) checkAuditLog(ctx context.Context) Finding {
	webhookCommand := c.formatDeployCommand(Parameters{"AuditForwarding": "false", "AdmissionWebhook": "true"})
	if c.getParameter("AuditForwarding") == "false" {
		if c.getParameter("AdmissionWebhook") == "true" {
			return Skip.newFinding("the webhook is the trigger")
		}
		return Warn.newFinding("with neither the audit log nor the webhook, each change waits up to a minute for the sweep").
			withRemediation(webhookCommand)
	}
	if c.cluster.Logging == nil || !slices.ContainsFunc(c.cluster.Logging.ClusterLogging, func(logSetup types.LogSetup) bool {
		return aws.ToBool(logSetup.Enabled) && slices.Contains(logSetup.Types, types.LogTypeAudit)
	}) {
		return Fail.newFinding("audit logging is disabled; enable it, which is billed for the whole log, or use the webhook").withRemediation(
			c.FormatAWSCommand(`eks update-cluster-config --name %s --logging '{"clusterLogging":[{"types":["audit"],"enabled":true}]}'`,
				c.ClusterName),
			webhookCommand)
	}

	group := GetAuditLogGroup(c.ClusterName)
	if class, err := c.getLogGroupClass(ctx, group); err != nil {
		return newUnknownFinding(err)
	} else if class != "" && class != logtypes.LogGroupClassStandard {
		return Fail.newFinding("log group %s has logGroupClass=%s, which cannot be changed and supports no subscription filter",
			group, class).withRemediation(webhookCommand)
	}
	input := &cloudwatchlogs.DescribeSubscriptionFiltersInput{LogGroupName: &group}
	response, err := cloudwatchlogs.NewFromConfig(c.AWS).DescribeSubscriptionFilters(ctx, input)
	if _, missing := errors.AsType[*logtypes.ResourceNotFoundException](err); missing {
		return Fail.newFinding("log group %s does not exist yet, and the stack subscribes to it", group).
			withRemediation(c.FormatAWSCommand("logs create-log-group --log-group-name %s", group))
	} else if err != nil {
		return newUnknownFinding(err)
	}
	filters := response.SubscriptionFilters
	recreateCommands := []string{
		c.formatDeployCommand(Parameters{"AuditForwarding": "false"}), c.formatDeployCommand(Parameters{"AuditForwarding": "true"}),
	}
	switch pattern := FindStackFilterPattern(filters); {
	case pattern != "" && c.Stack.HasProvisionFunction() && !strings.Contains(pattern, `"pods"`):
		return Fail.newFinding("the stack's subscription filter on log group %s matches no pods; these two deployments recreate it", group).
			withRemediation(recreateCommands...)
	case pattern != "":
		return OK.newFinding("audit logging is enabled, and the stack's subscription filter excludes gpuclaim's writes")
	case c.Stack.IsDeployed():
		return Fail.newFinding("log group %s is missing the stack's subscription filter; these two deployments recreate it", group).
			withRemediation(recreateCommands...)
	case len(filters) >= maxSubscriptionFilters:
		return Fail.newFinding("log group %s has %d subscription filters, which is the quota", group, len(filters)).
			withRemediation(webhookCommand)
	}
	return OK.newFinding("audit logging is enabled, and the log group is below its subscription filter quota")
}

// getLogGroupClass returns "" if the group does not exist.
func (c *checker) getLogGroupClass(ctx context.Context, name string) (logtypes.LogGroupClass, error) {
	// Groups are sorted by name, so an exact match is the first.
	response, err := cloudwatchlogs.NewFromConfig(c.AWS).DescribeLogGroups(ctx,
		&cloudwatchlogs.DescribeLogGroupsInput{LogGroupNamePrefix: &name})
	if err != nil || len(response.LogGroups) == 0 || aws.ToString(response.LogGroups[0].LogGroupName) != name {
		return "", err
	}
	return response.LogGroups[0].LogGroupClass, nil
}

// GetAuditLogGroup returns the name of the log group that receives a cluster's audit log.
func GetAuditLogGroup(cluster string) string { return "/aws/eks/" + cluster + "/cluster" }

// FindStackFilterPattern returns the pattern of the stack's filter, which is the one that matches gpuclaim's usernames, or "".
func FindStackFilterPattern(filters []logtypes.SubscriptionFilter) string {
	for _, filter := range filters {
		if pattern := aws.ToString(filter.FilterPattern); strings.Contains(pattern, wellknown.UserPrefix) {
			return pattern
		}
	}
	return ""
}
