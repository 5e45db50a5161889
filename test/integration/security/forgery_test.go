package security_test

import (
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
)

// fixture is an idle cluster with one Ready claim and one foreign linkable instance.
type fixture struct {
	*environment.Scenario
	claim            environment.Object
	linkableInstance ec2.Instance
}

func startIdleFixture(t *testing.T, claimOptions ...environment.ClaimOption) fixture {
	options := newWebhookOptions()
	options.ScheduleInterval = -1
	f := fixture{Scenario: suite.StartWithFakeClock(t, options)}
	f.claim = f.CreateReadyClaim("existing", claimOptions...)
	f.linkableInstance = f.SeedLinkableNode()
	f.AdvanceClock(2 * time.Minute)
	return f
}

// assertOnlyReads checks that forged input causes reads but no writes, and that the queue is empty afterwards.
func (f fixture) assertOnlyReads(t *testing.T, sendForgedInput func()) {
	t.Helper()
	awsCallCount := len(f.Gateway.Calls())
	kubeCallCount := len(f.KubeCalls())
	expectedInstances := f.EC2.Instances()
	sendForgedInput()
	f.AdvanceClock(5 * time.Minute)

	require.NotEmpty(t, f.KubeCalls()[kubeCallCount:])
	for _, call := range f.KubeCalls()[kubeCallCount:] {
		assert.Equal(t, http.MethodGet, call.Method, call.Path)
	}
	for _, call := range f.Gateway.Calls()[awsCallCount:] {
		if call.Principal != gateway.RoleARN("admin") {
			assert.Regexp(t, "^(Describe|Get|SendMessageBatch)", call.Action)
		}
	}
	assert.Equal(t, expectedInstances, f.EC2.Instances())
	assert.Zero(t, f.GetQueueDepths()["Queue"])
	assert.Zero(t, f.GetQueueDepths()["ProvisionQueue"])
}

func TestForgedEventsOnABusCauseOnlyReads(t *testing.T) {
	f := startIdleFixture(t, environment.WithCapacityTypes("spot"))
	client := eventbridge.NewFromConfig(f.Gateway.Config(gateway.AdminKey))
	putEvent := func(bus, source, detailType, detail string) {
		_, err := client.PutEvents(t.Context(), &eventbridge.PutEventsInput{Entries: []types.PutEventsRequestEntry{
			{EventBusName: &bus, Source: &source, DetailType: &detailType, Detail: &detail},
		}})
		require.NoError(t, err)
	}
	f.assertOnlyReads(t, func() {
		for _, bus := range []string{f.Template.Outputs["EventBus"], "default"} {
			for _, write := range [][3]string{
				{"nodeclaims", "existing", "delete"}, {"nodeclaims", "", "deletecollection"}, {"nodeclaims", "nonexistent", "create"},
				{"nodes", f.claim.Status.NodeName, "delete"}, {"nodes", f.linkableInstance.PrivateDNSName, "create"},
				{"gpunodeclasses", environment.DefaultClass, "delete"}, {"nodepools", "nonexistent", "create"},
			} {
				putEvent(bus, "gpuclaim.audit", "Kubernetes Write",
					fmt.Sprintf(`{"resource":%q,"name":%q,"verb":%q,"warning":"SpotInterruption"}`, write[0], write[1], write[2]))
			}
			for _, source := range []string{"aws.ec2", "ec2", "gpuclaim.audit"} {
				putEvent(bus, source, "EC2 Spot Instance Interruption Warning", fmt.Sprintf(`{"instance-id":%q}`, f.claim.InstanceID()))
			}
		}
	})
}

func TestForgedMessagesOnTheQueueCauseOnlyReads(t *testing.T) {
	f := startIdleFixture(t)
	f.assertOnlyReads(t, func() {
		for _, id := range []string{f.claim.InstanceID(), f.linkableInstance.ID} {
			for _, kind := range []string{
				"EC2 Instance State-change Notification", "EC2 Spot Instance Interruption Warning",
				"EC2 Instance Rebalance Recommendation", "EC2 Capacity Reservation Instance Interruption Warning",
			} {
				f.SendQueueMessage(fmt.Sprintf(`{"source":"aws.ec2","detail-type":%q,"detail":{"instance-id":%q,"state":"terminated"}}`, kind, id))
				f.RunUntilIdle()
			}
			f.SendQueueMessage(fmt.Sprintf(`{"source":"aws.health","detail-type":"AWS Health Event","detail":{"affectedEntities":[{"entityValue":%q}]}}`, id))
			f.RunUntilIdle()
		}
		f.SendQueueMessage(fmt.Sprintf(`{"kind":"nodeclaims","name":"existing","deleted":true,"timer":"*","node":%q}`, f.linkableInstance.PrivateDNSName))
		f.SendQueueMessage(`{"kind":"orphans"}`)
	})
}

// DescribeInstances cannot confirm an interruption warning, so reconcile trusts a warning in the queue.
func TestQueuedWarningIsTrustedForSpotInstance(t *testing.T) {
	f := startIdleFixture(t, environment.WithCapacityTypes("spot"))
	f.SendQueueMessage(fmt.Sprintf(`{"kind":"instances","name":%q,"warning":"SpotInterruption"}`, f.claim.InstanceID()))
	f.WaitForDeletion("existing")
	assert.False(t, f.GetInstance(f.linkableInstance.ID).IsTerminatingOrTerminated())
}

func postToWebhook(t *testing.T, s *environment.Scenario, url, body string) (status int, responseBody string) {
	response, err := s.WebhookClient().Post(url, "application/json", strings.NewReader(body))
	require.NoError(t, err)
	defer func() { require.NoError(t, response.Body.Close()) }()
	content, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(content)
}

func formatAdmissionReview(operation, name, annotations string) string {
	return fmt.Sprintf(`{"request":{"operation":%q,"resource":{"resource":"nodeclaims"},"object":{"warning":"SpotInterruption",
		"metadata":{"name":%q,"annotations":{%s}},
		"spec":{"nodeClassRef":{"group":"gpuclaim.dev","kind":"GPUNodeClass","name":"default"}}}}}`, operation, name, annotations)
}

func TestForgedAdmissionReviewsCauseOnlyReads(t *testing.T) {
	f := startIdleFixture(t, environment.WithCapacityTypes("spot"))
	f.assertOnlyReads(t, func() {
		for _, body := range []string{
			formatAdmissionReview("DELETE", "existing", ""), formatAdmissionReview("CREATE", "nonexistent", ""), formatAdmissionReview("CREATE", "", ""),
			formatAdmissionReview("CREATE", "linked", fmt.Sprintf(`"karpenter.sh/linked":%q`, f.linkableInstance.ProviderID())),
		} {
			status, _ := postToWebhook(t, f.Scenario, f.WebhookURL, body)
			require.Equal(t, http.StatusOK, status)
		}
	})
}

func TestWebhookSecretIsAbsentFromLogsAndMessages(t *testing.T) {
	s := suite.StartWithFakeClock(t, newWebhookOptions())
	secret := path.Base(s.WebhookURL)
	require.Len(t, secret, 48)
	s.CreateReadyClaim("a")

	var responseBodies string
	assertStatus := func(url, body string, expectedStatus int) {
		status, responseBody := postToWebhook(t, s, url, body)
		assert.Equal(t, expectedStatus, status)
		responseBodies += responseBody
	}
	assertStatus(s.WebhookURL+"/more", formatAdmissionReview("CREATE", "b", ""), http.StatusNotFound)
	assertStatus(s.WebhookURL, "no review", http.StatusBadRequest)
	s.Gateway.SetHook(func(*gateway.Request) gateway.Fault {
		return gateway.Fault{Err: gateway.Errorf("AccessDenied", "injected")}
	})
	assertStatus(s.WebhookURL, formatAdmissionReview("CREATE", "b", ""), http.StatusOK)
	s.Gateway.SetHook(nil)
	s.RunSweep()

	require.Contains(t, s.Log.String(), "malformed admission review")
	require.Contains(t, s.Log.String(), "request not enqueued")
	assert.NotContains(t, s.Log.String()+responseBodies+fmt.Sprint(s.Template.Outputs), secret)
	for _, invocation := range s.Invocations() {
		if invocation.Function != environment.AdmitFunction {
			assert.NotContains(t, string(invocation.Payload), secret)
			assert.NotContains(t, fmt.Sprint(s.Lambda.GetFunction(invocation.Function).Config.Environment), secret)
		}
	}
}
