package userdata

import (
	"strconv"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
)

// applyReservedCPUs returns kubelet with the CPU reservation that a set such as 0-3,8 causes. The kubelet reserves the
// whole set instead of the CPU in kubeReserved and systemReserved. An empty or invalid set changes nothing.
func applyReservedCPUs(kubelet v1alpha1.Kubelet, cpuSet string) v1alpha1.Kubelet {
	// Package cpuset would allocate memory for each CPU of a range.
	var count int64
	for interval := range strings.SplitSeq(cpuSet, ",") {
		firstText, lastText, isRange := strings.Cut(interval, "-")
		if !isRange {
			lastText = firstText
		}
		first, firstErr := strconv.ParseInt(firstText, 10, 32)
		last, lastErr := strconv.ParseInt(lastText, 10, 32)
		if firstErr != nil || lastErr != nil || last < first {
			return kubelet
		}
		count += last - first + 1
	}
	kubelet.KubeReserved = mergeMaps(kubelet.KubeReserved, core.ResourceList{"cpu": "0"})
	kubelet.SystemReserved = mergeMaps(kubelet.SystemReserved, core.ResourceList{"cpu": core.NewQuantity(count, "")})
	return kubelet
}
