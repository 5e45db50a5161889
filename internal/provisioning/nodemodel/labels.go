package nodemodel

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/dra"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// The labels of NVIDIA's agents.
const (
	gpuLabelPrefix     = wellknown.NvidiaGPU + "."
	productLabel       = gpuLabelPrefix + "product"
	machineLabel       = gpuLabelPrefix + "machine"
	operandLabelPrefix = gpuLabelPrefix + "deploy."
	nvidiaPCILabel     = "feature.node.kubernetes.io/pci-10de.present"
)

// addAliasLabels sets the labels that the kubelet and the EBS driver derive from well-known ones.
func addAliasLabels(labels map[string]string) {
	for _, alias := range scheduling.ListAliasKeys() {
		if value, isSet := labels[scheduling.NormalizeKey(alias)]; isSet {
			labels[alias] = value
		}
	}
}

// isPoolWideLabel reports whether an agent sets the label to one value on all the NVIDIA Nodes of a pool.
func isPoolWideLabel(key, value string) bool {
	return slices.Contains([]string{wellknown.NvidiaGPUPresent, nvidiaPCILabel, "nvidia.com/mig.strategy"}, key) ||
		strings.HasPrefix(key, "nvidia.com/cuda.") ||
		(strings.HasPrefix(key, operandLabelPrefix) && value == "true" && key != operandLabelPrefix+"mig-manager")
}

// isLearnableLabel reports whether an agent sets the label to one value on all the Nodes of a pool and type.
// It lists the keys, because these agents' domains also have timestamps, states and users' own labels.
func isLearnableLabel(key, value string) bool {
	if property, ok := strings.CutPrefix(key, gpuLabelPrefix); ok && !isPoolWideLabel(key, value) {
		group, _, _ := strings.Cut(property, ".")
		return slices.Contains(strings.Fields(
			"compute count engines family machine memory mode multiprocessors product replicas sharing-strategy slices"), group)
	}
	return isPoolWideLabel(key, value) || slices.ContainsFunc([]string{
		wellknown.NvidiaMIG, "nvidia.com/mig.capable", "nvidia.com/mps.capable", "nvidia.com/vgpu.",
		"feature.node.kubernetes.io/pci-", "feature.node.kubernetes.io/rdma.", wellknown.AMDGPU + ".",
	}, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// addDiscoveredLabels adds the labels that appear after boot, from the most similar earlier Node and then from the table.
func (p *predictor) addDiscoveredLabels(
	prediction *typePrediction, instanceType *cloudprovider.InstanceType, references references, isPartitioned bool,
) {
	learned := references.getLabels(instanceType)
	addMissingLabels(prediction.labels, learned)
	if instanceType.Accelerator.Resource != wellknown.NvidiaGPU {
		return
	}
	isDiscovered := references.sameVendor != nil && references.sameVendor.Labels[productLabel] != ""
	if !isDiscovered && len(p.daemonSets.agents[gpuDiscoveryAgent]) > 0 {
		isDiscovered = p.daemonSets.runsAgent(gpuDiscoveryAgent, withLabel(prediction.labels, nvidiaPCILabel), p.taints)
	}
	if !isDiscovered {
		return
	}
	addMissingLabels(prediction.labels, map[string]string{nvidiaPCILabel: "true", machineLabel: instanceType.Name})
	if learned[productLabel] == "" {
		addMissingLabels(prediction.labels, predictGPULabels(instanceType, prediction.advertised, isPartitioned))
	}
}

// predictGPULabels returns the labels of GPU feature discovery that the table determines.
func predictGPULabels(instanceType *cloudprovider.InstanceType, advertised Resources, isPartitioned bool) map[string]string {
	model, isKnown := dra.FindGPUModel(instanceType)
	if !isKnown || instanceType.Accelerator.Count == 0 {
		return nil
	}
	labels := map[string]string{
		gpuLabelPrefix + "family":        strings.ToLower(strings.ReplaceAll(model.Architecture, " ", "-")),
		gpuLabelPrefix + "compute.major": strconv.Itoa(model.ComputeMajor),
		gpuLabelPrefix + "compute.minor": strconv.Itoa(model.ComputeMinor),
	}
	if isPartitioned { // The other labels then depend on the MIG strategy.
		return labels
	}
	gpuCount := instanceType.Accelerator.Count
	labels[productLabel] = strings.ReplaceAll(model.ProductName, " ", "-")
	if advertised[wellknown.NvidiaGPU] > gpuCount {
		labels[productLabel] += "-SHARED"
	}
	labels[gpuLabelPrefix+"count"] = strconv.FormatInt(gpuCount, 10)
	labels[gpuLabelPrefix+"memory"] = strconv.FormatInt(model.MemoryMiB, 10)
	replicas := max(advertised[wellknown.NvidiaGPU], advertised[sharedGPU], gpuCount) / gpuCount
	labels[wellknown.NvidiaGPUReplicas] = strconv.FormatInt(replicas, 10)
	return labels
}

func addMissingLabels(labels, defaults map[string]string) {
	for key, value := range defaults {
		if _, isSet := labels[key]; !isSet {
			labels[key] = value
		}
	}
}

// withLabel returns a copy of labels in which key is true, unless it has a value.
func withLabel(labels map[string]string, key string) map[string]string {
	extended := map[string]string{key: "true"}
	maps.Copy(extended, labels)
	return extended
}
