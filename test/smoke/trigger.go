package smoke

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/clierror"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/cmd"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/doctor"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// The probes are spread over a minute, so that the sweep's timing does not bias the result.
const (
	probeCount    = 12
	probeInterval = 5 * time.Second
	probeTimeout  = 5 * time.Minute
)

// measureTriggerLatency creates claims that reference a missing class, and times their first reconciliation. They launch nothing.
func (r *runner) measureTriggerLatency(ctx context.Context) error {
	start := r.Clock.Now()
	created, delays := map[string]time.Time{}, map[string]time.Duration{}
	for len(delays) < probeCount {
		if len(created) < probeCount && r.Clock.Since(start) >= time.Duration(len(created))*probeInterval {
			probe := cmd.NewNodeClaim(fmt.Sprint(r.name, "-probe-", len(created)), r.name+"-absent", "g4dn.xlarge")
			created[probe.Name] = r.Clock.Now()
			if err := r.Kube.NodeClaims.Create(ctx, probe); err != nil {
				return err
			}
		}
		if r.Clock.Since(start) > probeTimeout {
			return fmt.Errorf("only %d of %d claims were reconciled within %s", len(delays), probeCount, probeTimeout)
		}
		if err := r.Clock.Pause(ctx, time.Second); err != nil {
			return err
		}
		claims, err := r.listClaims(ctx)
		if err != nil {
			return err
		}
		for _, claim := range claims {
			if _, timed := delays[claim.Name]; !timed && !claim.IsUnreconciled() {
				delays[claim.Name] = r.Clock.Since(created[claim.Name])
			}
		}
	}
	r.recordFinding("from a write to reconcile", "%s, by the fastest trigger, with 1 s resolution",
		formatLatencies(slices.Collect(maps.Values(delays))))

	var err error
	for name := range created {
		err = errors.Join(err, r.deleteClaim(ctx, name))
	}
	if r.Stack.Parameters["AuditForwarding"] != "true" {
		r.recordFinding("the audit log", "not measured: the stack does not use it")
	} else if err := errors.Join(r.verifyFilterPattern(ctx), r.measureAuditLogLatency(ctx, start)); err != nil {
		r.recordFinding("the audit log", "not measured: %s", cloudprovider.FormatAPIError(err))
	}
	return err
}

func formatLatencies(delays []time.Duration) string {
	slices.Sort(delays)
	return fmt.Sprintf("median %.1f s and slowest %.1f s of %d", delays[len(delays)/2].Seconds(), delays[len(delays)-1].Seconds(), len(delays))
}

// measureAuditLogLatency finds the probes' audit records. Both timestamps come from AWS, so the local clock has no effect.
func (r *runner) measureAuditLogLatency(ctx context.Context, since time.Time) error {
	client := cloudwatchlogs.NewFromConfig(r.AWS)
	input := &cloudwatchlogs.FilterLogEventsInput{
		LogGroupName: new(doctor.GetAuditLogGroup(r.ClusterName)), StartTime: new(since.Add(-time.Minute).UnixMilli()),
		FilterPattern: new(fmt.Sprintf(`{ $.verb = "create" && $.objectRef.resource = "nodeclaims" && $.objectRef.name = "%s-probe-*" }`,
			r.name)),
	}
	var delays []time.Duration
	var record struct {
		Level          string
		StageTimestamp time.Time
	}
	err := r.WaitUntil(ctx, probeTimeout, r.printProgress, func() (string, error) {
		delays = nil
		for pages := cloudwatchlogs.NewFilterLogEventsPaginator(client, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return "", err
			}
			for _, event := range page.Events {
				if err := json.Unmarshal([]byte(aws.ToString(event.Message)), &record); err != nil {
					return "", err
				}
				delays = append(delays, time.UnixMilli(aws.ToInt64(event.IngestionTime)).Sub(record.StageTimestamp))
			}
		}
		if len(delays) < probeCount {
			return "the audit log", nil
		}
		return "", nil
	})
	if err != nil && (!clierror.IsTimeout(err) || len(delays) == 0) {
		return err
	}
	r.recordFinding("from a write to the audit log", "%s that arrived; %d were written", formatLatencies(delays), probeCount)
	r.recordFinding("the audit policy for claims", "level %s", record.Level)
	return nil
}

// verifyFilterPattern tests the deployed filter pattern against sample records with TestMetricFilter.
func (r *runner) verifyFilterPattern(ctx context.Context) error {
	client := cloudwatchlogs.NewFromConfig(r.AWS)
	logGroup := doctor.GetAuditLogGroup(r.ClusterName)
	filters, err := client.DescribeSubscriptionFilters(ctx, &cloudwatchlogs.DescribeSubscriptionFiltersInput{LogGroupName: &logGroup})
	if err != nil {
		return err
	}
	const record = `{"verb":"patch","responseStatus":{"code":200},"user":{"username":%q},` +
		`"objectRef":{"apiGroup":"karpenter.sh","resource":"nodeclaims"%s}}`
	const podRecord = `{"verb":"delete","responseStatus":{"code":200},"user":{"username":"someone"},"objectRef":{"resource":"pods"},` +
		`"responseObject":{"spec":{"tolerations":[{"key":"node.kubernetes.io/not-ready"},{"key":%q}]}}}`
	samples := []struct {
		name, record  string
		expectedMatch bool
	}{
		{"a user's write", fmt.Sprintf(record, "someone", ""), true},
		{"gpuclaim's write", fmt.Sprintf(record, "gpuclaim:reconcile", ""), false},
		{"a status write", fmt.Sprintf(record, "someone", `,"subresource":"status"`), false},
		{"a GPU pod's deletion", fmt.Sprintf(podRecord, "nvidia.com/gpu"), true},
		{"a CPU pod's deletion", fmt.Sprintf(podRecord, "node.kubernetes.io/unreachable"), false},
	}
	var mismatched []string
	for _, sample := range samples {
		response, err := client.TestMetricFilter(ctx, &cloudwatchlogs.TestMetricFilterInput{
			FilterPattern: new(doctor.FindStackFilterPattern(filters.SubscriptionFilters)), LogEventMessages: []string{sample.record},
		})
		if err != nil {
			return err
		}
		if matched := len(response.Matches) > 0; matched != sample.expectedMatch {
			mismatched = append(mismatched, sample.name)
		}
	}
	if len(mismatched) > 0 {
		r.recordFinding("the filter pattern", "misclassifies %s", strings.Join(mismatched, " and "))
		r.assumptionError = errors.New("CloudWatch Logs does not evaluate the filter pattern as gpuclaim expects; please report this")
	} else {
		r.recordFinding("the filter pattern", "matches a user's write, and excludes gpuclaim's write and a status write")
	}
	return nil
}
