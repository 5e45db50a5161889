package nodemodel

import (
	"maps"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/policy"
	"github.com/gpuclaim/gpuclaim/internal/policy/readiness"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/dra"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

// agentStartupTimeout is how long after initialization a Node's agents may still add labels, resources and partitions.
const agentStartupTimeout = 3 * time.Minute

type observationKey struct {
	Configuration
	instanceType string
	hasEFA       bool
}

func (o *NodeObservation) getKey() observationKey {
	return observationKey{o.Configuration, o.InstanceType, o.HasEFA}
}

func learnNodes(stored []*NodeObservation, snapshot *provisioning.Snapshot) []*NodeObservation {
	isCurrent := newConfigurationFilter(snapshot)
	observations := map[observationKey]*NodeObservation{}
	for _, observation := range stored {
		if observation != nil && isCurrent(observation.Configuration) {
			observations[observation.getKey()] = observation
		}
	}
	resolver := dra.NewResolver(provisioning.DRA{Slices: snapshot.DRA.Slices})
	// Oldest first, so that a Node whose agents are starting inherits the same values on every pass.
	hosts := slices.DeleteFunc(slices.Clone(snapshot.Hosts), func(host *provisioning.Host) bool { return !isRepresentative(host) })
	slices.SortFunc(hosts, func(a, b *provisioning.Host) int { return a.Claim.LaunchedAt().Compare(b.Claim.LaunchedAt()) })
	for _, host := range hosts {
		claim := host.Claim
		instanceType := snapshot.Catalog.FindInstanceType(claim.Labels[wellknown.InstanceType])
		if instanceType == nil {
			continue
		}
		observation := &NodeObservation{
			Configuration: getConfiguration(claim, nil, claim.Labels), LaunchedAt: claim.LaunchedAt(), ClaimName: claim.Name,
			InstanceType: instanceType.Name, Accelerator: instanceType.Accelerator, HasEFA: claim.Status.Capacity[wellknown.EFA].Count() > 0,
		}
		previous := observations[observation.getKey()]
		if !isCurrent(observation.Configuration) || (previous != nil && compareAge(observation, previous) > 0) {
			continue
		}
		observation.readNode(host, resolver.ListNodeDevices(host.Node.Name))
		observation.IsPartitioned = isPartitioned(host.Node, instanceType, snapshot.Classes[claim.Spec.NodeClassRef.Name])
		areAgentsStarting := snapshot.Now.Sub(claim.Status.Conditions.Get(karpenter.Initialized).LastTransitionTime) < agentStartupTimeout
		if observation.lacksAccelerators(previous) || (areAgentsStarting && isAwaitingPartitions(host.Node, instanceType)) {
			continue
		}
		if areAgentsStarting && previous != nil {
			observation.inherit(previous)
		}
		observations[observation.getKey()] = observation
	}
	return slices.Collect(maps.Values(observations))
}

// isRepresentative reports whether the host is healthy, and is what its pool launches.
func isRepresentative(host *provisioning.Host) bool {
	claim := host.Claim
	return host.IsCandidate && host.Node.IsReady() && claim.IsConditionTrue(karpenter.Initialized) && claim.InstanceID() != "" &&
		!claim.IsLinked() && !claim.IsUnhealthy() && claim.Spec.Resources.Requests[scheduling.StorageResource] == "" &&
		formatDeviceLabels(host.Node.Labels) == formatDeviceLabels(claim.Labels) &&
		readiness.DescribeLostAccelerators(policy.ObservedState{Claim: claim, Node: host.Node}) == ""
}

func (o *NodeObservation) readNode(host *provisioning.Host, devices []dra.Device) {
	// The number of EFA interfaces is known, even if their device plugin has failed.
	o.Allocatable = convertResources(host.Node.Status.Allocatable)
	delete(o.Allocatable, wellknown.EFA)
	o.Devices = dra.GeneralizeDevices(devices)
	o.Labels = map[string]string{}
	for key, value := range host.Node.Labels {
		if _, isFromClaim := host.Claim.Labels[key]; !isFromClaim && isLearnableLabel(key, value) {
			o.Labels[key] = value
		}
	}
}

// lacksAccelerators detects the lost accelerators that the claim's conditions do not report.
func (o *NodeObservation) lacksAccelerators(previous *NodeObservation) bool {
	if count := dra.CountAccelerators(o.Devices, o.Accelerator.Resource); count > 0 {
		return count < o.Accelerator.Count
	}
	advertised := o.Allocatable.filter(isAccelerator)
	for name, amount := range advertised {
		// 3 GPUs with 4 time slices look like 4 GPUs with 3.
		if previous != nil && previous.ClaimName == o.ClaimName && amount < previous.Allocatable[name] {
			return true
		}
	}
	return len(advertised) == 0
}

// inherit keeps what an earlier Node had, and this one's agents have not published yet.
func (o *NodeObservation) inherit(previous *NodeObservation) {
	addMissingLabels(o.Labels, previous.Labels)
	for name, amount := range previous.Allocatable {
		if isExtended(name) && !isAccelerator(name) && o.Allocatable[name] == 0 {
			o.Allocatable[name] = amount
		}
	}
	o.Devices = addMissingDrivers(o.Devices, previous.Devices)
}

// addMissingDrivers returns devices, and those of expected whose driver has published none.
func addMissingDrivers(devices, expected []dra.Device) []dra.Device {
	return slices.Concat(devices, slices.DeleteFunc(slices.Clone(expected), func(candidate dra.Device) bool {
		return slices.ContainsFunc(devices, func(device dra.Device) bool { return device.Driver == candidate.Driver })
	}))
}
