package v1alpha1

import (
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/timestamp"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/digest"
)

// NodeClassState is the ConfigMap class.<name>: the state that invocations share for one class.
type NodeClassState struct {
	UnavailableOfferings []UnavailableOffering `json:"unavailable,omitempty"`
	LimitReservations    []LimitReservation    `json:"holds,omitempty"`
	FullSubnets          []FullSubnet          `json:"fullSubnets,omitempty"`
	// BlockUsers is sorted oldest first.
	BlockUsers []BlockUser `json:"blocks,omitempty"`
}

// UnavailableOfferingTTL is how long a failed offering is skipped while others are available.
const UnavailableOfferingTTL = 3 * time.Minute

// UnavailableOffering records that EC2 could not launch Count instances of an offering.
type UnavailableOffering struct {
	CapacityType cloudprovider.CapacityType `json:"capacityType"`
	Error        cloudprovider.FleetError   `json:"refusal"`
	Count        int                        `json:"count"`
	At           timestamp.Time             `json:"at"`
}

// FullSubnet records that a subnet had too few free addresses for Count instances.
type FullSubnet struct {
	ID    string         `json:"id"`
	Count int            `json:"count"`
	At    timestamp.Time `json:"at"`
}

// LimitReservation counts a fleet request against spec.limits until DescribeInstances returns its instances.
type LimitReservation struct {
	Request   string         `json:"request"`
	Instances int64          `json:"instances"`
	GPUsEach  int64          `json:"gpusEach"`
	At        timestamp.Time `json:"at"`
}

// FindUnavailableOffering returns the entry for an offering that failed for count or fewer instances, or nil.
func (s *NodeClassState) FindUnavailableOffering(
	capacityType cloudprovider.CapacityType, instanceType, zone string, count int,
) *UnavailableOffering {
	for i, unavailable := range s.UnavailableOfferings {
		matchesTypeAndZone := unavailable.Error.Type == instanceType && unavailable.Error.Zone == zone
		if matchesTypeAndZone && unavailable.CapacityType == capacityType && unavailable.Count <= count {
			return &s.UnavailableOfferings[i]
		}
	}
	return nil
}

// BlockUser is a pool, gang or claim that has had a node on a Capacity Block. It is kept after the claim and the block are gone.
type BlockUser struct {
	Key         string `json:"key"`
	Reservation string `json:"reservation"`
}

// GetBlockUserKey returns a key that a claim shares with its replacements.
func GetBlockUserKey(claim *karpenter.NodeClaim) string {
	if poolName := claim.PoolName(); poolName != "" {
		return "pool/" + poolName
	}
	if gang := claim.Labels[wellknown.Gang]; gang != "" {
		return "gang/" + digest.HashJSON([]string{gang, digest.HashJSON(claim.Spec)})
	}
	return "claim/" + claim.Identity()
}

// FindBlock returns the Capacity Block that the claim's predecessors ran on, or "".
func (s *NodeClassState) FindBlock(claim *karpenter.NodeClaim) string {
	if len(s.BlockUsers) == 0 {
		return ""
	}
	key := GetBlockUserKey(claim)
	if i := slices.IndexFunc(s.BlockUsers, func(user BlockUser) bool { return user.Key == key }); i >= 0 {
		return s.BlockUsers[i].Reservation
	}
	return ""
}
