//go:build conformance

package conformance_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

const expectedShortageMessage = "no on-demand capacity for 4 of g6.12xlarge in us-east-1a, us-east-1b, us-east-1c"

// getFields returns a JSONPath expression's value for each object of resource.
func (f trainingFixture) getFields(resource, path string) string {
	return f.RunKubectl("get", resource, "--output=jsonpath={.items[*]"+path+"}")
}

func (f trainingFixture) isJobSuspended(name string) bool {
	job, err := f.Cluster.Client.BatchV1().Jobs(metav1.NamespaceDefault).Get(f.t.Context(), name, metav1.GetOptions{})
	require.NoError(f.t, err)
	return *job.Spec.Suspend
}

func (f trainingFixture) waitForRequestCondition(conditionType string) {
	f.RunKubectl("wait", "provisioningrequests", "--all", "--for=condition="+conditionType, "--timeout=90s")
}

func TestKueueAdmitsJobOnlyWhenAllNodesAreReady(t *testing.T) {
	const job = "queued-train"
	f := startTrainingFixture(t, startKueue)
	f.removeConsolidationDelay()
	f.keepNewNodesNotReady()
	f.EC2.SetCapacity(ec2.Pool{}, gangSize-1)
	f.applyExample("kueue.yaml")
	f.applyExample("kueue-job.yaml")

	f.WaitUntil("the Workload reports the shortage", func() bool {
		return strings.Contains(f.getFields("workloads", ".status.admissionChecks[*].message"), expectedShortageMessage)
	})
	f.AssertConsistently(observationPeriod, "the Job is suspended, with no instance", func() bool {
		return f.isJobSuspended(job) && len(f.listLaunchedInstances()) == 0
	})
	assert.Equal(t, "Pending", f.getFields("workloads", ".status.admissionChecks[*].state"))

	f.EC2.SetCapacity(ec2.Pool{Zone: ec2.ZoneB}, gangSize)
	instances := f.waitForGangLaunch()
	assert.Equal(t, ec2.ZoneB, instances[0].Zone)
	for _, instance := range instances[1:] {
		f.Nodes.SetBehaviour(instance.ID, kubelet.Behaviour{})
	}
	f.WaitForReadyClaims(gangSize - 1)
	f.EC2.SetCapacity(ec2.Pool{}, 2*gangSize) // From here on, an excess launch would succeed.
	f.AssertConsistently(observationPeriod, "the Job is suspended while one Node is not Ready", func() bool { return f.isJobSuspended(job) })
	assert.Empty(t, f.ListPods(job))

	f.Nodes.SetDefaultBehaviour(kubelet.Behaviour{})
	f.assertPinned(f.waitForRunningGang(job))
	assert.Equal(t, "True", f.getFields("workloads", `.status.conditions[?(@.type=="Admitted")].status`))
	f.waitForRequestCondition("BookingExpired")
	f.AssertConsistently(observationPeriod, "the Job stays admitted, with no fifth instance", func() bool {
		return !f.isJobSuspended(job) && len(f.listLaunchedInstances()) == gangSize
	})

	f.assertLostNodeIsReplaced(job)

	f.FinishPods(job)
	f.RunKubectl("wait", "job", job, "--for=condition=Complete", "--timeout=90s")
	f.waitForScaleToZero(gangSize + 1)
	assert.Empty(t, f.getFields("provisioningrequests", ".metadata.name"))
}

func TestKubeRayWorkerGroupGetsAllNodesOrNone(t *testing.T) {
	const workers = "ray-worker"
	const replicaNameLabel = "ray.io/worker-group-replica-name"
	f := startTrainingFixture(t, startKubeRay)
	f.EC2.SetCapacity(ec2.Pool{}, gangSize-1)
	f.applyExample("raycluster.yaml")

	head := f.WaitForRunningPods("ray-head", 1)[0]
	assert.NotContains(t, f.GetNode(head.Spec.NodeName).Labels, "karpenter.sh/nodepool")
	f.WaitUntil("KubeRay has created the workers", func() bool { return len(f.ListPods(workers)) == gangSize })
	for _, pod := range f.ListPods(workers) {
		f.WaitUntil("pod "+pod.Name+" reports the shortage", func() bool {
			return strings.Contains(f.JoinEventMessages(pod.Name, "InsufficientCapacity"), expectedShortageMessage)
		})
	}
	f.AssertConsistently(observationPeriod, "no instance is launched", func() bool { return len(f.listLaunchedInstances()) == 0 })

	f.EC2.SetCapacity(ec2.Pool{Zone: ec2.ZoneB}, gangSize)
	assert.Equal(t, ec2.ZoneB, f.waitForGangLaunch()[0].Zone)
	f.EC2.SetCapacity(ec2.Pool{}, 2*gangSize) // From here on, an excess launch would succeed.
	replicaName := f.waitForRunningGang(workers)[0].Labels[replicaNameLabel]
	f.RunKubectl("wait", "raycluster", "ray", "--for=condition=RayClusterProvisioned", "--timeout=90s")
	f.AssertConsistently(observationPeriod, "there is no fifth instance", func() bool { return len(f.listLaunchedInstances()) == gangSize })

	// KubeRay replaces the whole replica under a new name, so a new gang takes over the remaining nodes.
	f.assertLostNodeIsReplaced(workers)
	assert.NotEqual(t, replicaName, f.waitForRunningGang(workers)[0].Labels[replicaNameLabel])

	f.removeConsolidationDelay()
	f.RunKubectl("delete", "raycluster", "ray")
	f.waitForScaleToZero(gangSize + 1)
}

// Each worker is both a consumer of the ProvisioningRequest and a member of a multi-host replica.
func TestKueueAdmitsRayClusterWithOneLaunch(t *testing.T) {
	f := startTrainingFixture(t, startKubeRay, startKueue)
	f.removeConsolidationDelay()
	f.applyExample("kueue.yaml")
	f.ApplyManifest(strings.Replace(f.readExample("raycluster.yaml"), "# labels:", "labels:", 1))

	f.waitForGangLaunch()
	f.assertPinned(f.waitForRunningGang("ray-worker"))
	assert.NotContains(t, f.WaitForRunningPods("ray-head", 1)[0].Spec.NodeSelector, podGangLabel)
	f.waitForRequestCondition("BookingExpired")

	f.RunKubectl("delete", "raycluster", "ray")
	f.waitForScaleToZero(gangSize)
}

func TestLabeledJobExampleRunsAsGang(t *testing.T) {
	f := startTrainingFixture(t)
	f.removeConsolidationDelay()
	f.applyExample("job.yaml")

	f.waitForGangLaunch()
	for _, pod := range f.waitForRunningGang("train") {
		// The label is added at registration, which an unpinned pod does not wait for.
		f.WaitUntil("the Node has the gang's label", func() bool { return f.GetNode(pod.Spec.NodeName).Labels[podGangLabel] != "" })
	}

	f.FinishPods("train")
	f.waitForScaleToZero(gangSize)
}
