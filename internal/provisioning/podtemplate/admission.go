package podtemplate

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Admission has the objects that the API server's admission plugins read.
type Admission struct {
	// LimitRanges are those of the pod's namespace.
	LimitRanges     []*corev1.LimitRange
	PriorityClasses []*schedulingv1.PriorityClass
	RuntimeClasses  []*nodev1.RuntimeClass
}

// AdmitPod modifies a pod from NewPod as EKS's admission plugins would. It returns an error if they would reject it.
func (a *Admission) AdmitPod(pod *corev1.Pod) error {
	a.applyLimitRanges(pod)
	tolerateExtendedResources(pod)
	if err := a.applyPriority(pod); err != nil {
		return err
	}
	return a.applyRuntimeClass(pod)
}

func (a *Admission) applyLimitRanges(pod *corev1.Pod) {
	for _, limitRange := range a.LimitRanges {
		for _, item := range limitRange.Spec.Limits {
			if item.Type != corev1.LimitTypeContainer {
				continue
			}
			for _, container := range listContainers(pod) {
				container.Resources.Limits = addDefaults(container.Resources.Limits, item.Default)
				container.Resources.Requests = addDefaults(container.Resources.Requests, item.DefaultRequest)
			}
		}
	}
}

// tolerateExtendedResources does what the plugin ExtendedResourceToleration does.
func tolerateExtendedResources(pod *corev1.Pod) {
	names := sets.New[corev1.ResourceName]()
	for _, container := range listContainers(pod) {
		names.Insert(slices.Collect(maps.Keys(container.Resources.Requests))...)
	}
	for _, name := range sets.List(names) {
		key := string(name)
		toleration := corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}
		isExtended := strings.Contains(key, "/") && !strings.Contains(key, corev1.ResourceDefaultNamespacePrefix)
		if isExtended && !slices.Contains(pod.Spec.Tolerations, toleration) {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, toleration)
		}
	}
}

// applyPriority uses the lowest of several global defaults, as the API server does.
func (a *Admission) applyPriority(pod *corev1.Pod) error {
	name := pod.Spec.PriorityClassName
	var values []int32
	for _, class := range a.PriorityClasses {
		if class.Name == name || (name == "" && class.GlobalDefault) {
			values = append(values, class.Value)
		}
	}
	if len(values) > 0 {
		pod.Spec.Priority = new(slices.Min(values))
	} else if name != "" {
		return fmt.Errorf("spec.priorityClassName=%.253q names no PriorityClass; create it", name)
	}
	return nil
}

func (a *Admission) applyRuntimeClass(pod *corev1.Pod) error {
	name := pod.Spec.RuntimeClassName
	if name == nil {
		return nil
	}
	index := slices.IndexFunc(a.RuntimeClasses, func(class *nodev1.RuntimeClass) bool { return class.Name == *name })
	if index < 0 {
		return fmt.Errorf("spec.runtimeClassName=%.253q names no RuntimeClass; create it", *name)
	}
	class := a.RuntimeClasses[index]
	if class.Overhead != nil {
		pod.Spec.Overhead = class.Overhead.PodFixed
	}
	if class.Scheduling == nil {
		return nil
	}
	if labels.Conflicts(pod.Spec.NodeSelector, class.Scheduling.NodeSelector) {
		return fmt.Errorf("spec.nodeSelector conflicts with scheduling.nodeSelector of RuntimeClass %q", *name)
	}
	pod.Spec.NodeSelector = labels.Merge(pod.Spec.NodeSelector, class.Scheduling.NodeSelector)
	pod.Spec.Tolerations = append(pod.Spec.Tolerations, class.Scheduling.Tolerations...)
	return nil
}
