package kubeclient

import (
	"context"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
)

// leaderLeaseTimeout is the lease age at which a controller counts as inactive. It exceeds a restart or an upgrade.
const leaderLeaseTimeout = 10 * time.Minute

// IsKarpenterActive reports whether Karpenter's leader lease is active.
func (c *Client) IsKarpenterActive(ctx context.Context, now time.Time) (bool, error) {
	return c.IsLeaseActive(ctx, "karpenter-leader-election", now)
}

// IsLeaseActive reports whether a lease of that name, in any namespace, was renewed within leaderLeaseTimeout.
func (c *Client) IsLeaseActive(ctx context.Context, name string, now time.Time) (bool, error) {
	leases, err := c.Leases.List(ctx, ListOptions{FieldSelector: "metadata.name=" + name})
	return slices.ContainsFunc(leases, func(lease *core.Lease) bool {
		return now.Sub(lease.Spec.RenewTime).Abs() < leaderLeaseTimeout
	}), err
}

// IsNodeClaimActive reports whether the claim with that UID exists and is not being deleted.
func (c *Client) IsNodeClaimActive(ctx context.Context, reference karpenter.NodeClaimReference) (bool, error) {
	claim, err := c.NodeClaims.Get(ctx, reference.Name)
	return claim != nil && claim.UID == reference.UID && !claim.IsDeleting(), err
}
