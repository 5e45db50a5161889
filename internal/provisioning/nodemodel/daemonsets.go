package nodemodel

import (
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/gpuclaim/gpuclaim/internal/digest"
)

// UnregisteredNodeName matches no selector on metadata.name. An empty name would match all of them.
const UnregisteredNodeName = "(unregistered)"

// daemon is the pod that a DaemonSet runs on each Node.
type daemon struct {
	*appsv1.DaemonSet
	affinity    nodeaffinity.RequiredNodeAffinity
	tolerations []corev1.Toleration
	requests    Resources
}

// daemonSetIndex finds the DaemonSets of a Node.
type daemonSetIndex struct {
	daemons []*daemon
	// labelKeys are those that some DaemonSet selects by.
	labelKeys []string
	// agents has the DaemonSets that identifyAgent recognizes, by its result.
	agents map[string][]*daemon
}

func getDaemonSetKey(daemonSet *appsv1.DaemonSet) string {
	return daemonSet.Namespace + "/" + daemonSet.Name
}

// findDaemonSetKey returns the key of the pod's DaemonSet, or "".
func findDaemonSetKey(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
		return pod.Namespace + "/" + owner.Name
	}
	return ""
}

func newDaemonSetIndex(daemonSets []*appsv1.DaemonSet, observed map[string]DaemonSetObservation) *daemonSetIndex {
	index := &daemonSetIndex{agents: map[string][]*daemon{}}
	labelKeys := sets.New[string]()
	for _, daemonSet := range daemonSets {
		if daemonSet.DeletionTimestamp != nil {
			continue
		}
		pod := &corev1.Pod{Spec: daemonSet.Spec.Template.Spec}
		entry := &daemon{daemonSet, nodeaffinity.GetRequiredNodeAffinity(pod), listDaemonTolerations(&pod.Spec), GetPodRequests(pod)}
		observation, isObserved := observed[getDaemonSetKey(daemonSet)]
		if isObserved && observation.TemplateHash == digest.HashJSON(daemonSet.Spec.Template) {
			entry.requests = observation.Requests
		}
		index.daemons = append(index.daemons, entry)
		labelKeys.Insert(listSelectedKeys(&pod.Spec)...)
		if agent := identifyAgent(daemonSet); agent != "" {
			index.agents[agent] = append(index.agents[agent], entry)
		}
	}
	index.labelKeys = sets.List(labelKeys)
	return index
}

func listSelectedKeys(spec *corev1.PodSpec) []string {
	keys := slices.Collect(maps.Keys(spec.NodeSelector))
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return keys
	}
	if required := spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		for _, term := range required.NodeSelectorTerms {
			for _, expression := range term.MatchExpressions {
				keys = append(keys, expression.Key)
			}
		}
	}
	return keys
}

// listDaemonTolerations includes the tolerations that the DaemonSet controller adds.
func listDaemonTolerations(spec *corev1.PodSpec) []corev1.Toleration {
	tolerations := slices.Clone(spec.Tolerations)
	tolerate := func(effect corev1.TaintEffect, keys ...string) {
		for _, key := range keys {
			tolerations = append(tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: effect})
		}
	}
	tolerate(corev1.TaintEffectNoExecute, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable)
	tolerate(corev1.TaintEffectNoSchedule,
		corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable)
	if spec.HostNetwork {
		tolerate(corev1.TaintEffectNoSchedule, corev1.TaintNodeNetworkUnavailable)
	}
	return tolerations
}

func (d *daemon) runsOn(nodeName string, labels map[string]string, taints []corev1.Taint) bool {
	if pinnedName := d.Spec.Template.Spec.NodeName; pinnedName != "" && pinnedName != nodeName {
		return false
	}
	if isSelected, _ := d.affinity.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName, Labels: labels}}); !isSelected {
		return false
	}
	isEnforced := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	_, isUntolerated := corev1helpers.FindMatchingUntoleratedTaint(logr.Discard(), taints, d.tolerations, isEnforced, true)
	return !isUntolerated
}

// exceedsNode reports whether the pod is too large for the empty Node. It then stays Pending, and displaces no other pod.
func (d *daemon) exceedsNode(node *Node) bool {
	return slices.ContainsFunc([]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}, func(name corev1.ResourceName) bool {
		return d.requests[name] > node.Allocatable[name]
	})
}

// setOverhead sets the node's overhead to that of the DaemonSets that select it and have no pod among boundPods.
func (i *daemonSetIndex) setOverhead(node *Node, nodeName string, boundPods []*corev1.Pod) {
	running := sets.New[string]()
	for _, pod := range boundPods {
		running.Insert(findDaemonSetKey(pod))
	}
	node.Overhead = Resources{}
	node.OverheadPorts = nil
	for _, daemon := range i.daemons {
		if running.Has(getDaemonSetKey(daemon.DaemonSet)) || daemon.exceedsNode(node) || !daemon.runsOn(nodeName, node.Labels, node.Taints) {
			continue
		}
		for name, amount := range daemon.requests {
			node.Overhead[name] += amount
		}
		node.OverheadPorts = append(node.OverheadPorts, ListHostPorts(&daemon.Spec.Template.Spec)...)
	}
}

// formatSelectedLabels returns a text that is equal for the label sets that no DaemonSet distinguishes.
func (i *daemonSetIndex) formatSelectedLabels(labels map[string]string) string {
	var text strings.Builder
	for _, key := range i.labelKeys {
		if value, isSet := labels[key]; isSet {
			text.WriteByte('=')
			text.WriteString(value)
		}
		text.WriteByte(',')
	}
	return text.String()
}
