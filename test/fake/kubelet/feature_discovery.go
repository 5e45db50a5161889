package kubelet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// syncFeatureLabels writes the labels of NVIDIA's GPU feature discovery. They never come from the kubelet.
func (s *Simulator) syncFeatureLabels(
	ctx context.Context, node *corev1.Node, state instanceState, behaviour Behaviour, plugins devicePlugins,
) (SyncResult, error) {
	if isEnabled := behaviour.FeatureDiscovery || plugins.hasFeatureDiscovery; !isEnabled || state.instance.Devices[nvidiaGPU] == 0 {
		return SyncResult{}, nil
	}
	if dueAt := state.registeredAt.Add(behaviour.FeatureDiscoveryDelay); s.config.Clock.Now().Before(dueAt) {
		return SyncResult{NextDueTime: dueAt}, nil
	}
	updated := node.DeepCopy()
	updated.Labels = labels.Merge(node.Labels, buildFeatureLabels(state.instance, plugins.gpuSharing))
	if maps.Equal(updated.Labels, node.Labels) {
		return SyncResult{}, nil
	}
	_, err := s.client.CoreV1().Nodes().Update(ctx, updated, metav1.UpdateOptions{})
	return newWriteProgress(err)
}

func buildFeatureLabels(instance Instance, sharing GPUSharing) map[string]string {
	product := strings.ReplaceAll(getProductName(instance), " ", "-")
	strategy := "none"
	if sharing.Replicas > 1 {
		strategy = "time-slicing"
		if !sharing.RenameByDefault {
			product += "-SHARED"
		}
	}
	architecture, computeCapability := getGPUArchitecture(instance.GPUName)
	major, remainder, _ := strings.Cut(computeCapability, ".")
	minor, _, _ := strings.Cut(remainder, ".")
	return map[string]string{
		"nvidia.com/gpu.product":          product,
		"nvidia.com/gpu.count":            fmt.Sprint(instance.Devices[nvidiaGPU]),
		"nvidia.com/gpu.memory":           fmt.Sprint(getReportedMemoryMiB(instance)),
		"nvidia.com/gpu.family":           strings.ReplaceAll(strings.ToLower(architecture), " ", "-"),
		"nvidia.com/gpu.compute.major":    major,
		"nvidia.com/gpu.compute.minor":    minor,
		"nvidia.com/gpu.machine":          instance.Type,
		"nvidia.com/gpu.replicas":         fmt.Sprint(max(1, sharing.Replicas)),
		"nvidia.com/gpu.sharing-strategy": strategy,
	}
}

// getProductName returns the name that NVIDIA's driver reports, which EC2's name abbreviates.
func getProductName(instance Instance) string {
	switch instance.GPUName {
	case "T4":
		return "Tesla T4"
	case "V100":
		return fmt.Sprintf("Tesla V100-SXM2-%dGB", instance.GPUMemoryMiB>>10)
	case "A100":
		return fmt.Sprintf("NVIDIA A100-SXM4-%dGB", instance.GPUMemoryMiB>>10)
	case "H100":
		return "NVIDIA H100 80GB HBM3"
	case "T4g":
		return "NVIDIA T4G"
	case "B300":
		return "NVIDIA B300 SXM6 AC"
	case "RTX PRO Server 6000":
		return "NVIDIA RTX PRO 6000 Blackwell Server Edition"
	}
	return "NVIDIA " + instance.GPUName
}

// getReportedMemoryMiB returns the memory that NVIDIA's driver reports for a whole GPU, which differs from EC2's figure.
func getReportedMemoryMiB(instance Instance) int64 {
	reported := map[string]int64{
		"T4 16384": 15360, "T4g 16384": 15360, "A10G 22888": 23028, "L4 22888": 23034, "L40S 45776": 46068,
		"H100 81920": 81559, "H200 144384": 143771, "RTX PRO Server 6000 98304": 97887,
	}
	return cmp.Or(reported[fmt.Sprint(instance.GPUName, " ", instance.GPUMemoryMiB)], instance.GPUMemoryMiB)
}
