package nodemodel

import (
	"cmp"
	"maps"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// references are the newest earlier Nodes of a pool that resemble an instance type. Each may be nil.
type references struct {
	// sameType also has the same EFA interfaces.
	sameType *NodeObservation
	// sameModel has the same accelerator, in any number. It is sameType if that exists.
	sameModel *NodeObservation
	// sameVendor has an accelerator of the same resource. It is unpartitioned if such a Node exists.
	sameVendor *NodeObservation
}

func selectReferences(observed []*NodeObservation, instanceType *cloudprovider.InstanceType, hasEFA bool) references {
	var r references
	accelerator := &instanceType.Accelerator
	for _, observation := range observed {
		if observation.Accelerator.Resource != accelerator.Resource {
			continue
		}
		if r.sameVendor == nil || (r.sameVendor.IsPartitioned && !observation.IsPartitioned) {
			r.sameVendor = observation
		}
		if observation.Accelerator.Name == accelerator.Name && observation.Accelerator.MemoryMiB == accelerator.MemoryMiB {
			r.sameModel = cmp.Or(r.sameModel, observation)
		}
		if observation.InstanceType == instanceType.Name && observation.HasEFA == hasEFA {
			r.sameType = observation
		}
	}
	r.sameModel = cmp.Or(r.sameType, r.sameModel)
	return r
}

// correctResources replaces the estimates of allocatable, other than accelerators, with real values.
func (r references) correctResources(allocatable Resources) {
	switch {
	case r.sameType != nil:
		maps.Copy(allocatable, r.sameType.Allocatable.filter(func(name corev1.ResourceName) bool { return !isAccelerator(name) }))
	case r.sameVendor != nil:
		// The pool's other types run the same device plugins. The VPC resources depend on the type's interfaces.
		maps.Copy(allocatable, r.sameVendor.Allocatable.filter(func(name corev1.ResourceName) bool {
			return isExtended(name) && !isAccelerator(name) && !wellknown.IsInDomain(string(name), "vpc.amazonaws.com")
		}))
	}
}

// getAccelerators scales an earlier Node's accelerator resources to the type. Time slices apply to every GPU model,
// and MIG partitions only to their own.
func (r references) getAccelerators(instanceType *cloudprovider.InstanceType, isPartitioned bool) (scaled Resources, isLearned bool) {
	source := r.sameModel
	isNvidia := instanceType.Accelerator.Resource == wellknown.NvidiaGPU
	if source == nil && isNvidia && !isPartitioned && r.sameVendor != nil && !r.sameVendor.IsPartitioned {
		source = r.sameVendor
	}
	if source == nil {
		return nil, false
	}
	scaled = source.Allocatable.filter(isAccelerator)
	for name, amount := range scaled {
		scaled[name] = source.scaleCount(amount, instanceType)
	}
	return scaled, true
}

func (o *NodeObservation) scaleCount(count int64, instanceType *cloudprovider.InstanceType) int64 {
	return count * instanceType.Accelerator.Count / max(1, o.Accelerator.Count)
}

// getLabels returns the labels of an earlier Node that also hold for the type.
func (r references) getLabels(instanceType *cloudprovider.InstanceType) map[string]string {
	if r.sameType != nil {
		return r.sameType.Labels
	}
	source := cmp.Or(r.sameModel, r.sameVendor)
	if source == nil {
		return nil
	}
	labels := map[string]string{}
	for key, value := range source.Labels {
		switch count, err := strconv.ParseInt(value, 10, 32); {
		case isPoolWideLabel(key, value):
			labels[key] = value
		case r.sameModel == nil, key == machineLabel, wellknown.IsInDomain(key, "feature.node.kubernetes.io"):
		case strings.HasSuffix(key, ".count") && err == nil:
			labels[key] = strconv.FormatInt(source.scaleCount(count, instanceType), 10)
		default:
			labels[key] = value
		}
	}
	return labels
}
