package scheduling_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

func TestDiscoveredHardwareKeysAreRejected(t *testing.T) {
	for _, key := range []string{
		"nvidia.com/gpu.product", "nvidia.com/gpu.memory", "nvidia.com/gpu.count", "nvidia.com/gpu.family", "nvidia.com/gpu.compute.major",
		"nvidia.com/cuda.driver.major", "nvidia.com/mig.capable", "eks.amazonaws.com/instance-gpu-name", "beta.amd.com/gpu.family",
		"amd.com/gpu.product-name", "k8s.amazonaws.com/accelerator", "feature.node.kubernetes.io/cpu-cpuid.AVX512F",
	} {
		for _, option := range (claimOptions{
			builders.WithLabel(key, "x"), builders.WithRequirement(key, "In", "x"), builders.WithRequirement(key, "NotIn", "x"),
			builders.WithRequirement(key, "Gt", "1"), builders.WithRequirement(key, "Exists"),
		}) {
			_, err := scheduling.ParseConstraints(builders.NewClaim(option))
			assert.ErrorContains(t, err, key+" describes hardware")
			assert.ErrorContains(t, err, "karpenter.k8s.aws/instance-gpu-name")
		}
	}
}

func TestPresenceLabelsConstrainTheManufacturer(t *testing.T) {
	const present = "nvidia.com/gpu.present"
	for name, test := range map[string]struct {
		claim    *karpenter.NodeClaim
		expected []string
	}{
		"label":             {builders.NewClaim(builders.WithLabel(present, "true")), []string{"nvidia"}},
		"requirement":       {builders.NewClaim(builders.WithRequirement(present, "Exists")), []string{"nvidia"}},
		"false":             {builders.NewClaim(builders.WithLabel(present, "false")), []string{"amd"}},
		"absent":            {builders.NewClaim(builders.WithRequirement(present, "DoesNotExist")), []string{"amd"}},
		"time slices":       {builders.NewClaim(builders.WithLabel("nvidia.com/gpu.replicas", "4")), []string{"nvidia"}},
		"operator settings": {builders.NewClaim(builders.WithLabel("nvidia.com/mig.config", "all-1g.10gb")), []string{"amd", "nvidia"}},
	} {
		t.Run(name, func(t *testing.T) {
			constraints, err := scheduling.ParseConstraints(test.claim)
			require.NoError(t, err)
			var actual []string
			for _, manufacturer := range []string{"amd", "nvidia"} {
				if constraints.Requirements.FindUnsatisfied(map[string]string{"karpenter.k8s.aws/instance-gpu-manufacturer": manufacturer}) == nil {
					actual = append(actual, manufacturer)
				}
			}
			assert.Equal(t, test.expected, actual)
		})
	}
}

func TestPresenceLabelCannotNameAModel(t *testing.T) {
	_, err := scheduling.ParseConstraints(builders.NewClaim(builders.WithLabel("nvidia.com/gpu", "h100")))
	assert.ErrorContains(t, err, `nvidia.com/gpu is "h100"`)
}

func TestAliasOfAWellKnownLabelIsMatchedAgainstTheType(t *testing.T) {
	constraints, err := scheduling.ParseConstraints(builders.NewClaim(builders.WithLabel("beta.kubernetes.io/instance-type", "p5.48xlarge")))
	require.NoError(t, err)
	assert.Nil(t, constraints.Requirements.FindUnsatisfied(map[string]string{"node.kubernetes.io/instance-type": "p5.48xlarge"}))
	assert.NotNil(t, constraints.Requirements.FindUnsatisfied(map[string]string{"node.kubernetes.io/instance-type": "g4dn.xlarge"}))
}
