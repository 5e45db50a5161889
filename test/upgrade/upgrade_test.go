//go:build upgrade

// Package upgrade_test upgrades a running installation of an earlier commit to the working tree, following docs/deploy.md.
package upgrade_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/sqs"
)

const (
	sweepInterval = 2 * time.Second
	// backoffTimeout exceeds the longest launch backoff and the longest message delay.
	backoffTimeout = 3 * time.Minute

	// No other claim uses these instance types.
	waitingType  = "g6e.xlarge"
	inFlightType = "g4dn.xlarge"

	customClass     = `{tags: {team: vision}, kubelet: {maxPods: 50}, instanceStorePolicy: RAID0, nodeRepair: true, limits: {instances: 10}}`
	poolName        = "workers"
	dynamicPoolName = "dynamic"
	poolManifest    = `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: workers}
spec:
  replicas: 2
  template:
    metadata:
      labels: {team: research}
    spec:
      nodeClassRef: {group: gpuclaim.dev, kind: GPUNodeClass, name: default}
      requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [g6.xlarge]}]
`
)

var suite environment.Suite

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

// installation is the environment under test, and the instances that the baseline launched in it.
type installation struct {
	*environment.Scenario
	t *testing.T
	// expectedInstances has the instance ID of each claim that must keep its instance, by claim name.
	expectedInstances map[string]string
	spotInstanceID    string
}

func TestUpgradePreservesEveryObject(t *testing.T) {
	e := startBaseline(t)
	plugin := buildPlugin(t, repositoryRoot)
	release, err := e.BuildRelease(t.Context(), filepath.Join(repositoryRoot, "template.yaml"), t.TempDir())
	require.NoError(t, err)

	t.Log("creating objects with the baseline")
	e.createRunningClaims()
	e.createWaitingClaim()
	e.createInFlightLaunch()
	e.ApplyDynamicPool(environment.DynamicPool{Name: dynamicPoolName})

	t.Log("upgrading")
	require.NoError(t, runPlugin(t, e.Environment, plugin, "install"))
	e.PauseFunctions()
	e.Gateway.SetHook(nil)
	require.Empty(t, e.GetClaim("in-flight").InstanceID(), "the baseline completed the launch")
	pendingIDs := e.enqueueMessages()
	require.NoError(t, e.DeployRelease(release))
	require.Subset(t, e.listMessageIDs(), pendingIDs)
	e.ResumeFunctions()

	t.Log("checking the existing objects")
	e.assertMessagesProcessed(pendingIDs)
	e.assertInFlightLaunchCompletes()
	e.assertClaimsUnchanged()
	require.NoError(t, runPlugin(t, e.Environment, plugin, "doctor"))
	e.RunKubectl("get", "provisioningrequests.v1.autoscaling.x-k8s.io")

	t.Log("launching, scaling and deleting")
	e.assertWaitingClaimLaunches()
	e.assertPoolScales()
	e.CreatePendingPod("inference", environment.WithGPUs(1), environment.WithNodeSelector("karpenter.sh/nodepool", dynamicPoolName))
	e.assertPodGetsAndLosesNode("inference")
	e.assertObjectsDeletable()
}

// startBaseline deploys baselineCommit on an empty cluster. Its own plugin installs its CRDs, Karpenter's included, and its RBAC.
func startBaseline(t *testing.T) *installation {
	source := t.TempDir()
	require.NoError(t, exportBaseline(t.Context(), repositoryRoot, source))
	plugin := buildPlugin(t, source)
	s := suite.StartWithRealClock(t, environment.Options{
		TemplatePath:     filepath.Join(source, "template.yaml"),
		ScheduleInterval: sweepInterval,
		Manifests:        func(*unstructured.Unstructured) bool { return false },
		NoDefaultClass:   true,
		RealControllers:  true,
		Prepare:          func(s *environment.Environment) error { return runPlugin(t, s, plugin, "install", "--wait", "0") },
	})
	// The baseline does not set the label that NVIDIA's chart selects, so its users run the plugin on every Node.
	s.RunKubectl("patch", "daemonset", "nvidia-device-plugin", "--namespace", "kube-system",
		"--patch", `{"spec": {"template": {"spec": {"affinity": null}}}}`)
	return &installation{Scenario: s, t: t, expectedInstances: map[string]string{}}
}

func (e *installation) createRunningClaims() {
	e.ApplyReadyClass("custom", customClass)
	e.CreateClaim("bare", environment.WithClass("custom"), environment.WithRequest("storage", "500Gi"), environment.WithExpireAfter("720h"))
	e.CreateClaim("spot", environment.WithCapacityTypes("spot"))
	e.CreateClaim("linked", environment.WithLinkTarget(e.SeedNode(ec2.Instance{Tags: ec2.Tags{environment.TagLinkable: environment.ClusterName}}).ProviderID()))
	for _, name := range []string{"gang-0", "gang-1"} {
		e.CreateClaim(name, environment.WithGang("job", 2), environment.WithInstanceTypes("p4d.24xlarge"))
	}
	e.ApplyManifest(poolManifest)

	for _, name := range append(e.waitForPoolSize(2), "bare", "linked", "gang-0", "gang-1") {
		e.expectedInstances[name] = e.WaitForCondition(name, "Ready").InstanceID()
	}
	e.spotInstanceID = e.WaitForCondition("spot", "Ready").InstanceID()
	e.RunPod("training", e.GetClaim("bare").Status.NodeName)
}

func (e *installation) createWaitingClaim() {
	e.EC2.SetCapacity(ec2.Pool{Type: waitingType}, 0)
	e.CreateClaim("waiting", environment.WithInstanceTypes(waitingType))
	e.WaitForReason("waiting", "Launched", "InsufficientCapacity")
}

// createInFlightLaunch drops the response to each CreateFleet call for inFlightType, after EC2 has applied the call.
func (e *installation) createInFlightLaunch() {
	e.Gateway.SetHook(func(request *gateway.Request) gateway.Fault {
		instanceType := request.Form.Get("LaunchTemplateConfigs.1.Overrides.1.InstanceType")
		return gateway.Fault{DropResponse: request.Action == "CreateFleet" && instanceType == inFlightType}
	})
	e.CreateClaim("in-flight", environment.WithInstanceTypes(inFlightType))
	e.WaitForReason("in-flight", "Launched", "LaunchOutcomeUnknown")
	launched := slices.DeleteFunc(e.EC2.Instances(), func(instance ec2.Instance) bool { return instance.Type != inFlightType })
	require.Len(e.t, launched, 1)
	e.expectedInstances["in-flight"] = launched[0].ID
}

// enqueueMessages adds a spot warning to the baseline's timers, and returns the IDs of all queued messages.
// No sweep can recover a lost warning, so its effect proves that the new function read the baseline's queue.
func (e *installation) enqueueMessages() []string {
	require.NotEmpty(e.t, e.listMessageIDs(), "the baseline queued no timer message")
	require.NoError(e.t, e.EC2.InterruptSpot(e.spotInstanceID))
	e.FlushEvents()
	return e.listMessageIDs()
}

func (e *installation) listMessageIDs() []string {
	var messages []sqs.Message
	for _, queue := range e.Template.Queues {
		messages = append(messages, e.SQS.GetQueue(queue.ARN).Messages()...)
	}
	ids := make([]string, len(messages))
	for i, message := range messages {
		ids[i] = message.ID
	}
	return ids
}

func (e *installation) assertMessagesProcessed(pendingIDs []string) {
	e.WaitForDeletion("spot")
	require.NotEqual(e.t, ec2.ServicePrincipal, e.GetInstance(e.spotInstanceID).TerminatedBy, "the queued spot warning had no effect")
	e.WaitUntilWithTimeout(backoffTimeout, "the baseline's messages are deleted", func() bool {
		return !slices.ContainsFunc(e.listMessageIDs(), func(id string) bool { return slices.Contains(pendingIDs, id) })
	})
	require.Empty(e.t, e.ListDeadLetters())
}

func (e *installation) assertInFlightLaunchCompletes() {
	require.Equal(e.t, e.expectedInstances["in-flight"], e.WaitForCondition("in-flight", "Ready").InstanceID())
	for _, call := range e.Gateway.Calls() {
		require.NotEqual(e.t, "IdempotentParameterMismatch", call.ErrorCode, "the replayed %s differs from the baseline's request", call.Action)
	}
}

// assertClaimsUnchanged writes to every object first, because the sweep skips those that need no work.
func (e *installation) assertClaimsUnchanged() {
	e.RunKubectl("annotate", "gpunodeclasses,nodepools,nodeclaims", "--all", "example.com/upgraded=true")
	e.RunUntilIdle()
	expectedSweeps := e.Lambda.GetFunction(environment.SweepFunction).Stats().Invocations + 3
	e.WaitUntil("3 more sweeps have run", func() bool {
		return e.Lambda.GetFunction(environment.SweepFunction).Stats().Invocations >= expectedSweeps
	})
	e.RunUntilIdle()

	for name, instanceID := range e.expectedInstances {
		claim := e.GetClaim(name)
		assert.Equal(e.t, instanceID, claim.InstanceID(), "claim %s", name)
		assert.True(e.t, claim.IsConditionTrue("Ready"), "%s", claim)
		assert.False(e.t, claim.IsConditionTrue("Drifted"), "%s", claim)
		assert.Nil(e.t, claim.DeletionTimestamp, "%s", claim)
		assert.Equal(e.t, ec2.Running, e.GetInstance(instanceID).State, "instance of claim %s", name)
		assert.False(e.t, e.GetNodeByInstanceID(instanceID).Spec.Unschedulable, "the Node of claim %s is cordoned", name)
	}
	assert.Len(e.t, e.ListClaims(), len(e.expectedInstances)+1, "expected only the running claims and the waiting claim")
	assert.NotNil(e.t, e.GetPod("training"), "the workload pod was evicted")
	e.requireInstances()
}

// requireInstances compares every instance that EC2 has ever had, so it also detects a duplicate that was terminated.
func (e *installation) requireInstances() {
	e.t.Helper()
	var actual []string
	for _, instance := range e.EC2.Instances() {
		actual = append(actual, instance.ID)
	}
	require.ElementsMatch(e.t, append(slices.Collect(maps.Values(e.expectedInstances)), e.spotInstanceID), actual)
}

func (e *installation) assertWaitingClaimLaunches() {
	e.EC2.SetCapacity(ec2.Pool{Type: waitingType}, ec2.Unlimited)
	e.WaitUntilWithTimeout(backoffTimeout, "claim waiting is Ready", func() bool { return e.GetClaim("waiting").IsConditionTrue("Ready") })
	e.expectedInstances["waiting"] = e.GetClaim("waiting").InstanceID()
	e.requireInstances()
}

// assertPoolScales scales down below the baseline's size, so at least one of the baseline's members is deleted.
func (e *installation) assertPoolScales() {
	baselineMembers := e.waitForPoolSize(2)
	e.RunKubectl("scale", "nodepool", poolName, "--replicas=4")
	members := e.waitForPoolSize(4)
	require.Subset(e.t, members, baselineMembers)
	for _, name := range members {
		e.expectedInstances[name] = e.GetClaim(name).InstanceID()
	}

	e.RunKubectl("scale", "nodepool", poolName, "--replicas=1")
	remaining := e.waitForPoolSize(1)[0]
	require.Contains(e.t, members, remaining)
	for _, name := range members {
		assert.Equal(e.t, name != remaining, e.GetInstance(e.expectedInstances[name]).IsTerminatingOrTerminated(), "whether the instance of claim %s is terminated", name)
	}
	e.requireInstances()
}

// waitForPoolSize waits until the pool has exactly size claims, all Ready, and returns their names.
func (e *installation) waitForPoolSize(size int) []string {
	e.t.Helper()
	var names []string
	e.WaitUntil(fmt.Sprintf("NodePool %s has %d Ready claims", poolName, size), func() bool {
		names = nil
		for _, claim := range e.ListClaims() {
			if claim.Labels["karpenter.sh/nodepool"] != poolName {
				continue
			}
			if !claim.IsConditionTrue("Ready") || claim.DeletionTimestamp != nil {
				return false
			}
			names = append(names, claim.Name)
		}
		return len(names) == size
	})
	return names
}

func (e *installation) assertObjectsDeletable() {
	e.RunKubectl("delete", "--timeout=90s", "nodepool", poolName, dynamicPoolName)
	e.RunKubectl("delete", "--timeout=90s", "nodeclaims", "bare", "linked", "gang-0", "gang-1", "waiting", "in-flight")
	e.WaitUntil("no claim exists", func() bool { return len(e.ListClaims()) == 0 })
	assert.Empty(e.t, e.ListLiveInstances())
	assert.Empty(e.t, e.RunKubectl("get", "nodes", "--output=name"))
	e.RunKubectl("delete", "--timeout=90s", "gpunodeclasses", "custom", environment.DefaultClass)
	e.requireInstances()
}
