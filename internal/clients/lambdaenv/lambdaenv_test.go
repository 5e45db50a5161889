package lambdaenv_test

import (
	"bytes"
	"maps"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/lambdacontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/clients/lambdaenv"
	"github.com/gpuclaim/gpuclaim/internal/clients/queue"
)

func newRequiredVariables() map[string]string {
	return map[string]string{
		"CLUSTER_NAME": "prod", "INSTANCE_PROFILE": "nodes", "ORPHAN_GRACE": "10m", "EVENT_BUS": "bus",
		"QUEUE_URL": "main", "INTERRUPTION_QUEUE_URL": "interruption", "DEAD_LETTER_QUEUE_URL": "dead-letter",
		"PROVISION_QUEUE_URL": "provision",
	}
}

func TestParseConfigReadsEveryVariable(t *testing.T) {
	variables := newRequiredVariables()
	maps.Copy(variables, map[string]string{"SWEEP_DRY_RUN": "true", "SERVE_EC2NODECLASS_CLAIMS": "true", "WEBHOOK_SECRET": "arn"})

	actual, err := lambdaenv.ParseConfig(variables)

	require.NoError(t, err)
	assert.Equal(t, lambdaenv.Config{
		Cluster: "prod", InstanceProfile: "nodes", OrphanGrace: 10 * time.Minute, Bus: "bus",
		Queues:      queue.URLs{Main: "main", Interruption: "interruption", Provision: "provision", DeadLetter: "dead-letter"},
		SweepDryRun: true, ServeEC2NodeClassClaims: true, WebhookSecret: "arn",
	}, actual)
}

func TestParseConfigNamesTheMissingVariable(t *testing.T) {
	_, err := lambdaenv.ParseConfig(newRequiredVariables())
	require.NoError(t, err)
	for name := range newRequiredVariables() {
		variables := newRequiredVariables()
		delete(variables, name)
		_, err := lambdaenv.ParseConfig(variables)
		assert.ErrorContains(t, err, `"`+name+`"`)
	}
}

func TestParseConfigRejectsInvalidValues(t *testing.T) {
	for name, value := range map[string]string{"ORPHAN_GRACE": "10", "SWEEP_DRY_RUN": "yes"} {
		variables := newRequiredVariables()
		variables[name] = value
		_, err := lambdaenv.ParseConfig(variables)
		assert.ErrorContains(t, err, `"`+value+`"`)
	}
}

func TestLoggerAddsTheRequestID(t *testing.T) {
	var output bytes.Buffer
	ctx := lambdacontext.NewContext(t.Context(), &lambdacontext.LambdaContext{AwsRequestID: "request-1"})
	lambdaenv.Runtime{Output: &output}.NewLogger().With("claim", "gpu-1").InfoContext(ctx, "Launched")
	assert.Contains(t, output.String(), `"msg":"Launched","claim":"gpu-1","requestId":"request-1"`)
}
