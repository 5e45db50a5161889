package faultinjection

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
)

const defaultRunCount = 200

var (
	runCount  = flag.Int("runs", defaultRunCount, "number of randomized runs")
	firstSeed = flag.Uint64("seed", 1, "seed of the first run; each subsequent run increments it by 1")
	showTrace = flag.Bool("steps", false, "print the trace of every run, not only of the first failed run")
)

// runSimulation calls runTest with a new simulation in its own synctest bubble, and returns the closed simulation.
func runSimulation(t *testing.T, fixture *sharedFixture, runTest func(*simulation)) (sim *simulation) {
	synctest.Test(t, func(t *testing.T) {
		sim = newSimulation(t, fixture)
		defer sim.close()
		runTest(sim)
	})
	return sim
}

func TestRandomizedRunsPreserveInvariants(t *testing.T) {
	runSeeds(t, runSeed, *runCount, listRequiredCounters())
}

// A run with pods costs several times as much as one without.
func TestRandomizedRunsWithPodsPreserveInvariants(t *testing.T) {
	runSeeds(t, runProvisioningSeed, (*runCount+1)/2, listRequiredProvisioningCounters())
}

func TestRandomizedRunsWithGangsPreserveInvariants(t *testing.T) {
	runSeeds(t, runGangSeed, (*runCount+3)/4, listRequiredGangCounters())
}

// runSeeds calls run with seedCount consecutive seeds. With the default number of runs or more, each of
// requiredCounters must be positive.
func runSeeds(t *testing.T, run func(*simulation, uint64), seedCount int, requiredCounters []string) {
	const maxFailureCount = 20
	testName := t.Name()
	fixture := newSharedFixture(t)
	var (
		startedCount, failureCount atomic.Int64
		mu                         sync.Mutex
		total                      = counters{}
	)
	t.Run("workers", func(t *testing.T) {
		for worker := range runtime.GOMAXPROCS(0) {
			t.Run(fmt.Sprint(worker), func(t *testing.T) {
				t.Parallel()
				for i := startedCount.Add(1); i <= int64(seedCount) && failureCount.Load() < maxFailureCount; i = startedCount.Add(1) {
					seed := *firstSeed + uint64(i) - 1
					sim := runSimulation(t, fixture, func(sim *simulation) { run(sim, seed) })
					// Traces are long, so only the first failure prints one.
					isFirstFailure := false
					if len(sim.violations) > 0 {
						isFirstFailure = failureCount.Add(1) == 1
					}
					if isFirstFailure || *showTrace {
						t.Log("\n" + strings.Join(sim.trace, "\n"))
					}
					if len(sim.violations) > 0 {
						t.Errorf("%s\nreplay: go test ./test/faultinjection -run %s -runs 1 -seed %d", sim.violations[0], testName, seed)
					}
					mu.Lock()
					total["runs"]++
					for description, count := range sim.counters {
						total[description] += count
					}
					mu.Unlock()
				}
			})
		}
	})

	var table strings.Builder
	for _, description := range slices.Sorted(maps.Keys(total)) {
		fmt.Fprintf(&table, "\n%9d  %s", total[description], description)
	}
	t.Log(table.String())
	if *runCount >= defaultRunCount && !t.Failed() {
		for _, description := range requiredCounters {
			assert.NotZero(t, total[description], "counter %q is zero", description)
		}
	}
}

func listRequiredCounters() []string {
	names := []string{
		"Kubernetes: faults in a continued list", "stalls", "writes after a stall", "function timeouts", "write conflicts",
		"calls during concurrent invocations", "fleet requests replayed", "launches rejected for capacity",
		"shared launches", "gangs launched", "partial gang launches", "instances linked", "instances released",
		"orphans terminated", "claimed instances terminated", "instances restored", "launches recovered by token lookup",
		"orphans with garbage collection suspended", "orphans linked after detection", "pods evicted", "spot interruptions",
		"bursts of ten concurrent invocations", "outages", "launch and termination calls after a stall",
		"garbage collector: DELETE", "garbage collector: PATCH", "members adopted", "members scaled down", "instances recovered by a pool",
		"gangs launched for a pool", "gang members replaced", "launches blocked by the class limit",
		"evictions rejected by a budget", "evictions allowed by a budget", "drains blocked by do-not-disrupt",
	}
	for prefix, suffixes := range map[string][]string{
		"user: ": {
			"create", "delete", "force-delete", "replace", "retain", "restore", "recreate", "link", "link two claims to one instance",
			"scale a pool", "run a pod", "delete a Node", "terminate an instance", "copy an instance", "restore a status",
			"edit a pool's template", "delete a pool: Background", "delete a pool: Orphan", "force-delete a pool and its members",
			"restore a pool: " + string(manifestOnly), "restore a pool: " + string(poolFirst), "restore a pool: " + string(claimsFirst),
			"replace a member", "copy a member", "run a do-not-disrupt pod that tolerates the taint",
		},
		"admission: ": {"reviews", "patches", "unavailable", "failed invocations", "reads before the commit"},
		"runs where ": {"EC2 reads are stale", "cached lists are stale", "the class has a limit", "EC2 retries a failed token", "EC2 replays a token's failure", "the webhook is installed"},
		"events ":     {"dropped", "duplicated immediately", "duplicated with a delay", "delayed"},
		"deliveries ": {"dropped", "duplicated immediately", "duplicated with a delay", "delayed"},
	} {
		for _, suffix := range suffixes {
			names = append(names, prefix+suffix)
		}
	}
	for _, injectedFault := range listAllFaults() {
		names = append(names, "AWS: "+string(injectedFault), "Kubernetes: "+string(injectedFault))
	}
	return names
}

func listRequiredProvisioningCounters() []string {
	return []string{
		"pods bound", "pods bound to a tainted Node", "claims deleted as " + emptyReason, "claims deleted as " + withdrawnReason,
		"instances launched for pods", "launches that reach a dynamic pool's limit", "launches for pods that never bind",
		"bursts of concurrent planners", "planners stalled before the write of the plan", "user: complete a pod",
		"user: delete a dynamic pool: Background", "user: delete a dynamic pool: Orphan", "user: delete the plan", "user: roll back the plan",
		"user: replace a member", "user: restore", "user: force-delete", "launches rejected for capacity",
	}
}

func listRequiredGangCounters() []string {
	names := []string{
		"launches for a running gang", "launches rejected for capacity", "launches that reach a dynamic pool's limit", "gangs restarted",
		"claims deleted as " + emptyReason, "claims deleted as " + withdrawnReason, "planners of a gang stalled before a write",
		"requests with Provisioned", "requests with BookingExpired", "requests with Failed", "Nodes taken over by a gang",
	}
	for _, source := range workloads.Sources {
		names = append(names, "user: create a gang: "+source.Name)
	}
	return names
}

func TestRandomizedRunIsDeterministicForSeed(t *testing.T) {
	fixture := newSharedFixture(t)
	var previous []string
	requireDeterministic := func(run func(*simulation, uint64), seed uint64) {
		first := runSimulation(t, fixture, func(sim *simulation) { run(sim, seed) }).trace
		second := runSimulation(t, fixture, func(sim *simulation) { run(sim, seed) }).trace
		require.Equal(t, strings.Join(first, "\n"), strings.Join(second, "\n"), "seed %d", seed)
		require.NotEqual(t, previous, first)
		previous = first
	}
	for seed := range uint64(20) {
		requireDeterministic(runSeed, seed)
	}
	for seed := range uint64(10) {
		requireDeterministic(runProvisioningSeed, seed)
	}
	for seed := range uint64(4) {
		requireDeterministic(runGangSeed, seed)
	}
}
