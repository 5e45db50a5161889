package store

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

const (
	instanceTypesConfigMap = "catalog"
	instanceTypesTTL       = 12 * time.Hour
)

// InstanceTypeLister reads the region's instance types from EC2.
type InstanceTypeLister interface {
	ListInstanceTypes(ctx context.Context) (*cloudprovider.Catalog, error)
}

// InstanceTypes caches the region's instance types in memory and in a ConfigMap, so that a cold start needs no EC2
// call.
type InstanceTypes struct {
	Kube  *kubeclient.Client
	EC2   InstanceTypeLister
	Clock clock.PassiveClock
	// GlobalTypeNames are added to the catalog, and not stored.
	GlobalTypeNames []string

	cached atomic.Pointer[cloudprovider.Catalog]
}

// Get returns the cached instance types regardless of their age, and reads EC2 only if there are none.
func (t *InstanceTypes) Get(ctx context.Context) (*cloudprovider.Catalog, error) {
	if catalog := t.cached.Load(); catalog != nil {
		return catalog, nil
	}
	return t.loadCatalog(ctx, func(stored *cloudprovider.Catalog) bool { return len(stored.Types) > 0 })
}

// GetStored is Get for a caller that may not call EC2. The catalog is empty until the first class is resolved.
func (t *InstanceTypes) GetStored(ctx context.Context) (*cloudprovider.Catalog, error) {
	if catalog := t.cached.Load(); catalog != nil {
		return catalog, nil
	}
	return t.loadCatalog(ctx, func(*cloudprovider.Catalog) bool { return true })
}

// Refresh reads the instance types from EC2 again if they are older than instanceTypesTTL.
func (t *InstanceTypes) Refresh(ctx context.Context) error {
	_, err := t.loadCatalog(ctx, func(stored *cloudprovider.Catalog) bool {
		return t.Clock.Since(stored.ReadAt) < instanceTypesTTL
	})
	return err
}

func (t *InstanceTypes) loadCatalog(
	ctx context.Context, isUsable func(*cloudprovider.Catalog) bool,
) (*cloudprovider.Catalog, error) {
	configMap, err := t.Kube.ReadConfigMap[cloudprovider.Catalog](ctx, instanceTypesConfigMap)
	if err != nil {
		return nil, err
	}
	if !isUsable(&configMap.Value) {
		catalog, err := t.EC2.ListInstanceTypes(ctx)
		if err != nil {
			return nil, err
		}
		configMap.Value = *catalog
		configMap.Value.ReadAt = t.Clock.Now()
		if err := configMap.Save(ctx); err != nil && !errors.Is(err, reconcile.ErrConflict) {
			return nil, err
		}
	}
	configMap.Value.GlobalTypeNames = t.GlobalTypeNames
	if len(configMap.Value.Types) > 0 {
		t.cached.Store(&configMap.Value)
	}
	return &configMap.Value, nil
}
