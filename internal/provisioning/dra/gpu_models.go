package dra

import "github.com/gpuclaim/gpuclaim/internal/cloudprovider"

// GPUModel is what NVIDIA's management library reports for a GPU, and so what its DRA driver and feature discovery publish.
type GPUModel struct {
	ProductName  string
	Brand        string
	Architecture string
	// ComputeMajor and ComputeMinor are the CUDA compute capability.
	ComputeMajor, ComputeMinor int
	// MemoryMiB differs from EC2's figure for most models, because it excludes the memory for error correction.
	MemoryMiB int64
}

// FindGPUModel returns the GPU of an instance type. It is unknown for a new family, and for a fraction of a GPU, whose
// name depends on its driver.
func FindGPUModel(instanceType *cloudprovider.InstanceType) (model GPUModel, isKnown bool) {
	switch instanceType.Family() {
	case "p2":
		return GPUModel{"Tesla K80", "Tesla", "Kepler", 3, 7, 11441}, true
	case "g3", "g3s":
		return GPUModel{"Tesla M60", "Tesla", "Maxwell", 5, 2, 7680}, true
	case "p3":
		return GPUModel{"Tesla V100-SXM2-16GB", "Tesla", "Volta", 7, 0, 16384}, true
	case "p3dn":
		return GPUModel{"Tesla V100-SXM2-32GB", "Tesla", "Volta", 7, 0, 32768}, true
	case "g4dn":
		return GPUModel{"Tesla T4", "Nvidia", "Turing", 7, 5, 15360}, true
	case "g5g":
		return GPUModel{"NVIDIA T4G", "Nvidia", "Turing", 7, 5, 15360}, true
	case "p4d":
		return GPUModel{"NVIDIA A100-SXM4-40GB", "Nvidia", "Ampere", 8, 0, 40960}, true
	case "p4de":
		return GPUModel{"NVIDIA A100-SXM4-80GB", "Nvidia", "Ampere", 8, 0, 81920}, true
	case "g5":
		return GPUModel{"NVIDIA A10G", "Nvidia", "Ampere", 8, 6, 23028}, true
	case "g6", "gr6":
		return GPUModel{"NVIDIA L4", "Nvidia", "Ada Lovelace", 8, 9, 23034}, true
	case "g6e":
		return GPUModel{"NVIDIA L40S", "Nvidia", "Ada Lovelace", 8, 9, 46068}, true
	case "p5":
		return GPUModel{"NVIDIA H100 80GB HBM3", "Nvidia", "Hopper", 9, 0, 81559}, true
	case "p5e", "p5en":
		return GPUModel{"NVIDIA H200", "Nvidia", "Hopper", 9, 0, 143771}, true
	case "p6-b200":
		return GPUModel{"NVIDIA B200", "Nvidia", "Blackwell", 10, 0, 183359}, true
	case "p6e-gb200":
		return GPUModel{"NVIDIA GB200", "Nvidia", "Blackwell", 10, 0, 189471}, true
	case "p6-b300":
		return GPUModel{"NVIDIA B300 SXM6 AC", "Nvidia", "Blackwell", 10, 3, 275040}, true
	case "g7":
		return GPUModel{"NVIDIA RTX PRO 4500 Blackwell Server Edition", "Nvidia", "Blackwell", 12, 0, 32623}, true
	case "g7e":
		return GPUModel{"NVIDIA RTX PRO 6000 Blackwell Server Edition", "Nvidia", "Blackwell", 12, 0, 97887}, true
	}
	return GPUModel{}, false
}
