package doctor

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

func TestPoolsOverlapUnlessInstanceTypesOrTaintsSeparateThem(t *testing.T) {
	catalog := &cloudprovider.Catalog{Types: []*cloudprovider.InstanceType{
		{Name: "g5.xlarge", Accelerator: cloudprovider.Accelerator{Resource: wellknown.NvidiaGPU}},
		{Name: "p5.48xlarge", Accelerator: cloudprovider.Accelerator{Resource: wellknown.NvidiaGPU}},
		{Name: "inf2.xlarge", Accelerator: cloudprovider.Accelerator{Resource: wellknown.Neuron}},
	}}
	parsePool := func(spec string) *karpenter.NodePool {
		pool := &karpenter.NodePool{}
		require.NoError(t, yaml.Unmarshal([]byte("{"+spec+"}"), &pool.Spec.Template.Spec))
		return pool
	}
	formatCategories := func(prefix, categories string) string {
		return "requirements: [{key: " + prefix + "/instance-category, operator: In, values: [" + categories + "]}]"
	}
	formatTaint := func(key string) string { return "taints: [{key: " + key + ", effect: NoSchedule}]" }
	const prefix = "karpenter.k8s.aws"
	for name, testCase := range map[string]struct{ managed, foreign, expected string }{
		"other types with the same resource": {formatCategories(prefix, "g"), formatCategories(prefix, "p"), wellknown.NvidiaGPU},
		"other resource":                     {formatCategories(prefix, "g"), formatCategories(prefix, "inf"), ""},
		"CPU types":                          {"", formatCategories(prefix, "c, m, r"), ""},
		"CPU types of Auto Mode":             {"", formatCategories("eks.amazonaws.com", "c, m, r"), ""},
		"requirement on the zone":            {"", "requirements: [{key: topology.kubernetes.io/zone, operator: Exists}]", wellknown.Neuron},
		"taint on one pool":                  {formatTaint("team"), "", wellknown.Neuron},
		"taint on each pool":                 {formatTaint("team"), formatTaint("other"), ""},
		"taint that EKS tolerates":           {formatTaint("team"), formatTaint(wellknown.Neuron), wellknown.Neuron},
	} {
		t.Run(name, func(t *testing.T) {
			actual, ok := findSharedResource(parsePool(testCase.managed), parsePool(testCase.foreign), catalog)
			assert.Equal(t, testCase.expected, actual)
			assert.Equal(t, testCase.expected != "", ok)
		})
	}
}
