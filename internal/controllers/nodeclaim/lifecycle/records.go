package lifecycle

import (
	"context"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/state"
	"github.com/gpuclaim/gpuclaim/internal/store"
)

// recordIndex holds the launch records of a batch's claims and of earlier claims, by claim name. It is from the watch
// cache, so it may be stale. It is nil after a failed read, which costs only further lookups.
type recordIndex map[string][]*v1alpha1.LaunchRecord

func (c *Controller) listRecords(ctx context.Context, states []*launchState) recordIndex {
	claimNames := make([]string, len(states))
	for i, s := range states {
		claimNames[i] = s.Claim.Desired.Name
	}
	records, err := store.ListLaunchRecordsByClaimName(ctx, c.Kube, claimNames)
	if err != nil {
		return nil
	}
	index := recordIndex{}
	for _, record := range records {
		index[record.Spec.Claim] = append(index[record.Spec.Claim], record)
	}
	return index
}

// mayBeRecreated reports whether the claim existed before under another UID, as when a GitOps tool recreates one.
func (index recordIndex) mayBeRecreated(claim *karpenter.NodeClaim) bool {
	return index == nil || slices.ContainsFunc(index[claim.Name], func(record *v1alpha1.LaunchRecord) bool {
		return record.Name != claim.UID && record.Spec.Identity == claim.Identity()
	})
}

// getRecordForLaunch makes no call for a new gang member that has no record in the index. If the index is stale, creating
// the record conflicts before any launch or link, and the retry reads it.
func (c *Controller) getRecordForLaunch(ctx context.Context, claim *state.NodeClaim, index recordIndex) (*v1alpha1.LaunchRecord, error) {
	original := claim.Original
	isNewMember := original.Labels[wellknown.Gang] != "" && original.IsUnreconciled() && claim.Request.RetryCount == 0
	if isNewMember && index != nil && len(index[original.Name]) == 0 {
		return &v1alpha1.LaunchRecord{Name: original.UID}, nil
	}
	return c.getOpenRecord(ctx, claim)
}

func (c *Controller) getOpenRecord(ctx context.Context, claim *state.NodeClaim) (*v1alpha1.LaunchRecord, error) {
	record, err := c.Kube.LaunchRecords.GetOrNew(ctx, claim.Desired.UID)
	if err == nil && record.IsClosed() { // The claim has been deleted since it was read.
		return nil, reconcile.ErrConflict
	}
	return record, err
}
