package planner_test

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

// gangCase is a row of a table test.
type gangCase struct {
	given []snapshots.Option
	// expected has the value of formatGangResult for each gang ID.
	expected map[string]string
	// message is a part of the message of the last gang that has one.
	message string
	// fitting is Result.FittingClaims.
	fitting []string
}

func runGangCases(t *testing.T, cases map[string]gangCase) {
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			snapshot := snapshots.New(test.given...)
			result := runPlan(t, snapshot, nil)
			actual, message := map[string]string{}, ""
			for _, gang := range result.Gangs {
				actual[gang.Gang.ID] = formatGangResult(gang)
				message = cmp.Or(gang.Message, message)
			}
			assert.Equal(t, test.expected, actual)
			assert.Contains(t, message, test.message)
			assert.ElementsMatch(t, test.fitting, result.FittingClaims.UnsortedList())
			requireGangsStable(t, snapshot, result)
		})
	}
}

// formatGangResult returns the new claims, the kept ones, the reason and the flags.
func formatGangResult(gang *provisioning.GangResult) string {
	var parts []string
	if len(gang.NewClaims) > 0 {
		parts = append(parts, fmt.Sprintf("%d × %s", len(gang.NewClaims), formatClaim(gang.NewClaims[0])))
	}
	if len(gang.ClaimNames) > 0 {
		parts = append(parts, "keeps "+strings.Join(slices.Sorted(slices.Values(gang.ClaimNames)), ","))
	}
	if gang.Reason != "" {
		parts = append(parts, gang.Reason)
	}
	if gang.IsUnservable {
		parts = append(parts, "unservable")
	}
	if gang.IsReady {
		parts = append(parts, "ready")
	}
	return strings.Join(parts, "; ")
}

// requireGangsStable checks that each new launch has identical claims and its own size, and that the next pass keeps it.
func requireGangsStable(t *testing.T, snapshot *provisioning.Snapshot, result *provisioning.Result) {
	t.Helper()
	if len(result.NewClaims) == 0 {
		return
	}
	if snapshot.GangStates == nil {
		snapshot.GangStates = map[string]*v1alpha1.PlanGang{}
	}
	for _, gang := range result.Gangs {
		for _, claim := range gang.NewClaims {
			require.Equal(t, gang.NewClaims[0].ClaimTemplate, claim.ClaimTemplate)
			require.Equal(t, strconv.Itoa(len(gang.NewClaims)), claim.Annotations[wellknown.GangSize])
			snapshot.GangStates[gang.Gang.ID] = &v1alpha1.PlanGang{ExternalCount: gang.ExternalCount}
		}
	}
	added := snapshots.AddClaims(snapshot, result)
	second := runPlan(t, snapshot, nil)
	require.Empty(t, countClaims(second), "claims of the second pass")
	for _, host := range added {
		isKept := func(gang *provisioning.GangResult) bool { return slices.Contains(gang.ClaimNames, host.Claim.Name) }
		require.True(t, host.GangID == "" || slices.ContainsFunc(second.Gangs, isKept), "the second pass keeps %s", host.Claim.Name)
	}
}

// withGang adds podCount unbound members to a gang. A new gang is younger than those before it.
func withGang(id string, podCount int, options ...snapshots.PodOption) snapshots.Option {
	return func(snapshot *provisioning.Snapshot) {
		gang := ensureGang(snapshot, id)
		for range podCount {
			pod := snapshots.NewPod(fmt.Sprintf("%s-%d", id, len(gang.Pods)), options...)
			gang.Pods = append(gang.Pods, pod)
			snapshot.UnboundPods = append(snapshot.UnboundPods, pod)
		}
	}
}

func ensureGang(snapshot *provisioning.Snapshot, id string) *provisioning.Gang {
	if index := slices.IndexFunc(snapshot.Gangs, func(gang *provisioning.Gang) bool { return gang.ID == id }); index >= 0 {
		return snapshot.Gangs[index]
	}
	gang := &provisioning.Gang{ID: id, Description: id, CreatedAt: builders.Now.Add(time.Duration(len(snapshot.Gangs)-1000) * time.Second)}
	snapshot.Gangs = append(snapshot.Gangs, gang)
	return gang
}

func withMissing(id string, count int, options ...snapshots.PodOption) snapshots.Option {
	return func(snapshot *provisioning.Snapshot) {
		gang := ensureGang(snapshot, id)
		gang.Missing = append(gang.Missing, provisioning.MissingPods{Pod: snapshots.NewPod(id, options...), Count: count})
	}
}

func withRequest(id string, count int, options ...snapshots.PodOption) snapshots.Option {
	return func(snapshot *provisioning.Snapshot) {
		withMissing(id, count, options...)(snapshot)
		ensureGang(snapshot, id).IsRequest = true
	}
}

func withGangError(id string, err error) snapshots.Option {
	return func(snapshot *provisioning.Snapshot) { ensureGang(snapshot, id).Err = err }
}

func withGangState(id string, state v1alpha1.PlanGang) snapshots.Option {
	return func(snapshot *provisioning.Snapshot) { snapshot.GangStates = map[string]*v1alpha1.PlanGang{id: &state} }
}

// withLaunch adds the claims <id>-0 and so on of one launch of size claims, of which count exist.
func withLaunch(id, instanceType string, count, size int, options ...hostOption) snapshots.Option {
	return func(snapshot *provisioning.Snapshot) {
		joinGang := func(_ *provisioning.Snapshot, host *provisioning.Host) {
			host.GangID = id
			host.Claim.SetLabel(wellknown.Gang, id+"-launch")
			host.Claim.SetAnnotation(wellknown.GangSize, strconv.Itoa(size))
		}
		for i := range count {
			withHost(fmt.Sprintf("%s-%d", id, i), instanceType, append([]hostOption{joinGang}, options...)...)(snapshot)
		}
	}
}

func withIdleNode(snapshot *provisioning.Snapshot, host *provisioning.Host) {
	withReadyNode(snapshot, host)
	host.IsReusable = true
	host.IsIdle = true
}

// withMemberOf binds a member of the gang to the host, which takes one GPU.
func withMemberOf(id string) hostOption {
	return func(snapshot *provisioning.Snapshot, host *provisioning.Host) {
		withReadyNode(snapshot, host)
		withBoundPod()(snapshot, host)
		host.IsReusable = true
		host.IsCandidate = false
		gang := ensureGang(snapshot, id)
		gang.BoundNodes = append(gang.BoundNodes, host.Node)
	}
}

func withType(instanceTypes ...string) snapshots.PoolOption {
	return snapshots.WithRequirement(wellknown.InstanceType, "In", instanceTypes...)
}

func withScheduledReason(reason string) snapshots.PodOption {
	return func(pod *corev1.Pod) { pod.Status.Conditions[0].Reason = reason }
}
