package nodemodel_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

const oneCPU = "containers: [{name: a, resources: {limits: {cpu: 1}}}]"

func TestPodRequests(t *testing.T) {
	for name, test := range map[string]struct {
		spec     string
		expected resources
	}{
		"limit is the default": {
			"containers: [{name: a, resources: {limits: {cpu: 2, nvidia.com/gpu: 1}, requests: {cpu: 70m}}}]", resources{"cpu": 70, gpu: 1},
		},
		"init container": {oneCPU + ", initContainers: [{name: b, resources: {limits: {cpu: 3}}}]", resources{"cpu": 3000}},
		"sidecar": {
			oneCPU + ", initContainers: [{name: b, restartPolicy: Always, resources: {limits: {cpu: 3}}}]", resources{"cpu": 4000},
		},
		"overhead":        {oneCPU + ", overhead: {cpu: 250m, memory: 1500m}", resources{"cpu": 1250, "memory": 2}},
		"pod-level limit": {oneCPU + ", resources: {limits: {cpu: 4, memory: 1Ti}}", resources{"cpu": 1000, "memory": 1 << 40}},
		"huge request":    {"containers: [{name: a, resources: {limits: {cpu: 1e30}}}]", resources{"cpu": 1 << 50}},
	} {
		t.Run(name, func(t *testing.T) {
			pod := decode[corev1.Pod](t, "spec: {"+test.spec+"}")
			original := pod.DeepCopy()
			test.expected["pods"] = 1
			assert.Equal(t, test.expected, nodemodel.GetPodRequests(pod))
			assert.Equal(t, original, pod)
		})
	}
}

func TestOverheadHasTheDaemonSetsThatSelectTheNode(t *testing.T) {
	const tolerant = "tolerations: [{key: team, operator: Exists}], "
	const affinity = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: "
	for spec, expectedCount := range map[string]int{
		"":       0,
		tolerant: 4,
		tolerant + "nodeSelector: {topology.kubernetes.io/zone: us-east-1b}, ":                                                    2,
		tolerant + affinity + "[{matchExpressions: [{key: karpenter.k8s.aws/instance-family, operator: In, values: [g6]}]}]}}}, ": 2,
		tolerant + affinity + "[{matchFields: [{key: metadata.name, operator: In, values: [other]}]}]}}}, ":                       0,
		tolerant + "nodeName: other, ": 0,
	} {
		c := newCluster(t, builders.WithRequirement("node.kubernetes.io/instance-type", "In", "g5.xlarge", "g6.xlarge"))
		c.pool.Spec.Template.Spec.Taints = []core.Taint{
			{Key: "team", Effect: "NoSchedule"}, {Key: "soft", Effect: "PreferNoSchedule"},
			{Key: corev1.TaintNodeDiskPressure, Effect: "NoSchedule"},
		}
		c.pool.Spec.Template.Spec.StartupTaints = []core.Taint{{Key: "cni", Effect: "NoSchedule"}}
		c.addDaemonSet("agent", spec+"hostNetwork: true, containers: [{name: a, ports: [{containerPort: 80}], resources: {limits: {cpu: 1}}}]")
		count := 0
		for _, candidate := range c.listOfferings() {
			if len(candidate.Overhead) > 0 {
				count++
				assert.Equal(t, resources{"cpu": 1000, "pods": 1}, candidate.Overhead)
				assert.Equal(t, []corev1.ContainerPort{{HostPort: 80, Protocol: "TCP"}}, candidate.OverheadPorts)
			}
		}
		assert.Equal(t, expectedCount, count, spec)
	}
}

func newDaemonPod(t *testing.T, daemonSet *appsv1.DaemonSet, cpu string, age time.Duration) *corev1.Pod {
	pod := decode[corev1.Pod](t, "spec: {containers: [{name: a, resources: {requests: {cpu: "+cpu+"}}}]}")
	pod.ObjectMeta = metav1.ObjectMeta{
		Namespace: daemonSet.Namespace, Labels: labels{"pod-template-generation": "1"},
		CreationTimestamp: metav1.NewTime(builders.Now.Add(-age)),
		OwnerReferences:   []metav1.OwnerReference{{Kind: "DaemonSet", Name: daemonSet.Name, UID: daemonSet.UID, Controller: new(true)}},
	}
	return pod
}

// aws/karpenter-provider-aws#3199
func TestDaemonSetIsSizedFromItsNewestPod(t *testing.T) {
	c := newCluster(t)
	daemonSet := c.addDaemonSet("agent", oneCPU)
	host := c.addLaunchedHost("g5.xlarge", time.Minute)
	learnFrom := func(pods ...*corev1.Pod) int64 {
		host.Pods = pods
		c.learn()
		return c.getOffering("g6.xlarge").Overhead["cpu"]
	}
	assert.EqualValues(t, 1000, learnFrom(newDaemonPod(t, daemonSet, "1", time.Hour)))
	assert.Empty(t, c.observations.DaemonSets, "a pod that equals the template is not stored")
	assert.EqualValues(t, 3000, learnFrom(newDaemonPod(t, daemonSet, "3", time.Minute), newDaemonPod(t, daemonSet, "2", time.Hour)))
	assert.Empty(t, c.describeHost(host).Overhead, "the bound pod counts instead")
	assert.EqualValues(t, 3000, learnFrom(newDaemonPod(t, daemonSet, "2", time.Hour)), "an older pod")
	assert.EqualValues(t, 3000, learnFrom(), "no pod")
	assert.EqualValues(t, 3000, c.describeHost(host).Overhead["cpu"])

	daemonSet.Spec.Template.Spec.Containers[0].Image = "v2"
	daemonSet.Annotations[appsv1.DeprecatedTemplateGeneration] = "2"
	assert.EqualValues(t, 1000, c.getOffering("g6.xlarge").Overhead["cpu"], "a changed template, before Learn")
	assert.EqualValues(t, 1000, learnFrom(newDaemonPod(t, daemonSet, "3", 0)), "a pod of the old template")
	assert.Empty(t, c.observations.DaemonSets)
}

func TestDaemonSetThatExceedsANodeIsNoOverhead(t *testing.T) {
	c := newCluster(t)
	c.addDaemonSet("agent", "containers: [{name: a, resources: {requests: {memory: 100Gi}}}]")
	assert.Empty(t, c.getOffering("g5.xlarge").Overhead)
	assert.EqualValues(t, 100<<30, c.getOffering("g5.12xlarge").Overhead["memory"])
}
