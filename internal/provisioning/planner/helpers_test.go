package planner_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/planner"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

const (
	zoneA    = builders.ZoneA
	zoneB    = builders.ZoneB
	gpuName  = wellknown.InstancePrefix + "gpu-name"
	hostname = wellknown.Hostname
)

// planCase is a row of a table test.
type planCase struct {
	given []snapshots.Option
	// claims counts the new claims by the value of formatClaim.
	claims map[string]int
	// outcomes counts the pods without a new claim by claim name or reason.
	outcomes map[string]int
	// message is a part of the message of every pod that has a reason.
	message string
	// isPartial means that a second pass is expected to add claims.
	isPartial bool
}

func given(options ...snapshots.Option) []snapshots.Option { return options }

func runCases(t *testing.T, cases map[string]planCase) {
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			snapshot := snapshots.New(test.given...)
			result := runPlan(t, snapshot, nil)
			assert.Equal(t, fmt.Sprint(test.claims), fmt.Sprint(countClaims(result)))
			assert.Equal(t, fmt.Sprint(test.outcomes), fmt.Sprint(countOutcomes(result)))
			for _, pod := range result.Pods {
				if pod.Reason != "" {
					assert.Contains(t, pod.Message, test.message)
				}
			}
			if !test.isPartial {
				requireStable(t, snapshot, result)
			}
		})
	}
}

// runPlan plans, and checks what must hold for every result.
func runPlan(t *testing.T, snapshot *provisioning.Snapshot, observations *nodemodel.Observations) *provisioning.Result {
	t.Helper()
	result := planner.Plan(snapshot, observations)
	podCounts := map[*provisioning.NewClaim]map[string]int{}
	for _, claim := range result.NewClaims {
		podCounts[claim] = map[string]int{}
	}
	for _, pod := range result.Pods {
		isSet := []bool{pod.ClaimName != "", pod.NewClaim != nil, pod.Reason != ""}
		require.Len(t, slices.DeleteFunc(isSet, func(isSet bool) bool { return !isSet }), 1, "outcomes of pod %s", pod.Pod.Name)
		require.Equal(t, pod.Reason == "", pod.Message == "")
		if pod.NewClaim != nil {
			podCounts[pod.NewClaim][pod.Shape]++
		}
	}
	withClaims := *snapshot
	withClaims.Hosts = nil
	checked := sets.New[string]()
	for i, host := range snapshots.AddClaims(&withClaims, result) {
		claim := result.NewClaims[i]
		if host.GangID == "" {
			require.NotEmpty(t, claim.PodCounts)
			require.Equal(t, podCounts[claim], claim.PodCounts)
		}
		if hash := digest.HashJSON(claim.ClaimTemplate); !checked.Has(hash) {
			checked.Insert(hash)
			requireLaunchable(t, snapshot, claim, host.Claim)
		}
	}
	return result
}

// requireLaunchable checks that a launch accepts the claim, and would try exactly the types that it lists.
func requireLaunchable(t *testing.T, snapshot *provisioning.Snapshot, planned *provisioning.NewClaim, claim *karpenter.NodeClaim) {
	t.Helper()
	assignments, err := snapshots.ListAssignments(snapshot, claim)
	require.NoError(t, err)
	launchable := sets.New[string]()
	for _, assignment := range assignments {
		launchable.Insert(assignment.Type)
	}
	require.Equal(t, getValues(planned, wellknown.InstanceType), sets.List(launchable))
	require.True(t, slices.ContainsFunc(assignments, func(a *cloudprovider.Assignment) bool {
		return a.Type == planned.InstanceType && a.Zone == planned.Zone && a.CapacityType == planned.CapacityType
	}), "the claim does not allow the offering whose price it reports")
	require.LessOrEqual(t, len(claim.Spec.Requirements), 100)
}

// requireStable adds the result's claims to the snapshot, and checks that another pass keeps each and adds none.
func requireStable(t *testing.T, snapshot *provisioning.Snapshot, result *provisioning.Result) {
	t.Helper()
	hosts := snapshots.AddClaims(snapshot, result)
	requireClaimsKept(t, runPlan(t, snapshot, nil), hosts)
}

func requireClaimsKept(t *testing.T, result *provisioning.Result, hosts []*provisioning.Host) {
	t.Helper()
	require.Empty(t, countClaims(result), "claims of the second pass")
	outcomes := countOutcomes(result)
	for _, host := range hosts {
		require.Positive(t, outcomes[host.Claim.Name], "pods of %s in the second pass", host.Claim.Name)
	}
}

func getValues(claim *provisioning.NewClaim, key string) []string {
	for _, requirement := range claim.Requirements {
		if requirement.Key == key {
			return requirement.Values
		}
	}
	return nil
}

// formatClaim returns the pool unless it is "gpu", the cheapest type, and the values of the other requirements.
func formatClaim(claim *provisioning.NewClaim) string {
	text := strings.TrimPrefix(claim.Pool+"/"+claim.InstanceType, "gpu/")
	for _, requirement := range claim.Requirements {
		if requirement.Key != wellknown.InstanceType {
			text += " " + strings.Join(requirement.Values, ",")
		}
	}
	return text
}

func countClaims(result *provisioning.Result) map[string]int {
	counts := map[string]int{}
	for _, claim := range result.NewClaims {
		counts[formatClaim(claim)]++
	}
	return counts
}

func countOutcomes(result *provisioning.Result) map[string]int {
	counts := map[string]int{}
	for _, pod := range result.Pods {
		if pod.NewClaim == nil {
			counts[pod.ClaimName+pod.Reason]++
		}
	}
	return counts
}

func findPod(t *testing.T, result *provisioning.Result, name string) provisioning.PodResult {
	t.Helper()
	index := slices.IndexFunc(result.Pods, func(pod provisioning.PodResult) bool { return pod.Pod.Name == name })
	require.GreaterOrEqual(t, index, 0, "pod %s has no result", name)
	return result.Pods[index]
}
