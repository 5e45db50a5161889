package nodemodel

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelpers "k8s.io/component-helpers/resource"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// maxAmount exceeds every Node's resources, and is small enough that sums over pods do not overflow.
const maxAmount = 1 << 50

// Resources has cpu in millicores, and the others in their base unit.
type Resources map[corev1.ResourceName]int64

func (r Resources) setAmount(name corev1.ResourceName, baseUnits float64) {
	amount := baseUnits
	if name == corev1.ResourceCPU {
		amount *= 1000
	}
	// The tolerance is for floating point, in which 0.07 * 1000 exceeds 70.
	if amount > 0 {
		r[name] = int64(math.Ceil(min(amount, maxAmount) - 1e-6))
	}
}

// convertResources omits the resources whose quantity is zero or invalid.
func convertResources(list core.ResourceList) Resources {
	resources := make(Resources, len(list))
	for name, quantity := range list {
		amount, _ := quantity.Float()
		resources.setAmount(corev1.ResourceName(name), amount)
	}
	return resources
}

func (r Resources) filter(keep func(corev1.ResourceName) bool) Resources {
	filtered := Resources{}
	for name, amount := range r {
		if keep(name) {
			filtered[name] = amount
		}
	}
	return filtered
}

// replaceAccelerators replaces all accelerator resources of r, because a Node has time slices or partitions instead of GPUs.
func (r Resources) replaceAccelerators(accelerators Resources) {
	maps.DeleteFunc(r, func(name corev1.ResourceName, _ int64) bool { return isAccelerator(name) })
	maps.Copy(r, accelerators)
}

func isAccelerator(name corev1.ResourceName) bool {
	return wellknown.IsAcceleratorResource(string(name))
}

func isExtended(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }

// GetPodRequests returns what the scheduler counts for a pod, including one of the Node's pods. The pod need not have
// been defaulted by the API server.
func GetPodRequests(pod *corev1.Pod) Resources {
	defaulted := *pod
	defaulted.Spec.InitContainers = applyDefaultRequests(pod.Spec.InitContainers)
	defaulted.Spec.Containers = applyDefaultRequests(pod.Spec.Containers)
	options := resourcehelpers.PodResourcesOptions{UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true}
	requests := Resources{corev1.ResourcePods: 1}
	// A pod-level limit is the default of a resource that nothing requests.
	if pod.Spec.Resources != nil {
		for name, limit := range pod.Spec.Resources.Limits {
			if _, isRequested := pod.Spec.Resources.Requests[name]; !isRequested {
				requests.setAmount(name, limit.AsApproximateFloat64())
			}
		}
	}
	for name, quantity := range resourcehelpers.PodRequests(&defaulted, options) {
		requests.setAmount(name, quantity.AsApproximateFloat64())
	}
	return requests
}

// applyDefaultRequests returns the containers with each limit as the default of its request.
func applyDefaultRequests(containers []corev1.Container) []corev1.Container {
	containers = slices.Clone(containers)
	for i := range containers {
		if resources := &containers[i].Resources; len(resources.Limits) > 0 {
			requests := maps.Clone(resources.Limits)
			maps.Copy(requests, resources.Requests)
			resources.Requests = requests
		}
	}
	return containers
}

// ListHostPorts returns the ports that a pod reserves on its Node. The pod need not have been defaulted.
func ListHostPorts(spec *corev1.PodSpec) []corev1.ContainerPort {
	sidecars := slices.DeleteFunc(slices.Clone(spec.InitContainers), func(container corev1.Container) bool {
		return container.RestartPolicy == nil || *container.RestartPolicy != corev1.ContainerRestartPolicyAlways
	})
	var ports []corev1.ContainerPort
	for _, container := range append(sidecars, spec.Containers...) {
		for _, port := range container.Ports {
			if spec.HostNetwork {
				port.HostPort = port.ContainerPort
			}
			if port.HostPort > 0 {
				protocol := cmp.Or(port.Protocol, corev1.ProtocolTCP)
				ports = append(ports, corev1.ContainerPort{HostIP: port.HostIP, HostPort: port.HostPort, Protocol: protocol})
			}
		}
	}
	return ports
}
