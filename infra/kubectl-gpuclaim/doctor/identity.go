package doctor

import (
	"context"
	"errors"
	"path"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/connection"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
)

func (c *checker) getNodeIdentity() (role, profile string) {
	if c.Stack.IsDeployed() {
		return c.Stack.Outputs["NodeRoleArn"], c.Stack.Outputs["NodeInstanceProfile"]
	}
	return c.plannedParameters["NodeRoleArn"], c.plannedParameters["NodeInstanceProfileName"]
}

func (c *checker) checkNodeIdentity(ctx context.Context) Finding {
	role, profile := c.getNodeIdentity()
	switch {
	case role == "" && profile == "":
		return Skip.newFinding("the stack will create the node role, instance profile and access entry")
	case role == "" || profile == "":
		return Fail.newFinding("set both NodeRoleArn and NodeInstanceProfileName, or neither").
			withRemediation(c.formatDeployCommand(Parameters{"NodeRoleArn": "", "NodeInstanceProfileName": ""}))
	}
	if containsRole, err := c.profileContainsRole(ctx, profile, role); err != nil {
		return newUnknownFinding(err)
	} else if !containsRole {
		return Fail.newFinding("instance profile %s does not exist or does not contain role %s", profile, role).withRemediation(
			c.FormatAWSCommand("iam create-instance-profile --instance-profile-name %s", profile),
			c.FormatAWSCommand("iam add-role-to-instance-profile --instance-profile-name %s --role-name %s", profile, path.Base(role)))
	}

	createCommand := c.FormatAWSCommand("eks create-access-entry --cluster-name %s --principal-arn %s --type EC2_LINUX", c.ClusterName, role)
	input := &eks.DescribeAccessEntryInput{ClusterName: &c.ClusterName, PrincipalArn: &role}
	response, err := eks.NewFromConfig(c.AWS).DescribeAccessEntry(ctx, input)
	switch _, missing := errors.AsType[*ekstypes.ResourceNotFoundException](err); {
	case missing:
		return Fail.newFinding("%s has no access entry, so its nodes join only if aws-auth maps it", role).
			withRemediation(createCommand)
	case err != nil:
		return newUnknownFinding(err)
	case aws.ToString(response.AccessEntry.Type) != "EC2_LINUX":
		return Fail.newFinding("the access entry of %s has type %s, but nodes require EC2_LINUX",
			role, aws.ToString(response.AccessEntry.Type)).
			withRemediation(c.FormatAWSCommand("eks delete-access-entry --cluster-name %s --principal-arn %s", c.ClusterName, role), createCommand)
	}
	return OK.newFinding("instance profile %s contains a role with an EC2_LINUX access entry", profile)
}

func (c *checker) profileContainsRole(ctx context.Context, profile, role string) (bool, error) {
	response, err := iam.NewFromConfig(c.AWS).GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: &profile})
	if _, missing := errors.AsType[*iamtypes.NoSuchEntityException](err); missing {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return slices.ContainsFunc(response.InstanceProfile.Roles, func(profileRole iamtypes.Role) bool {
		return aws.ToString(profileRole.Arn) == role
	}), nil
}

// checkFunctionAccess verifies each function's access entry. RBAC binds to its group, and the audit log filter matches its username.
func (c *checker) checkFunctionAccess(ctx context.Context) Finding {
	entries, err := c.listAccessEntries(ctx)
	if err != nil {
		return newUnknownFinding(err)
	}
	const identity = "--cluster-name %s --principal-arn %s --username %[3]s --kubernetes-groups %[3]s"
	type functionRole struct{ name, roleLogicalID string }
	functions := []functionRole{{"reconcile", "ReconcileRole"}, {"sweep", "SweepRole"}}
	if c.Stack.HasProvisionFunction() {
		functions = append(functions, functionRole{"provision", "ProvisionRole"})
	}
	for _, function := range functions {
		name := wellknown.UserPrefix + function.name
		i := slices.IndexFunc(entries, func(entry *ekstypes.AccessEntry) bool {
			return aws.ToString(entry.Username) == name || slices.Contains(entry.KubernetesGroups, name)
		})
		if i < 0 {
			roleName := c.FormatAWSCommand("cloudformation describe-stack-resource --stack-name %s --logical-resource-id %s "+
				"--query StackResourceDetail.PhysicalResourceId --output text", c.Stack.Name, function.roleLogicalID)
			role := c.FormatAWSCommand("iam get-role --role-name %s --query Role.Arn --output text", connection.CommandSubstitution(roleName))
			return Fail.newFinding("the %s function has no access entry", function.name).
				withRemediation(c.FormatAWSCommand("eks create-access-entry "+identity, c.ClusterName, connection.CommandSubstitution(role), name))
		}
		if entry := entries[i]; aws.ToString(entry.Username) != name || !slices.Contains(entry.KubernetesGroups, name) {
			return Fail.newFinding("the %s function's access entry must have %s as both username and group", function.name, name).
				withRemediation(c.FormatAWSCommand("eks update-access-entry "+identity, c.ClusterName, aws.ToString(entry.PrincipalArn), name))
		}
	}
	return OK.newFinding("each function that calls the cluster has its access entry")
}

func (c *checker) listAccessEntries(ctx context.Context) ([]*ekstypes.AccessEntry, error) {
	client := eks.NewFromConfig(c.AWS)
	var principals []string
	for pages := eks.NewListAccessEntriesPaginator(client, &eks.ListAccessEntriesInput{ClusterName: &c.ClusterName}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		principals = append(principals, page.AccessEntries...)
	}
	return parallel.Map(principals, func(principal string) (*ekstypes.AccessEntry, error) {
		response, err := client.DescribeAccessEntry(ctx, &eks.DescribeAccessEntryInput{ClusterName: &c.ClusterName, PrincipalArn: &principal})
		if err != nil {
			return nil, err
		}
		return response.AccessEntry, nil
	})
}
