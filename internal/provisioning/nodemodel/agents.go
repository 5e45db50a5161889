package nodemodel

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

const (
	// gpuDiscoveryAgent sets labels such as nvidia.com/gpu.product.
	gpuDiscoveryAgent = "gpu-feature-discovery"
	// nodeDiscoveryAgent sets labels such as nvidiaPCILabel.
	nodeDiscoveryAgent = "node-feature-discovery"
)

// identifyAgent returns the DRA driver or the discovery agent that the DaemonSet runs, or "".
func identifyAgent(daemonSet *appsv1.DaemonSet) string {
	names := daemonSet.Name
	for _, container := range daemonSet.Spec.Template.Spec.Containers {
		names += " " + container.Name + " " + container.Image
	}
	hasAny := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(names, word) })
	}
	switch {
	case hasAny("compute-domain", "computedomain") && !hasAny("kubelet-plugin"):
		return "" // These daemons run the image of NVIDIA's driver.
	case hasAny("dra-driver-nvidia-gpu", "dra-driver-gpu"):
		return wellknown.NvidiaDRADriver
	case hasAny("neuron-dra-driver"):
		return wellknown.NeuronDRADriver
	case hasAny("dranet"):
		return wellknown.NetworkDRADriver
	// Until a GPU Node exists, the GPU Operator's only DaemonSet is that of node feature discovery.
	case hasAny(gpuDiscoveryAgent), hasAny("gpu-operator") && hasAny(nodeDiscoveryAgent):
		return gpuDiscoveryAgent
	case hasAny(nodeDiscoveryAgent):
		return nodeDiscoveryAgent
	}
	return ""
}

// runsAgent reports whether one of the agent's DaemonSets selects a new Node.
func (i *daemonSetIndex) runsAgent(agent string, labels map[string]string, taints []corev1.Taint) bool {
	return slices.ContainsFunc(i.agents[agent], func(daemon *daemon) bool {
		// The GPU Operator sets the labels by which its DaemonSets select GPU Nodes.
		expected := maps.Clone(labels)
		for key, value := range daemon.Spec.Template.Spec.NodeSelector {
			if _, isSet := labels[key]; !isSet && strings.HasPrefix(key, operandLabelPrefix) {
				expected[key] = value
			}
		}
		return daemon.runsOn(UnregisteredNodeName, expected, taints)
	})
}

// mayRunDriver is also true if no DaemonSet is recognized as the driver, because an image or a mirror can have any name.
func (i *daemonSetIndex) mayRunDriver(driver string, labels map[string]string, taints []corev1.Taint) bool {
	// The chart of NVIDIA's driver accepts this label, and the other forms that node feature discovery can give it.
	if driver == wellknown.NvidiaDRADriver && i.runsAgent(nodeDiscoveryAgent, labels, taints) {
		labels = withLabel(labels, nvidiaPCILabel)
	}
	return len(i.agents[driver]) == 0 || i.runsAgent(driver, labels, taints)
}
