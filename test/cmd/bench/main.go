// Command bench measures gpuclaim in the local environment. It exits with 1 if a measurement fails, but not if a target
// is missed.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/gpuclaim/gpuclaim/test/benchmark"
	"github.com/gpuclaim/gpuclaim/test/benchmark/workload"
	"github.com/gpuclaim/gpuclaim/test/environment/controlplane"
)

func main() {
	rowPattern := flag.String("only", "", "measure the rows whose ID matches this regular expression, such as 'launch|burst'")
	markdown := flag.Bool("markdown", false, "print the tables in the Markdown format of docs/performance.md")
	tracePath := flag.String("trace", "", "sample pod shapes from this CSV `file`, with the columns cpu_milli, memory_mib and num_gpu")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// Handle SIGPIPE, so that a closed stdout cannot terminate the process before it stops the servers.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err := runBenchmark(ctx, *rowPattern, *tracePath, *markdown)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "The benchmark failed:", err)
		os.Exit(1)
	}
}

func runBenchmark(ctx context.Context, rowPattern, tracePath string, markdown bool) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; select rows with --only", flag.Arg(0))
	}
	pattern, err := regexp.Compile(rowPattern)
	if err != nil {
		return fmt.Errorf("--only: %w", err)
	}
	shapeSource, err := loadShapeSource(tracePath)
	if err != nil {
		return fmt.Errorf("--trace %q: %w", tracePath, err)
	}
	fmt.Fprintln(os.Stderr, "Measuring. A full run takes about 25 minutes, and requires an otherwise idle machine.")
	report, err := benchmark.Run(ctx, benchmark.Options{RowPattern: pattern, ShapeSource: shapeSource, Progress: os.Stderr})
	if report == nil {
		return err
	}
	if markdown {
		fmt.Print(report.FormatMarkdown())
	} else {
		fmt.Print("\n", report.FormatText())
	}
	return errors.Join(err, saveReport(report))
}

func loadShapeSource(tracePath string) (workload.ShapeSource, error) {
	if tracePath == "" {
		return workload.GenerateShape, nil
	}
	content, err := os.ReadFile(tracePath)
	if err != nil {
		return nil, err
	}
	return workload.ReadTrace(bytes.NewReader(content))
}

func saveReport(report *benchmark.Report) error {
	root, err := controlplane.FindRepositoryRoot()
	if err != nil {
		return err
	}
	encoded, err := json.MarshalIndent(report, "", "  ")
	if err != nil {
		return err
	}
	outputDirectory := filepath.Join(root, ".local")
	if err := os.MkdirAll(outputDirectory, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(outputDirectory, "bench.json"), append(encoded, '\n'), 0o644)
}
