//go:build conformance

package conformance_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/environment/controlplane"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

const (
	// gangSize is the number of GPU pods of each example. Each pod fills a node.
	gangSize     = 4
	podGangLabel = "gpuclaim.dev/pod-gang"
	// observationPeriod is how long a test checks that something does not happen. It includes a scheduled pass.
	observationPeriod = 4 * time.Second
)

// trainingFixture is the local stack with the real controllers, two CPU nodes and the pool of infra/examples/training.
type trainingFixture struct {
	*environment.Scenario
	t *testing.T
}

// startTrainingFixture starts its own control plane, because the operators' CRDs and webhooks would outlive the test.
func startTrainingFixture(t *testing.T, operators ...func(*testing.T, *controlplane.Cluster)) trainingFixture {
	cluster, err := controlplane.Start(t.Context(), controlplane.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
	for _, startOperator := range operators {
		startOperator(t, cluster)
	}
	f := trainingFixture{t: t, Scenario: suite.StartWithRealClock(t, environment.Options{
		Cluster: cluster, RealControllers: true, Network: environment.EksctlLayout, ScheduleInterval: 3 * time.Second,
	})}
	f.applyExample("pool.yaml")
	return f
}

func (f trainingFixture) readExample(name string) string {
	manifest, err := os.ReadFile(filepath.Join("../../infra/examples/training", name))
	require.NoError(f.t, err)
	return string(manifest)
}

func (f trainingFixture) applyExample(name string) { f.ApplyManifest(f.readExample(name)) }

// listLaunchedInstances returns every instance that a fleet has launched, including terminated ones.
func (f trainingFixture) listLaunchedInstances() []ec2.Instance {
	return slices.DeleteFunc(f.EC2.Instances(), func(instance ec2.Instance) bool { return instance.FleetID == "" })
}

// waitForGangLaunch returns the gang's instances, which must come from one CreateFleet call, with one type in one zone.
func (f trainingFixture) waitForGangLaunch() []ec2.Instance {
	f.t.Helper()
	f.WaitUntil("an instance is launched", func() bool { return len(f.listLaunchedInstances()) > 0 })
	instances := f.listLaunchedInstances()
	require.Len(f.t, instances, gangSize)
	for _, instance := range instances[1:] {
		assert.Equal(f.t, instances[0].FleetID, instance.FleetID)
		assert.Equal(f.t, instances[0].Type, instance.Type)
		assert.Equal(f.t, instances[0].Zone, instance.Zone)
	}
	return instances
}

// keepNewNodesNotReady affects the instances that launch later, until SetBehaviour is called for them.
func (f trainingFixture) keepNewNodesNotReady() {
	for _, instance := range f.ListLiveInstances() {
		f.Nodes.SetBehaviour(instance.ID, kubelet.Behaviour{})
	}
	f.Nodes.SetDefaultBehaviour(kubelet.Behaviour{NotReady: true})
}

// waitForRunningGang waits until app has gangSize running pods, one on each running instance of gpuclaim, and returns them.
func (f trainingFixture) waitForRunningGang(app string) (pods []corev1.Pod) {
	f.t.Helper()
	f.WaitUntil("one pod of "+app+" runs on each instance", func() bool {
		expectedNodes, actualNodes := sets.New[string](), sets.New[string]()
		for _, instance := range f.listLaunchedInstances() {
			if instance.State == ec2.Running {
				expectedNodes.Insert(instance.PrivateDNSName)
			}
		}
		pods = slices.DeleteFunc(f.ListPods(app), func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })
		for _, pod := range pods {
			actualNodes.Insert(pod.Spec.NodeName)
		}
		return len(pods) == gangSize && len(actualNodes) == gangSize && actualNodes.Equal(expectedNodes)
	})
	return pods
}

// assertPinned checks that each pod selects the value of podGangLabel that its Node has.
func (f trainingFixture) assertPinned(pods []corev1.Pod) {
	f.t.Helper()
	for _, pod := range pods {
		require.Contains(f.t, pod.Spec.NodeSelector, podGangLabel)
		assert.Equal(f.t, f.GetNode(pod.Spec.NodeName).Labels[podGangLabel], pod.Spec.NodeSelector[podGangLabel])
	}
}

// assertLostNodeIsReplaced terminates one of a running gang's instances, and expects one more of its type in its zone.
func (f trainingFixture) assertLostNodeIsReplaced(app string) {
	f.t.Helper()
	lost := f.listLaunchedInstances()[0]
	require.NoError(f.t, f.EC2.TerminateInstance(lost.ID, "Server.InternalError"))
	f.waitForRunningGang(app)
	instances := f.listLaunchedInstances()
	require.Len(f.t, instances, gangSize+1)
	for _, instance := range instances {
		assert.Equal(f.t, lost.Type, instance.Type)
		assert.Equal(f.t, lost.Zone, instance.Zone)
	}
}

// removeConsolidationDelay makes the pool remove a node as soon as it is empty and no gang keeps it.
func (f trainingFixture) removeConsolidationDelay() {
	f.RunKubectl("patch", "nodepool", "training-jobs", "--type=merge", `--patch={"spec":{"disruption":{"consolidateAfter":"0s"}}}`)
}

// waitForScaleToZero waits until only the CPU nodes remain, and checks the number of instances that were ever launched.
func (f trainingFixture) waitForScaleToZero(expectedLaunchCount int) {
	f.t.Helper()
	f.WaitUntil("every claim, instance and Node of the pool is deleted", func() bool {
		return len(f.ListClaims()) == 0 && !slices.ContainsFunc(f.listLaunchedInstances(), func(instance ec2.Instance) bool {
			return instance.State != ec2.Terminated || f.GetNode(instance.PrivateDNSName) != nil
		})
	})
	assert.Len(f.t, f.listLaunchedInstances(), expectedLaunchCount)
}
