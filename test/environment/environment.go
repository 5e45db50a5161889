// Package environment runs all of gpuclaim for cluster "local": template.yaml deployed into a simulated AWS account, a
// real API server, and simulated nodes. Environment returns errors, and Scenario wraps it for tests.
//
// With the real clock, the functions run as their real binaries, and background goroutines deliver events.
//
// With Options.FakeClock, the event sources, IAM policies and API server are the same, but the handlers run in this
// process, and only during RunUntilIdle, RunSweep, and the AdvanceClock and Wait methods. The fake clock starts at the
// real time. The API server still sets creationTimestamp and deletionTimestamp from the real time, so after
// AdvanceClock(time.Hour) a new object or deletion appears one hour old to the functions.
package environment

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gpuclaim/gpuclaim/test/environment/controlplane"
	"github.com/gpuclaim/gpuclaim/test/environment/deployment"
	"github.com/gpuclaim/gpuclaim/test/environment/samtemplate"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/cloudformation"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

const (
	// ClusterName is the default value of the template's ClusterName parameter.
	ClusterName = "local"
	// DefaultClass is the GPUNodeClass that is ready when Start returns.
	DefaultClass = "default"
)

// The logical IDs of the functions in the template.
const (
	ForwardFunction   = "ForwardFunction"
	ReconcileFunction = "ReconcileFunction"
	ProvisionFunction = "ProvisionFunction"
	SweepFunction     = "SweepFunction"
	AdmitFunction     = "AdmitFunction"
)

// Options configure an Environment. The zero value deploys template.yaml with the real clock.
type Options struct {
	FakeClock bool
	// TemplatePath defaults to template.yaml. Template, if set, overrides the contents of that file.
	TemplatePath string
	Template     []byte
	Parameters   map[string]string
	// ScheduleInterval overrides the one-minute schedules of sweep and provision. A negative value disables them.
	ScheduleInterval time.Duration
	// DropEvents discards every audit record and EC2 event. SetDropEvents changes it after Start.
	DropEvents bool
	// AWSEndpoint is the URL of an external simulator for EC2, SSM and EKS. It requires the real clock.
	AWSEndpoint string
	// Network selects the VPC layout and its worker nodes, which are Ready when Start returns.
	Network NetworkLayout

	// Cluster is an empty cluster that the caller owns. If it is nil, Start starts one with the hook Manifests.
	Cluster   *controlplane.Cluster
	Manifests controlplane.ManifestHook
	// RealControllers runs kube-scheduler and kube-controller-manager. It requires the real clock, with which pods are
	// otherwise not scheduled, disruption budgets have no status, and dependents are not garbage-collected.
	RealControllers bool
	// NoNodes disables the node simulator: kubelets, disruption budget status and garbage collection.
	NoNodes bool
	// NoDevicePlugins omits the DaemonSets of the NVIDIA, Neuron and EFA device plugins.
	NoDevicePlugins bool
	// DRA installs NVIDIA's DRA driver instead of its device plugin.
	DRA            bool
	NoDefaultClass bool

	// BuildCache shares function binaries between environments. If it is nil, Start builds them.
	BuildCache *BuildCache
	// Prepare is called after all resources are created and before the first invocation.
	Prepare func(*Environment) error
	// Log receives the functions' output.
	Log io.Writer
}

// Environment is a deployed stack and its cluster. Deployment provides the queues, buses, functions and deliveries.
type Environment struct {
	*deployment.Deployment
	Account
	Template *samtemplate.Stack
	Cluster  *controlplane.Cluster
	Nodes    *kubelet.Simulator
	Clock    clock.WithTicker
	// WebhookURL is the admit function's URL with its secret path. It is set if parameter AdmissionWebhook is true.
	WebhookURL string
	// CloudFormation serves the stack's description. Modifying it does not affect the deployment.
	CloudFormation *cloudformation.Service

	options      Options
	log          io.Writer
	fakeClock    *fakeClockState // nil with the real clock
	audit        auditBuffer
	history      instanceHistory
	kubeRecorder callRecorder
	admission    *functionURL
	// startFunctions is nil with the fake clock. stopFunctions is nil while the functions are paused.
	startFunctions func() (stop func())
	stopFunctions  func()

	mu              sync.Mutex
	simulatorErrors []error
	cleanupFuncs    []func() error
}

// Start returns an Environment whose default class is Ready. ctx applies only to startup; the caller must call Stop.
func Start(ctx context.Context, options Options) (*Environment, error) {
	if options.FakeClock && options.AWSEndpoint != "" {
		return nil, errors.New("options FakeClock and AWSEndpoint are mutually exclusive")
	}
	if options.FakeClock && options.RealControllers {
		return nil, errors.New("options FakeClock and RealControllers are mutually exclusive")
	}
	e := &Environment{options: options, Cluster: options.Cluster, Clock: clock.RealClock{}, log: &lockedWriter{writer: cmp.Or(options.Log, io.Discard)}}
	if options.FakeClock {
		fake := clocktesting.NewFakeClock(time.Now().Round(0))
		e.Clock = fake
		e.fakeClock = newFakeClockState(fake, options.ScheduleInterval)
	}
	for _, step := range []func(context.Context) error{
		e.resolveTemplate, e.buildAndStartCluster, e.installDevicePlugins, e.createAccount, e.deployTemplate, e.connectEventSources,
		e.installWebhook, e.registerPluginServices, e.createWorkerNodes, e.initializeEnvironment,
	} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, e.Stop())
		}
	}
	return e, nil
}

func (e *Environment) buildAndStartCluster(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	if !e.options.FakeClock {
		group.Go(func() error { return e.buildFunctions(ctx) })
	}
	if e.Cluster == nil {
		group.Go(func() (err error) {
			e.Cluster, err = controlplane.Start(ctx, controlplane.Options{Manifests: e.options.Manifests})
			if err == nil {
				e.onStop(e.Cluster.Stop)
			}
			return err
		})
	}
	return group.Wait()
}

func (e *Environment) initializeEnvironment(ctx context.Context) error {
	if e.options.Prepare != nil {
		if err := e.options.Prepare(e); err != nil {
			return err
		}
	}
	// The garbage collector discovers CRDs only every 30 seconds, so it starts after Prepare, which may install them.
	if e.options.RealControllers {
		stop, err := e.Cluster.StartControllers(ctx, e.recordSimulatorError)
		if err != nil {
			return err
		}
		e.onStop(func() error { stop(); return nil })
	}
	if !e.options.FakeClock {
		e.startBackgroundLoops(ctx)
	}
	if err := e.waitForWorkerNodes(ctx); err != nil {
		return err
	}
	if e.options.NoDefaultClass {
		return nil
	}
	if err := e.Cluster.ApplyManifest(ctx, buildClassManifest(DefaultClass, []byte("{}"))); err != nil {
		return err
	}
	// With no events, the class would otherwise wait for the first scheduled sweep.
	if e.options.DropEvents || e.Lambda.GetFunction(ForwardFunction) == nil {
		e.RunSchedule(ctx)
	}
	return e.waitForClass(ctx, DefaultClass)
}

// Stop stops the environment's processes and servers in reverse start order.
func (e *Environment) Stop() error {
	e.mu.Lock()
	cleanupFuncs := e.cleanupFuncs
	e.cleanupFuncs = nil
	e.mu.Unlock()
	var errs []error
	for _, stop := range slices.Backward(cleanupFuncs) {
		errs = append(errs, stop())
	}
	return errors.Join(errs...)
}

func (e *Environment) onStop(stop func() error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.cleanupFuncs = append(e.cleanupFuncs, stop)
}

// recordSimulatorError stores a background error of a simulator for ListViolations. It ignores nil.
func (e *Environment) recordSimulatorError(err error) {
	if err == nil {
		return
	}
	_, _ = io.WriteString(e.log, "simulator error: "+err.Error()+"\n") // simulatorErrors has err even if this write fails.
	e.mu.Lock()
	defer e.mu.Unlock()
	e.simulatorErrors = append(e.simulatorErrors, err)
}

type lockedWriter struct {
	mu     sync.Mutex
	writer io.Writer
}

func (w *lockedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writer.Write(p)
}
