package scheduling_test

import (
	"slices"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// checkRejection fails if a pool without limits has a Node that certainly holds the pod. It does not evaluate pods
// that depend on other objects.
func (s *scenario) checkRejection(result provisioning.PodResult) {
	pod, spec := result.Pod, result.Pod.Spec
	assert.NotEmpty(s, result.Reason, pod.Name)
	s.Logf("pod %s is not planned: %s: %s", pod.Name, result.Reason, result.Message)
	dependencyCount := len(spec.Volumes) + len(spec.ResourceClaims) + len(spec.TopologySpreadConstraints) + len(spec.Containers[0].Ports)
	if dependencyCount > 0 || s.hasPodAntiAffinity() || spec.Affinity != nil && spec.Affinity.PodAffinity != nil {
		return
	}
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	for _, daemonSet := range s.daemonSets {
		for name, quantity := range daemonSet.Spec.Template.Spec.Containers[0].Resources.Requests {
			quantity.Add(requests[name])
			requests[name] = quantity
		}
	}
	for _, pool := range s.pools {
		hasMinValues := slices.ContainsFunc(pool.Spec.Template.Spec.Requirements, func(r karpenter.Requirement) bool {
			return r.MinValues > 1
		})
		if len(pool.Spec.Limits) > 0 || hasMinValues {
			continue
		}
		claim := pool.NewNodeClaim("candidate")
		claim.Spec.Requirements = append(claim.Spec.Requirements, karpenter.Requirement{Key: familyLabel, Operator: "Exists"})
		claim.Spec.Resources.Requests = convert[core.ResourceList](s, requests)
		for _, node := range s.listPossibleNodes(claim) {
			if isSelected, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); isSelected && toleratesNode(pod, node) {
				s.Errorf("pod %s is not planned, but fits a Node with labels %v", pod.Name, node.Labels)
				return
			}
		}
	}
}

func (s *scenario) hasPodAntiAffinity() bool {
	return slices.ContainsFunc(s.pods, func(pod *corev1.Pod) bool { return pod.Spec.Affinity.PodAntiAffinity != nil })
}

func toleratesNode(pod *corev1.Pod, node *corev1.Node) bool {
	return len(node.Spec.Taints) == 0 || slices.ContainsFunc(pod.Spec.Tolerations, func(toleration corev1.Toleration) bool {
		return toleration.Key == "" || toleration.Key == taintKey &&
			(toleration.Value == "" || toleration.Value == node.Spec.Taints[0].Value)
	})
}
