// Package prices caches a region's prices in memory and in a ConfigMap, and refreshes them from AWS.
package prices

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/pricing"
)

const (
	configMapName = "prices"
	// memoryTTL bounds how long a warm function misses the refresh of another.
	memoryTTL = time.Minute
)

// Source reads hourly prices from AWS. With an error, each method returns the prices that it read before the error.
type Source interface {
	// Currency returns the ISO 4217 code of the prices.
	Currency() string
	// ListOnDemandPrices returns prices by instance type.
	ListOnDemandPrices(ctx context.Context, instanceTypes []*cloudprovider.InstanceType) (map[string]float64, error)
	// ListSpotPrices returns the prices in effect at now, by instance type and zone.
	ListSpotPrices(ctx context.Context, instanceTypes []*cloudprovider.InstanceType, now time.Time) (map[string]map[string]float64, error)
}

// record is the value of the ConfigMap.
type record struct {
	pricing.Prices
	OnDemandRefresh refreshStatus `json:"onDemandRefresh,omitzero"`
	SpotRefresh     refreshStatus `json:"spotRefresh,omitzero"`
}

// cacheEntry is an immutable copy of a record.
type cacheEntry struct {
	table                        *pricing.Table
	onDemandRefresh, spotRefresh refreshStatus
	loadedAt                     time.Time
}

// Store is safe for concurrent use.
type Store struct {
	kube   *kubeclient.Client
	source Source
	clock  clock.PassiveClock
	log    *slog.Logger

	cached atomic.Pointer[cacheEntry]
}

// NewStore returns a store. It makes no call. Only Refresh uses source.
func NewStore(kube *kubeclient.Client, source Source, clock clock.PassiveClock, log *slog.Logger) *Store {
	return &Store{kube: kube, source: source, clock: clock, log: log}
}

// Get returns the stored prices regardless of their age, and makes no call to AWS. If the ConfigMap cannot be read, it
// returns the prices that it read last, or else the built-in ones.
func (s *Store) Get(ctx context.Context) *pricing.Table {
	entry := s.cached.Load()
	if s.isCurrent(entry) {
		return entry.table
	}
	configMap, err := s.kube.ReadConfigMap[record](ctx, configMapName)
	if err == nil {
		return s.cacheRecord(&configMap.Value).table
	}
	s.log.WarnContext(ctx, "cannot read the stored prices; using the last read or built-in prices", "error", err)
	if entry == nil {
		return &pricing.Table{}
	}
	return entry.table
}

func (s *Store) isCurrent(entry *cacheEntry) bool {
	return entry != nil && s.clock.Since(entry.loadedAt) < memoryTTL
}

func (s *Store) cacheRecord(stored *record) *cacheEntry {
	entry := &cacheEntry{
		table: pricing.NewTable(stored.Prices), loadedAt: s.clock.Now(),
		onDemandRefresh: stored.OnDemandRefresh, spotRefresh: stored.SpotRefresh,
	}
	s.cached.Store(entry)
	return entry
}
