package scheduling

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// Requirements is a conjunction: all of its elements must be satisfied.
type Requirements []Requirement

// Requirement is a validated requirement with a normalized key and values.
type Requirement struct {
	karpenter.Requirement
	// bound is the operand of Gt, Gte, Lt and Lte.
	bound int
}

// ParseRequirements normalizes input, and applies the validation that the CRD lacks.
func ParseRequirements(input []karpenter.Requirement) (Requirements, error) {
	requirements := make(Requirements, len(input))
	for i, requirement := range input {
		requirements[i].Requirement = normalizeRequirement(requirement)
		if err := requirements[i].validate(); err != nil {
			return nil, fmt.Errorf("requirement %s: %w", &requirements[i], err)
		}
	}
	return requirements, nil
}

// ListAliasKeys returns the keys that NormalizeKey replaces.
func ListAliasKeys() []string {
	return []string{
		"beta.kubernetes.io/arch", "beta.kubernetes.io/os", "beta.kubernetes.io/instance-type",
		"failure-domain.beta.kubernetes.io/zone", "topology.ebs.csi.aws.com/zone", "failure-domain.beta.kubernetes.io/region",
	}
}

// NormalizeKey returns the well-known key for which key is an alias, or key if it is not an alias.
func NormalizeKey(key string) string {
	switch key {
	case "beta.kubernetes.io/arch":
		return wellknown.Arch
	case "beta.kubernetes.io/os":
		return wellknown.OS
	case "beta.kubernetes.io/instance-type":
		return wellknown.InstanceType
	case "failure-domain.beta.kubernetes.io/zone", "topology.ebs.csi.aws.com/zone":
		return wellknown.Zone
	case "failure-domain.beta.kubernetes.io/region":
		return wellknown.Region
	}
	return key
}

func normalizeRequirement(input karpenter.Requirement) karpenter.Requirement {
	input.Key = NormalizeKey(input.Key)
	input.Values = slices.Clone(input.Values)
	for i, value := range input.Values {
		input.Values[i] = strings.TrimSpace(value)
		if wellknown.IsWellKnownLabel(input.Key) { // Well-known values are lower case, so "H100" means h100.
			input.Values[i] = strings.ToLower(input.Values[i])
		}
	}
	return input
}

func (r *Requirement) validate() error {
	switch r.Operator {
	case "In", "NotIn":
		if len(r.Values) == 0 {
			return fmt.Errorf("operator %s requires at least one value", r.Operator)
		}
	case "Exists", "DoesNotExist":
		if len(r.Values) > 0 {
			return fmt.Errorf("operator %s accepts no values", r.Operator)
		}
	case "Gt", "Gte", "Lt", "Lte":
		var err error
		if r.bound, err = strconv.Atoi(strings.Join(r.Values, ",")); err != nil {
			return fmt.Errorf("operator %s requires exactly one integer", r.Operator)
		}
	default:
		return fmt.Errorf("unknown operator %q", r.Operator)
	}
	if r.Key == wellknown.CapacityType {
		capacityTypes := []string{"on-demand", "spot", "reserved"}
		for _, value := range r.Values {
			if !slices.Contains(capacityTypes, value) {
				return fmt.Errorf("capacity type %q is not on-demand, spot or reserved%s",
					value, wellknown.FormatSuggestion(value, capacityTypes))
			}
		}
	}
	return validateAWSKey(r.Key)
}

// validateAWSKey rejects a misspelled well-known key, for which NotIn and DoesNotExist would match every instance type.
func validateAWSKey(key string) error {
	if !strings.HasPrefix(key, wellknown.AWSPrefix) || slices.Contains(wellknown.ListWellKnownLabels(), key) {
		return nil
	}
	if suggestion := wellknown.FormatSuggestion(key, wellknown.ListWellKnownLabels()); suggestion != "" {
		return fmt.Errorf("the key is not a well-known label%s", suggestion)
	}
	return nil
}

func (r *Requirement) String() string {
	if len(r.Values) == 0 {
		return r.Key + " " + r.Operator
	}
	return fmt.Sprintf("%s %s %q", r.Key, r.Operator, r.Values)
}

// MatchesLabels reports whether a Node with these labels satisfies the requirement.
func (r *Requirement) MatchesLabels(labels map[string]string) bool {
	value, present := labels[r.Key]
	switch r.Operator {
	case "In":
		return present && slices.Contains(r.Values, value)
	case "NotIn":
		return !present || !slices.Contains(r.Values, value)
	case "Exists":
		return present
	case "DoesNotExist":
		return !present
	}
	number, err := strconv.Atoi(value)
	if err != nil {
		return false
	}
	switch r.Operator {
	case "Gt":
		return number > r.bound
	case "Gte":
		return number >= r.bound
	case "Lt":
		return number < r.bound
	}
	return number <= r.bound
}

// FindUnsatisfied returns the first requirement that the labels do not satisfy, or nil.
func (s Requirements) FindUnsatisfied(labels map[string]string) *Requirement {
	for i := range s {
		if !s[i].MatchesLabels(labels) {
			return &s[i]
		}
	}
	return nil
}

// FilterByKey returns the requirements on the keys that keep accepts.
func (s Requirements) FilterByKey(keep func(key string) bool) Requirements {
	return slices.DeleteFunc(slices.Clone(s), func(r Requirement) bool { return !keep(r.Key) })
}

// HasKey reports whether any requirement is on the key.
func (s Requirements) HasKey(key string) bool {
	return slices.ContainsFunc(s, func(r Requirement) bool { return r.Key == key })
}

// HasExplicitValue reports whether a requirement on key lists value with the operator In.
func (s Requirements) HasExplicitValue(key, value string) bool {
	return slices.ContainsFunc(s, func(r Requirement) bool {
		return r.Key == key && r.Operator == "In" && slices.Contains(r.Values, value)
	})
}
