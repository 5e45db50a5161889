package kubelet

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"
)

// GPUSharing is the time slicing of NVIDIA's device plugin. The zero value shares no GPU.
type GPUSharing struct {
	// Replicas is the number of time slices of each GPU.
	Replicas int64
	// RenameByDefault advertises the slices as nvidia.com/gpu.shared instead of nvidia.com/gpu.
	RenameByDefault bool
	// FailRequestsGreaterThanOne fails the admission of a container that requests more than one slice.
	FailRequestsGreaterThanOne bool
}

func (g GPUSharing) getResourceName() corev1.ResourceName {
	if g.RenameByDefault {
		return sharedNvidiaGPU
	}
	return nvidiaGPU
}

// bottlerocketDevicePlugin is settings.kubelet-device-plugins.nvidia.
type bottlerocketDevicePlugin struct {
	Strategy    string `toml:"device-sharing-strategy"`
	TimeSlicing struct {
		Replicas                   int64 `toml:"replicas"`
		RenameByDefault            *bool `toml:"rename-by-default"`
		FailRequestsGreaterThanOne *bool `toml:"fail-requests-greater-than-one"`
	} `toml:"time-slicing"`
}

// getSharing applies Bottlerocket's defaults, which differ from the plugin's own.
func (p bottlerocketDevicePlugin) getSharing() GPUSharing {
	if p.Strategy != "time-slicing" {
		return GPUSharing{}
	}
	return GPUSharing{
		Replicas:                   cmp.Or(p.TimeSlicing.Replicas, 2),
		RenameByDefault:            ptr.Deref(p.TimeSlicing.RenameByDefault, true),
		FailRequestsGreaterThanOne: ptr.Deref(p.TimeSlicing.FailRequestsGreaterThanOne, true),
	}
}

// readGPUSharing reads the configuration of a pod from NVIDIA's Helm chart. Its volume available-configs is a ConfigMap.
// The key is the Node's label nvidia.com/device-plugin.config, else the variable DEFAULT_CONFIG, else "default", else the
// only key. The ConfigMap is not watched, and one that is missing or invalid shares no GPU.
func (s *Simulator) readGPUSharing(ctx context.Context, pod *corev1.Pod, node *corev1.Node) (GPUSharing, error) {
	i := slices.IndexFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.Name == "available-configs" && volume.ConfigMap != nil
	})
	if i < 0 {
		return GPUSharing{}, nil
	}
	configMap, err := s.client.CoreV1().ConfigMaps(pod.Namespace).Get(ctx, pod.Spec.Volumes[i].ConfigMap.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return GPUSharing{}, nil
	} else if err != nil {
		return GPUSharing{}, err
	}
	fallbackKey := "default"
	if keys := slices.Collect(maps.Keys(configMap.Data)); len(keys) == 1 {
		fallbackKey = keys[0]
	}
	key := cmp.Or(node.Labels["nvidia.com/device-plugin.config"], findVariable(pod, "DEFAULT_CONFIG"), fallbackKey)
	return parsePluginConfig(configMap.Data[key]), nil
}

func findVariable(pod *corev1.Pod, name string) string {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if i := slices.IndexFunc(container.Env, func(variable corev1.EnvVar) bool { return variable.Name == name }); i >= 0 {
			return container.Env[i].Value
		}
	}
	return ""
}

func parsePluginConfig(document string) GPUSharing {
	var config struct {
		Sharing struct {
			TimeSlicing struct {
				RenameByDefault, FailRequestsGreaterThanOne bool
				Resources                                   []struct {
					Name     corev1.ResourceName
					Replicas int64
				}
			}
		}
	}
	if err := yaml.Unmarshal([]byte(document), &config); err != nil {
		return GPUSharing{}
	}
	settings := config.Sharing.TimeSlicing
	for _, shared := range settings.Resources {
		if (shared.Name == nvidiaGPU || shared.Name == "gpu") && shared.Replicas > 1 {
			return GPUSharing{shared.Replicas, settings.RenameByDefault, settings.FailRequestsGreaterThanOne}
		}
	}
	return GPUSharing{}
}
