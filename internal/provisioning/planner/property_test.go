package planner_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/planner"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

var propertySeedCount = flag.Uint64("seeds", 60, "number of random snapshots in each property test")

func pickOne[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// pickSome returns each option with a probability of 1 in n.
func pickSome[T any](random *rand.Rand, n int, options ...T) []T {
	return slices.DeleteFunc(options, func(T) bool { return random.IntN(n) > 0 })
}

func newRandomSnapshot(random *rand.Rand) *provisioning.Snapshot {
	snapshot := snapshots.New(snapshots.WithPools())
	spotPrices := map[string]map[string]float64{}
	for _, instanceType := range snapshot.Catalog.Types {
		price, _ := snapshot.Prices.GetPrice(instanceType, zoneA, cloudprovider.OnDemand)
		spotPrices[instanceType.Name] = map[string]float64{zoneA: price * (0.2 + random.Float64()/2),
			zoneB: price * (0.2 + random.Float64()/2)}
		instanceType.Zones = pickOne(random, instanceType.Zones, instanceType.Zones, []string{zoneA}, []string{zoneB})
	}
	builders.Apply(snapshot, withPrices(nil, spotPrices))
	for i := range 1 + random.IntN(3) {
		snapshot.Pools = append(snapshot.Pools, snapshots.NewPool(fmt.Sprint("pool", i), pickSome(random, 4,
			snapshots.WithWeight(random.Int32N(3)),
			snapshots.WithFamilies(pickOne(random, "g4dn", "g5"), pickOne(random, "g6", "g6e")),
			snapshots.WithRequirement(wellknown.CapacityType, "In", "spot", pickOne(random, "on-demand", "reserved")),
			snapshots.WithRequirement("team", "In", "a", "b"),
			snapshots.WithTaint("dedicated"),
			snapshots.WithMinValues(pickOne(random, wellknown.InstanceType, gpuName), 2),
			snapshots.WithLimit("nodes", core.NewQuantity(1+random.Int64N(8), "")),
			snapshots.WithLimit(pickOne(random, "cpu", wellknown.NvidiaGPU), core.NewQuantity(4+random.Int64N(100), "")),
		)...))
	}
	builders.Apply(snapshot, pickSome(random, 4,
		snapshots.WithDaemonSet("agent", snapshots.WithRequest("cpu", "500m")),
		snapshots.WithDaemonSet("zonal", snapshots.WithRequest("memory", "3Gi"), snapshots.WithNodeSelector(wellknown.Zone, zoneB)),
		withReservation("g5.12xlarge", 1+random.IntN(2)),
		withUnavailableTypes("g4dn.xlarge", "g4dn.12xlarge"),
	)...)
	for i := range 1 + random.IntN(5) {
		builders.Apply(snapshot, snapshots.WithPods(fmt.Sprint("set", i), 1+random.IntN(8), newRandomPodOptions(random)...))
	}
	return snapshot
}

func newRandomPodOptions(random *rand.Rand) []snapshots.PodOption {
	app := pickOne(random, "a", "b", "c")
	pickKey := func() string { return pickOne(random, hostname, wellknown.Zone) }
	pickApp := func() string { return pickOne(random, app, app, "a", "b") }
	return append(pickSome(random, 6,
		snapshots.WithPriority(random.Int32N(3)),
		snapshots.WithNodeSelector(gpuName, pickOne(random, "t4", "a10g", "l4")),
		snapshots.WithNodeSelector(wellknown.Zone, pickOne(random, zoneA, zoneB)),
		snapshots.WithNodeSelector("team", pickOne(random, "a", "b")),
		snapshots.WithHostPort(80),
		snapshots.WithAntiAffinity(pickKey(), pickApp()),
		snapshots.WithPodAffinity(pickKey(), pickApp()),
		snapshots.WithSpread(pickKey(), pickApp(), 1+random.Int32N(2)),
	), withApp(app), snapshots.WithToleration(pickOne(random, "dedicated", "dedicated", "other")),
		snapshots.WithGPUs(pickOne(random, 1, 1, 1, 2, 3, 4, 8)),
		snapshots.WithRequest("cpu", pickOne(random, "1", "3", "10")),
		snapshots.WithRequest("memory", pickOne(random, "1Gi", "12Gi", "40Gi")))
}

func runSeeds(t *testing.T, check func(*testing.T, *rand.Rand, *provisioning.Snapshot)) {
	for seed := range *propertySeedCount {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			check(t, random, newRandomSnapshot(random))
		})
	}
}

func TestReplanningKeepsEveryClaimAndAddsNone(t *testing.T) {
	runSeeds(t, func(t *testing.T, random *rand.Rand, snapshot *provisioning.Snapshot) {
		first := runPlan(t, snapshot, nil)
		hosts := snapshots.AddClaims(snapshot, first)
		requireClaimsKept(t, runPlan(t, snapshot, nil), hosts)
		// A claim that launches less than its largest type frees a part of a limit, which these pods may then use.
		for _, pod := range first.Pods {
			if pod.Reason == wellknown.ReasonLimitExceeded {
				snapshot.UnboundPods = slices.DeleteFunc(snapshot.UnboundPods, func(other *corev1.Pod) bool { return other == pod.Pod })
			}
		}
		// Each round launches some claims with any offering that they allow, and registers some that have launched.
		for range 3 {
			for _, host := range pickSome(random, 2, slices.Clone(hosts)...) {
				if host.Claim.InstanceID() == "" {
					assignments, err := snapshots.ListAssignments(snapshot, host.Claim)
					require.NoError(t, err)
					snapshots.LaunchHost(snapshot, host, pickOne(random, assignments...))
				} else if host.Node == nil {
					snapshots.RegisterHost(snapshot, host)
					host.IsStarting = pickOne(random, true, false)
				}
			}
			requireClaimsKept(t, runPlan(t, snapshot, nil), hosts)
		}
	})
}

func TestLimitsHoldWhicheverOfferingsLaunch(t *testing.T) {
	runSeeds(t, func(t *testing.T, _ *rand.Rand, snapshot *provisioning.Snapshot) {
		used := map[[2]string]int64{}
		for _, host := range snapshots.AddClaims(snapshot, runPlan(t, snapshot, nil)) {
			assignments, err := snapshots.ListAssignments(snapshot, host.Claim)
			require.NoError(t, err)
			var cpus, gpus int64
			for _, assignment := range assignments {
				instanceType := snapshot.Catalog.FindInstanceType(assignment.Type)
				cpus, gpus = max(cpus, instanceType.VCPUs), max(gpus, instanceType.Accelerator.Count)
			}
			for name, amount := range map[string]int64{"nodes": 1, "cpu": cpus, wellknown.NvidiaGPU: gpus} {
				used[[2]string{host.Claim.PoolName(), name}] += amount
			}
		}
		for _, pool := range snapshot.Pools {
			for name, limit := range pool.Spec.Limits {
				assert.LessOrEqual(t, used[[2]string{pool.Name, name}], limit.Count(), "%s of %s", name, pool.Name)
			}
		}
	})
}

func TestInputOrderAndUnservedPodsDoNotChangeThePlan(t *testing.T) {
	runSeeds(t, func(t *testing.T, random *rand.Rand, snapshot *provisioning.Snapshot) {
		hash := digest.HashJSON(snapshot)
		expected := planner.Plan(snapshot, nil)
		require.Equal(t, hash, digest.HashJSON(snapshot), "Plan modified the snapshot")

		slices.Reverse(snapshot.UnboundPods)
		slices.Reverse(snapshot.Pools)
		builders.Apply(snapshot, snapshots.WithPods("unserved", 2, append(newRandomPodOptions(random), snapshots.WithGPUs(99))...))
		assert.Equal(t, expected.NewClaims, planner.Plan(snapshot, nil).NewClaims)
	})
}

func TestLostClaimsAreReplacedWithoutChurn(t *testing.T) {
	runSeeds(t, func(t *testing.T, random *rand.Rand, snapshot *provisioning.Snapshot) {
		snapshots.AddClaims(snapshot, runPlan(t, snapshot, nil))
		for _, host := range snapshot.Hosts {
			launchHost(t, snapshot, host)
			host.IsWithdrawn = pickOne(random, true, false)
		}
		requireStable(t, snapshot, runPlan(t, snapshot, nil))
	})
}
