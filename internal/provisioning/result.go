package provisioning

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// Result is the planner's output. Equal snapshots give equal results.
type Result struct {
	// NewClaims is sorted by the priority of their pods, highest first.
	NewClaims []*NewClaim
	// Pods has one entry for each unbound pod that requests an accelerator.
	Pods []PodResult
	// Gangs has one entry for each gang of the snapshot, in the order in which they are served.
	Gangs []*GangResult
	// FittingClaims names the candidate hosts that have room for some unbound pod, even one that is assigned elsewhere.
	FittingClaims sets.Set[string]
}

// NewClaim is a claim to create.
type NewClaim struct {
	v1alpha1.ClaimTemplate
	// PodCounts is the number of pods of each shape that the claim is for. It is empty for a gang's claim.
	PodCounts map[string]int

	// The cheapest offering that the claim allows.
	InstanceType string
	Zone         string
	CapacityType cloudprovider.CapacityType
	PricePerHour float64
	Currency     string
	// IsPriceEstimated means that no price is known for the offering.
	IsPriceEstimated bool
}

// PodResult is the outcome for one pod. Exactly one of ClaimName, NewClaim and Reason is set.
type PodResult struct {
	Pod *corev1.Pod
	// Gang is set for a member of Gang.Pods.
	Gang *Gang
	// Shape is a short hash of everything that decides where the pod fits.
	Shape string
	// ClaimName is the host that has room for the pod.
	ClaimName string
	NewClaim  *NewClaim
	// Reason and Message say why nothing is launched for the pod.
	Reason, Message string
}
