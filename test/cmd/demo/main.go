// Command demo runs gpuclaim against a real Kubernetes control plane and a simulated AWS. It exits with 0 only if every
// step that it prints was verified.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/gpuclaim/gpuclaim/test/environment"
)

// These are shorter than the defaults, so that the demo completes in seconds.
const (
	sweepInterval = 2 * time.Second
	orphanGrace   = "2s"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// Handle SIGPIPE, so that a closed stdout cannot terminate the process before it stops the servers.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err := runDemo(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "The demo failed:", err)
		os.Exit(1)
	}
}

func runDemo(ctx context.Context) (err error) {
	fmt.Printf(`The functions are the real binaries, wired by template.yaml. The API server, scheduler and controller manager are real.
AWS and the nodes are simulated, so the times below are not those of AWS.
The schedules fire every %s here (on AWS, each minute), with OrphanGrace=%s.

Building the functions and starting the cluster.
`, sweepInterval, orphanGrace)
	log := &environment.LogBuffer{}
	env, err := environment.Start(ctx, environment.Options{
		RealControllers: true, ScheduleInterval: sweepInterval, Parameters: map[string]string{"OrphanGrace": orphanGrace}, Log: log,
	})
	if err != nil {
		return fmt.Errorf("%w\n%s", err, log.Tail(30))
	}
	defer func() { err = errors.Join(err, env.Stop()) }()

	// The steps run in their own goroutine because FailNow calls runtime.Goexit.
	recorder := &failureRecorder{}
	done := make(chan struct{})
	go func() {
		defer close(done)
		demo{Scenario: environment.NewScenario(ctx, recorder, env), ctx: ctx, recorder: recorder, startTime: time.Now()}.runSteps()
	}()
	<-done
	switch {
	case ctx.Err() != nil:
		return errors.New("interrupted")
	case recorder.err != nil:
		return fmt.Errorf("%w\n%s%s", recorder.err, env.DescribeState(ctx), log.Tail(30))
	}
	fmt.Println("\nAll steps passed, against simulated AWS. To try your own workloads: make local")
	return nil
}

// failureRecorder substitutes for testing.T, and collects assertion failures in err.
type failureRecorder struct{ err error }

func (r *failureRecorder) Errorf(format string, args ...any) {
	r.err = errors.Join(r.err, fmt.Errorf(format, args...))
}

func (r *failureRecorder) FailNow() { runtime.Goexit() }

func (r *failureRecorder) Helper() {}
