package provisioning

import (
	"cmp"
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/membership"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/store"
)

// readSnapshot reads the plan first, so that it is never newer than the objects that it is compared with. It reads unbound
// pods after bound ones, so that a pod that binds meanwhile causes too few claims, and never too many.
func (p *pass) readSnapshot(ctx context.Context) (err error) {
	if p.plan, err = store.ReadProvisioningPlan(ctx, p.Kube); err != nil {
		return err
	}
	snapshot := &provisioning.Snapshot{Now: p.Clock.Now(), Catalog: &cloudprovider.Catalog{}, IsPreview: len(p.overrides.Pods) > 0}
	err = parallel.RunAll(func() (err error) {
		snapshot.Pools, err = p.listDynamicPools(ctx)
		return err
	}, func() error { return p.readRequests(ctx) })
	if err != nil {
		return err
	}
	// A cluster that has only static pools and standalone claims needs no more, unless a pod is pending.
	if len(snapshot.Pools)+len(p.plan.Value.Members) == 0 && !p.hasRequests() {
		if pods, err := p.listUnboundPods(ctx); err != nil || len(pods) == 0 {
			p.State = membership.NewState(&p.plan.Value, snapshot, nil, nil)
			return err
		}
	}
	if err := p.readCapacity(ctx, snapshot); err != nil {
		return err
	}
	if err := p.readBoundPods(ctx); err != nil {
		return err
	}
	if err := p.addPreviewHosts(ctx); err != nil {
		return err
	}
	if err := p.readPendingPods(ctx); err != nil {
		return err
	}
	for _, pod := range snapshot.UnboundPods {
		p.seenPodUIDs.Insert(string(pod.UID))
	}
	return parallel.RunAll(
		func() error { return p.readStorage(ctx) },
		func() error { return p.readDRA(ctx) },
		func() error { return p.readTopology(ctx) })
}

// readPendingPods reads the unbound pods and their gangs. If a gang has Nodes whose pods were not read, it reads those
// and starts again, which keeps the order of reads.
func (p *pass) readPendingPods(ctx context.Context) (err error) {
	for {
		if p.Snapshot.UnboundPods, err = p.listUnboundPods(ctx); err != nil {
			return err
		}
		if err := p.readGangs(ctx, p.ListBindingGangPods()); err != nil {
			return err
		}
		hosts := p.ListUnreadGangHosts()
		if len(hosts) == 0 {
			return nil
		}
		if err := p.readHostPods(ctx, hosts); err != nil {
			return err
		}
	}
}

func (p *pass) listDynamicPools(ctx context.Context) ([]*karpenter.NodePool, error) {
	pools, err := p.Kube.NodePools.List(ctx, kubeclient.ListOptions{})
	pools = overrideByName(pools, p.overrides.Pools)
	return slices.DeleteFunc(pools, func(pool *karpenter.NodePool) bool { return !pool.IsDynamic() || pool.IsDeleting() }), err
}

// readCapacity reads the claims and Nodes, and what describes the nodes that the pools can launch.
func (p *pass) readCapacity(ctx context.Context, snapshot *provisioning.Snapshot) error {
	var claims []*karpenter.NodeClaim
	p.claims = map[string]*karpenter.NodeClaim{}
	nodes := map[string]*core.Node{}
	err := parallel.RunAll(func() error {
		return p.Kube.NodeClaims.ForEach(ctx, kubeclient.ListOptions{}, func(claim *karpenter.NodeClaim) {
			if p.IsManaged(claim) {
				claims = append(claims, claim)
				p.claims[claim.Name] = claim
			}
		})
	}, func() error {
		return p.Kube.Nodes.ForEach(ctx, kubeclient.ListOptions{LabelSelector: wellknown.NodeClass}, func(node *core.Node) {
			nodes[node.InstanceID()] = node
		})
	}, func() error {
		return p.readClasses(ctx, snapshot)
	}, func() (err error) {
		snapshot.ClassStates, err = p.readClassStates(ctx, snapshot.Pools)
		return err
	}, func() (err error) {
		snapshot.Catalog, err = p.InstanceTypes.GetStored(ctx)
		snapshot.Prices = p.Prices.Get(ctx)
		return err
	}, func() (err error) {
		snapshot.DaemonSets, err = kubeclient.NewReader[appsv1.DaemonSet](p.Kube, "apps/v1", "daemonsets").List(ctx, kubeclient.ListOptions{})
		return err
	}, func() (err error) {
		p.observations, err = p.Kube.ReadConfigMap[nodemodel.Observations](ctx, "observations")
		return err
	})
	if err != nil {
		return err
	}
	delete(nodes, "")
	p.State = membership.NewState(&p.plan.Value, snapshot, claims, nodes)
	return nil
}

func (p *pass) readClasses(ctx context.Context, snapshot *provisioning.Snapshot) error {
	classes, err := p.Kube.NodeClasses.List(ctx, kubeclient.ListOptions{})
	snapshot.Classes = map[string]*v1alpha1.GPUNodeClass{}
	for _, class := range overrideByName(classes, p.overrides.Classes) {
		snapshot.Classes[class.Name] = class
	}
	return err
}

func (p *pass) readClassStates(ctx context.Context, pools []*karpenter.NodePool) (map[string]*v1alpha1.NodeClassState, error) {
	states := map[string]*v1alpha1.NodeClassState{}
	for _, pool := range pools {
		reference := pool.Spec.Template.Spec.NodeClassRef
		if !reference.HasValidName() || states[reference.Name] != nil {
			continue
		}
		class := &v1alpha1.GPUNodeClass{}
		class.Name = reference.Name
		configMap, err := store.ReadNodeClassState(ctx, p.Kube, class)
		if err != nil {
			return nil, err
		}
		states[reference.Name] = &configMap.Value
	}
	return states, nil
}

// overrideByName returns the objects of both lists, sorted by name, without the stored ones that are overridden.
func overrideByName[P interface{ GetObjectMeta() *core.Object }](stored, overrides []P) []P {
	objects := slices.Concat(overrides, stored)
	compareNames := func(a, b P) int { return cmp.Compare(a.GetObjectMeta().Name, b.GetObjectMeta().Name) }
	slices.SortStableFunc(objects, compareNames)
	return slices.CompactFunc(objects, func(a, b P) bool { return compareNames(a, b) == 0 })
}
