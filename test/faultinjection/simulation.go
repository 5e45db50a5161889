// Package faultinjection tests gpuclaim's invariants under crashes, races and service failures.
//
// A simulation runs the real handlers with the event sources and IAM policies of template.yaml, the AWS simulator and
// the fake API server, all in one testing/synctest bubble. Every call of a handler blocks in the interceptor
// (interceptor.go) until the scheduler serves or fails it (scheduler.go, fault_injection.go), so a run depends only on
// the scheduler's choices. Those come from a fault matrix (matrix_test.go) or from a seed (randomized_run.go).
//
// The invariant checker (invariant_checker.go) observes EC2 and the cluster. It applies the rules of package
// invariants, those that need the call history (invariants.go, pool_invariants.go, pods.go), and those for the final
// state (convergence.go).
//
// Dynamic pools add a workload controller and a pod scheduler (workloads.go, pod_scheduler.go), a second family of
// seeds (provisioning_run.go), and their own rules (provisioning_invariants.go, removal_invariants.go,
// provisioning_convergence.go). Gangs of pods add the same in gang_*.go and request_invariants.go.
package faultinjection

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	awslambda "github.com/aws/aws-lambda-go/lambda"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/clients/lambdaenv"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/environment/deployment"
	"github.com/gpuclaim/gpuclaim/test/environment/samtemplate"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/eks"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/eventbridge"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/lambda"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ssm"
)

// The users of the API server.
const (
	adminUser      = "admin"
	kubeletUser    = "system:node:kubelet"
	controllerUser = "controller"
	functionUser   = "gpuclaim:function"
)

type simulation struct {
	t require.TestingT
	*deployment.Deployment
	gateway   *gateway.Gateway
	ec2       *ec2.Service
	kube      *apiserver.Server
	startTime time.Time

	scheduler
	podScheduler
	invariantChecker
	workloads []*workload
	podGangs  []*podGang
	// hasProvisionSchedule is false until there is a dynamic pool, so that other runs do not spend time on idle passes.
	hasProvisionSchedule bool
	// pendingAuditRecords and pendingEC2Events have not been delivered yet.
	pendingAuditRecords []string
	pendingEC2Events    []ec2.Event
	// eventDeliveryCount is the number of deliveries of each event.
	eventDeliveryCount  int
	registeredInstances map[string]bool

	// capacityBlockID is the Capacity Block, or "". If contendForReservation is set, a foreign instance is launched in
	// it just before the next CreateFleet call for it.
	capacityBlockID       string
	contendForReservation bool
	instanceLimit         int

	webhook webhook
	// poolManifest is the NodePool as the user last applied it.
	poolManifest poolManifest
	// snapshotRevision is the revision that rollBackToSnapshot restores.
	snapshotRevision int

	trace    []string
	counters counters
}

// counters has the number of occurrences of each action, fault and edge case in a run.
type counters map[string]int

// newSimulation must be called inside a synctest bubble. The caller must call close before the bubble ends.
func newSimulation(t require.TestingT, fixture *sharedFixture) *simulation {
	time.Sleep(time.Until(fixture.epoch))
	sim := &simulation{t: t, gateway: gateway.New(clock.RealClock{}), startTime: time.Now(), eventDeliveryCount: 1, registeredInstances: map[string]bool{}, counters: counters{}}
	sim.kube = &apiserver.Server{OnWrite: sim.onWrite, Admit: sim.admitWrite}
	sim.ec2 = ec2.New(sim.gateway, ssm.New(sim.gateway))
	sim.ec2.OnEvent(func(event ec2.Event) { sim.pendingEC2Events = append(sim.pendingEC2Events, event) })
	sim.gateway.SetHook(func(*gateway.Request) gateway.Fault { return gateway.Fault{Err: sim.injectedAWSError} })
	clusters := eks.New(sim.gateway)
	cluster := clusters.Create(eks.Cluster{Name: environment.ClusterName, CertificateAuthority: fixture.certificateAuthority, AuditLogging: true})
	sim.invariantChecker = newInvariantChecker(strconv.FormatInt(cluster.CreatedAt.Unix(), 10))

	var err error
	sim.Deployment, err = deployment.New(fixture.stack, deployment.Options{
		Gateway: sim.gateway, Clock: clock.RealClock{}, EKS: clusters,
		AddInstanceProfile: sim.ec2.AddInstanceProfile, Runtime: lambda.NewInProcessRuntime(sim.newHandler),
	})
	require.NoError(t, err)
	sim.mustSendRequest(adminUser, http.MethodPost, "/api/v1/namespaces/gpuclaim/configmaps", fixture.catalogConfigMap)
	return sim
}

func (sim *simulation) close() {
	for _, runningInvocation := range sim.running {
		sim.killInvocation(runningInvocation)
	}
	sim.reapInvocations()
	sim.Close()
}

func (sim *simulation) newHandler(config samtemplate.Function, env map[string]string) (awslambda.Handler, error) {
	parsed, err := lambdaenv.ParseConfig(env)
	if err != nil {
		return nil, err
	}
	runtime := lambdaenv.Runtime{
		Config: parsed, AWS: sim.gateway.Config(env["AWS_ACCESS_KEY_ID"]), Clock: clock.RealClock{}, Output: io.Discard,
		WrapTransport: func(http.RoundTripper) http.RoundTripper { return &sim.interceptor },
	}
	runtime.AWS.HTTPClient = &sim.interceptor
	// Keep the SDK's attempt count, but remove its random backoff: the scheduler decides when a retry is served.
	runtime.AWS.Retryer = func() aws.Retryer {
		return retry.NewStandard(func(options *retry.StandardOptions) {
			options.RateLimiter = ratelimit.None
			options.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return 0, nil })
		})
	}
	return environment.NewHandler(config.LogicalID, runtime)
}

func (sim *simulation) onWrite(write apiserver.Write) {
	if sim.isAudited(write) {
		sim.pendingAuditRecords = append(sim.pendingAuditRecords, write.FormatAuditRecord())
	}
	sim.observeWrite(write)
	sim.observeProvisioningWrite(write)
	sim.observeGangWrite(write)
}

// isAudited omits the writes that cannot start a reconciliation, to save time. The template's filter selects from the rest.
func (sim *simulation) isAudited(write apiserver.Write) bool {
	if write.Resource == "pods" {
		return sim.findWorkloadPod(write.Name) != nil
	}
	return write.User != functionUser && write.User != apiserver.EtcdUser &&
		!slices.Contains([]string{"poddisruptionbudgets", "daemonsets", "configmaps"}, write.Resource)
}

// takeEvents clears the pending events, and returns one function per delivery.
func (sim *simulation) takeEvents() []func() {
	var events []func()
	if records := sim.pendingAuditRecords; len(records) > 0 {
		events = append(events, func() { require.NoError(sim.t, sim.PutAuditRecords(environment.ClusterName, records...)) })
	}
	for _, change := range sim.pendingEC2Events {
		events = append(events, func() { require.NoError(sim.t, sim.EmitEvent(eventbridge.Event(change))) })
	}
	sim.pendingAuditRecords = nil
	sim.pendingEC2Events = nil
	return slices.Repeat(events, sim.eventDeliveryCount)
}

// mustSendRequest sends a request to the fake API server, and fails the test on an error status.
func (sim *simulation) mustSendRequest(user, method, target string, body []byte) apiserver.Response {
	response := sim.kube.Do(apiserver.Request{User: user, Method: method, Target: target, Body: body})
	if response.Code >= http.StatusBadRequest {
		require.Fail(sim.t, "request failed", "%s %s: %s", method, target, response.Body)
	}
	return response
}

// collectGarbage sends the garbage collector's next request, and reports whether there was one.
func (sim *simulation) collectGarbage() bool {
	request, found := sim.kube.FindGarbage()
	if found {
		sim.tracef("garbage collector: %s %s %s", request.Method, request.Target, request.Body)
		sim.counters["garbage collector: "+request.Method]++
		sim.mustSendRequest(request.User, request.Method, request.Target, request.Body)
	}
	return found
}

func (sim *simulation) encodeJSON(value any) []byte {
	encoded, err := json.Marshal(value)
	require.NoError(sim.t, err)
	return encoded
}

func (sim *simulation) tracef(format string, args ...any) {
	sim.trace = append(sim.trace, fmt.Sprintf("%9.3fs ", time.Since(sim.startTime).Seconds())+fmt.Sprintf(format, args...))
}
