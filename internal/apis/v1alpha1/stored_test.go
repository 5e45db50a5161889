package v1alpha1_test

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// The fixture is stored format 1. Clusters still hold such objects, so add to it and never edit it.
func TestStoredV1FixturesRoundTrip(t *testing.T) {
	fixture, err := os.ReadFile("testdata/stored-v1.json")
	require.NoError(t, err)
	var stored struct {
		Claim      karpenter.NodeClaim           `json:"claim"`
		Class      v1alpha1.GPUNodeClassSpec     `json:"class"`
		Records    []v1alpha1.LaunchRecordSpec   `json:"records"`
		Requests   []v1alpha1.FleetRequestSpec   `json:"requests"`
		Lock       v1alpha1.InstanceLockSpec     `json:"lock"`
		Breaker    v1alpha1.CircuitBreakerStatus `json:"breaker"`
		ClassState v1alpha1.NodeClassState       `json:"ledger"`
		Message    reconcile.Request             `json:"message"`
	}
	require.NoError(t, json.Unmarshal(fixture, &stored))
	encoded, err := json.Marshal(stored)
	require.NoError(t, err)
	assert.JSONEq(t, string(fixture), string(encoded))

	assert.Equal(t, stored.Records[0].Identity, stored.Claim.Identity(), "claim identity")
	class := &v1alpha1.GPUNodeClass{Spec: stored.Class}
	assert.Equal(t, stored.Requests[0].LaunchParameters.ClassHash, class.Hash(), "class hash")
}

func TestStoredV1PlanKeepsItsFields(t *testing.T) {
	plan := readFixture[v1alpha1.ProvisioningPlan](t, "testdata/plan-v1.json")
	assert.Equal(t, v1alpha1.RemovalReserved, plan.Members["gpus-0a1b2c"].Removal)
	assert.ElementsMatch(t, []string{"gpus-0a1b2c", "gpus-3d4e5f"}, plan.ListLaunchable("gpus"))
}

func TestStoredV1PlanKeepsItsGangs(t *testing.T) {
	plan := readFixture[v1alpha1.ProvisioningPlan](t, "testdata/plan-gangs-v1.json")
	assert.True(t, plan.Gangs[plan.Members["gpus-3d4e5f"].Gang].HasTimedOut())
}
