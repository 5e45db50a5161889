package garbagecollection_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/metrics"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

type metric struct{ namespace, name, dimension, value string }

// parsePublishedMetrics reads an embedded metrics line as CloudWatch does.
func parsePublishedMetrics(t *testing.T, line string, now time.Time) []metric {
	var record struct {
		AWS struct {
			Timestamp         int64
			CloudWatchMetrics []struct {
				Namespace  string
				Dimensions [][]string
				Metrics    []struct{ Name string }
			}
		} `json:"_aws"`
	}
	var members map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(line), &record))
	require.NoError(t, json.Unmarshal([]byte(line), &members))
	assert.Equal(t, now.UnixMilli(), record.AWS.Timestamp)

	var metrics []metric
	for _, directive := range record.AWS.CloudWatchMetrics {
		for _, dimensions := range directive.Dimensions {
			require.Len(t, dimensions, 1)
			var value string
			require.NoError(t, json.Unmarshal(members[dimensions[0]], &value))
			for _, definition := range directive.Metrics {
				require.NoError(t, json.Unmarshal(members[definition.Name], new(float64)), definition.Name)
				metrics = append(metrics, metric{directive.Namespace, definition.Name, dimensions[0], value})
			}
		}
	}
	return metrics
}

func TestAlarmsAndDashboardReferencePublishedMetrics(t *testing.T) {
	f := startFixture(t, environment.Options{NoDefaultClass: true, Parameters: map[string]string{"CreateDashboard": "true"}})
	f.RunSweep()
	metrics := parsePublishedMetrics(t, f.listMetricLines()[0], f.Clock.Now())

	var alarmMetrics, dashboardMetrics []metric
	for _, resource := range f.Template.PassiveResources {
		type metricReference struct {
			Namespace, MetricName string
			Dimensions            []struct{ Name, Value string }
		}
		var properties struct {
			metricReference
			DashboardBody string
			Metrics       []struct {
				MetricStat struct{ Metric metricReference }
			}
		}
		require.NoError(t, json.Unmarshal([]byte(resource.Properties), &properties))
		if len(properties.Metrics) > 0 {
			properties.metricReference = properties.Metrics[0].MetricStat.Metric
		}
		if resource.Type == "AWS::CloudWatch::Alarm" && !strings.HasPrefix(properties.Namespace, "AWS/") {
			require.Len(t, properties.Dimensions, 1)
			alarmMetrics = append(alarmMetrics, metric{properties.Namespace, properties.MetricName, properties.Dimensions[0].Name, properties.Dimensions[0].Value})
		}
		if body := properties.DashboardBody; body != "" {
			assert.True(t, json.Valid([]byte(body)))
			for _, match := range regexp.MustCompile(`\["(gpuclaim)", "(\w+)", "(\w+)", "(\w+)"`).FindAllStringSubmatch(body, -1) {
				dashboardMetrics = append(dashboardMetrics, metric{match[1], match[2], match[3], match[4]})
			}
		}
	}
	assert.Len(t, alarmMetrics, 5)
	assert.Subset(t, metrics, alarmMetrics)
	assert.ElementsMatch(t, metrics, dashboardMetrics)
}

func TestMetricsCountStuckClaims(t *testing.T) {
	f := startFixture(t, environment.Options{})
	blocked := f.createReadyClaims(2)[0]
	f.RunPod("job", blocked.Status.NodeName, environment.WithDoNotDisrupt())
	f.DeleteClaim(blocked.Name)
	f.CreateClaim("missing-class", environment.WithClass("missing"))
	assert.Zero(t, f.sweepAndGetMetrics().StuckClaims)

	f.AdvanceClockAndSweep(2 * time.Hour)
	actual := f.sweepAndGetMetrics()
	assert.InDelta(t, 7200, actual.OldestDeletionSeconds, 600)
	actual.OldestDeletionSeconds = 0
	assert.Equal(t, metrics.Metrics{Instances: 2, StuckClaims: 2}, actual)
}

func TestMetricsCountOpenCircuitBreakers(t *testing.T) {
	f := startFixture(t, environment.Options{})
	f.ApplyReadyClass("low-threshold", "startup: {failureThreshold: 1}")
	f.EC2.Configure(func(settings *ec2.Settings) {
		settings.LaunchFailureReason = "Client.InternalError"
		settings.PendingDuration = 5 * time.Second
	})
	f.CreateClaim("failing", environment.WithClass("low-threshold"))
	f.WaitForDeletion("failing")
	assert.Equal(t, 1, f.sweepAndGetMetrics().OpenBreakers)
}
