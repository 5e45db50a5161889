package nodemodel

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// sharedGPU replaces nvidia.com/gpu if the device plugin renames time slices.
const sharedGPU = wellknown.NvidiaGPU + ".shared"

// listDeclaredAccelerators returns the resources that the class's settings and the pool's labels give a type's GPUs.
// A label does not say how the device plugin names time slices or partitions, so they have both names until a Node shows it.
func (p *predictor) listDeclaredAccelerators(instanceType *cloudprovider.InstanceType) (declared Resources, isPartitioned bool) {
	if instanceType.Accelerator.Resource != wellknown.NvidiaGPU {
		return nil, false
	}
	labelReplicas := core.Quantity(p.customLabels[wellknown.NvidiaGPUReplicas]).Count()
	unitsPerPartition := instanceType.Accelerator.Count * max(1, cmp.Or(p.settings.GPUReplicas, labelReplicas))
	declared = Resources{}
	partitions, hasOwnNames := p.listDeclaredPartitions(instanceType)
	partitionCount := int64(1)
	for _, partition := range partitions {
		partitionCount = partition.count
		if hasOwnNames {
			declared[corev1.ResourceName(wellknown.NvidiaMIG+partition.name)] = partition.count * unitsPerPartition
		}
	}
	switch units := partitionCount * unitsPerPartition; {
	case len(partitions) > 1: // The device plugin cannot give unequal partitions one name.
	case p.settings.RenamesSharedGPUs:
		declared[sharedGPU] = units
	case p.settings.GPUReplicas == 0 && labelReplicas > 1:
		declared[wellknown.NvidiaGPU] = units
		declared[sharedGPU] = units
	default:
		declared[wellknown.NvidiaGPU] = units
	}
	return declared, len(partitions) > 0
}
