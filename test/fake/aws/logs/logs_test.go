package logs_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/aws/aws-lambda-go/events"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/test/fake/aws/logs"
)

func TestPatternMatches(t *testing.T) {
	const message = `{"verb":"deletecollection","user":{"name":"app:one","groups":["a","b"]},"code":201,"ok":true,"none":null}`
	tests := map[string]bool{
		``:                                     true,
		`{ $.verb = "delete" }`:                false,
		`{ $.verb = delete* }`:                 true,
		`{ $.verb = "*col*ion" }`:              true,
		`{ $.user.name != "app:*" }`:           false,
		`{ $.user.name != "system:*" }`:        true,
		`{ $.missing != "x" }`:                 false,
		`{ $.missing NOT EXISTS }`:             true,
		`{ $.none NOT EXISTS }`:                false,
		`{ $.none IS NULL }`:                   true,
		`{ $.missing IS NULL }`:                false,
		`{ $.user IS NULL }`:                   false,
		`{ $.ok IS TRUE }`:                     true,
		`{ $.ok IS FALSE }`:                    false,
		`{ $.user.groups[1] = b }`:             true,
		`{ $.user.groups[2] = b }`:             false,
		`{ $.user.groups[*] = b }`:             true,
		`{ $.user.groups[*] = c }`:             false,
		`{ $.user[*] = b }`:                    false,
		`{ $.user.groups[*] = %^c|b$% }`:       true,
		`{ $.verb = %^collection% }`:           false,
		`{$.code>=201&&$.code<3e2}`:            true,
		`{ $.code > 201 }`:                     false,
		`{ $.ok IS TRUE || $.a = 1 && $.b=1 }`: true,
		`{ ($.ok IS TRUE || $.a=1) && $.b=1 }`: false,
	}
	for source, expected := range tests {
		t.Run(source, func(t *testing.T) {
			pattern, err := logs.ParsePattern(source)
			require.NoError(t, err)
			assert.Equal(t, expected, pattern.Matches(message))
		})
	}
}

func TestParsePatternRejectsInvalidSyntax(t *testing.T) {
	tests := map[string]string{
		"unclosed":                    `{ $.a = 1`,
		"trailing text":               `{ $.a = 1 } x`,
		"EXISTS":                      `{ $.a EXISTS }`,
		"IS NOT":                      `{ $.a IS NOT NULL }`,
		"unquoted dot":                `{ $.a = karpenter.sh }`,
		"unclosed string":             `{ $.a = "x }`,
		"non-numeric operand of <":    `{ $.a < b }`,
		"regex with a group":          `{ $.a = %(a|b)% }`,
		"three regexes":               `{ $.a = %a% || $.b = %b% || $.c = %c% }`,
		"two wildcards in a selector": `{ $.a[*].b[*] = 1 }`,
		"four wildcard selectors":     `{ $.a[*] = 1 || $.b[*] = 1 || $.c[*] = 1 || $.d[*] = 1 }`,
		"too long":                    `{ $.a = ` + strings.Repeat("x", 1015) + ` }`,
	}
	for name, source := range tests {
		t.Run(name, func(t *testing.T) {
			_, err := logs.ParsePattern(source)
			assert.Error(t, err)
		})
	}
}

func TestSubscriptionReceivesControlMessageThenMatchingEvents(t *testing.T) {
	var batches []events.CloudwatchLogsData
	service := logs.New("123456789012", clock.RealClock{})
	require.NoError(t, service.Subscribe(logs.Subscription{LogGroup: "group", FilterPattern: "{ $.b NOT EXISTS }", Deliver: func(payload []byte) error {
		var event events.CloudwatchLogsEvent
		require.NoError(t, json.Unmarshal(payload, &event))
		data, err := event.AWSLogs.Parse()
		batches = append(batches, data)
		return err
	}}))
	large := `{"a":"` + strings.Repeat("x", 300<<10) + `"}`

	require.NoError(t, service.PutMessages("other", "stream", `{"a":0}`))
	require.NoError(t, service.PutMessages("group", "stream", `{"a":1}`, `{"b":2}`, "not JSON", large, large))

	require.Len(t, batches, 3)
	assert.Equal(t, "CONTROL_MESSAGE", batches[0].MessageType)
	assert.Equal(t, "DATA_MESSAGE", batches[1].MessageType)
	require.Len(t, batches[1].LogEvents, 2)
	assert.JSONEq(t, `{"a":1}`, batches[1].LogEvents[0].Message)
	assert.Len(t, batches[2].LogEvents, 1)
}
