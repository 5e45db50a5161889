package eviction

import (
	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// CordonNode cordons an orphan's Node. The annotation lets UncordonNode distinguish this from a user's cordon.
func CordonNode(node *core.Node) {
	if !node.Spec.Unschedulable {
		node.Spec.Unschedulable = true
		node.SetAnnotation(wellknown.Cordoned, "true")
	}
}

// HasDrainMarkers reports whether gpuclaim has cordoned the Node, started to drain it, or released it.
func HasDrainMarkers(node *core.Node) bool {
	_, cordoned := node.Annotations[wellknown.Cordoned]
	return cordoned || node.HasTaint(NewDrainTaint()) || node.Labels[wellknown.NodeClass] == ""
}

// UncordonNode reverts gpuclaim's cordon and drain taint. It keeps a user's cordon.
func UncordonNode(node *core.Node) {
	if _, cordoned := node.Annotations[wellknown.Cordoned]; cordoned {
		node.Spec.Unschedulable = false
		delete(node.Annotations, wellknown.Cordoned)
	}
	node.RemoveTaint(wellknown.RemovingTaint)
	if node.HasTaint(NewDrainTaint()) {
		node.RemoveTaint(wellknown.DisruptedTaint)
		delete(node.Labels, wellknown.ExcludeFromLoadBalancers)
	}
}
