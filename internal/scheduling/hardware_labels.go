package scheduling

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// maxGPUReplicas only excludes absurd values. NVIDIA's device plugin has no limit.
const maxGPUReplicas = 10000

// validateCustomKeys rejects the keys that must not be satisfied by labelling the Node.
func validateCustomKeys(claim *karpenter.NodeClaim, requirements Requirements) error {
	const messageFormat = "describes hardware that is discovered after boot, so it cannot select an instance type; " +
		"use a requirement on %[2]sgpu-name (such as h100), %[2]sgpu-memory or %[2]sgpu-count"
	for _, requirement := range requirements {
		if wellknown.IsDiscoveredHardwareKey(requirement.Key) {
			return fmt.Errorf("requirement %[1]s "+messageFormat, requirement.Key, wellknown.InstancePrefix)
		}
		if wellknown.IsTrackingKey(requirement.Key) {
			return fmt.Errorf("requirement %s would label the Node with a key by which deployment tools prune objects; use another key",
				requirement.Key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(claim.Labels)) {
		if wellknown.IsDiscoveredHardwareKey(key) {
			return fmt.Errorf("label %[1]s "+messageFormat, key, wellknown.InstancePrefix)
		}
	}
	return nil
}

// listImpliedRequirements converts labels such as nvidia.com/gpu.present and beta.kubernetes.io/instance-type into
// requirements on well-known labels. A requirement that excludes a presence label excludes its manufacturer.
func listImpliedRequirements(labels map[string]string, requirements Requirements) (Requirements, error) {
	var implied []karpenter.Requirement
	addPresenceRequirement := func(key, operator string) {
		if wellKnownKey, value, ok := wellknown.GetPresenceRequirement(key); ok {
			implied = append(implied, karpenter.Requirement{Key: wellKnownKey, Operator: operator, Values: []string{value}})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		_, _, isPresence := wellknown.GetPresenceRequirement(key)
		switch value := strings.ToLower(labels[key]); {
		case NormalizeKey(key) != key:
			implied = append(implied, karpenter.Requirement{Key: key, Operator: "In", Values: []string{value}})
		case key == wellknown.NvidiaGPUReplicas:
			if replicas, err := strconv.Atoi(value); err != nil || replicas < 1 || replicas > maxGPUReplicas {
				return nil, fmt.Errorf("label %s is %q; set it to the number of time slices per GPU, from 1 to %d",
					key, labels[key], maxGPUReplicas)
			}
			addPresenceRequirement(wellknown.NvidiaGPUPresent, "In")
		case !isPresence:
		case value == "false":
			addPresenceRequirement(key, "NotIn")
		case slices.Contains([]string{"true", "present", "exists", ""}, value):
			addPresenceRequirement(key, "In")
		default:
			return nil, fmt.Errorf("label %s is %q, but only indicates accelerator presence; set it to true or false", key, labels[key])
		}
	}
	for _, requirement := range requirements {
		_, isLabelled := labels[requirement.Key]
		if !isLabelled && !requirement.MatchesLabels(map[string]string{requirement.Key: "true"}) {
			addPresenceRequirement(requirement.Key, "NotIn")
		}
	}
	return ParseRequirements(implied)
}
