package planner_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

func TestHigherPriorityTakesRoomFirst(t *testing.T) {
	snapshot := snapshots.New(snapshots.WithPods("low", 1))
	host := snapshots.AddClaims(snapshot, runPlan(t, snapshot, nil))[0]
	builders.Apply(snapshot, snapshots.WithPods("urgent", 2, snapshots.WithPriority(10)))

	result := runPlan(t, snapshot, nil)
	assert.Equal(t, host.Claim.Name, findPod(t, result, "urgent-0").ClaimName)
	require.Len(t, result.NewClaims, 2)
	assert.Same(t, result.NewClaims[0], findPod(t, result, "urgent-1").NewClaim)
	assert.Same(t, result.NewClaims[1], findPod(t, result, "low-0").NewClaim)
}

func TestScaleDownKeepsTheHostsThatAreFurthestAlong(t *testing.T) {
	snapshot := snapshots.New(snapshots.WithPods("pod", 6))
	hosts := snapshots.AddClaims(snapshot, runPlan(t, snapshot, nil))
	require.Len(t, hosts, 6)
	for _, host := range hosts[3:] {
		launchHost(t, snapshot, host)
	}
	snapshots.RegisterHost(snapshot, hosts[5])
	snapshot.UnboundPods = snapshot.UnboundPods[:2]

	result := runPlan(t, snapshot, nil)
	assert.Equal(t, map[string]int{hosts[5].Claim.Name: 1, hosts[3].Claim.Name: 1}, countOutcomes(result))
	assert.Len(t, result.FittingClaims, 6)
}

func TestBoundPodUsesUpItsPlannedSlot(t *testing.T) {
	snapshot := snapshots.New(withBulkDiscount(), snapshots.WithPods("small", 2), snapshots.WithPods("large", 1, snapshots.WithGPUs(3)))
	result := runPlan(t, snapshot, nil)
	hosts := snapshots.AddClaims(snapshot, result)
	shared := hosts[slices.Index(result.NewClaims, findPod(t, result, "large-0").NewClaim)]
	launchHost(t, snapshot, shared)
	snapshots.RegisterHost(snapshot, shared)
	snapshots.BindPod(shared, snapshot.UnboundPods[0])
	snapshot.UnboundPods = snapshot.UnboundPods[1:]

	requireClaimsKept(t, runPlan(t, snapshot, nil), hosts)
}
