package planner

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/gpuclaim/gpuclaim/internal/provisioning/dra"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
)

// node is a real or predicted Node, without the pods that the plan assigns to it.
type node struct {
	// object has the name, labels and taints.
	object  *corev1.Node
	devices *dra.Inventory
	// free and usedPorts account for DaemonSets and bound pods.
	free      nodemodel.Resources
	usedPorts []hostPort
	// sizes caches getSize by shape index.
	sizes []cachedSize
}

type cachedSize struct {
	size       nodemodel.Resources
	isComputed bool
}

func (p *planner) newNode(name string, model *nodemodel.Node) *node {
	n := &node{
		object:    newNodeObject(name, model.Labels, model.Taints),
		devices:   model.Devices,
		free:      nodemodel.Resources{},
		usedPorts: convertPorts(model.OverheadPorts),
		sizes:     make([]cachedSize, len(p.shapes)),
	}
	addResources(n.free, model.Allocatable)
	n.subtractResources(model.Overhead)
	return n
}

func newNodeObject(name string, nodeLabels map[string]string, taints []corev1.Taint) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: nodeLabels}, Spec: corev1.NodeSpec{Taints: taints}}
}

func addResources(total, added nodemodel.Resources) {
	for name, amount := range added {
		total[name] += amount
	}
}

func (n *node) subtractResources(used nodemodel.Resources) {
	for name, amount := range used {
		n.free[name] -= amount
	}
}

// getSize returns the resources that one unit of the shape uses on the node, or nil if it does not fit.
func (n *node) getSize(s *shape) nodemodel.Resources {
	cached := &n.sizes[s.index]
	if !cached.isComputed {
		cached.size = n.computeSize(s)
		cached.isComputed = true
	}
	return cached.size
}

func (n *node) rejectShape(s *shape) { n.sizes[s.index] = cachedSize{isComputed: true} }

func (n *node) computeSize(s *shape) nodemodel.Resources {
	if !s.matchesSelectors(n.object) || s.findUntoleratedTaint(n.object) != nil || findPortConflict(s.HostPorts, n.usedPorts) != nil {
		return nil
	}
	size := s.getUsage(n)
	for name, amount := range size {
		if amount > max(0, n.free[name]) {
			return nil
		}
	}
	return size
}

// getUsage returns the shape's requests plus the devices that it claims, or nil if the node has no such devices.
func (s *shape) getUsage(n *node) nodemodel.Resources {
	if s.demand == nil {
		return s.Requests
	}
	deviceUsage, ok := s.demand.GetDeviceUsage(n.devices)
	if !ok {
		return nil
	}
	size := maps.Clone(s.Requests)
	addResources(size, deviceUsage)
	return size
}

func (s *shape) matchesSelectors(object *corev1.Node) bool {
	for i := range s.matchers {
		if !s.matchesSelector(i, object) {
			return false
		}
	}
	return true
}

func (s *shape) matchesSelector(index int, object *corev1.Node) bool {
	isMatch, _ := s.matchers[index].Match(object) // compileShape has reported the parse errors.
	return isMatch
}

func (s *shape) findUntoleratedTaint(object *corev1.Node) *corev1.Taint {
	for i := range object.Spec.Taints {
		taint := &object.Spec.Taints[i]
		if taint.Effect == corev1.TaintEffectPreferNoSchedule {
			continue
		}
		for _, tolerations := range s.Tolerations {
			// The API server accepts Gt and Lt only where the scheduler evaluates them.
			if !corev1helpers.TolerationsTolerateTaint(klog.Logger{}, tolerations, taint, true) {
				return taint
			}
		}
	}
	return nil
}

// canHold reports whether the node has the resources for all the placements together.
func (n *node) canHold(placements []placement) bool {
	for _, placed := range placements {
		if n.getSize(placed.group.shape) == nil {
			return false
		}
	}
	for _, placed := range placements {
		for name, amount := range n.getSize(placed.group.shape) {
			if amount > 0 && n.sumUsage(placements, name) > n.free[name] {
				return false
			}
		}
	}
	return true
}

func (n *node) sumUsage(placements []placement, name corev1.ResourceName) int64 {
	var total int64
	for _, placed := range placements {
		total += int64(placed.count) * n.getSize(placed.group.shape)[name]
	}
	return total
}
