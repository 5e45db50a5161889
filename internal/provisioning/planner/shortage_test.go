package planner_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/planner"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

// withUnavailableTypes records that EC2 has just had no on-demand capacity for the types in any zone.
func withUnavailableTypes(names ...string) snapshots.Option {
	return func(snapshot *provisioning.Snapshot) {
		state := snapshot.ClassStates[builders.ClassName]
		for _, name := range names {
			for _, zone := range []string{zoneA, zoneB} {
				state.UnavailableOfferings = append(state.UnavailableOfferings, v1alpha1.UnavailableOffering{
					CapacityType: cloudprovider.OnDemand, Error: cloudprovider.FleetError{Type: name, Zone: zone}, Count: 1,
					At: snapshot.Now,
				})
			}
		}
	}
}

func TestPlanAvoidsUnavailableOfferings(t *testing.T) {
	pod := snapshots.WithPods("pod", 1)
	noCapacity := withLaunchFailure(wellknown.ReasonInsufficientCapacity)
	onlyXLarge := snapshots.WithRequirement(wellknown.InstanceType, "In", "g5.xlarge")
	inZoneA := snapshots.WithRequirement(wellknown.Zone, "In", zoneA)
	withExclusion := func(remaining time.Duration) snapshots.Option {
		return func(snapshot *provisioning.Snapshot) {
			snapshot.Exclusions = []v1alpha1.Exclusion{{
				Pool: "gpu", Reason: wellknown.ReasonQuotaExceeded, Until: snapshot.Now.Add(remaining),
				Requirements: []karpenter.Requirement{{Key: gpuName, Operator: "In", Values: []string{"t4"}}},
			}}
		}
	}
	runCases(t, map[string]planCase{
		"an unavailable type":  {given: given(pod, withUnavailableTypes("g4dn.xlarge")), claims: map[string]int{"g4dn.2xlarge": 1}},
		"an exclusion":         {given: given(pod, withExclusion(time.Minute)), claims: map[string]int{"g6.xlarge": 1}},
		"an expired exclusion": {given: given(pod, withExclusion(0)), claims: map[string]int{"g4dn.xlarge": 1}},
		"a blocked claim's replacement takes its share of the limit": {
			given:  given(pod, snapshots.WithPool(inZoneA, snapshots.WithLimit("nodes", "1")), withHost("a", "g4dn.xlarge", noCapacity)),
			claims: map[string]int{"g4dn.2xlarge": 1},
		},
		"a blocked claim without an alternative keeps its pod": {
			given:    given(pod, snapshots.WithPool(onlyXLarge, inZoneA), withHost("a", "g5.xlarge", noCapacity)),
			outcomes: map[string]int{"a": 1},
		},
		"one waiting claim if nothing is available": {
			given: given(pod, snapshots.WithPool(onlyXLarge), withUnavailableTypes("g5.xlarge")), claims: map[string]int{"g5.xlarge": 1},
		},
		"no Arm type in a shortage": {
			given: given(pod, func(snapshot *provisioning.Snapshot) { snapshot.Catalog = builders.NewCatalog() },
				withUnavailableTypes("g6.xlarge", "g5.xlarge", "g5.12xlarge", "p5.48xlarge")),
			claims: map[string]int{"g6.xlarge": 1},
		},
		"a throttled claim is not replaced": {
			given:    given(pod, withHost("a", "g4dn.xlarge", withLaunchFailure(wellknown.ReasonRequestLimitExceeded))),
			outcomes: map[string]int{"a": 1},
		},
		"a rejected launch does not try more expensive types": {
			given:    given(pod, withHost("a", "g4dn.xlarge", withLaunchFailure(wellknown.ReasonLaunchFailed))),
			outcomes: map[string]int{"a": 1},
		},
		"a half-open circuit breaker does not try more expensive types": {
			given:    given(pod, withHost("a", "g4dn.xlarge", withLaunchFailure(wellknown.ReasonBreakerOpen))),
			outcomes: map[string]int{"a": 1},
		},
		"a blocked standalone claim is no room": {
			given: given(pod, withHost("a", "g5.xlarge", withClaim(markStandalone), noCapacity)), claims: map[string]int{"g4dn.xlarge": 1},
		},
		"a reservation that others have filled": {
			given: given(pod, withReservation("g5.xlarge", 1),
				withHost("a", "g5.xlarge", withLaunchFailure(wellknown.ReasonReservationFull))),
			claims: map[string]int{"g4dn.xlarge on-demand": 1},
		},
		"a claim waits for a reserved slot that is being freed": {
			given: given(pod, withReservation("g5.xlarge", 1), withHost("old", "g5.xlarge", withReadyNode, withClaim(markDeleting)),
				withHost("a", "g5.xlarge", withLaunchFailure(wellknown.ReasonReservationFull))),
			outcomes: map[string]int{"a": 1},
		},
	})
}

func TestReplacementAllowsTwiceThePriceAndTheCheaperTypes(t *testing.T) {
	snapshot := snapshots.New(snapshots.WithPods("pod", 1), snapshots.WithPool(snapshots.WithFamilies("g5")),
		withUnavailableTypes("g5.xlarge"))
	claim := runPlan(t, snapshot, nil).NewClaims[0]
	assert.Equal(t, "g5.2xlarge", claim.InstanceType)
	assert.Equal(t, []string{"g5.2xlarge", "g5.4xlarge", "g5.xlarge"}, getValues(claim, wellknown.InstanceType))
}

// Every launch fails for an hour, with a pass every 10 seconds.
func TestLongShortageHasBoundedChurnAndRetriesTheCheapestType(t *testing.T) {
	const exclusionTTL, passInterval = 3 * time.Minute, 10 * time.Second
	for name, test := range map[string]struct {
		pools         []*karpenter.NodePool
		maxClaimCount int
	}{
		"one pool": {[]*karpenter.NodePool{snapshots.NewPool("gpu")}, 8},
		"two pools": {[]*karpenter.NodePool{
			snapshots.NewPool("gpu", snapshots.WithFamilies("g4dn"), snapshots.WithWeight(1)),
			snapshots.NewPool("other", snapshots.WithFamilies("g5")),
		}, 8 * int(time.Hour/exclusionTTL)},
	} {
		t.Run(name, func(t *testing.T) {
			snapshot := snapshots.New(snapshots.WithPods("pod", 1), snapshots.WithPools(test.pools...))
			claimCount, lastTried := 0, snapshot.Now
			for ; snapshot.Now.Before(builders.Now.Add(time.Hour)); snapshot.Now = snapshot.Now.Add(passInterval) {
				result := planner.Plan(snapshot, nil)
				require.Empty(t, result.Pods[0].Reason)
				if len(result.NewClaims) > 0 {
					for _, host := range snapshot.Hosts {
						snapshot.Exclusions = append(snapshot.Exclusions, v1alpha1.Exclusion{
							Pool: host.Claim.PoolName(), Requirements: host.Claim.Spec.Requirements, Until: snapshot.Now.Add(exclusionTTL),
						})
					}
					snapshot.Hosts = nil
					withLaunchFailure(wellknown.ReasonInsufficientCapacity)(snapshot, snapshots.AddClaims(snapshot, result)[0])
					claimCount++
				}
				if strings.Contains(fmt.Sprint(snapshot.Hosts[0].Claim.Spec.Requirements), "g4dn.xlarge") {
					lastTried = snapshot.Now
				}
				require.LessOrEqual(t, snapshot.Now.Sub(lastTried), exclusionTTL+passInterval)
			}
			assert.LessOrEqual(t, claimCount, test.maxClaimCount)
		})
	}
}

func TestShortageInOneZoneKeepsTheClaimsOfTheOthers(t *testing.T) {
	snapshot := snapshots.New(snapshots.WithPods("pod", 8, withApp("a"), snapshots.WithSpread(wellknown.Zone, "a", 1)))
	result := runPlan(t, snapshot, nil)
	var kept []*provisioning.Host
	for i, host := range snapshots.AddClaims(snapshot, result) {
		if result.NewClaims[i].Zone == zoneB {
			withLaunchFailure(wellknown.ReasonInsufficientCapacity)(snapshot, host)
		} else {
			launchHost(t, snapshot, host)
			kept = append(kept, host)
		}
	}

	result = runPlan(t, snapshot, nil)
	assert.Equal(t, map[string]int{"g4dn.2xlarge " + zoneB: 4}, countClaims(result))
	kept = append(kept, snapshots.AddClaims(snapshot, result)...)
	requireClaimsKept(t, runPlan(t, snapshot, nil), kept)
}
