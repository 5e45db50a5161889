package kubelet_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

func (f fixture) getNode() *corev1.Node {
	node, err := f.cluster.Client.CoreV1().Nodes().Get(f.t.Context(), nodeName, metav1.GetOptions{})
	require.NoError(f.t, err)
	return node
}

// formatGPUCounts returns the allocatable nvidia.com/gpu and nvidia.com/gpu.shared.
func (f fixture) formatGPUCounts() string {
	f.runUntilIdle()
	allocatable := f.getNode().Status.Allocatable
	return fmt.Sprint(allocatable.Name("nvidia.com/gpu", ""), " ", allocatable.Name("nvidia.com/gpu.shared", ""))
}

func TestTimeSlicingFollowsThePluginsConfigMap(t *testing.T) {
	f := newFixture(t, clock.RealClock{})
	f.applyManifest(`{apiVersion: v1, kind: ConfigMap, metadata: {name: plugin}, data: {
		default: "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}",
		renamed: "sharing: {timeSlicing: {renameByDefault: true, resources: [{name: nvidia.com/gpu, replicas: 2}]}}"}}`)
	f.applyDevicePlugin("tolerations: [{operator: Exists}], volumes: [{name: available-configs, configMap: {name: plugin}}]")
	f.BootInstance(newInstance(nodeConfig))
	assert.Equal(t, "32 0", f.formatGPUCounts())

	f.applyManifest(`{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {nvidia.com/device-plugin.config: renamed}}}`, nodeName)
	assert.Equal(t, "0 16", f.formatGPUCounts())
	assert.Equal(t, "Running", f.startPod("two-slices", "nvidia.com/gpu.shared: 2"))

	f.SetDefaultBehaviour(kubelet.Behaviour{GPUSharing: kubelet.GPUSharing{Replicas: 3}})
	assert.Equal(t, "24 0", f.formatGPUCounts())
}

func TestBottlerocketRenamesTimeSlicesAndAllowsOneForEachContainer(t *testing.T) {
	f := newFixture(t, clock.RealClock{})
	f.BootInstance(newInstance(bottlerocketUserData + "[settings.kubelet-device-plugins.nvidia]\ndevice-sharing-strategy = 'time-slicing'"))

	assert.Equal(t, "0 16", f.formatGPUCounts())
	assert.Equal(t, "Running", f.startPod("one-slice", "nvidia.com/gpu.shared: 1"))
	assert.Equal(t, "Failed UnexpectedAdmissionError", f.startPod("two-slices", "nvidia.com/gpu.shared: 2"))
}

func TestDevicesAndFeatureLabelsAppearAfterTheirDelays(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Now())
	f := newFixture(t, clock)
	f.SetDefaultBehaviour(kubelet.Behaviour{
		DeviceDelay: 3 * time.Minute, GPUSharing: kubelet.GPUSharing{Replicas: 4}, FeatureDiscovery: true, FeatureDiscoveryDelay: time.Minute,
	})
	instance := newInstance(nodeConfig)
	instance.GPUName = "H100"
	f.BootInstance(instance)
	assert.Equal(t, "0 0", f.formatGPUCounts())
	assert.NotContains(t, f.getNode().Labels, "nvidia.com/gpu.product")

	clock.Step(time.Minute)
	assert.Equal(t, "0 0", f.formatGPUCounts())
	assert.Subset(t, f.getNode().Labels, map[string]string{
		"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3-SHARED", "nvidia.com/gpu.count": "8", "nvidia.com/gpu.replicas": "4",
		"nvidia.com/gpu.family": "hopper", "nvidia.com/gpu.compute.major": "9",
	})

	clock.Step(2 * time.Minute)
	assert.Equal(t, "32 0", f.formatGPUCounts())
}
