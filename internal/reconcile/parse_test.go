package reconcile_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-lambda-go/events"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

const sampleInstanceID = "i-0123456789abcdef0"

// readSamples returns the message bodies in events/reconcile, by name.
func readSamples(t testing.TB) map[string]string {
	paths, err := filepath.Glob("../../events/reconcile/*.json")
	require.NoError(t, err)
	bodies := map[string]string{}
	for _, path := range paths {
		payload, err := os.ReadFile(path)
		require.NoError(t, err)
		var batch events.SQSEvent
		require.NoError(t, json.Unmarshal(payload, &batch))
		bodies[strings.TrimSuffix(filepath.Base(path), ".json")] = batch.Records[0].Body
	}
	return bodies
}

func newInstanceRequests(interruption reconcile.InterruptionKind) []reconcile.Request {
	return []reconcile.Request{{Kind: reconcile.KindInstance, Name: sampleInstanceID, Interruption: interruption}}
}

func TestParseRequestsParsesEachSampleEvent(t *testing.T) {
	parsed := map[string][]reconcile.Request{}
	for name, body := range readSamples(t) {
		var err error
		parsed[name], err = reconcile.ParseRequests(body)
		require.NoError(t, err, name)
	}
	assert.Equal(t, map[string][]reconcile.Request{
		"claim-written":            {{Kind: reconcile.KindNodeClaim, Name: "trainer"}},
		"hint":                     {{Kind: reconcile.KindNodeClaim, Name: "trainer", SkipBackoff: true}},
		"instance-terminated":      {{Kind: reconcile.KindInstance, Name: sampleInstanceID}},
		"spot-interruption":        newInstanceRequests(reconcile.SpotInterruption),
		"rebalance":                newInstanceRequests(reconcile.RebalanceRecommendation),
		"reservation-interruption": newInstanceRequests(reconcile.ReservationInterruption),
		"maintenance":              newInstanceRequests(reconcile.ScheduledMaintenance),
	}, parsed)
}

func TestHealthEventYieldsRequestsOnlyForInstances(t *testing.T) {
	requests, err := reconcile.ParseRequests(`{"source":"aws.health","detail-type":"AWS Health Event","resources":"not a list",
		"detail":{"affectedEntities":[{"entityValue":"vol-0123456789abcdef0"},{"entityValue":"` + sampleInstanceID + `"}]}}`)
	require.NoError(t, err)
	assert.Equal(t, newInstanceRequests(reconcile.ScheduledMaintenance), requests)
}

func TestPodAuditEventNamesOnlyTheNode(t *testing.T) {
	requests, err := reconcile.ParseRequests(
		`{"source":"gpuclaim.audit","detail-type":"Kubernetes Write","detail":{"resource":"pods","node":"node-a"}}`)
	require.NoError(t, err)
	assert.Equal(t, []reconcile.Request{{Kind: reconcile.KindPod, NodeName: "node-a"}}, requests)
}

func TestAuditEventCannotSetInterruption(t *testing.T) {
	requests, err := reconcile.ParseRequests(`{"source":"gpuclaim.audit","detail-type":"Kubernetes Write",
		"warning":"SpotInterruption","urgent":true,
		"detail":{"resource":"nodeclaims","name":"a","verb":"patch","warning":"SpotInterruption"}}`)
	require.NoError(t, err)
	assert.Equal(t, []reconcile.Request{{Kind: reconcile.KindNodeClaim, Name: "a"}}, requests)
}

func TestParseRequestsRejectsMalformedMessages(t *testing.T) {
	for expectedError, body := range map[string]string{
		"decoding message as JSON": "not json",
		`unknown kind ""`:          "null",
		`unknown kind "secrets"`:   `{"kind":"secrets"}`,
		`detail-type="Ping"`:       `{"source":"aws.ec2","detail-type":"Ping"}`,
		`"i-*" is not an instance`: `{"source":"aws.ec2","detail-type":"EC2 Instance State-change Notification",
			"detail":{"instance-id":"i-*"}}`,
		`"../pods" is not a valid object name`: `{"kind":"nodeclaims","name":"../pods"}`,
		`"a,b" is not a valid object name`:     `{"kind":"instances","name":"` + sampleInstanceID + `","node":"a,b"}`,
		"tries=-1000":                          `{"kind":"nodeclaims","tries":-1000}`,
		`instanceID "i-?" is not`:              `{"kind":"nodeclaims","instanceID":"i-?"}`,
		"at most 64 bytes":                     `{"kind":"nodeclaims","replaces":"` + strings.Repeat("1", 65) + `"}`,
		"the limit of 262144":                  `{"kind":"nodeclaims"}` + strings.Repeat(" ", 256<<10),
		"cannot unmarshal number":              `{"kind":"nodeclaims","tries":` + strings.Repeat("9", 100_000) + `}`,
	} {
		requests, err := reconcile.ParseRequests(body)
		require.ErrorContains(t, err, expectedError)
		assert.Less(t, len(err.Error()), 300)
		assert.Empty(t, requests)
	}
}

// FuzzParse checks that every parsed request is unchanged by encoding and parsing it again.
func FuzzParse(f *testing.F) {
	for _, body := range readSamples(f) {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		requests, _ := reconcile.ParseRequests(body)
		for _, request := range requests {
			assert.Regexp(t, `^[a-z0-9.-]*$`, request.Name+request.NodeName)
			requeued, err := json.Marshal(request)
			require.NoError(t, err)
			reparsed, err := reconcile.ParseRequests(string(requeued))
			require.NoError(t, err)
			assert.Equal(t, []reconcile.Request{request}, reparsed)
		}
	})
}
