// Package provisioning declares the input and the result of planning nodes for pending pods.
package provisioning

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/pricing"
)

// Snapshot is the planner's input. The planner does not modify it.
type Snapshot struct {
	Now     time.Time
	Catalog *cloudprovider.Catalog
	Prices  *pricing.Table
	// IsPreview lifts the limit on the claims of one pass, so that the result has the whole fleet.
	IsPreview bool
	// Pools are the dynamic pools that are not being deleted, valid or not.
	Pools []*karpenter.NodePool
	// Classes and ClassStates are indexed by class name. A class may be absent.
	Classes     map[string]*v1alpha1.GPUNodeClass
	ClassStates map[string]*v1alpha1.NodeClassState
	// Hosts has every managed claim: of dynamic pools, of static pools, and standalone.
	Hosts []*Host
	// Exclusions are the offerings that withdrawn claims recently failed to launch.
	Exclusions []v1alpha1.Exclusion
	// Rejections are indexed by pod shape.
	Rejections map[string]v1alpha1.Rejection

	// UnboundPods request an accelerator or have a ResourceClaim. The scheduler may not have tried them yet.
	UnboundPods []*corev1.Pod
	// Gangs are those that have a pending or surplus member, or an error. GangStates is indexed by their IDs.
	Gangs      []*Gang
	GangStates map[string]*v1alpha1.PlanGang
	DaemonSets []*appsv1.DaemonSet
	Topology   Topology
	Storage    Storage
	DRA        DRA
}

// ListPendingPods returns UnboundPods and one pod for each shape of missing gang members.
func (s *Snapshot) ListPendingPods() []*corev1.Pod {
	pods := slices.Clone(s.UnboundPods)
	for _, gang := range s.Gangs {
		for _, missing := range gang.Missing {
			pods = append(pods, missing.Pod)
		}
	}
	return pods
}

// Host is a claim and its Node, as capacity for pods.
type Host struct {
	// Claim is not persisted if only the plan names it.
	Claim *karpenter.NodeClaim
	// Node is nil until it registers.
	Node *core.Node
	// IsCandidate means that Pods was read, and that unbound pods may be assigned to the host's free capacity.
	// Any other host only counts towards limits and reservations.
	IsCandidate bool
	// IsReusable means that Pods was read, and that the claim is a launched member of a dynamic pool that is not being removed.
	IsReusable bool
	// IsIdle means that it is also empty, so that a gang may take it over.
	IsIdle bool
	// GangID names the gang that the claim was last launched or taken over for.
	GangID string
	// IsStarting means that the Node may still gain labels and devices, and lose taints that the claim does not specify.
	IsStarting bool
	// IsWithdrawn means that the claim has no instance and is being removed, so it counts towards nothing.
	IsWithdrawn bool
	// Pods are bound to the Node and not finished. It omits those that are about to terminate.
	Pods []*corev1.Pod
	// PlannedPods is NewClaim.PodCounts of a starting claim. Assigning those shapes first reproduces the original packing.
	PlannedPods map[string]int
}

// Topology is read only if an unbound pod has a constraint that depends on other pods.
type Topology struct {
	// Nodes has every Node of the cluster.
	Nodes []*core.Node
	// Pods are the bound, unfinished pods that match planner.ListTopologySelectors. They may repeat, and overlap Host.Pods
	// and UnboundPods.
	Pods       []*corev1.Pod
	Namespaces []*corev1.Namespace
}

// Storage has the objects that the volumes of the unbound pods refer to. An object that does not exist is absent.
type Storage struct {
	Claims  []*corev1.PersistentVolumeClaim
	Volumes []*corev1.PersistentVolume
	Classes []*storagev1.StorageClass
}

// DRA is empty if the cluster does not serve resource.k8s.io/v1.
type DRA struct {
	Classes []*resourcev1.DeviceClass
	// Claims has those of the unbound pods and of Host.Pods.
	Claims []*resourcev1.ResourceClaim
	// Templates is set only for pods that do not exist, and so have no claims.
	Templates []*resourcev1.ResourceClaimTemplate
	// Slices has those of the Nodes of candidate hosts.
	Slices []*resourcev1.ResourceSlice
}
