package state

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/policy/precondition"
	"github.com/gpuclaim/gpuclaim/internal/store"
)

// InstanceDescriber reads instances by ID.
type InstanceDescriber interface {
	DescribeInstances(ctx context.Context, ids ...string) (map[string]*cloudprovider.Instance, error)
}

// Cache loads the objects that claims refer to, once per batch. It is discarded with the batch.
type Cache struct {
	Scope karpenter.Scope
	Kube  *kubeclient.Client
	EC2   InstanceDescriber

	classes     parallel.Cache[*v1alpha1.GPUNodeClass]
	memberships parallel.Cache[*precondition.PoolMembership]
	nodeLists   parallel.Cache[[]*core.Node]
	heartbeat   parallel.Once[*kubeclient.ConfigMapValue[v1alpha1.Heartbeat]]
}

// IsManaged reports whether gpuclaim reconciles the claim. It excludes a claim of an EC2NodeClass that another
// provisioner has launched or is deleting.
func (c *Cache) IsManaged(ctx context.Context, claim *karpenter.NodeClaim) (bool, error) {
	if !c.Scope.IsManaged(claim) {
		return false, nil
	}
	isUnlaunched := claim.Status.ProviderID == "" && !claim.IsDeleting()
	if claim.Spec.NodeClassRef.IsGPUNodeClass() || claim.HasFinalizer(wellknown.Finalizer) || isUnlaunched {
		return true, nil
	}
	record, err := c.Kube.LaunchRecords.Get(ctx, claim.UID)
	return record != nil, err
}

// LoadClass sets claim.Class.
func (c *Cache) LoadClass(ctx context.Context, claim *NodeClaim) (err error) {
	if reference := claim.Desired.Spec.NodeClassRef; reference.HasValidName() {
		claim.Class, err = c.classes.Get(reference.Name, func() (*v1alpha1.GPUNodeClass, error) {
			return c.Kube.NodeClasses.Get(ctx, reference.Name)
		})
	}
	return err
}

// LoadInstances sets the Instance of each claim, with one call.
func (c *Cache) LoadInstances(ctx context.Context, claims []*NodeClaim) error {
	ids := make([]string, len(claims))
	for i, claim := range claims {
		ids[i] = claim.Desired.InstanceID()
	}
	instances, err := c.EC2.DescribeInstances(ctx, ids...)
	for i, claim := range claims {
		claim.Instance = instances[ids[i]]
	}
	return err
}

// LoadHeartbeat sets claim.Heartbeat.
func (c *Cache) LoadHeartbeat(ctx context.Context, claim *NodeClaim) error {
	configMap, err := c.heartbeat.Get(func() (*kubeclient.ConfigMapValue[v1alpha1.Heartbeat], error) {
		return c.Kube.ReadHeartbeat(ctx)
	})
	if err == nil {
		claim.Heartbeat = configMap.Value
	}
	return err
}

// LoadNode sets claim.Node. The API server cannot select by provider ID, so this tries each name that the Node may
// have. The sweep lists all Nodes, and puts any other name in the request.
func (c *Cache) LoadNode(ctx context.Context, claim *NodeClaim) error {
	names := []string{claim.Desired.Status.NodeName, claim.Request.NodeName}
	if claim.Instance != nil {
		names = append(names, claim.Instance.PrivateDNS)
	}
	for _, name := range slices.Compact(slices.DeleteFunc(names, func(name string) bool { return name == "" })) {
		node, err := c.Kube.Nodes.Get(ctx, name)
		if err != nil || (node != nil && node.InstanceID() == claim.Desired.InstanceID()) {
			claim.Node = node
			return err
		}
	}
	if claim.Desired.IsConditionTrue(karpenter.Registered) || !claim.Desired.IsLinked() {
		return nil
	}
	// A linked instance may have pods already, so its Node must not be missed.
	return c.SearchNode(ctx, claim)
}

// SearchNode sets claim.Node from a list of all Nodes.
func (c *Cache) SearchNode(ctx context.Context, claim *NodeClaim) error {
	nodes, err := c.ListNodes(ctx, "")
	i := slices.IndexFunc(nodes, func(node *core.Node) bool { return node.InstanceID() == claim.Desired.InstanceID() })
	if i >= 0 {
		claim.Node = core.DeepCopy(nodes[i])
	}
	return err
}

// ListNodes returns the Nodes that match a label selector. Callers must not modify them.
func (c *Cache) ListNodes(ctx context.Context, labelSelector string) ([]*core.Node, error) {
	return c.nodeLists.Get(labelSelector, func() ([]*core.Node, error) {
		return c.Kube.Nodes.List(ctx, kubeclient.ListOptions{LabelSelector: labelSelector})
	})
}

// GetPoolMembership returns a pool and its members' names. For an empty or invalid name, Pool is nil.
func (c *Cache) GetPoolMembership(ctx context.Context, poolName string) (*precondition.PoolMembership, error) {
	if !wellknown.IsObjectName(poolName) {
		return &precondition.PoolMembership{}, nil
	}
	return c.memberships.Get(poolName, func() (*precondition.PoolMembership, error) {
		membership := &precondition.PoolMembership{}
		var plannedNames []string
		err := parallel.RunAll(func() (err error) {
			if membership.Pool, err = c.Kube.NodePools.Get(ctx, poolName); err != nil || !membership.IsDynamic() {
				return err
			}
			plan, err := store.ReadProvisioningPlan(ctx, c.Kube)
			if err == nil {
				plannedNames = plan.Value.ListLaunchable(poolName)
			}
			return err
		}, func() error {
			configMap, err := store.ReadPoolMembers(ctx, c.Kube, poolName)
			if err == nil {
				membership.Names = sets.New(configMap.Value.Names...)
			}
			return err
		})
		if membership.IsDynamic() {
			membership.Names = sets.New(plannedNames...)
		}
		return membership, err
	})
}
