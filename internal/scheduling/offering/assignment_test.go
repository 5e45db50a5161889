package offering_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/scheduling/offering"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

func newAssignment(instanceType string, parameters cloudprovider.LaunchParameters) *cloudprovider.Assignment {
	return &cloudprovider.Assignment{
		LaunchedInstance: cloudprovider.LaunchedInstance{ID: builders.InstanceID, Type: instanceType, Zone: builders.ZoneA, ImageID: "ami-1"},
		LaunchParameters: parameters,
	}
}

func TestApplyAssignmentReplacesMetadataOfPreviousInstance(t *testing.T) {
	claim := builders.NewClaim(
		builders.WithRequirement("team", "In", "vision"), builders.WithLabel(wellknown.ReservationID, "cr-old"),
		builders.WithAnnotation(wellknown.MaintenanceAt, "2027-01-01T00:00:00Z"), builders.WithAnnotation("note", "kept"))
	assignment := newAssignment("g5.12xlarge", cloudprovider.LaunchParameters{CapacityType: cloudprovider.Spot, ClassHash: "hash"})
	offering.ApplyAssignment(claim, assignment, builders.NewClass(), builders.NewCatalog(), builders.Now)

	assert.True(t, claim.HasLaunchMetadata())
	assert.Equal(t, "aws:///us-east-1a/"+builders.InstanceID, claim.Status.ProviderID)
	assert.Equal(t, "ami-1", claim.Status.ImageID)
	assert.Equal(t, core.Quantity("4"), claim.Status.Allocatable[wellknown.NvidiaGPU])
	assert.Equal(t, builders.Now, claim.LaunchedAt())
	assert.Subset(t, claim.Labels, map[string]string{
		"team": "vision", wellknown.NodeClass: builders.ClassName, wellknown.CapacityType: "spot", wellknown.InstancePrefix + "gpu-name": "a10g",
	})
	assert.NotContains(t, claim.Labels, wellknown.ReservationID)
	assert.Equal(t, map[string]string{"note": "kept", wellknown.Origin: "launched", wellknown.NodeClassHash: "hash"}, claim.Annotations)
}

func TestApplyAssignmentOfLinkedInstanceWithoutClassOrKnownType(t *testing.T) {
	claim := builders.NewClaim()
	assignment := newAssignment("p9.huge", cloudprovider.LaunchParameters{Linked: true, ReservationEnd: builders.Now})
	offering.ApplyAssignment(claim, assignment, nil, builders.NewCatalog(), builders.Now)

	assert.True(t, claim.HasLaunchMetadata())
	assert.Equal(t, "p9.huge", claim.Labels[wellknown.InstanceType])
	assert.Empty(t, claim.Status.Capacity)
	assert.Equal(t, map[string]string{wellknown.Origin: "linked", wellknown.ReservationEnd: "2027-03-01T12:00:00Z"}, claim.Annotations)
}

func TestApplyAssignmentRestoresMetadataAndKeepsStatus(t *testing.T) {
	claim := builders.NewPool().NewNodeClaim("workers-0a1b2c")
	assignment := newAssignment("g5.xlarge", cloudprovider.LaunchParameters{CapacityType: cloudprovider.OnDemand})
	offering.ApplyAssignment(claim, assignment, nil, builders.NewCatalog(), builders.Now)
	require.True(t, claim.HasPoolMetadata(builders.NewPool()))
	require.Contains(t, claim.Annotations, wellknown.PoolHash)
	expected := core.DeepCopy(claim)
	delete(expected.Annotations, wellknown.PoolHash) // Only the claim had it.

	claim.Labels = map[string]string{wellknown.NodePool: "workers"}
	claim.Annotations = nil
	changedClass := builders.NewClass(func(class *v1alpha1.GPUNodeClass) { class.Spec.Kubelet.MaxPods = 10 })
	offering.ApplyAssignment(claim, assignment, changedClass, builders.NewCatalog(), builders.Now.Add(time.Hour))
	assert.Equal(t, expected, claim)
}
