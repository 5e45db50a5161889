package kubelet

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	nvidiaGPU       corev1.ResourceName = "nvidia.com/gpu"
	sharedNvidiaGPU                     = nvidiaGPU + ".shared"
)

// devicePlugins describes the device plugins and DRA drivers that run on one Node.
type devicePlugins struct {
	resources           sets.Set[corev1.ResourceName]
	hasDRADriver        bool
	hasFeatureDiscovery bool
	gpuSharing          GPUSharing
}

// addContainers recognizes a plugin by the repository of its image.
func (p *devicePlugins) addContainers(containers []corev1.Container) {
	for _, container := range containers {
		isImage := func(repository string) bool {
			image := "/" + container.Image + ":"
			return strings.Contains(image, "/"+repository+":") || strings.Contains(image, "/"+repository+"@")
		}
		switch {
		case slices.Contains(container.Command, "config-manager"): // These two commands are in the image of NVIDIA's plugin.
		case slices.Contains(container.Command, "gpu-feature-discovery"):
			p.hasFeatureDiscovery = true
		case isImage("rocm/k8s-device-plugin"):
			p.resources.Insert("amd.com/gpu")
		case isImage("docker-k8s-device-plugin"):
			p.resources.Insert("habana.ai/gaudi")
		case isImage("k8s-device-plugin"):
			p.resources.Insert(nvidiaGPU)
		case isImage("neuron-device-plugin"):
			p.resources.Insert("aws.amazon.com/neuron", "aws.amazon.com/neuroncore")
		case isImage("aws-efa-k8s-device-plugin"):
			p.resources.Insert("vpc.amazonaws.com/efa")
		case isImage("dra-driver-nvidia-gpu"), isImage("k8s-dra-driver-gpu"):
			p.hasDRADriver = true
		}
	}
}

// findDevicePlugins returns the plugins in the Node's image, in its running pods, and in the DaemonSets that select it.
func (s *Simulator) findDevicePlugins(
	ctx context.Context, node *corev1.Node, state instanceState, behaviour Behaviour,
) (devicePlugins, error) {
	plugins := devicePlugins{resources: sets.New[corev1.ResourceName]()}
	if behaviour.NoDevicePlugin {
		return plugins, nil
	}
	if strings.HasPrefix(node.Status.NodeInfo.OSImage, "Bottlerocket") {
		plugins.resources.Insert(nvidiaGPU)
	}
	var configured GPUSharing
	for _, pod := range s.listRunningPods(node) {
		plugins.addContainers(pod.Spec.Containers)
		sharing, err := s.readGPUSharing(ctx, pod, node)
		if err != nil {
			return plugins, err
		}
		configured = cmp.Or(configured, sharing)
	}
	plugins.gpuSharing = cmp.Or(behaviour.GPUSharing, configured, state.imageGPUSharing)
	return plugins, nil
}

// listRunningPods includes the pods that the simulated DaemonSet controller does not create.
func (s *Simulator) listRunningPods(node *corev1.Node) []*corev1.Pod {
	pods := slices.DeleteFunc(listByIndex[*corev1.Pod](s, podKind, nodeIndex, node.Name), func(pod *corev1.Pod) bool {
		return pod.Status.Phase != corev1.PodRunning
	})
	for _, daemonSet := range s.scheduleDaemonSets(node) {
		pods = append(pods, &corev1.Pod{ObjectMeta: daemonSet.ObjectMeta, Spec: daemonSet.Spec.Template.Spec})
	}
	return pods
}

// setDevices reports devices as device plugins do: an unhealthy device counts in capacity but is not allocatable, and a
// resource whose plugin has stopped remains listed with quantity 0.
func setDevices(node *corev1.Node, instance Instance, behaviour Behaviour, plugins devicePlugins) {
	if node.Status.Capacity == nil || node.Status.Allocatable == nil {
		node.Status.Capacity = corev1.ResourceList{}
		node.Status.Allocatable = corev1.ResourceList{}
	}
	setQuantity := func(name corev1.ResourceName, capacity, allocatable int64) {
		node.Status.Capacity[name] = *resource.NewQuantity(capacity, resource.DecimalSI)
		node.Status.Allocatable[name] = *resource.NewQuantity(allocatable, resource.DecimalSI)
	}
	setCount := func(name corev1.ResourceName, count int64) {
		if _, listed := node.Status.Capacity[name]; listed || count > 0 {
			setQuantity(name, count, count)
		}
	}
	setCount(sharedNvidiaGPU, 0)
	for name, count := range instance.Devices {
		setCount(name, 0)
		switch {
		case !plugins.resources.Has(name):
		case name == nvidiaGPU:
			setCount(plugins.gpuSharing.getResourceName(), count*max(1, plugins.gpuSharing.Replicas))
		default:
			setCount(name, count)
		}
	}
	for name, count := range behaviour.Allocatable {
		isPublishedByDRA := name == nvidiaGPU && plugins.hasDRADriver && !plugins.resources.Has(name)
		if !isPublishedByDRA {
			setQuantity(name, max(count, instance.Devices[name]), count)
		}
	}
}
