package environment

import (
	"fmt"
	"time"

	"github.com/aws/aws-lambda-go/lambda"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/clients/lambdaenv"
	"github.com/gpuclaim/gpuclaim/internal/handlers/admit"
	"github.com/gpuclaim/gpuclaim/internal/handlers/forward"
	"github.com/gpuclaim/gpuclaim/internal/handlers/provision"
	"github.com/gpuclaim/gpuclaim/internal/handlers/reconciler"
	"github.com/gpuclaim/gpuclaim/internal/handlers/sweep"
)

// NewHandler returns, for use in this process, the handler that a function's main starts.
func NewHandler(logicalID string, runtime lambdaenv.Runtime) (lambda.Handler, error) {
	switch logicalID {
	case ForwardFunction:
		return lambda.NewHandler(forward.New(runtime).Handle), nil
	case ReconcileFunction:
		return lambda.NewHandler(reconciler.New(runtime).Handle), nil
	case ProvisionFunction:
		return lambda.NewHandler(provision.New(runtime).Handle), nil
	case SweepFunction:
		return lambda.NewHandler(sweep.New(runtime).Handle), nil
	case AdmitFunction:
		return lambda.NewHandler(admit.New(runtime).Handle), nil
	}
	return nil, fmt.Errorf("function %s has no in-process handler", logicalID)
}

// realSleepClock sleeps in real time, because a function sleeps to wait for the API server, which ignores the fake clock.
type realSleepClock struct{ clock.PassiveClock }

func (realSleepClock) Sleep(duration time.Duration) { time.Sleep(duration) }
