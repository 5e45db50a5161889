// Package store reads and writes the state that invocations share. Every write is a compare-and-set.
package store

import (
	"context"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
)

// ReadPoolMembers returns the names of a pool's desired members.
func ReadPoolMembers(
	ctx context.Context, client *kubeclient.Client, poolName string,
) (*kubeclient.ConfigMapValue[v1alpha1.PoolMembers], error) {
	return client.ReadConfigMap[v1alpha1.PoolMembers](ctx, "pool."+poolName)
}

// ReadProvisioningPlan returns the desired claims of the dynamic pools.
func ReadProvisioningPlan(ctx context.Context, client *kubeclient.Client) (*kubeclient.ConfigMapValue[v1alpha1.ProvisioningPlan], error) {
	return client.ReadConfigMap[v1alpha1.ProvisioningPlan](ctx, "plan")
}

// BurstKind is the name of the ConfigMap that holds a lease.
type BurstKind string

// The kinds of burst.
const (
	CreationBurst BurstKind = "burst.creations"
	DeletionBurst BurstKind = "burst.deletions"
)

// ReadBurstLease returns the lease for one kind of burst.
func ReadBurstLease(
	ctx context.Context, client *kubeclient.Client, kind BurstKind,
) (*kubeclient.ConfigMapValue[v1alpha1.BurstLease], error) {
	return client.ReadConfigMap[v1alpha1.BurstLease](ctx, string(kind))
}

// ReadNodeClassState returns a class's unavailable offerings, limit reservations and Capacity Block users.
func ReadNodeClassState(
	ctx context.Context, client *kubeclient.Client, class *v1alpha1.GPUNodeClass,
) (*kubeclient.ConfigMapValue[v1alpha1.NodeClassState], error) {
	return client.ReadConfigMap[v1alpha1.NodeClassState](ctx, "class."+class.Name)
}
