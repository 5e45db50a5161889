package planner_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

func withReservation(instanceType string, size int) snapshots.Option {
	return snapshots.WithClass(builders.WithReservation("cr-1", instanceType), func(class *v1alpha1.GPUNodeClass) {
		class.Status.CapacityReservations[0].InstanceCount = size
		class.Status.CapacityReservations[0].AvailabilityZone = zoneA
	})
}

func TestPlanHonorsPoolsAndClasses(t *testing.T) {
	newLimited := func(count int) map[string]int { return map[string]int{wellknown.ReasonLimitExceeded: count} }
	pods := func(count int) snapshots.Option {
		return snapshots.WithPods("pod", count, snapshots.WithRequest("memory", "12Gi"))
	}
	oneNode := snapshots.WithPool(snapshots.WithLimit("nodes", "1"))
	spot := snapshots.WithPool(snapshots.WithRequirement(wellknown.CapacityType, "In", "spot", "on-demand"))
	usedBlock := func(snapshot *provisioning.Snapshot) {
		snapshot.ClassStates[builders.ClassName].BlockUsers = []v1alpha1.BlockUser{{Key: "pool/gpu", Reservation: "cr-ended"}}
	}
	const reserved = "g5.12xlarge reserved cr-1"
	runCases(t, map[string]planCase{
		"the highest weight, whatever its price": {
			given: given(pods(1), snapshots.WithPools(snapshots.NewPool("cheap"),
				snapshots.NewPool("first", snapshots.WithFamilies("g6e"), snapshots.WithWeight(1)))),
			claims: map[string]int{"first/g6e.xlarge": 1},
		},
		"equal weights compete on price": {
			given: given(pods(1), snapshots.WithPools(snapshots.NewPool("a", snapshots.WithFamilies("g5")),
				snapshots.NewPool("b", snapshots.WithFamilies("g6")))),
			claims: map[string]int{"b/g6.xlarge": 1},
		},
		"the next weight after a limit": {
			given: given(pods(3), snapshots.WithPools(snapshots.NewPool("second"),
				snapshots.NewPool("first", snapshots.WithWeight(1), snapshots.WithLimit(wellknown.NvidiaGPU, "2")))),
			claims: map[string]int{"first/g4dn.xlarge": 2, "second/g4dn.xlarge": 1},
		},
		"a limit on nodes needs larger ones": {given: given(pods(4), oneNode), claims: map[string]int{"g4dn.12xlarge": 1}},
		"a limit on cpu": {
			given: given(pods(3), snapshots.WithPool(snapshots.WithLimit("cpu", "9"))), claims: map[string]int{"g4dn.xlarge": 2},
			outcomes: newLimited(1), message: `NodePool "gpu": another node would exceed spec.limits["cpu"]=9`,
		},
		"a malformed limit": {
			given:    given(pods(1), snapshots.WithPool(snapshots.WithLimit("cpu", "1e999"))),
			outcomes: map[string]int{wellknown.ReasonNoMatchingNodePool: 1},
			message:  `spec.limits["cpu"]="1e999" is invalid`,
		},
		"a deleting claim is no room, but counts": {
			given: given(pods(1), oneNode, withHost("a", "g5.xlarge", withReadyNode, withClaim(markDeleting))), outcomes: newLimited(1),
		},
		"a withdrawn claim does not count": {
			given: given(pods(1), oneNode, withHost("a", "g5.xlarge", func(_ *provisioning.Snapshot, host *provisioning.Host) {
				host.IsWithdrawn = true
			})),
			claims: map[string]int{"g4dn.xlarge": 1},
		},
		"an unlaunched claim holds its smallest type and is charged its largest": {
			given: given(pods(2), snapshots.WithPool(snapshots.WithLimit(wellknown.NvidiaGPU, "4")), withHost("a", "g5.xlarge",
				withClaim(func(claim *karpenter.NodeClaim) {
					claim.Spec.Requirements[0].Values = []string{"g5.xlarge", "g5.12xlarge"}
				}))),
			outcomes: map[string]int{"a": 1, wellknown.ReasonLimitExceeded: 1},
		},
		"a class's limit counts standalone claims": {
			given: given(pods(2), snapshots.WithClass(func(class *v1alpha1.GPUNodeClass) { class.Spec.Limits.GPUs = new(int64(2)) }),
				withHost("a", "g5.xlarge", withClaim(markStandalone), withReadyNode, withBoundPod())),
			claims: map[string]int{"g4dn.xlarge": 1}, outcomes: newLimited(1), message: `spec.limits.gpus=2 of GPUNodeClass "default"`,
		},
		"minValues keeps a claim to pods that enough types hold": {
			given:  given(pods(4), withBulkDiscount(snapshots.WithMinValues(wellknown.InstanceType, 2))),
			claims: map[string]int{"g5.xlarge": 4},
		},
		"minValues that the pod makes impossible": {
			given: given(snapshots.WithPool(snapshots.WithMinValues(gpuName, 2)),
				snapshots.WithPods("pod", 1, snapshots.WithNodeSelector(gpuName, "l4"))),
			outcomes: map[string]int{wellknown.ReasonNoMatchingNodePool: 1}, message: "minValues=2 on " + gpuName,
		},
		"too many requirements": {
			given:    given(pods(1), snapshots.WithPool(slices.Repeat([]snapshots.PoolOption{snapshots.WithFamilies("g5")}, 100)...)),
			outcomes: map[string]int{wellknown.ReasonNoMatchingNodePool: 1}, message: "the template has 100 requirements",
		},
		"instanceTypeOrder precedes price": {
			given: given(pods(1),
				snapshots.WithClass(func(class *v1alpha1.GPUNodeClass) { class.Spec.InstanceTypeOrder = []string{"g6e", "g5"} })),
			claims: map[string]int{"g6e.xlarge": 1},
		},
		"a reservation up to its size": {
			given: given(pods(9), withReservation("g5.12xlarge", 2)), claims: map[string]int{reserved: 2, "g4dn.xlarge on-demand": 1},
		},
		"a reservation that a running claim fills": {
			given:  given(pods(1), withReservation("g5.xlarge", 1), withHost("a", "g5.xlarge", withReadyNode, withBoundPod())),
			claims: map[string]int{"g4dn.xlarge on-demand": 1},
		},
		"a reserved slot that a deleting claim is about to free": {
			given:  given(pods(1), withReservation("g5.12xlarge", 1), withHost("a", "g5.12xlarge", withReadyNode, withClaim(markDeleting))),
			claims: map[string]int{reserved: 1},
		},
		"a future reservation delays nothing": {
			given: given(snapshots.WithPods("pod", 1, snapshots.WithGPUs(8), snapshots.WithNodeSelector(gpuName, "h100")),
				snapshots.WithClass(builders.WithCapacityBlock("cr-1", time.Hour, 9*time.Hour))),
			claims: map[string]int{"p5.48xlarge on-demand": 1},
		},
		"no on-demand after a Capacity Block": {
			given: given(pods(1), usedBlock), outcomes: map[string]int{wellknown.ReasonNoMatchingNodePool: 1},
			message: "Capacity Block cr-ended",
		},
		"on-demand after a Capacity Block if the pool lists it": {
			given: given(pods(1), usedBlock, spot), claims: map[string]int{"g4dn.xlarge": 1},
		},
		"spot is opt-in": {
			given:  given(pods(1), withPrices(nil, map[string]map[string]float64{"g6.xlarge": {zoneA: 0.1, zoneB: 0.1}})),
			claims: map[string]int{"g4dn.xlarge": 1},
		},
		"a spot price pins the zone": {
			given:  given(pods(1), spot, withPrices(nil, map[string]map[string]float64{"g6.xlarge": {zoneA: 0.4, zoneB: 0.2}})),
			claims: map[string]int{"g6.xlarge " + zoneB: 1},
		},
		"a pod's selector pins the capacity type": {
			given:  given(spot, snapshots.WithPods("pod", 1, snapshots.WithNodeSelector(wellknown.CapacityType, "on-demand"))),
			claims: map[string]int{"g4dn.xlarge on-demand": 1},
		},
		"at most 1,000 claims, of the cheapest type": {
			given:  given(pods(1001)),
			claims: map[string]int{"g4dn.xlarge": 1000}, outcomes: newLimited(1), message: "planned in a later pass", isPartial: true,
		},
		"any number of claims in a preview": {
			given: given(pods(1001), func(snapshot *provisioning.Snapshot) { snapshot.IsPreview = true }), claims: map[string]int{"g4dn.xlarge": 1001},
		},
	})
}

func TestClaimAllowsTheTypesWithinTheMarginThatHoldItsPods(t *testing.T) {
	prices := withPrices(map[string]float64{"g4dn.xlarge": 0.5, "g4dn.2xlarge": 1, "g5.2xlarge": 1.09, "g5.4xlarge": 1.05,
		"g6.2xlarge": 1.11}, nil)
	types := snapshots.WithRequirement(wellknown.InstanceType, "In", "g4dn.xlarge", "g4dn.2xlarge", "g5.2xlarge", "g5.4xlarge",
		"g6.2xlarge")
	for name, test := range map[string]struct {
		option   snapshots.PoolOption
		expected []string
	}{
		"10%":       {snapshots.WithWeight(0), []string{"g4dn.2xlarge", "g5.2xlarge", "g5.4xlarge"}},
		"limit":     {snapshots.WithLimit("cpu", "16"), []string{"g4dn.2xlarge", "g5.2xlarge"}},
		"minValues": {snapshots.WithMinValues(gpuName, 3), []string{"g4dn.2xlarge", "g5.2xlarge", "g5.4xlarge", "g6.2xlarge"}},
	} {
		t.Run(name, func(t *testing.T) {
			result := runPlan(t, snapshots.New(prices, snapshots.WithPool(types, test.option),
				snapshots.WithPods("a", 1, snapshots.WithRequest("cpu", "5")),
				snapshots.WithPods("b", 1, snapshots.WithRequest("cpu", "6"))), nil)
			require.Len(t, result.NewClaims, 2)
			assert.Equal(t, test.expected, getValues(result.NewClaims[0], wellknown.InstanceType))
			assert.Equal(t, result.NewClaims[0].ClaimTemplate, result.NewClaims[1].ClaimTemplate)
			assert.InDelta(t, 1, result.NewClaims[0].PricePerHour, 1e-9)
		})
	}
}
