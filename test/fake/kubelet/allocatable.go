package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"
)

// reservations are the kubelet's settings that separate allocatable from capacity.
type reservations struct {
	kubeReserved, systemReserved, evictionHard map[string]string
	// reservedCPUs is a CPU set, whose size replaces the CPU in kubeReserved and systemReserved.
	reservedCPUs string
}

// computeKubeReserved returns the default of nodeadm and of Bottlerocket: 6% of the first CPU, 1% of the second, 0.5% of
// the next two and 0.25% of the others; 255 MiB, and 11 MiB for each pod; and 1 GiB of disk.
func computeKubeReserved(vCPUs, podCount int64) map[string]string {
	countInRange := func(start, end int64) int64 { return max(0, min(vCPUs, end)-start) }
	millicores := 60*countInRange(0, 1) + 10*countInRange(1, 2) + 5*countInRange(2, 4) + 25*countInRange(4, vCPUs)/10
	return map[string]string{"cpu": fmt.Sprint(millicores, "m"), "memory": fmt.Sprint(255+11*podCount, "Mi"), "ephemeral-storage": "1Gi"}
}

// newDefaultEvictionHard returns the thresholds that reduce allocatable. nodeadm's equal the kubelet's own.
func newDefaultEvictionHard() map[string]string {
	return map[string]string{"memory.available": "100Mi", "nodefs.available": "10%"}
}

// computeAllocatable returns an error for settings with which a kubelet exits.
func (r reservations) computeAllocatable(capacity corev1.ResourceList) (corev1.ResourceList, error) {
	allocatable := corev1.ResourceList{}
	for name, total := range capacity {
		reserved, err := r.getReserved(name, total)
		if err != nil {
			return nil, fmt.Errorf("the kubelet's reservation of %s: %w", name, err)
		}
		remaining := total
		remaining.Sub(reserved)
		if remaining.Sign() < 0 {
			return nil, fmt.Errorf("the kubelet's reservation of %s is %s, above the capacity %s", name, &reserved, &total)
		}
		allocatable[name] = remaining
	}
	return allocatable, nil
}

func (r reservations) getReserved(name corev1.ResourceName, capacity resource.Quantity) (resource.Quantity, error) {
	if name == corev1.ResourceCPU && r.reservedCPUs != "" {
		cpus, err := cpuset.Parse(r.reservedCPUs)
		return *resource.NewQuantity(int64(cpus.Size()), resource.DecimalSI), err
	}
	signals := map[corev1.ResourceName]string{corev1.ResourceMemory: "memory.available", corev1.ResourceEphemeralStorage: "nodefs.available"}
	reserved, thresholdErr := parseThreshold(cmp.Or(r.evictionHard[signals[name]], "0"), capacity)
	kube, kubeErr := resource.ParseQuantity(cmp.Or(r.kubeReserved[string(name)], "0"))
	system, systemErr := resource.ParseQuantity(cmp.Or(r.systemReserved[string(name)], "0"))
	reserved.Add(kube)
	reserved.Add(system)
	return reserved, errors.Join(thresholdErr, kubeErr, systemErr)
}

// parseThreshold parses a quantity, or a percentage of capacity. 100% disables the threshold.
func parseThreshold(threshold string, capacity resource.Quantity) (resource.Quantity, error) {
	text, isPercentage := strings.CutSuffix(threshold, "%")
	if !isPercentage {
		return resource.ParseQuantity(threshold)
	}
	percent, err := strconv.ParseFloat(text, 32)
	if threshold == "100%" {
		percent = 0
	}
	// The kubelet stores the fraction as a float32.
	return *resource.NewQuantity(int64(float64(capacity.Value())*float64(float32(percent)/100)), resource.BinarySI), err
}
