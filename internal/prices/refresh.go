package prices

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

const (
	onDemandInterval = 12 * time.Hour
	spotInterval     = time.Hour
	initialBackoff   = 5 * time.Minute
	// sourceTimeout bounds a refresh in a VPC that has no route to an endpoint.
	sourceTimeout = 10 * time.Second
)

// refreshStatus schedules the refresh of one kind of price.
type refreshStatus struct {
	// ReadAt is the time of the last complete refresh.
	ReadAt        time.Time `json:"readAt,omitzero"`
	NextAttemptAt time.Time `json:"nextAttemptAt,omitzero"`
	// AttemptCount is the number of attempts since ReadAt.
	AttemptCount int    `json:"attemptCount,omitempty"`
	LastError    string `json:"lastError,omitempty"`
}

func (r refreshStatus) isDue(now time.Time) bool { return !now.Before(r.NextAttemptAt) }

// startAttempt sets the backoff that applies unless the attempt succeeds.
func (r *refreshStatus) startAttempt(now time.Time, interval time.Duration) {
	r.NextAttemptAt = now.Add(reconcile.ComputeBackoff(initialBackoff, interval, r.AttemptCount))
	r.AttemptCount++
}

func (r *refreshStatus) finishAttempt(now time.Time, interval time.Duration, err error) {
	if err != nil {
		r.LastError = cloudprovider.FormatAPIError(err)
		return
	}
	*r = refreshStatus{ReadAt: now, NextAttemptAt: now.Add(interval)}
}

// Refresh reads and stores the prices of the catalog's types if they are due. Prices that a refresh does not return
// keep their values. After an error, Get still works.
func (s *Store) Refresh(ctx context.Context, catalog *cloudprovider.Catalog, includeSpot bool) error {
	if catalog == nil || len(catalog.Types) == 0 {
		return nil
	}
	now := s.clock.Now()
	entry := s.cached.Load()
	if s.isCurrent(entry) && !entry.onDemandRefresh.isDue(now) && (!includeSpot || !entry.spotRefresh.isDue(now)) {
		return nil
	}
	configMap, err := s.kube.ReadConfigMap[record](ctx, configMapName)
	if err != nil {
		return err
	}
	stored := &configMap.Value

	var tasks []func() error
	if stored.OnDemandRefresh.isDue(now) {
		stored.OnDemandRefresh.startAttempt(now, onDemandInterval)
		tasks = append(tasks, func() error { return s.refreshOnDemand(ctx, stored, catalog, now) })
	}
	if includeSpot && stored.SpotRefresh.isDue(now) {
		stored.SpotRefresh.startAttempt(now, spotInterval)
		tasks = append(tasks, func() error { return s.refreshSpot(ctx, stored, catalog, now) })
	}
	if len(tasks) == 0 {
		s.cacheRecord(stored)
		return nil
	}
	// The backoff is stored before the calls, so that it holds after a crash, and only one invocation makes them.
	stored.Currency = s.source.Currency()
	if err := configMap.Save(ctx); err != nil {
		return ignoreConflict(err)
	}
	sourceErr := parallel.RunAll(tasks...)
	s.cacheRecord(stored)
	return errors.Join(sourceErr, ignoreConflict(configMap.Save(ctx)))
}

func (s *Store) refreshOnDemand(ctx context.Context, stored *record, catalog *cloudprovider.Catalog, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	prices, err := s.source.ListOnDemandPrices(ctx, catalog.Types)
	stored.OnDemand = mergeMaps(stored.OnDemand, prices)
	stored.OnDemandRefresh.finishAttempt(now, onDemandInterval, err)
	return err
}

func (s *Store) refreshSpot(ctx context.Context, stored *record, catalog *cloudprovider.Catalog, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	prices, err := s.source.ListSpotPrices(ctx, catalog.Types, now)
	for name, pricesByZone := range prices {
		prices[name] = mergeMaps(stored.Spot[name], pricesByZone)
	}
	stored.Spot = mergeMaps(stored.Spot, prices)
	stored.SpotRefresh.finishAttempt(now, spotInterval, err)
	return err
}

func mergeMaps[V any](previous, current map[string]V) map[string]V {
	merged := map[string]V{}
	maps.Copy(merged, previous)
	maps.Copy(merged, current)
	return merged
}

// ignoreConflict drops the error of a write that lost to another invocation's refresh.
func ignoreConflict(err error) error {
	if errors.Is(err, reconcile.ErrConflict) {
		return nil
	}
	return err
}
