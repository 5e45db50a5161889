//go:build conformance

package conformance_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-lambda-go/events"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/environment/deployment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/lambda"
)

const repositoryRoot = "../.."

// invokeUnderEmulator builds a function as sam build does, and invokes it with each event in sampleDirectory under
// AWS's runtime interface emulator. It returns the responses by sample name. s must use the fake clock, so that no
// other function runs and every side effect comes from this binary.
func invokeUnderEmulator(t *testing.T, s *environment.Scenario, logicalID, sampleDirectory string) map[string][]byte {
	t.Helper()
	function, ok := s.Template.GetFunction(logicalID)
	require.True(t, ok)
	artifactsDirectory := t.TempDir()
	require.NoError(t, lambda.BuildFunction(t.Context(), repositoryRoot, function, artifactsDirectory))

	env := []string{
		"AWS_ENDPOINT_URL=" + s.AWSURL, "AWS_REGION=" + gateway.Region,
		"AWS_ACCESS_KEY_ID=" + deployment.GetAccessKey(function.RoleARN), "AWS_SECRET_ACCESS_KEY=" + gateway.SecretKey,
	}
	for name, value := range function.Environment.Variables {
		env = append(env, name+"="+value)
	}
	var overrides map[string]map[string]string
	require.NoError(t, json.Unmarshal(readFile(t, filepath.Join(repositoryRoot, "events", "env.json")), &overrides))
	for name, value := range overrides[logicalID] {
		env = append(env, name+"="+value)
	}
	addresses := allocateLoopbackAddresses(t, 2)
	startServer(t, addresses[0], env, "aws-lambda-rie",
		"--runtime-interface-emulator-address", addresses[0], "--runtime-api-address", addresses[1],
		filepath.Join(artifactsDirectory, logicalID, "bootstrap"))

	samples, err := filepath.Glob(filepath.Join(repositoryRoot, "events", sampleDirectory, "*.json"))
	require.NoError(t, err)
	require.NotEmpty(t, samples)
	payloads := map[string][]byte{}
	for _, sample := range samples {
		response, err := http.Post("http://"+addresses[0]+"/2015-03-31/functions/function/invocations", "application/json", bytes.NewReader(readFile(t, sample)))
		require.NoError(t, err)
		payload, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, http.StatusOK, response.StatusCode, "%s: %s", sample, payload)
		require.NotContains(t, string(payload), "errorMessage", sample)
		payloads[strings.TrimSuffix(filepath.Base(sample), ".json")] = payload
	}
	return payloads
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

func TestForwardUnderTheEmulator(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true})
	invokeUnderEmulator(t, s, environment.ForwardFunction, "forward")

	var details []string
	for _, event := range s.EventBridge.Events(s.Template.Outputs["EventBus"]) {
		details = append(details, string(event.Detail))
	}
	assert.Equal(t, []string{
		`{"resource":"nodeclaims","name":"trainer","verb":"create"}`,
		`{"resource":"nodeclaims","name":"trainer","verb":"delete"}`,
		`{"resource":"pods"}`,
		`{"resource":"pods"}`,
	}, details)
	assert.Equal(t, 2, s.GetQueueDepths()["ProvisionQueue"].Visible)
	assert.Equal(t, 2, s.GetQueueDepths()["Queue"].Visible)
}

func TestReconcileUnderTheEmulator(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{})
	s.CreateClaim("trainer")
	for sample, payload := range invokeUnderEmulator(t, s, environment.ReconcileFunction, "reconcile") {
		assert.JSONEq(t, `{"batchItemFailures":null}`, string(payload), sample)
	}

	require.Len(t, s.ListLiveInstances(), 1)
	assert.Equal(t, s.ListLiveInstances()[0].ID, s.GetClaim("trainer").InstanceID())
}

func TestProvisionUnderTheEmulator(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{})
	s.ApplyDynamicPool(environment.DynamicPool{})
	s.RunUntilIdle()
	s.CreatePendingPod("trainer", environment.WithGPUs(1))
	for sample, payload := range invokeUnderEmulator(t, s, environment.ProvisionFunction, "provision") {
		assert.JSONEq(t, `{"batchItemFailures":null}`, string(payload), sample)
	}

	assert.Len(t, s.ListClaims(), 1)
}

func TestSweepUnderTheEmulator(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{Parameters: map[string]string{"OrphanGrace": "0s"}})
	orphan := s.SeedInstance(ec2.Instance{Tags: s.BuildOwnershipTags()})
	foreign := s.SeedInstance(ec2.Instance{})
	invokeUnderEmulator(t, s, environment.SweepFunction, "sweep")

	assert.True(t, s.GetInstance(orphan.ID).IsTerminatingOrTerminated())
	assert.False(t, s.GetInstance(foreign.ID).IsTerminatingOrTerminated())
}

func TestAdmitUnderTheEmulator(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true, Parameters: map[string]string{"AdmissionWebhook": "true"}})
	payloads := invokeUnderEmulator(t, s, environment.AdmitFunction, "admit")

	for sample, payload := range payloads {
		var response events.LambdaFunctionURLResponse
		var review admissionv1.AdmissionReview
		require.NoError(t, json.Unmarshal(payload, &response))
		require.NoError(t, json.Unmarshal([]byte(response.Body), &review), sample)
		assert.True(t, review.Response.Allowed, sample)
		assert.Equal(t, sample == "claim-created" || sample == "claim-replaced",
			bytes.Contains(review.Response.Patch, []byte("gpuclaim.dev/termination")), sample)
	}
	assert.Equal(t, len(payloads)-2, s.GetQueueDepths()["Queue"].Visible)
	assert.Equal(t, 2, s.GetQueueDepths()["ProvisionQueue"].Visible)
}
