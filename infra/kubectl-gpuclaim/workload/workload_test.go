package workload_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/infra"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/workload"
)

const gpuTemplate = `template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]}}`

func decodeWorkload(t *testing.T, kind, fields string) *workload.Workload {
	objects, err := infra.DecodeManifest([]byte("---\n{kind: " + kind + ", metadata: {name: app, namespace: ml}, " + fields + "}"))
	require.NoError(t, err)
	decoded, err := workload.Decode(objects[0])
	require.NoError(t, err)
	return decoded
}

func TestDecodeCountsConcurrentPods(t *testing.T) {
	for _, test := range []struct {
		kind, fields string
		expected     int64
	}{
		{"Pod", `spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]}`, 1},
		{"Deployment", `spec: {` + gpuTemplate + `}`, 1},
		{"Deployment", `spec: {replicas: 0, ` + gpuTemplate + `}`, 0},
		{"ReplicaSet", `spec: {replicas: 99999999999, ` + gpuTemplate + `}`, 99999999999},
		{"Job", `spec: {completions: 8, ` + gpuTemplate + `}`, 1},
		{"Job", `spec: {parallelism: 8, ` + gpuTemplate + `}`, 8},
		{"Job", `spec: {parallelism: 8, completions: 3, ` + gpuTemplate + `}`, 3},
		{"Job", `spec: {parallelism: 8, completions: 10, ` + gpuTemplate + `}, status: {succeeded: 6}`, 4},
		{"Job", `spec: {parallelism: 8, ` + gpuTemplate + `}, status: {conditions: [{type: Failed, status: "True"}]}`, 0},
		{"CronJob", `spec: {jobTemplate: {spec: {parallelism: 4, completions: 2, ` + gpuTemplate + `}}}`, 2},
	} {
		decoded := decodeWorkload(t, test.kind, test.fields)
		assert.Equal(t, test.expected, decoded.PodCount, "%s %s", test.kind, test.fields)
		assert.True(t, decoded.MayRequestAccelerator(), "%s %s", test.kind, test.fields)
	}
}

func TestMayRequestAcceleratorReadsRequestsAndLimits(t *testing.T) {
	for spec, expected := range map[string]bool{
		`containers: [{resources: {limits: {cpu: 1}}}]`:                         false,
		`containers: [{resources: {limits: {nvidia.com/gpu: 0}}}]`:              false,
		`containers: [{resources: {requests: {nvidia.com/gpu: 1}}}]`:            true,
		`initContainers: [{resources: {limits: {aws.amazon.com/neuron: "1"}}}]`: true,
		`resourceClaims: [{name: gpu}]`:                                         true,
	} {
		assert.Equal(t, expected, decodeWorkload(t, "Pod", "spec: {"+spec+"}").MayRequestAccelerator(), spec)
	}
}

func TestNewPodAppliesSchedulingDefaults(t *testing.T) {
	container := decodeWorkload(t, "Deployment", `spec: {template: {spec: {hostNetwork: true, containers: [
		{ports: [{containerPort: 80}], resources: {requests: {cpu: 1}, limits: {cpu: 4, memory: 8Gi}}}]}}}`).NewPod().Spec.Containers[0]
	assert.Equal(t, "1", container.Resources.Requests.Cpu().String())
	assert.Equal(t, "8Gi", container.Resources.Requests.Memory().String())
	assert.Equal(t, []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80, Protocol: corev1.ProtocolTCP}}, container.Ports)
}

func TestReplicateGivesEachUnboundPodItsOwnVolumeClaims(t *testing.T) {
	set := decodeWorkload(t, "StatefulSet", `spec: {replicas: 3, ordinals: {start: 1}, volumeClaimTemplates: [{metadata: {name: data}}],
		template: {spec: {schedulingGates: [{name: quota}], volumes: [{name: cache, emptyDir: {}}]}}}`)
	pods, claims := set.Replicate(set.NewPod(), sets.New("app-2"))

	var volumeClaimNames, claimNames []string
	for _, pod := range pods {
		require.Len(t, pod.Spec.Volumes, 2)
		assert.Empty(t, pod.Spec.SchedulingGates)
		volumeClaimNames = append(volumeClaimNames, pod.Spec.Volumes[1].PersistentVolumeClaim.ClaimName)
	}
	for _, claim := range claims {
		claimNames = append(claimNames, claim.Namespace+"/"+claim.Name)
	}
	assert.Equal(t, []string{"data-app-1", "data-app-3"}, volumeClaimNames)
	assert.Equal(t, []string{"ml/data-app-1", "ml/data-app-3"}, claimNames)
}
