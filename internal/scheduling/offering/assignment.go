package offering

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/launchtemplate/userdata"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// ApplyAssignment writes an instance's details into its claim's labels, annotations and status. class may be nil.
// It also restores what kubectl replace has removed.
func ApplyAssignment(
	claim *karpenter.NodeClaim, assignment *cloudprovider.Assignment, class *v1alpha1.GPUNodeClass,
	catalog *cloudprovider.Catalog, now time.Time,
) {
	applyMetadata(claim, assignment, catalog)
	if claim.IsConditionTrue(karpenter.Launched) && claim.InstanceID() == assignment.ID {
		return
	}
	claim.Status.ProviderID = cloudprovider.ProviderID{Zone: assignment.Zone, ID: assignment.ID}.String()
	claim.Status.ImageID = assignment.ImageID
	if instanceType := catalog.FindInstanceType(assignment.Type); instanceType != nil {
		spec := userdata.GetEffectiveSpec(&cmp.Or(class, &v1alpha1.GPUNodeClass{}).Spec)
		claim.Status.Capacity, claim.Status.Allocatable = scheduling.EstimateResources(instanceType, assignment.LaunchParameters, spec)
	}
	message := fmt.Sprintf("%s %s, %s %s in %s",
		claim.Annotations[wellknown.Origin], assignment.ID, assignment.CapacityType, assignment.Type, assignment.Zone)
	claim.SetCondition(karpenter.Launched, core.True, wellknown.ReasonLaunched, message, now)
}

func applyMetadata(claim *karpenter.NodeClaim, assignment *cloudprovider.Assignment, catalog *cloudprovider.Catalog) {
	poolName := claim.PoolName()
	nodeLabels := GetLabels(assignment, catalog)
	requiredLabels := scheduling.FormatRequiredLabels(claim, nodeLabels)
	// A restored claim still has the keys of its previous instance. A member's template hash describes the claim itself.
	isStale := func(key, _ string) bool {
		return wellknown.IsManagedKey(key) && (key != wellknown.PoolHash || poolName == "")
	}
	maps.DeleteFunc(claim.Labels, isStale)
	maps.DeleteFunc(claim.Annotations, isStale)

	if requiredLabels != "" {
		claim.SetAnnotation(wellknown.RequiredLabels, requiredLabels)
	}
	// An annotation may have become invalid since the launch.
	if constraints, err := scheduling.ParseConstraints(claim); err == nil {
		maps.Copy(nodeLabels, constraints.Labels)
	}
	for key, value := range nodeLabels {
		claim.SetLabel(key, value)
	}
	claim.SetLabel(wellknown.NodeClass, claim.Spec.NodeClassRef.Name)
	claim.SetLabel(wellknown.InstanceID, assignment.ID)
	if poolName != "" {
		claim.SetLabel(wellknown.Pool, poolName)
		claim.SetAnnotation(wellknown.PoolMember, claim.Name)
	}
	if assignment.Linked {
		claim.SetAnnotation(wellknown.Origin, karpenter.OriginLinked)
	} else {
		claim.SetAnnotation(wellknown.Origin, karpenter.OriginLaunched)
		claim.SetAnnotation(wellknown.NodeClassHash, assignment.ClassHash)
	}
	claim.SetTimeAnnotation(wellknown.ReservationEnd, assignment.ReservationEnd)
}
