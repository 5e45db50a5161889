package provisioning_test

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

func startWithScheduler(t *testing.T, options environment.Options) *environment.Scenario {
	t.Helper()
	options.RealControllers = true
	options.ScheduleInterval = cmp.Or(options.ScheduleInterval, -1)
	return suite.StartWithRealClock(t, options)
}

func listLaunchedTypes(s *environment.Scenario) (types []string) {
	for _, instance := range s.EC2.Instances() {
		types = append(types, instance.Type)
	}
	return types
}

func scaleToZero(s *environment.Scenario, deployment string) {
	s.ScaleDeployment(deployment, 0)
	s.WaitForRunningPods(deployment, 0)
	waitForInstanceCount(s, 0)
}

// aws/karpenter-provider-aws#3199
func TestInflatedDaemonSetWastesOneLaunch(t *testing.T) {
	// The binding of a DaemonSet's pod triggers nothing, so the schedule finds one that binds after initialization.
	s := startWithScheduler(t, environment.Options{ScheduleInterval: 2 * time.Second})
	s.ApplyManifest(`{apiVersion: v1, kind: Namespace, metadata: {name: agents}}`)
	s.ApplyManifest(`{apiVersion: v1, kind: LimitRange, metadata: {name: defaults, namespace: agents},
  spec: {limits: [{type: Container, defaultRequest: {cpu: 2}}]}}`)
	// Its priority lets its pod preempt the workload, if that binds first.
	s.ApplyManifest(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent, namespace: agents},
  spec: {selector: {matchLabels: {app: agent}}, template: {metadata: {labels: {app: agent}},
    spec: {priorityClassName: system-node-critical, tolerations: [{operator: Exists}], nodeSelector: {karpenter.sh/nodepool: workers},
      containers: [{name: agent, image: none}]}}}}`)
	s.ApplyDynamicPool(environment.DynamicPool{Template: withFamily("g5")})

	s.CreateDeployment("web", 1, environment.WithGPUs(1), environment.WithPodResource("cpu", "3"))
	s.WaitUntil("only a g5.2xlarge remains", func() bool {
		counts := s.CountLiveInstancesByType()
		return len(counts) == 1 && counts["g5.2xlarge"] == 1
	})
	s.WaitForRunningPods("web", 1)
	scaleToZero(s, "web")
	s.ScaleDeployment("web", 1)
	s.WaitForRunningPods("web", 1)

	assert.ElementsMatch(t, []string{"g5.xlarge", "g5.2xlarge", "g5.2xlarge"}, listLaunchedTypes(s))
}

// kubernetes-sigs/karpenter#729
func TestTimeSlicesAreLearnedFromOneNode(t *testing.T) {
	s := startWithScheduler(t, environment.Options{})
	s.Nodes.SetDefaultBehaviour(kubelet.Behaviour{GPUSharing: kubelet.GPUSharing{Replicas: 4}})
	s.ApplyDynamicPool(environment.DynamicPool{Template: withFamily("g5")})
	s.CreateDeployment("first", 1, environment.WithGPUs(1))
	s.WaitForRunningPods("first", 1)
	s.WaitForReadyClaims(1)
	scaleToZero(s, "first")

	s.CreateDeployment("web", 4, environment.WithGPUs(1), environment.WithNodeSelector(corev1.LabelInstanceTypeStable, "g5.2xlarge"))
	s.WaitForRunningPods("web", 4)
	assert.ElementsMatch(t, []string{"g5.xlarge", "g5.2xlarge"}, listLaunchedTypes(s))
}

func TestBottlerocketTimeSlicesNeedNoEarlierNode(t *testing.T) {
	s := startWithScheduler(t, environment.Options{})
	s.ApplyReadyClass("default", `{amiFamily: Bottlerocket, userData: "[settings.kubelet-device-plugins.nvidia]\n`+
		`device-sharing-strategy = 'time-slicing'\ntime-slicing.replicas = 4"}`)
	s.ApplyDynamicPool(environment.DynamicPool{Template: withFamily("g5")})

	s.CreateDeployment("web", 4, environment.WithPodResource("nvidia.com/gpu.shared", "1"))
	s.WaitForRunningPods("web", 4)
	assert.Equal(t, []string{"g5.xlarge"}, listLaunchedTypes(s))
}

// aws/karpenter-provider-aws#6355
func TestLateGPUOrTaintRemovalCausesNoSecondLaunch(t *testing.T) {
	s := startWithScheduler(t, environment.Options{})
	s.Nodes.SetDefaultBehaviour(kubelet.Behaviour{NoDevicePlugin: true})
	s.ApplyDynamicPool(environment.DynamicPool{Template: append(withFamily("g5"), environment.WithStartupTaint("cni", "NoSchedule"))})
	s.CreateDeployment("web", 1, environment.WithGPUs(1))
	waitForInstanceCount(s, 1)
	claim := s.WaitForReason(s.ListClaims()[0].Name, "Initialized", "StartupTaintsExist")
	s.RunProvision()

	s.PatchNode(claim.Status.NodeName, `{"spec":{"taints":[]}}`)
	s.WaitForReason(claim.Name, "Initialized", "ResourceNotRegistered")
	s.RunProvision()

	s.Nodes.SetDefaultBehaviour(kubelet.Behaviour{})
	s.WaitForRunningPods("web", 1)
	assert.Len(t, s.EC2.Instances(), 1)
}

// The real scheduler needs the real clock, so this test binds no pod.
func TestNodeThatIsThreeMinutesLateCausesNoSecondLaunch(t *testing.T) {
	s := startWithPool(t, environment.DynamicPool{})
	s.Nodes.SetDefaultBehaviour(kubelet.Behaviour{DeviceDelay: 3 * time.Minute})
	s.CreatePendingPod("web", environment.WithGPUs(1))
	waitForInstanceCount(s, 1)
	claim := s.WaitForReason(s.ListClaims()[0].Name, "Initialized", "ResourceNotRegistered")
	s.AdvanceClock(3 * time.Minute)

	s.WaitForReadyClaims(1)
	// The pool does not declare this taint as a startup taint.
	s.PatchNode(claim.Status.NodeName, `{"spec":{"taints":[{"key":"agent","effect":"NoSchedule"}]}}`)
	s.AdvanceClock(3 * time.Minute)

	assert.Len(t, s.EC2.Instances(), 1)
	assert.Len(t, s.ListLiveInstances(), 1)
}
