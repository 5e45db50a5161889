package nodemodel_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
)

func TestHintsAreOnlyForWhatAppearsAfterBoot(t *testing.T) {
	assert.Contains(t, nodemodel.FormatResourceHint("nvidia.com/mig-1g.5gb", nil), migConfig)
	assert.Contains(t, nodemodel.FormatResourceHint(sharedGPU, nil), "nvidia.com/gpu.replicas")
	assert.Contains(t, nodemodel.FormatResourceHint("example.com/fuse", nil), "once a Node of the NodePool has advertised it")
	assert.Empty(t, nodemodel.FormatResourceHint(sharedGPU, resources{sharedGPU: 4}))
	assert.Empty(t, nodemodel.FormatResourceHint(gpu, nil))
	assert.Empty(t, nodemodel.FormatResourceHint("cpu", nil))

	terms := []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "team"}, {Key: product}}}}
	assert.Contains(t, nodemodel.FormatSelectorHint(terms, nil), "label nvidia.com/gpu.product appears after boot")
	assert.Empty(t, nodemodel.FormatSelectorHint(terms, labels{product: "Tesla-T4"}))
}
