package nodemodel

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// FormatResourceHint says how a pool's Nodes become known to have a resource that predicted lacks.
// It is a suffix for a message, and may be empty.
func FormatResourceHint(name corev1.ResourceName, predicted Resources) string {
	const format = "; gpuclaim expects it once a Node of the NodePool has advertised it%s"
	switch {
	case predicted[name] > 0:
	case name == sharedGPU:
		return fmt.Sprintf(format, ", or the template has the label "+wellknown.NvidiaGPUReplicas)
	case strings.HasPrefix(string(name), wellknown.NvidiaMIG):
		return fmt.Sprintf(format, ", or the template has a label such as "+migConfigLabel+"=all-1g.10gb")
	case strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix),
		isExtended(name) && name != wellknown.NeuronCore && wellknown.GetDRADriver(string(name)) == "":
		return fmt.Sprintf(format, "")
	}
	return ""
}

// FormatSelectorHint is FormatResourceHint for the labels of a node selector.
func FormatSelectorHint(terms []corev1.NodeSelectorTerm, predicted map[string]string) string {
	for _, term := range terms {
		for _, expression := range term.MatchExpressions {
			if _, isPredicted := predicted[expression.Key]; !isPredicted && wellknown.IsDiscoveredHardwareKey(expression.Key) {
				return fmt.Sprintf("; label %s appears after boot, and no Node of the NodePool has had it; check that the DaemonSet "+
					"that sets it selects those Nodes, or select by %sgpu-name", expression.Key, wellknown.InstancePrefix)
			}
		}
	}
	return ""
}
