package provisioning

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// PreviewInput has objects that override, or add to, those of the cluster.
type PreviewInput struct {
	// Pods, if there are any, replace the cluster's unbound pods, and count as unschedulable.
	Pods         []*corev1.Pod
	Pools        []*karpenter.NodePool
	Classes      []*v1alpha1.GPUNodeClass
	Templates    []*resourcev1.ResourceClaimTemplate
	Claims       []*resourcev1.ResourceClaim
	VolumeClaims []*corev1.PersistentVolumeClaim
	Volumes      []*corev1.PersistentVolume
	// StorageClasses, like the stored ones, are assumed to provision every unbound claim.
	StorageClasses []*storagev1.StorageClass
	// NodeClaims are about to be created, and have room for Pods.
	NodeClaims []*karpenter.NodeClaim
}

// Preview returns what a pass would plan. It writes nothing. A pod that waits for a blocked claim has both ClaimName and Reason.
func (c *Controller) Preview(ctx context.Context, input PreviewInput) (*provisioning.Result, error) {
	input.Pods = slices.Clone(input.Pods)
	for i, pod := range input.Pods {
		input.Pods[i] = new(*pod)
		input.Pods[i].Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
		}
	}
	p := &pass{Controller: c, overrides: input}
	if err := p.readAndPlan(ctx); err != nil {
		return nil, err
	}
	p.reportBlockedClaims()
	return p.result, nil
}

// DescribeEmptyNode says when a dynamic pool's empty node is removed, or why it is kept. It returns "" for any other
// claim, and writes nothing.
func (c *Controller) DescribeEmptyNode(ctx context.Context, claim *karpenter.NodeClaim) (string, error) {
	p := &pass{Controller: c, describedClaim: claim.Name}
	if err := p.readAndPlan(ctx); err != nil {
		return "", err
	}
	p.DecideRemovals(p.result)
	if member := p.FindMember(claim.Name); member != nil && !claim.IsDeleting() {
		return member.DescribeEmptyNode(), nil
	}
	return "", nil
}
