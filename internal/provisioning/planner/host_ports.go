package planner

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
)

// hostPort is a port that a pod binds on its Node.
type hostPort struct {
	// IP is empty for all addresses.
	IP       string          `json:"ip,omitempty"`
	Port     int32           `json:"port"`
	Protocol corev1.Protocol `json:"protocol"`
}

func listPodHostPorts(pod *corev1.Pod) []hostPort {
	return convertPorts(nodemodel.ListHostPorts(&pod.Spec))
}

func convertPorts(containerPorts []corev1.ContainerPort) []hostPort {
	var ports []hostPort
	for _, port := range containerPorts {
		if port.HostIP == "0.0.0.0" {
			port.HostIP = ""
		}
		ports = append(ports, hostPort{IP: port.HostIP, Port: port.HostPort, Protocol: port.Protocol})
	}
	return ports
}

// findPortConflict returns the first of ports that conflicts with one of used, or nil.
func findPortConflict(ports, used []hostPort) *hostPort {
	for i, port := range ports {
		for _, other := range used {
			if port.Port == other.Port && port.Protocol == other.Protocol && (port.IP == other.IP || port.IP == "" || other.IP == "") {
				return &ports[i]
			}
		}
	}
	return nil
}
