// Package podtemplate predicts the pod that the API server would store for a template, in the fields that affect scheduling.
package podtemplate

import (
	"cmp"
	"maps"

	corev1 "k8s.io/api/core/v1"
)

// NewPod returns a pod with the API server's defaults, before admission. It shares no memory with template.
func NewPod(template *corev1.PodTemplateSpec, namespace string) *corev1.Pod {
	template = template.DeepCopy()
	pod := &corev1.Pod{
		APIVersion: "v1", Kind: "Pod",
		Namespace: namespace, Labels: template.Labels, Annotations: template.Annotations, Spec: template.Spec,
	}
	for _, container := range listContainers(pod) {
		container.Resources.Requests = addDefaults(container.Resources.Requests, container.Resources.Limits)
		for i, port := range container.Ports {
			container.Ports[i].Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
			if pod.Spec.HostNetwork {
				container.Ports[i].HostPort = cmp.Or(port.HostPort, port.ContainerPort)
			}
		}
	}
	return pod
}

func listContainers(pod *corev1.Pod) []*corev1.Container {
	var pointers []*corev1.Container
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			pointers = append(pointers, &containers[i])
		}
	}
	return pointers
}

func addDefaults(resources, defaults corev1.ResourceList) corev1.ResourceList {
	merged := corev1.ResourceList{}
	maps.Copy(merged, defaults)
	maps.Copy(merged, resources)
	return merged
}
