package nodemodel_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/pricing"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

// BenchmarkListOfferings has 102 types in 3 zones, 2 capacity types and 10 DaemonSets.
func BenchmarkListOfferings(b *testing.B) {
	for name, hasDRA := range map[string]bool{"device plugin": false, "DRA": true} {
		b.Run(name, func(b *testing.B) {
			c := newCluster(b, builders.WithRequirement(wellknown.CapacityType, "Exists"))
			c.class.Status.Subnets = append(c.class.Status.Subnets, v1alpha1.Subnet{ID: "subnet-c", Zone: "us-east-1c"})
			var all []*cloudprovider.InstanceType
			prices := pricing.Prices{OnDemand: map[string]float64{}}
			for i, original := range slices.Repeat(c.Catalog.Types, 3) {
				instanceType := *original
				instanceType.Name += fmt.Sprint(i)
				instanceType.Zones = []string{builders.ZoneA, builders.ZoneB, "us-east-1c"}
				all = append(all, &instanceType)
				prices.OnDemand[instanceType.Name] = float64(instanceType.VCPUs)
			}
			c.Prices = pricing.NewTable(prices)
			c.Catalog.Types = all
			keys := slices.Sorted(maps.Keys(c.getOffering(all[0].Name).Labels))
			for i := range 10 {
				c.addDaemonSet(fmt.Sprint("agent-", i), fmt.Sprintf("nodeSelector: {%s: x}", keys[i]))
			}
			if hasDRA {
				c.addDeviceClass(new(gpu))
			}
			for b.Loop() {
				c.listOfferings()
			}
		})
	}
}
