package provisioning

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// Gang is pods that need all their nodes or none.
type Gang struct {
	// ID is the value of the label wellknown.PodGang on its claims and Nodes. It is stable while the gang's name is.
	ID string
	// Description names the gang in messages, such as `JobSet "train"`.
	Description string
	// CreatedAt orders the gangs of one priority.
	CreatedAt time.Time
	// IsRequest means that the gang is a ProvisioningRequest. It launches without an unschedulable pod, and uses only
	// Nodes that have its label.
	IsRequest bool
	// Err is a ConditionError that says why nothing is launched, whatever the pools offer.
	Err error

	// Pods are the unbound accelerator members that count towards the size. They are also in Snapshot.UnboundPods.
	Pods []*corev1.Pod
	// Missing are the accelerator members that do not exist yet.
	Missing []MissingPods
	// Surplus are the unbound accelerator members beyond the size. They are also in Snapshot.UnboundPods.
	Surplus []*corev1.Pod
	// BoundNodes has the Node of each bound accelerator member that is not terminating, whoever launched it.
	BoundNodes []*core.Node
	// HasBoundMember is true even if the Node of that accelerator member is gone.
	HasBoundMember bool
	// LaunchAfter is set while a missing member is more likely to arrive than to be like the others.
	LaunchAfter time.Time
	// HasStartingMember means that a bound member is not Ready, which the missing ones may be waiting for.
	HasStartingMember bool
}

// MissingPods are members of one shape.
type MissingPods struct {
	// Pod is an existing member, bound or not, or is built from a template and has no UID.
	Pod   *corev1.Pod
	Count int
}

// CountPending returns the number of members that need room.
func (g *Gang) CountPending() int {
	count := len(g.Pods)
	for _, missing := range g.Missing {
		count += missing.Count
	}
	return count
}

// NeedsPodsOf reports whether the room on one of the gang's hosts matters. The scheduler would have given an existing
// member the room beside a running one, so a large gang that replaces one node need not read the others.
func (g *Gang) NeedsPodsOf(host *Host) bool {
	return len(g.Missing) > 0 || (len(g.Pods) > 0 && !slices.Contains(g.BoundNodes, host.Node))
}

// GetPendingSince returns the creation time of the oldest unbound member, or of the gang if none exists.
func (g *Gang) GetPendingSince() time.Time {
	since := g.CreatedAt
	for i, pod := range g.Pods {
		if i == 0 || pod.CreationTimestamp.Time.Before(since) {
			since = pod.CreationTimestamp.Time
		}
	}
	return since
}

// HasLaunchFailed is IsLaunchBlocked, except that a gang's claim has not failed while its siblings are being created.
func HasLaunchFailed(host *Host) bool {
	isAwaitingSiblings := host.Claim.Status.Conditions.Get(karpenter.Launched).Reason == wellknown.ReasonGangIncomplete
	return host.Claim.IsLaunchBlocked() && (host.GangID == "" || !isAwaitingSiblings)
}

// GangResult is the outcome for one gang. If it has a Reason, the gang is waiting or refused.
type GangResult struct {
	Gang *Gang
	// ClaimNames are the existing claims that the gang keeps, and NewClaims the identical ones that it needs besides.
	ClaimNames []string
	NewClaims  []*NewClaim
	// TakenOverClaimNames are those of ClaimNames that are empty and that no other pod waits for. They get the gang's label.
	TakenOverClaimNames []string
	// IsReady means that every pending member has room on an initialized, Ready Node.
	IsReady bool
	// InstanceType and Zone are those of its launched claims, if it has any.
	InstanceType, Zone string
	Reason, Message    string
	// IsUnservable means that no pool could serve the gang even with unlimited EC2 capacity and no other claim.
	IsUnservable bool
	// HasWaited means that the gang is waiting for capacity or for a limit, or behind a gang that is.
	HasWaited bool
	// UnfitClaimNames are the gang's Ready, empty Nodes that fit none of the members of NewClaims.
	UnfitClaimNames []string
	// ExternalCount is the number of members for which their scheduler reports room that the planner cannot see.
	ExternalCount int
}
