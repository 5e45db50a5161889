package doctor

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// checkPoolOverlap does not require Karpenter's lease, because EKS Auto Mode runs Karpenter outside the cluster.
func (c *checker) checkPoolOverlap(ctx context.Context) Finding {
	pools, err := c.Kube.NodePools.List(ctx, kubeclient.ListOptions{})
	if err != nil && !kubeclient.IsKindNotFound(err) {
		return newUnknownFinding(err)
	}
	var managed, foreign []*karpenter.NodePool
	for _, pool := range pools {
		if pool.IsDynamic() {
			managed = append(managed, pool)
		} else if pool.Spec.Replicas == nil {
			foreign = append(foreign, pool)
		}
	}
	if len(managed) == 0 || len(foreign) == 0 {
		return Skip.newFinding("gpuclaim and Karpenter do not both have a dynamic pool")
	}
	catalog, err := c.AWSClient.ListInstanceTypes(ctx)
	if err != nil {
		return newUnknownFinding(err)
	}
	var overlaps, commands []string
	for _, foreignPool := range foreign {
		for _, managedPool := range managed {
			if resource, ok := findSharedResource(managedPool, foreignPool, catalog); ok {
				overlaps = append(overlaps, fmt.Sprintf("NodePool %s and Karpenter's %s (%s)", managedPool.Name, foreignPool.Name, resource))
				commands = append(commands, c.FormatKubectlCommand("edit nodepool %s", foreignPool.Name))
				break
			}
		}
	}
	if len(overlaps) == 0 {
		return OK.newFinding("instance types or taints separate gpuclaim's dynamic pools from Karpenter's")
	}
	return Warn.newFinding("both pools may launch a node for the same pod: %s; exclude the accelerator types from Karpenter's pool, "+
		"or give each pool a taint that the other lacks", strings.Join(overlaps, ", ")).withRemediation(commands...)
}

// findSharedResource returns an accelerator resource that both pools offer, if a pod that tolerates only the taints of
// one pool also fits the other.
func findSharedResource(first, second *karpenter.NodePool, catalog *cloudprovider.Catalog) (string, bool) {
	firstTaints, secondTaints := listSeparatingTaints(first), listSeparatingTaints(second)
	shared := sets.List(listAcceleratorResources(first, catalog).Intersection(listAcceleratorResources(second, catalog)))
	if len(shared) == 0 || (!firstTaints.IsSuperset(secondTaints) && !secondTaints.IsSuperset(firstTaints)) {
		return "", false
	}
	return shared[0], true
}

// listSeparatingTaints omits the taints that EKS makes every pod tolerate that requests the resource of that name.
func listSeparatingTaints(pool *karpenter.NodePool) sets.Set[core.Taint] {
	taints := sets.New[core.Taint]()
	for _, taint := range pool.Spec.Template.Spec.Taints {
		if taint.BlocksScheduling() && (taint.Effect != "NoSchedule" || !wellknown.IsAcceleratorResource(taint.Key)) {
			taints.Insert(taint)
		}
	}
	return taints
}

// listAcceleratorResources evaluates only the requirements on instance types, under Karpenter's or Auto Mode's keys.
func listAcceleratorResources(pool *karpenter.NodePool, catalog *cloudprovider.Catalog) sets.Set[string] {
	var requirements scheduling.Requirements
	for _, requirement := range pool.Spec.Template.Spec.Requirements {
		requirement.Key = strings.Replace(scheduling.NormalizeKey(requirement.Key), "eks.amazonaws.com/instance-", wellknown.InstancePrefix, 1)
		isOnType := requirement.Key == wellknown.InstanceType || requirement.Key == wellknown.Arch ||
			strings.HasPrefix(requirement.Key, wellknown.InstancePrefix)
		if parsed, err := scheduling.ParseRequirements([]karpenter.Requirement{requirement}); err == nil && isOnType {
			requirements = append(requirements, parsed...)
		}
	}
	resources := sets.New[string]()
	for _, instanceType := range catalog.Types {
		if requirements.FindUnsatisfied(instanceType.Labels()) == nil {
			resources.Insert(instanceType.Accelerator.Resource)
		}
	}
	return resources
}
