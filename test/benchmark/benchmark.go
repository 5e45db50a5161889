// Package benchmark measures gpuclaim in the local environment, and compares the results with Karpenter's and with targets.
package benchmark

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/test/benchmark/workload"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/environment/controlplane"
)

// experiment measures a group of report rows that share one setup.
type experiment struct {
	// rowIDPattern matches the IDs of the rows that run records.
	rowIDPattern string
	run          func(*session)
}

// Options configure Run.
type Options struct {
	// RowPattern selects rows by ID.
	RowPattern *regexp.Regexp
	// ShapeSource provides the pods of the rows that generate them.
	ShapeSource workload.ShapeSource
	Progress    io.Writer
}

func listExperiments() []experiment {
	return []experiment{
		{`^packing/(mix|\d)`, measureReferenceBatches},
		{`^packing/seeded$`, measureSeededBatches},
		{`^plan/(time|pods|shapes)$`, measurePlanning},
		{`^provision/(launch|remove)$`, measurePodLatencies},
		{`^provision/thousand$|^plan/memory$`, measureThousandPods},
		{`^provision/mix`, measureArrivingBatches},
		{`^launch/admission$|^admit/`, measureAdmissionTrigger},
		{`^launch/(audit|any-type)$|^delete/one$`, measureAuditLogTrigger},
		{`^cold/|^binary$`, measureColdStarts},
		{`^burst/identical|^delete/hundred$|^memory$`, measureIdenticalBursts},
		{`^burst/mixed`, measureMixedBursts},
		{`^orphan$|^death$`, measureTerminationsAndOrphans},
		{`^idle/calls$`, measureIdleCalls},
		{`^noise/`, measureUnrelatedEvents},
		{`^link/`, measureLinks},
		{`^gang/`, measureGangs},
		{`^pods-gang/`, measurePodGangs},
		{`^request/64$`, measureRequestLaunches},
		{`^request/provisioned$`, measureRequestReadiness},
		{`^waiting-gangs/`, measureWaitingGangs},
		{`^pool/`, measurePools},
		{`^drain/`, measureDrains},
		{`^forward/`, measureForwarding},
		{`^class/`, measureClasses},
		{`^thousand/`, measureThousandClaims},
		{`^interruption/`, measureInterruptions},
		{`^sweep/|^cost/|^idle/(writes|pass)`, measureIdleFleets},
	}
}

// Run measures the rows that options select. If an experiment fails, it runs the remaining ones and returns a
// partial report with the error.
func Run(ctx context.Context, options Options) (report *Report, err error) {
	rowPattern := options.RowPattern
	report = &Report{Machine: describeHost(), Rows: slices.DeleteFunc(listRows(), func(row *Row) bool { return !rowPattern.MatchString(row.ID) })}
	if len(report.Rows) == 0 {
		return nil, fmt.Errorf("no row matches %q", rowPattern)
	}
	builds := &environment.BuildCache{}
	defer func() { err = errors.Join(err, builds.Remove()) }()

	for _, experiment := range listExperiments() {
		s := &session{ctx: ctx, report: report, builds: builds, shapeSource: options.ShapeSource}
		if !s.isRowSelected(experiment.rowIDPattern) || ctx.Err() != nil {
			continue
		}
		startTime := time.Now()
		if experimentErr := s.runExperiment(experiment.run); experimentErr != nil {
			err = errors.Join(err, fmt.Errorf("measuring %s: %w", experiment.rowIDPattern, experimentErr))
		}
		_, _ = fmt.Fprintf(options.Progress, "%4.0f s  %s\n", time.Since(startTime).Seconds(), s.measuredRowIDs) // Progress output is best-effort.
	}
	return report, errors.Join(err, ctx.Err())
}

// session is the state of one running experiment. It substitutes for testing.T, so a failed assertion aborts the experiment.
type session struct {
	ctx         context.Context
	report      *Report
	builds      *environment.BuildCache
	shapeSource workload.ShapeSource
	// cluster is started by an experiment's first harness, so that earlier experiments do not affect the measurements.
	cluster *controlplane.Cluster
	// harness is the running environment, or nil.
	harness        *harness
	measuredRowIDs []string
	err            error
}

func (s *session) runExperiment(run func(*session)) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		run(s)
	}()
	<-done
	if s.harness != nil {
		if s.err != nil {
			s.Errorf("the functions' log ends with:\n%s", s.harness.Log.Tail(10))
		}
		s.err = errors.Join(s.err, s.harness.Stop())
	}
	if s.cluster == nil {
		return s.err
	}
	return errors.Join(s.err, s.cluster.Stop())
}

func (s *session) Errorf(format string, args ...any) {
	s.err = errors.Join(s.err, fmt.Errorf(format, args...))
}

func (s *session) FailNow() { runtime.Goexit() }

func (s *session) Helper() {}

// isRowSelected reports whether the ID of any selected row matches rowIDPattern.
func (s *session) isRowSelected(rowIDPattern string) bool {
	pattern := regexp.MustCompile(rowIDPattern)
	return slices.ContainsFunc(s.report.Rows, func(row *Row) bool { return pattern.MatchString(row.ID) })
}

// recordValue sets the value of row id, if that row is selected.
func (s *session) recordValue(id string, value float64, detail string, args ...any) {
	for _, row := range s.report.Rows {
		if row.ID == id {
			row.setValue(value, fmt.Sprintf(detail, args...))
			s.measuredRowIDs = append(s.measuredRowIDs, id)
		}
	}
}

// recordMedian sets the value of row id to the median of samples.
func (s *session) recordMedian(id string, samples []float64, detail string, args ...any) {
	summary := fmt.Sprintf("%d runs, %s to %s", len(samples), formatNumber(slices.Min(samples)), formatNumber(slices.Max(samples)))
	if detail != "" {
		summary += "; " + fmt.Sprintf(detail, args...)
	}
	s.recordValue(id, computeMedian(samples), "%s", summary)
}

func computeMedian(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func toMilliseconds(duration time.Duration) float64 { return duration.Seconds() * 1000 }

func toMebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }
