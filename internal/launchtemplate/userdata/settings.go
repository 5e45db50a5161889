package userdata

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// customSettings are the settings in spec.userData that gpuclaim also writes, or that determine a Node's resources.
type customSettings struct {
	kubelet   v1alpha1.Kubelet
	taints    []core.Taint
	usesRAID0 bool
	// hasMaxPodsExpression is set if nodeadm computes maxPods from an expression.
	hasMaxPodsExpression bool
	// reservedCPUs is the kubelet's reservedSystemCPUs.
	reservedCPUs string
}

// GetEffectiveSpec returns spec with the kubelet settings and the instance store policy that its userData adds.
// It ignores invalid userData, which Render rejects.
func GetEffectiveSpec(spec *v1alpha1.GPUNodeClassSpec) *v1alpha1.GPUNodeClassSpec {
	if spec.UserData == "" {
		return spec
	}
	var custom customSettings
	switch spec.Family() {
	case v1alpha1.Bottlerocket:
		parsed, _ := parseBottlerocket(normalizeUserData(spec.UserData))
		custom = parsed.customSettings
	case v1alpha1.AL2023:
		parsed, _ := parseAL2023(normalizeUserData(spec.UserData))
		custom = parsed.customSettings
	}
	effective := *spec
	effective.Kubelet = applyReservedCPUs(mergeKubelet(custom.kubelet, spec.Kubelet), custom.reservedCPUs)
	if custom.usesRAID0 {
		effective.InstanceStorePolicy = "RAID0"
	}
	return &effective
}

// mergeInto returns node with the custom taints and the default maxPods. It validates the combined kubelet settings.
func (c customSettings) mergeInto(node Node) (Node, error) {
	spec := *node.Spec
	node.Spec = &spec
	effective := mergeKubelet(c.kubelet, spec.Kubelet)
	if effective.MaxPods == 0 && !c.hasMaxPodsExpression {
		spec.Kubelet.MaxPods = node.DefaultMaxPods
	}
	node.Taints = slices.Clone(node.Taints)
	for _, taint := range c.taints {
		if !slices.ContainsFunc(node.Taints, taint.Matches) {
			node.Taints = append(node.Taints, taint)
		}
	}
	return node, validateCombinedKubelet(effective)
}

// validateLabels rejects a label with which the kubelet exits.
func validateLabels(path string, labels map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if problem := describeInvalidKeyValue(key, labels[key]); problem != "" {
			return fmt.Errorf("%s has the invalid label %.100q: %s", path, key+"="+labels[key], problem)
		}
		if !canKubeletSetLabel(key, labels[key]) && !isDeprecatedOrHostnameLabel(key) {
			return fmt.Errorf("%s has the label %q, which a kubelet may not set; move it to the NodeClaim's labels", path, key)
		}
	}
	return nil
}

// isDeprecatedOrHostnameLabel reports whether a kubelet may set a label that gpuclaim never writes to user data.
func isDeprecatedOrHostnameLabel(key string) bool {
	return slices.Contains([]string{
		wellknown.Hostname, "beta.kubernetes.io/arch", "beta.kubernetes.io/os", "beta.kubernetes.io/instance-type",
		"failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region",
	}, key)
}

// validateTaints rejects a taint with which the API server rejects the Node.
func validateTaints(path string, taints []core.Taint) error {
	for _, taint := range taints {
		problem := describeInvalidKeyValue(taint.Key, taint.Value)
		if !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, taint.Effect) {
			problem = "the effect must be NoSchedule, PreferNoSchedule or NoExecute"
		}
		if problem != "" {
			return fmt.Errorf("%s has the invalid taint %.100q: %s", path, formatTaint(taint), problem)
		}
	}
	return nil
}

func describeInvalidKeyValue(key, value string) string {
	return strings.Join(append(content.IsLabelKey(key), content.IsLabelValue(value)...), "; ")
}

func formatTaint(taint core.Taint) string { return taint.Key + "=" + taint.Value + ":" + taint.Effect }

// newIdentityError reports a setting with which the Node cannot register as its instance.
func newIdentityError(path, value string) error {
	return fmt.Errorf("%s is %.80q, but the Node must register under its instance's private DNS name and provider ID, "+
		"with the node role's EC2_LINUX access entry; remove the setting", path, value)
}
