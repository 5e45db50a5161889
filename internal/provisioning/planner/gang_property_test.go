package planner_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

func newRandomGangs(random *rand.Rand) (options []snapshots.Option) {
	for i := range 1 + random.IntN(3) {
		id := fmt.Sprint("gang-", i)
		for range 1 + random.IntN(3) {
			podOptions := []snapshots.PodOption{
				withApp(id), snapshots.WithGPUs(1 << random.IntN(4)), snapshots.WithRequest(corev1.ResourceCPU, fmt.Sprint(1+random.IntN(20))),
			}
			if random.IntN(4) == 0 {
				podOptions = append(podOptions, snapshots.WithAntiAffinity(hostname, id))
			}
			options = append(options, withGang(id, 1+random.IntN(6), podOptions...), withMissing(id, 1+random.IntN(3), podOptions...))
		}
	}
	return options
}

// Whichever allowed instance EC2 returns, the gang is whole on it, within the limit, and nothing more is launched.
func TestRandomGangsFitEveryInstanceThatTheirLaunchAllows(t *testing.T) {
	launchCount := 0
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 14))
		gpuLimit := int64(40 + random.IntN(200))
		pool := snapshots.WithPool(snapshots.WithLimit(wellknown.NvidiaGPU, core.NewQuantity(gpuLimit, "")))
		snapshot := snapshots.New(append(newRandomGangs(random), pool)...)
		result := runPlan(t, snapshot, nil)
		requireGangsStable(t, snapshot, result)

		var gpuCount int64
		choices := map[string]int{}
		for _, host := range snapshot.Hosts {
			assignments, err := snapshots.ListAssignments(snapshot, host.Claim)
			require.NoError(t, err)
			if _, isChosen := choices[host.GangID]; !isChosen {
				choices[host.GangID] = random.IntN(len(assignments))
			}
			snapshots.LaunchHost(snapshot, host, assignments[choices[host.GangID]])
			snapshots.RegisterHost(snapshot, host)
			_, count := host.Claim.Accelerators()
			gpuCount += count
		}
		require.LessOrEqual(t, gpuCount, gpuLimit, "seed %d", seed)
		for _, gang := range runPlan(t, snapshot, nil).Gangs {
			wasLaunched := slices.ContainsFunc(snapshot.Hosts, func(host *provisioning.Host) bool { return host.GangID == gang.Gang.ID })
			require.True(t, !wasLaunched || gang.IsReady, "seed %d: %s: %s", seed, gang.Gang.ID, formatGangResult(gang))
		}
		launchCount += len(choices)
	}
	require.Greater(t, launchCount, 50)
}
