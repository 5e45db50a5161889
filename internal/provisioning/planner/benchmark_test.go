package planner_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/planner"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

// newLargeSnapshot has pods of 50 shapes, and 102 types in 6 zones as spot and on-demand.
func newLargeSnapshot(podCount int, hasTerms bool) *provisioning.Snapshot {
	snapshot := snapshots.New(snapshots.WithPool(snapshots.WithRequirement(wellknown.CapacityType, "In", "spot", "on-demand")))
	random := rand.New(rand.NewPCG(1, 0))
	class := snapshot.Classes[builders.ClassName]
	class.Status.Subnets = nil
	var zones []string
	for _, letter := range "abcdef" {
		zones = append(zones, "us-east-1"+string(letter))
		class.Status.Subnets = append(class.Status.Subnets, v1alpha1.Subnet{ID: "subnet-" + string(letter), Zone: zones[len(zones)-1]})
	}
	originals := snapshot.Catalog.Types
	snapshot.Catalog.Types = nil
	onDemand, spot := map[string]float64{}, map[string]map[string]float64{}
	for _, suffix := range []string{".", "x.", "y."} {
		for _, original := range originals {
			instanceType := *original
			instanceType.Name = strings.Replace(original.Name, ".", suffix, 1)
			instanceType.Zones = zones
			snapshot.Catalog.Types = append(snapshot.Catalog.Types, &instanceType)
			price, _ := snapshot.Prices.GetPrice(original, zoneA, cloudprovider.OnDemand)
			onDemand[instanceType.Name] = price * (1 + random.Float64()/5)
			spot[instanceType.Name] = map[string]float64{}
			for _, zone := range zones {
				spot[instanceType.Name][zone] = price * (0.3 + random.Float64()/3)
			}
		}
	}
	for i := range 50 {
		app := strconv.Itoa(i)
		options := []snapshots.PodOption{
			withApp(app), snapshots.WithGPUs(pickOne(random, 1, 1, 1, 2, 4)),
			snapshots.WithRequest("cpu", strconv.Itoa(1+random.IntN(12))), snapshots.WithRequest("memory", fmt.Sprintf("%dGi", 2+i)),
		}
		if hasTerms {
			options = append(options,
				pickOne(random, snapshots.WithSpread(wellknown.Zone, app, 1), snapshots.WithAntiAffinity(hostname, app)))
		}
		builders.Apply(snapshot, snapshots.WithPods(app, podCount/50, options...))
	}
	return builders.Apply(snapshot, withPrices(onDemand, spot))
}

func BenchmarkPlan(b *testing.B) {
	for _, hasTerms := range []bool{false, true} {
		for _, podCount := range []int{1000, 10000} {
			snapshot := newLargeSnapshot(podCount, hasTerms)
			runPlans := func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					planner.Plan(snapshot, nil)
				}
			}
			name := fmt.Sprintf("terms=%t/pods=%d/", hasTerms, podCount)
			b.Run(name+"first", runPlans)
			b.Run(name+"replan", func(b *testing.B) {
				for len(snapshots.AddClaims(snapshot, planner.Plan(snapshot, nil))) > 0 {
				}
				runPlans(b)
			})
		}
	}
}
