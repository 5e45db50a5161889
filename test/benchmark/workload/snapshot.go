package workload

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/pricing"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

// ListFamilies returns the families of ListInstanceTypes. A pool that names them allows their bare-metal sizes too.
func ListFamilies() (families []string) {
	for _, t := range ListInstanceTypes() {
		family, _, _ := strings.Cut(t.Name, ".")
		families = append(families, family)
	}
	return slices.Compact(families)
}

// NewSnapshot returns an empty cluster with the pods, and one on-demand pool that allows ListInstanceTypes at their prices.
func NewSnapshot(pods []*corev1.Pod) *provisioning.Snapshot {
	catalog := builders.NewCatalog()
	catalog.Types = nil
	prices := map[string]float64{}
	for _, t := range ListInstanceTypes() {
		catalog.Types = append(catalog.Types, t.NewCatalogEntry())
		prices[t.Name] = t.Price
	}
	return &provisioning.Snapshot{
		Now: builders.Now, Catalog: catalog, Prices: pricing.NewTable(pricing.Prices{OnDemand: prices}), UnboundPods: pods,
		Classes: map[string]*v1alpha1.GPUNodeClass{builders.ClassName: builders.NewClass()},
		Pools: []*karpenter.NodePool{NewPool("gpu",
			karpenter.Requirement{Key: "karpenter.k8s.aws/instance-family", Operator: "In", Values: ListFamilies()},
			karpenter.Requirement{Key: "karpenter.sh/capacity-type", Operator: "In", Values: []string{"on-demand"}},
		)},
	}
}

// NewCatalogEntry returns the type as EC2 describes it, offered in both zones.
func (t InstanceType) NewCatalogEntry() *cloudprovider.InstanceType {
	gpuMemoryMiB := map[string]int64{"t4": 16384, "a10g": 22888, "l4": 22888, "l40s": 45776, "a100": 40960, "h100": 81920}
	return &cloudprovider.InstanceType{
		Name: t.Name, Arch: "amd64", VCPUs: t.VCPUs, MemoryMiB: t.MemoryMiB, Metal: strings.HasSuffix(t.Name, ".metal"),
		Zones: []string{builders.ZoneA, builders.ZoneB}, OnDemand: true, Spot: true,
		// The allocatable memory is 92.5% of the total, less 355 MiB and 11 MiB for each pod.
		MaxPods: (t.MemoryMiB*925/1000 - 355 - t.Allocatable.MemoryMiB) / 11,
		Accelerator: cloudprovider.Accelerator{
			Resource: wellknown.NvidiaGPU, Manufacturer: "nvidia", Name: t.GPUName, Count: t.Allocatable.GPUs,
			MemoryMiB: gpuMemoryMiB[t.GPUName],
		},
	}
}

// NewPool returns a dynamic pool of the builders' class.
func NewPool(name string, requirements ...karpenter.Requirement) *karpenter.NodePool {
	pool := &karpenter.NodePool{}
	pool.Name = name
	pool.UID = "uid-" + name
	pool.Spec.Template.Spec = karpenter.NodeClaimSpec{NodeClassRef: builders.NewClaim().Spec.NodeClassRef, Requirements: requirements}
	return pool
}

// NewPods returns the pods of the shapes, marked Unschedulable.
func NewPods(shapes []Shape) (pods []*corev1.Pod) {
	for _, shape := range shapes {
		for range shape.Count {
			gpus := *resource.NewQuantity(shape.GPUs, resource.DecimalSI)
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: fmt.Sprintf("pod-%04d", len(pods))}}
			pod.Spec.Containers = []corev1.Container{{Name: "main", Image: "none", Resources: corev1.ResourceRequirements{
				Limits: corev1.ResourceList{wellknown.NvidiaGPU: gpus},
				Requests: corev1.ResourceList{
					wellknown.NvidiaGPU:   gpus,
					corev1.ResourceCPU:    *resource.NewMilliQuantity(shape.MilliCPU, resource.DecimalSI),
					corev1.ResourceMemory: *resource.NewQuantity(shape.MemoryMiB<<20, resource.BinarySI),
				},
			}}}
			if shape.GPUName != "" {
				pod.Spec.NodeSelector = map[string]string{"karpenter.k8s.aws/instance-gpu-name": shape.GPUName}
			}
			MarkUnschedulable(pod)
			pods = append(pods, pod)
		}
	}
	return pods
}

// MarkUnschedulable sets the status that the scheduler writes when no Node fits.
func MarkUnschedulable(pod *corev1.Pod) {
	pod.Status.Phase = corev1.PodPending
	pod.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
	}
}

// GetPlanCost returns the hourly price of the cheapest type of each new claim. It returns an error if a pod has no new
// claim, or if that type does not hold the claim's pods.
func GetPlanCost(result *provisioning.Result) (cost float64, err error) {
	types := ListInstanceTypes()
	free := map[*provisioning.NewClaim]*Resources{}
	for _, claim := range result.NewClaims {
		t := types[slices.IndexFunc(types, func(t InstanceType) bool { return t.Name == claim.InstanceType })]
		free[claim] = &t.Allocatable
		cost += t.Price
	}
	for _, pod := range result.Pods {
		remaining := free[pod.NewClaim]
		if remaining == nil {
			return 0, fmt.Errorf("pod %s has no new claim: %s: %s", pod.Pod.Name, pod.Reason, pod.Message)
		}
		requests := pod.Pod.Spec.Containers[0].Resources.Requests
		remaining.GPUs -= requests.Name(wellknown.NvidiaGPU, resource.DecimalSI).Value()
		remaining.MilliCPU -= requests.Cpu().MilliValue()
		remaining.MemoryMiB -= requests.Memory().Value() >> 20
		if min(remaining.GPUs, remaining.MilliCPU, remaining.MemoryMiB) < 0 {
			return 0, fmt.Errorf("pod %s exceeds the allocatable resources of its %s", pod.Pod.Name, pod.NewClaim.InstanceType)
		}
	}
	return cost, nil
}
