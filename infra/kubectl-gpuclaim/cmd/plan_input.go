package cmd

import (
	"context"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	provisioner "github.com/gpuclaim/gpuclaim/internal/controllers/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// buildPreviewInput returns the objects that would exist once the file is applied. It has no pods if the file adds none.
func (p *planner) buildPreviewInput(ctx context.Context, manifests *ParsedManifests) (input provisioner.PreviewInput, err error) {
	input = manifests.podDependencies
	input.Pools = slices.DeleteFunc(slices.Clone(manifests.pools), func(pool *karpenter.NodePool) bool { return !pool.IsDynamic() })
	input.NodeClaims = slices.DeleteFunc(slices.Clone(p.claims), func(claim *karpenter.NodeClaim) bool {
		preview, needsInstance := p.previews[claim.Name]
		return !needsInstance || preview.Err != nil
	})
	for _, class := range p.classes {
		input.Classes = append(input.Classes, class)
	}
	for _, parsed := range manifests.workloads {
		input.Pods = append(input.Pods, parsed.pods...)
		input.VolumeClaims = append(input.VolumeClaims, parsed.volumeClaims...)
		if input.Templates, err = p.addStoredTemplates(ctx, parsed, input.Templates); err != nil {
			return input, err
		}
	}
	if len(input.Pods) == 0 {
		return input, nil
	}
	// The cluster's pending pods compete for the same claims and limits.
	pendingPods, err := listPendingPods(ctx, p.Dependencies)
	if err != nil {
		return input, err
	}
	for _, pod := range pendingPods {
		isReplaced := slices.ContainsFunc(manifests.workloads, func(parsed *parsedWorkload) bool {
			return parsed.storedPodUIDs.Has(pod.UID)
		})
		if provisioning.IsUnschedulable(pod) && !isReplaced {
			input.Pods = append(input.Pods, pod)
		}
	}
	return input, nil
}

// addStoredTemplates adds the workload's ResourceClaimTemplates that the cluster has and templates lacks.
func (p *planner) addStoredTemplates(
	ctx context.Context, parsed *parsedWorkload, templates []*resourcev1.ResourceClaimTemplate,
) ([]*resourcev1.ResourceClaimTemplate, error) {
	reader := kubeclient.NewReader[resourcev1.ResourceClaimTemplate](p.Kube, "resource.k8s.io/v1", "resourceclaimtemplates")
	for _, claim := range parsed.Template.Spec.ResourceClaims {
		name := claim.ResourceClaimTemplateName
		if name == nil || slices.ContainsFunc(templates, func(template *resourcev1.ResourceClaimTemplate) bool {
			return template.Namespace == parsed.Namespace && template.Name == *name
		}) {
			continue
		}
		stored, err := reader.WithNamespace(parsed.Namespace).Get(ctx, *name)
		if err != nil {
			return nil, err
		} else if stored != nil {
			templates = append(templates, stored)
		}
	}
	return templates, nil
}
