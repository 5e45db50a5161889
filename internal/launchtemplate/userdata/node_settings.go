package userdata

import (
	"cmp"
	"maps"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
)

// NodeSettings are the settings in spec.userData that decide which pods fit a Node, other than the kubelet's reservations.
type NodeSettings struct {
	Labels map[string]string
	Taints []core.Taint
	// GPUReplicas is the number of pods that share a GPU. It is 0 if the user data does not set it.
	GPUReplicas int64
	// RenamesSharedGPUs means that the replicas are advertised as nvidia.com/gpu.shared.
	RenamesSharedGPUs bool
	// MIGProfiles has a profile or a partition count for each GPU model, such as h100.80gb. It is nil if MIG is disabled.
	MIGProfiles map[string]string
}

// devicePluginSettings is Bottlerocket's settings.kubelet-device-plugins.nvidia.
type devicePluginSettings struct {
	SharingStrategy      string          `json:"device-sharing-strategy"`
	TimeSlicing          sharingSettings `json:"time-slicing"`
	MPS                  sharingSettings `json:"mps"`
	PartitioningStrategy string          `json:"device-partitioning-strategy"`
	MIG                  struct {
		Profiles map[string]string `json:"profile"`
	} `json:"mig"`
}

type sharingSettings struct {
	Replicas        int64 `json:"replicas"`
	RenameByDefault *bool `json:"rename-by-default"`
}

// GetNodeSettings reads spec.userData. It ignores invalid userData, which Render rejects.
func GetNodeSettings(spec *v1alpha1.GPUNodeClassSpec) NodeSettings {
	switch text := normalizeUserData(spec.UserData); {
	case text == "":
	case spec.Family() == v1alpha1.Bottlerocket:
		parsed, _ := parseBottlerocket(text)
		return parsed.getNodeSettings()
	case spec.Family() == v1alpha1.AL2023:
		parsed, _ := parseAL2023(text)
		settings := NodeSettings{Labels: map[string]string{}, Taints: parsed.taints}
		for _, flag := range parsed.flags {
			if flag.name == labelsFlag {
				_ = bindMap(&settings.Labels, "=").parse(flag.value)
			}
		}
		return settings
	}
	return NodeSettings{}
}

func (d *bottlerocketUserData) getNodeSettings() NodeSettings {
	var sections struct {
		Kubernetes    customKubernetesSettings `json:"kubernetes"`
		DevicePlugins struct {
			Nvidia devicePluginSettings `json:"nvidia"`
		} `json:"kubelet-device-plugins"`
	}
	_ = convertValue("settings", d.settings, &sections)
	settings := NodeSettings{Labels: sections.Kubernetes.Labels, Taints: d.taints}
	// The defaults are Bottlerocket's.
	plugin := &sections.DevicePlugins.Nvidia
	switch plugin.SharingStrategy {
	case "time-slicing":
		settings.GPUReplicas = cmp.Or(plugin.TimeSlicing.Replicas, 2)
		settings.RenamesSharedGPUs = *cmp.Or(plugin.TimeSlicing.RenameByDefault, new(true))
	case "mps":
		settings.GPUReplicas = cmp.Or(plugin.MPS.Replicas, 2)
		settings.RenamesSharedGPUs = *cmp.Or(plugin.MPS.RenameByDefault, new(false))
	}
	if plugin.PartitioningStrategy == "mig" {
		settings.MIGProfiles = map[string]string{}
		maps.Copy(settings.MIGProfiles, plugin.MIG.Profiles)
	}
	return settings
}
