package prices_test

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/prices"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/fake/unitenv"
)

type source struct {
	onDemand                         map[string]float64
	spotByZone                       map[string]float64
	onDemandErr                      error
	isUnreachable                    bool
	onDemandCallCount, spotCallCount int
}

func (*source) Currency() string { return "USD" }

func (s *source) ListOnDemandPrices(ctx context.Context, _ []*cloudprovider.InstanceType) (map[string]float64, error) {
	s.onDemandCallCount++
	if s.isUnreachable {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return maps.Clone(s.onDemand), s.onDemandErr
}

func (s *source) ListSpotPrices(context.Context, []*cloudprovider.InstanceType, time.Time) (map[string]map[string]float64, error) {
	s.spotCallCount++
	return map[string]map[string]float64{"g5.xlarge": maps.Clone(s.spotByZone)}, nil
}

type fixture struct {
	*unitenv.Environment
	*source
	t *testing.T
}

func runTest(t *testing.T, test func(t *testing.T, f fixture)) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		test(t, fixture{env, &source{
			onDemand: map[string]float64{"g5.xlarge": 2, "g6.xlarge": 3}, spotByZone: map[string]float64{builders.ZoneA: 0.5},
		}, t})
	})
}

// newStore returns the store of a cold function.
func (f fixture) newStore() *prices.Store {
	return prices.NewStore(f.Client, f.source, f.Clock, slog.New(slog.DiscardHandler))
}

func (f fixture) refreshPrices(store *prices.Store) error {
	return store.Refresh(f.t.Context(), builders.NewCatalog(), true)
}

func (f fixture) getPrice(store *prices.Store, name string, capacityType cloudprovider.CapacityType) float64 {
	price, _ := store.Get(f.t.Context()).GetPrice(builders.NewCatalog().FindInstanceType(name), builders.ZoneA, capacityType)
	return price
}

func TestWarmStoreNoticesTheRefreshOfAnother(t *testing.T) {
	runTest(t, func(t *testing.T, f fixture) {
		warm := f.newStore()
		assert.True(t, warm.Get(t.Context()).IsBuiltIn())
		assert.Zero(t, f.onDemandCallCount)
		assert.Empty(t, f.TakeWrites())

		refreshing := f.newStore()
		require.NoError(t, f.refreshPrices(refreshing))
		assert.Equal(t, 2.0, f.getPrice(refreshing, "g5.xlarge", cloudprovider.OnDemand))
		assert.Equal(t, 0.5, f.getPrice(f.newStore(), "g5.xlarge", cloudprovider.Spot))
		assert.True(t, warm.Get(t.Context()).IsBuiltIn(), "it reads the ConfigMap at most once a minute")

		f.AdvanceClock(time.Minute)
		assert.Equal(t, 2.0, f.getPrice(warm, "g5.xlarge", cloudprovider.OnDemand))
	})
}

func TestDayOfScheduledPassesMakesFewCalls(t *testing.T) {
	for name, test := range map[string]struct {
		includeSpot                                    bool
		err                                            error
		expectedOnDemand, expectedSpot, expectedWrites int
	}{
		"on-demand only": {false, nil, 2, 0, 4},
		"with spot":      {true, nil, 2, 24, 48},
		// The attempts are at 0, 5, 15, 35, 75, 155, 315, 635 and 1275 minutes.
		"failing": {false, errors.New("denied"), 9, 0, 10},
	} {
		t.Run(name, func(t *testing.T) {
			runTest(t, func(t *testing.T, f fixture) {
				f.onDemandErr = test.err
				for range 24 * 12 {
					_ = f.newStore().Refresh(t.Context(), builders.NewCatalog(), test.includeSpot)
					f.AdvanceClock(5 * time.Minute)
				}
				assert.Equal(t, test.expectedOnDemand, f.onDemandCallCount)
				assert.Equal(t, test.expectedSpot, f.spotCallCount)
				assert.Len(t, f.TakeWrites(), test.expectedWrites)
			})
		})
	}
}

func TestPartialResultIsMergedWithTheStoredPrices(t *testing.T) {
	runTest(t, func(t *testing.T, f fixture) {
		require.NoError(t, f.refreshPrices(f.newStore()))
		f.AdvanceClock(12 * time.Hour)
		f.onDemand = map[string]float64{"g5.xlarge": 4}
		f.onDemandErr = errors.New("throttled")
		f.spotByZone = map[string]float64{builders.ZoneB: 0.7}

		require.ErrorContains(t, f.refreshPrices(f.newStore()), "throttled")

		assert.Equal(t, 4.0, f.getPrice(f.newStore(), "g5.xlarge", cloudprovider.OnDemand))
		assert.Equal(t, 3.0, f.getPrice(f.newStore(), "g6.xlarge", cloudprovider.OnDemand))
		assert.Equal(t, 0.5, f.getPrice(f.newStore(), "g5.xlarge", cloudprovider.Spot))
	})
}

func TestUnreachableEndpointTimesOutAndKeepsTheSpotPrices(t *testing.T) {
	runTest(t, func(t *testing.T, f fixture) {
		f.isUnreachable = true
		startedAt := f.Clock.Now()

		require.ErrorIs(t, f.refreshPrices(f.newStore()), context.DeadlineExceeded)

		assert.Equal(t, 10*time.Second, f.Clock.Since(startedAt))
		assert.Equal(t, 0.5, f.getPrice(f.newStore(), "g5.xlarge", cloudprovider.Spot))
		assert.NoError(t, f.refreshPrices(f.newStore()), "the backoff is stored")
	})
}

func TestOnlyOneOfTwoConcurrentRefreshesCallsAWS(t *testing.T) {
	runTest(t, func(t *testing.T, f fixture) {
		f.RunBeforeFirst(http.MethodPost, "configmaps", func() { assert.NoError(t, f.refreshPrices(f.newStore())) })
		losing := f.newStore()

		require.NoError(t, f.refreshPrices(losing))

		assert.Equal(t, 1, f.onDemandCallCount)
		assert.Equal(t, 2.0, f.getPrice(losing, "g5.xlarge", cloudprovider.OnDemand))
	})
}

func TestBackoffHoldsIfTheResultCannotBeStored(t *testing.T) {
	runTest(t, func(t *testing.T, f fixture) {
		f.FailRequests(http.MethodPatch, "configmaps")
		require.ErrorContains(t, f.refreshPrices(f.newStore()), "injected failure")
		require.NoError(t, f.refreshPrices(f.newStore()))
		assert.Equal(t, 1, f.onDemandCallCount)
	})
}

func TestFailedReadFallsBackToTheLastReadOrBuiltInPrices(t *testing.T) {
	runTest(t, func(t *testing.T, f fixture) {
		warm := f.newStore()
		require.NoError(t, f.refreshPrices(warm))
		f.AdvanceClock(time.Hour)
		f.FailRequests(http.MethodGet, "configmaps")

		assert.Equal(t, 2.0, f.getPrice(warm, "g5.xlarge", cloudprovider.OnDemand))
		assert.True(t, f.newStore().Get(t.Context()).IsBuiltIn())
	})
}
