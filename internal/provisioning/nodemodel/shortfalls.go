package nodemodel

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// Shortfall has the resources of which a Node had less than estimated when it registered. Such a Node may be too small
// for its pod, and be removed before it is initialized and yields a NodeObservation.
type Shortfall struct {
	Configuration
	InstanceType string    `json:"instanceType"`
	Allocatable  Resources `json:"allocatable"`
}

// learnShortfalls keeps the first shortfall of each configuration and type, so that passes do not alternate between Nodes.
func learnShortfalls(stored []Shortfall, snapshot *provisioning.Snapshot) []Shortfall {
	isCurrent := newConfigurationFilter(snapshot)
	shortfalls := slices.DeleteFunc(slices.Clone(stored), func(shortfall Shortfall) bool { return !isCurrent(shortfall.Configuration) })
	for _, host := range snapshot.Hosts {
		claim := host.Claim
		if host.Node == nil || claim.IsLinked() || claim.IsConditionTrue(karpenter.Initialized) {
			continue
		}
		actual, estimate := convertResources(host.Node.Status.Allocatable), convertResources(claim.Status.Allocatable)
		shortfall := Shortfall{
			Configuration: getConfiguration(claim, nil, claim.Labels), InstanceType: claim.Labels[wellknown.InstanceType],
			Allocatable: actual.filter(func(name corev1.ResourceName) bool {
				return !isExtended(name) && actual[name] > 0 && actual[name] < estimate[name]
			}),
		}
		isKnown := findShortfall(shortfalls, shortfall.Configuration, shortfall.InstanceType) != nil
		if len(shortfall.Allocatable) > 0 && isCurrent(shortfall.Configuration) && !isKnown {
			shortfalls = append(shortfalls, shortfall)
		}
	}
	return shortfalls
}

func findShortfall(shortfalls []Shortfall, configuration Configuration, instanceType string) Resources {
	for _, shortfall := range shortfalls {
		if shortfall.Configuration == configuration && shortfall.InstanceType == instanceType {
			return shortfall.Allocatable
		}
	}
	return nil
}
