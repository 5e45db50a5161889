package security_test

import (
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsec2 "github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
)

const unauthorizedErrorCode = "UnauthorizedOperation"

func toEC2Tags(tags ec2.Tags) (list []types.Tag) {
	for key, value := range tags {
		list = append(list, types.Tag{Key: &key, Value: &value})
	}
	return list
}

func TestIAMRestrictsInstanceMutationsByFunctionAndTags(t *testing.T) {
	s := suite.StartWithFakeClock(t, newWebhookOptions())
	s.AllowViolations(environment.Denials, environment.OrphanedInstances)
	ctx := t.Context()

	newTagMutation := func(tags ec2.Tags) func(*awsec2.Client, []string) error {
		return func(client *awsec2.Client, ids []string) error {
			_, err := client.CreateTags(ctx, &awsec2.CreateTagsInput{Resources: ids, Tags: toEC2Tags(tags)})
			return err
		}
	}
	newUntagMutation := func(tags ...types.Tag) func(*awsec2.Client, []string) error {
		return func(client *awsec2.Client, ids []string) error {
			_, err := client.DeleteTags(ctx, &awsec2.DeleteTagsInput{Resources: ids, Tags: tags})
			return err
		}
	}
	mutations := map[string]func(*awsec2.Client, []string) error{
		"terminate": func(client *awsec2.Client, ids []string) error {
			_, err := client.TerminateInstances(ctx, &awsec2.TerminateInstancesInput{InstanceIds: ids})
			return err
		},
		"start": func(client *awsec2.Client, ids []string) error {
			_, err := client.StartInstances(ctx, &awsec2.StartInstancesInput{InstanceIds: ids})
			return err
		},
		"stop": func(client *awsec2.Client, ids []string) error {
			_, err := client.StopInstances(ctx, &awsec2.StopInstancesInput{InstanceIds: ids})
			return err
		},
		"adopt":                           newTagMutation(s.BuildOwnershipTags()),
		"tag linkable":                    newTagMutation(ec2.Tags{environment.TagLinkable: environment.ClusterName}),
		"tag linkable by another cluster": newTagMutation(ec2.Tags{environment.TagLinkable: "other"}),
		"transfer to another cluster":     newTagMutation(ec2.Tags{environment.TagCluster: "other"}),
		"adopt with any tag":              newTagMutation(ec2.Tags{environment.TagCluster: environment.ClusterName, "role": "admin"}),
		"remove ownership tag":            newUntagMutation(types.Tag{Key: new(environment.TagCluster)}),
		"remove any tag":                  newUntagMutation(types.Tag{Key: new("role")}),
		"remove every tag":                newUntagMutation(),
	}
	tagsByOwner := map[string]ec2.Tags{
		"owned":                              s.BuildOwnershipTags(),
		"linkable":                           {environment.TagLinkable: environment.ClusterName},
		"untagged":                           nil,
		"owned by another cluster":           {environment.TagCluster: "other"},
		"linkable by another cluster":        {environment.TagLinkable: "other"},
		"owned by another cluster, linkable": {environment.TagCluster: "other", environment.TagLinkable: environment.ClusterName},
	}

	var allowed []string
	for _, function := range []string{environment.ReconcileFunction, environment.SweepFunction,
		environment.ProvisionFunction, environment.ForwardFunction, environment.AdmitFunction} {
		client := awsec2.NewFromConfig(getFunctionAWSConfig(s, function))
		for owner, tags := range tagsByOwner {
			for name, mutate := range mutations {
				instance := s.SeedInstance(ec2.Instance{State: ec2.Stopped, Tags: tags})
				if err := mutate(client, []string{instance.ID}); err == nil {
					allowed = append(allowed, function+" may "+name+": "+owner)
				} else {
					require.ErrorContains(t, err, unauthorizedErrorCode)
					assert.Equal(t, instance, s.GetInstance(instance.ID))
				}
			}
		}
	}
	assert.ElementsMatch(t, []string{
		"ReconcileFunction may adopt: linkable", "ReconcileFunction may start: owned",
		"ReconcileFunction may terminate: owned", "SweepFunction may terminate: owned",
		"ReconcileFunction may adopt: owned", "SweepFunction may adopt: owned",
		"ReconcileFunction may tag linkable: owned", "SweepFunction may tag linkable: owned",
		"ReconcileFunction may remove ownership tag: owned", "SweepFunction may remove ownership tag: owned",
	}, allowed)
}

func TestIAMRestrictsLaunchParameters(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{})
	s.AllowViolations(environment.Denials, environment.OrphanedInstances)
	s.EC2.AddInstanceProfile("administrator", gateway.RoleARN("administrator"))
	image := s.CreateReadyClaim("a").Status.ImageID
	nodeProfile := s.Template.Outputs["NodeInstanceProfile"]

	launchInstance := func(function, profile string, tags ec2.Tags) error {
		input := &awsec2.RunInstancesInput{
			ImageId: &image, InstanceType: environment.DefaultType, SubnetId: new(ec2.SubnetA), MinCount: aws.Int32(1), MaxCount: aws.Int32(1),
			IamInstanceProfile: &types.IamInstanceProfileSpecification{Name: &profile},
		}
		for _, resource := range []types.ResourceType{"instance", "volume", "network-interface"} {
			if tags != nil {
				input.TagSpecifications = append(input.TagSpecifications, types.TagSpecification{ResourceType: resource, Tags: toEC2Tags(tags)})
			}
		}
		_, err := awsec2.NewFromConfig(getFunctionAWSConfig(s, function)).RunInstances(t.Context(), input)
		return err
	}
	assert.ErrorContains(t, launchInstance(environment.ReconcileFunction, "administrator", s.BuildOwnershipTags()), "iam:PassRole")
	assert.ErrorContains(t, launchInstance(environment.ReconcileFunction, nodeProfile, nil), unauthorizedErrorCode)
	assert.ErrorContains(t, launchInstance(environment.ReconcileFunction, nodeProfile, ec2.Tags{environment.TagCluster: "other"}), unauthorizedErrorCode)
	assert.ErrorContains(t, launchInstance(environment.SweepFunction, nodeProfile, s.BuildOwnershipTags()), unauthorizedErrorCode)
	assert.ErrorContains(t, launchInstance(environment.ProvisionFunction, nodeProfile, s.BuildOwnershipTags()), unauthorizedErrorCode)
	assert.Len(t, s.ListLiveInstances(), 1)
	assert.NoError(t, launchInstance(environment.ReconcileFunction, nodeProfile, s.BuildOwnershipTags()))

	_, err := ssm.NewFromConfig(getFunctionAWSConfig(s, environment.ReconcileFunction)).GetParameters(t.Context(), &ssm.GetParametersInput{Names: []string{"/database/password"}})
	assert.ErrorContains(t, err, "AccessDenied")
}

func TestClassCannotPassAnotherRoleToNodes(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{})
	s.AllowViolations(environment.Denials)
	s.EC2.AddInstanceProfile("administrator", gateway.RoleARN("administrator"))
	s.ApplyReadyClass("privileged", "instanceProfile: administrator")
	s.CreateClaim("a", environment.WithClass("privileged"))

	assert.Contains(t, s.WaitForReason("a", "Launched", "LaunchFailed").GetCondition("Launched").Message, "iam:PassRole")
	assert.Empty(t, s.EC2.Instances())
}

func TestRBACDeniesFunctionsAccessToUnrelatedResources(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true})
	isAllowed := func(function, verb, resource, namespace string) bool {
		attributes := &authorizationv1.ResourceAttributes{Verb: verb, Namespace: namespace}
		resource, attributes.Subresource, _ = strings.Cut(resource, "/")
		attributes.Resource, attributes.Group, _ = strings.Cut(resource, ".")
		response, err := s.Cluster.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{Groups: []string{"gpuclaim:" + function}, ResourceAttributes: attributes},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		return response.Status.Allowed
	}
	for _, function := range []string{"reconcile", "provision", "sweep"} {
		assert.True(t, isAllowed(function, "get", "configmaps", "gpuclaim"))
		for _, verb := range []string{"get", "list", "create", "patch"} {
			for _, resource := range []string{"secrets", "configmaps", "pods/exec", "serviceaccounts/token", "rolebindings.rbac.authorization.k8s.io"} {
				assert.False(t, isAllowed(function, verb, resource, "kube-system"), "%s may %s %s", function, verb, resource)
			}
		}
		assert.False(t, isAllowed(function, "create", "pods", "default"))
	}
	for _, denied := range [][2]string{{"delete", "pods"}, {"patch", "pods"}, {"create", "pods/eviction"}, {"delete", "nodes"}} {
		assert.False(t, isAllowed("provision", denied[0], denied[1], ""), denied)
	}
	for _, verb := range []string{"create", "patch", "delete"} {
		assert.True(t, isAllowed("reconcile", verb, "nodeclaims.karpenter.sh", ""))
		assert.False(t, isAllowed("sweep", verb, "nodeclaims.karpenter.sh", ""))
	}
}
