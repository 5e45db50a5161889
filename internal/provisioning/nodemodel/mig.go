package nodemodel

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/launchtemplate/userdata"
)

// The label that configures NVIDIA's MIG manager, and the value that the GPU Operator gives it by default.
const (
	migConfigLabel = "nvidia.com/mig.config"
	migDisabled    = "all-disabled"
)

// migProfile is a MIG profile, and how many partitions of it a GPU has.
type migProfile struct {
	name  string
	count int64
}

// listMIGProfiles returns the type's profiles, smallest first, and Bottlerocket's name for its GPU.
func listMIGProfiles(instanceType *cloudprovider.InstanceType) (profiles []migProfile, modelName string) {
	// The sizes are an eighth, a quarter, a half and all of the GPU's memory, in the rounding of NVIDIA's names.
	var sizesGB [4]int
	switch instanceType.Family() {
	case "p4d":
		modelName, sizesGB = "a100.40gb", [4]int{5, 10, 20, 40}
	case "p4de":
		modelName, sizesGB = "a100.80gb", [4]int{10, 20, 40, 80}
	case "p5":
		modelName, sizesGB = "h100.80gb", [4]int{10, 20, 40, 80}
	case "p5e", "p5en":
		modelName, sizesGB = "h200.141gb", [4]int{18, 35, 71, 141}
	case "p6-b200":
		modelName, sizesGB = "b200.180gb", [4]int{23, 45, 90, 180}
	case "g7e":
		return []migProfile{{"1g.24gb", 4}, {"2g.48gb", 2}, {"4g.96gb", 1}}, "rtxpro6000.96gb"
	default:
		return nil, ""
	}
	newProfile := func(computeSlices, sizeIndex int, count int64) migProfile {
		return migProfile{fmt.Sprintf("%dg.%dgb", computeSlices, sizesGB[sizeIndex]), count}
	}
	return []migProfile{
		newProfile(1, 0, 7), newProfile(1, 1, 4), newProfile(2, 1, 3), newProfile(3, 2, 2), newProfile(4, 2, 1), newProfile(7, 3, 1),
	}, modelName
}

// listDeclaredPartitions returns the partitions of one GPU. hasOwnNames is false if they are advertised only as GPUs.
func (p *predictor) listDeclaredPartitions(instanceType *cloudprovider.InstanceType) (partitions []migProfile, hasOwnNames bool) {
	profiles, modelName := listMIGProfiles(instanceType)
	config := p.customLabels[migConfigLabel]
	if p.settings.MIGProfiles != nil {
		setting := cmp.Or(p.settings.MIGProfiles[modelName], "1")
		matches := func(profile migProfile) bool {
			return profile.name == setting || strconv.FormatInt(profile.count, 10) == setting
		}
		if i := slices.IndexFunc(profiles, matches); i >= 0 {
			return profiles[i : i+1], false
		}
		return nil, false
	}
	if config == "all-balanced" && len(profiles) == 6 {
		return []migProfile{{profiles[0].name, 2}, {profiles[2].name, 1}, {profiles[3].name, 1}}, true
	}
	name, isUniform := strings.CutPrefix(config, "all-")
	return slices.DeleteFunc(profiles, func(profile migProfile) bool { return !isUniform || profile.name != name }), true
}

func getMIGManagerState(node *core.Node) (isRequested, isApplied bool) {
	return cmp.Or(node.Labels[migConfigLabel], migDisabled) != migDisabled, node.Labels[migConfigLabel+".state"] == "success"
}

// isAwaitingPartitions reports whether the Node still has whole GPUs that the MIG manager is to partition.
func isAwaitingPartitions(node *core.Node, instanceType *cloudprovider.InstanceType) bool {
	profiles, _ := listMIGProfiles(instanceType)
	isRequested, isApplied := getMIGManagerState(node)
	return len(profiles) > 0 && isRequested && !isApplied &&
		node.Status.Allocatable[wellknown.NvidiaGPU].Count() == instanceType.Accelerator.Count
}

// isPartitioned also detects partitions that are advertised as nvidia.com/gpu, like time slices. class may be nil.
func isPartitioned(node *core.Node, instanceType *cloudprovider.InstanceType, class *v1alpha1.GPUNodeClass) bool {
	for name, quantity := range node.Status.Allocatable {
		if strings.HasPrefix(name, wellknown.NvidiaMIG) && quantity.Count() > 0 {
			return true
		}
	}
	profiles, _ := listMIGProfiles(instanceType)
	isRequested, isApplied := getMIGManagerState(node)
	return strings.Contains(node.Labels[productLabel], "-MIG-") || (isRequested && isApplied) ||
		(len(profiles) > 0 && class != nil && userdata.GetNodeSettings(&class.Spec).MIGProfiles != nil)
}
