// Package scheduling validates a NodeClaim and parses it into requirements, Node labels and resource requests.
package scheduling

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// MaxGangSize is EC2's limit on an all-or-nothing fleet.
const MaxGangSize = 1000

// Constraints is the parsed form of a claim's spec and metadata.
type Constraints struct {
	// Requirements are on well-known labels only. Requirements on custom keys are resolved into Labels.
	Requirements Requirements
	// Labels are the Node's custom labels, which do not depend on the instance.
	Labels   map[string]string
	Requests core.ResourceList
	DiskGiB  int64
	Retain   bool
	Gang     string
	GangSize int
}

// ParseConstraints validates a claim. Its error is terminal, has the reason InvalidClaim, and names each invalid field.
func ParseConstraints(claim *karpenter.NodeClaim) (*Constraints, error) {
	constraints := &Constraints{Requests: maps.Clone(claim.Spec.Resources.Requests), Gang: claim.Labels[wellknown.Gang]}
	var retainErr error
	constraints.Retain, retainErr = claim.ShouldRetain()
	err := errors.Join(
		claim.Spec.NodeClassRef.CheckSpelling(),
		retainErr,
		constraints.parseRequirements(claim),
		constraints.parseRequests(),
		constraints.parseGang(claim),
		validateTaints(slices.Concat(claim.Spec.Taints, claim.Spec.StartupTaints)),
	)
	if err != nil {
		return nil, reconcile.NewTerminalError(wellknown.ReasonInvalidClaim, "%s", strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return constraints, nil
}

func (c *Constraints) parseRequirements(claim *karpenter.NodeClaim) error {
	requirements, err := ParseClaimRequirements(claim)
	if err != nil {
		return err
	}
	if err := validateCustomKeys(claim, requirements); err != nil {
		return err
	}
	if requirements, err = removeEC2NodeClassRequirements(requirements, claim.Spec.NodeClassRef.Name); err != nil {
		return err
	}
	customLabels := GetCustomLabels(claim)
	requirements = append(requirements, resolveEKSCapacityType(requirements, customLabels)...)
	if c.Labels, err = requirements.ResolveCustomLabels(customLabels); err != nil {
		return err
	}
	implied, err := listImpliedRequirements(c.Labels, requirements)
	c.Requirements = append(requirements.FilterByKey(wellknown.IsWellKnownLabel), implied...)
	return err
}

// GetCustomLabels returns the claim's labels that are copied to its Node regardless of the instance. It omits
// well-known labels, whose values come from the instance.
func GetCustomLabels(claim *karpenter.NodeClaim) map[string]string {
	labels := map[string]string{wellknown.NodeClass: claim.Spec.NodeClassRef.Name}
	for key, value := range claim.Labels {
		describesInstance := wellknown.IsWellKnownLabel(key) || key == wellknown.InstanceID || key == wellknown.NodeClass
		if !describesInstance && ShouldPropagateToNode(key) {
			labels[key] = value
		}
	}
	return labels
}

// ShouldPropagateToNode reports whether a claim's label or annotation is copied to its Node.
func ShouldPropagateToNode(key string) bool {
	switch key {
	case wellknown.Hostname, wellknown.EC2NodeClass, wellknown.Linked, wellknown.Registered, wellknown.Initialized:
		return false
	}
	return !wellknown.IsTrackingKey(key) && !wellknown.IsDiscoveredHardwareKey(key)
}

func (c *Constraints) parseGang(claim *karpenter.NodeClaim) error {
	annotation, hasSize := claim.Annotations[wellknown.GangSize]
	if c.Gang == "" {
		if hasSize {
			return fmt.Errorf("annotation %s requires the label %s", wellknown.GangSize, wellknown.Gang)
		}
		return nil
	}
	size, err := strconv.Atoi(strings.TrimSpace(annotation))
	if err != nil || size < 1 || size > MaxGangSize {
		return fmt.Errorf("annotation %s is %.20q; set it to an integer from 1 to %d", wellknown.GangSize, annotation, MaxGangSize)
	}
	c.GangSize = size
	return nil
}

// validateTaints rejects taints that would prevent kubelet registration, before an instance is launched and billed.
func validateTaints(taints []core.Taint) error {
	for i, taint := range taints {
		if problems := append(content.IsLabelKey(taint.Key), content.IsLabelValue(taint.Value)...); len(problems) > 0 {
			return fmt.Errorf("taint %.100q: %s", taint.Key, problems[0])
		}
		if slices.ContainsFunc(taints[:i], taint.Matches) {
			return fmt.Errorf("taint %s:%s is duplicated in spec.taints and spec.startupTaints; list it once", taint.Key, taint.Effect)
		}
	}
	return nil
}

// RequiresEFA reports whether the claim requests EFA interfaces.
func (c *Constraints) RequiresEFA() bool {
	return c.Requests[wellknown.EFA].Count() > 0 || c.Labels[wellknown.EFAPresent] == "true"
}

// HasExplicitOnDemand reports whether a requirement lists on-demand with the operator In.
func (c *Constraints) HasExplicitOnDemand() bool {
	return c.Requirements.HasExplicitValue(wellknown.CapacityType, string(cloudprovider.OnDemand))
}
