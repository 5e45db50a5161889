package planner_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/pricing"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

// launchHost launches the first offering that the claim allows.
func launchHost(t *testing.T, snapshot *provisioning.Snapshot, host *provisioning.Host) {
	t.Helper()
	assignments, err := snapshots.ListAssignments(snapshot, host.Claim)
	require.NoError(t, err)
	snapshots.LaunchHost(snapshot, host, assignments[0])
}

type hostOption = func(*provisioning.Snapshot, *provisioning.Host)

// withHost adds an unlaunched member of the first pool, which allows one type in zoneA.
func withHost(name, instanceType string, options ...hostOption) snapshots.Option {
	return func(snapshot *provisioning.Snapshot) {
		claim := builders.Apply(snapshot.Pools[0].NewNodeClaim(name),
			builders.WithRequirement(wellknown.InstanceType, "In", instanceType), builders.WithRequirement(wellknown.Zone, "In", zoneA))
		host := &provisioning.Host{Claim: claim, IsCandidate: true, IsStarting: true}
		snapshot.Hosts = append(snapshot.Hosts, host)
		for _, option := range options {
			option(snapshot, host)
		}
	}
}

func withReadyNode(snapshot *provisioning.Snapshot, host *provisioning.Host) {
	assignments, err := snapshots.ListAssignments(snapshot, host.Claim)
	if err != nil {
		panic(err)
	}
	snapshots.LaunchHost(snapshot, host, assignments[0])
	snapshots.RegisterHost(snapshot, host)
	host.IsStarting = false
}

func withBoundPod(options ...snapshots.PodOption) hostOption {
	return func(_ *provisioning.Snapshot, host *provisioning.Host) {
		snapshots.BindPod(host, snapshots.NewPod(fmt.Sprintf("%s-pod-%d", host.Claim.Name, len(host.Pods)), options...))
	}
}

func withClaim(options ...builders.ClaimOption) hostOption {
	return func(_ *provisioning.Snapshot, host *provisioning.Host) { builders.Apply(host.Claim, options...) }
}

func withLaunchFailure(reason string) hostOption {
	return withClaim(builders.WithCondition(karpenter.Launched, core.Unknown, reason))
}

func markDeleting(claim *karpenter.NodeClaim) { claim.DeletionTimestamp = builders.Now }

func markStandalone(claim *karpenter.NodeClaim) { claim.Annotations[wellknown.PoolMember] = "" }

func withApp(name string) snapshots.PodOption { return snapshots.WithLabel("app", name) }

// withPrices sets the on-demand prices, and the spot prices by type and zone.
func withPrices(onDemand map[string]float64, spot map[string]map[string]float64) snapshots.Option {
	return func(snapshot *provisioning.Snapshot) {
		snapshot.Prices = pricing.NewTable(pricing.Prices{OnDemand: onDemand, Spot: spot})
	}
}

// withBulkDiscount leaves the pool two types, of which the one with 4 GPUs is the cheaper for 2 pods or more.
func withBulkDiscount(options ...snapshots.PoolOption) snapshots.Option {
	return func(snapshot *provisioning.Snapshot) {
		options := append(options, snapshots.WithRequirement(wellknown.InstanceType, "In", "g5.xlarge", "g5.12xlarge"))
		builders.Apply(snapshot, snapshots.WithPool(options...), withPrices(map[string]float64{"g5.xlarge": 1, "g5.12xlarge": 1.5}, nil))
	}
}
