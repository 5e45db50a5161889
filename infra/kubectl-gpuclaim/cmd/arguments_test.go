package cmd

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestParseClaimName(t *testing.T) {
	for text, expected := range map[string]string{
		"trainer":                       "trainer",
		" Trainer\r\n":                  "trainer",
		"nodeclaim/gpu-1":               "gpu-1",
		"NodeClaim.karpenter.sh/gpu.v2": "gpu.v2",
	} {
		actual, err := parseClaimName(text)
		assert.NoError(t, err, text)
		assert.Equal(t, expected, actual)
	}
	for _, text := range []string{"", "node/a", "nodeclaim/", "nodeclaim/a/b", "../nodes/a", "a b", strings.Repeat("a", 254)} {
		_, err := parseClaimName(text)
		assert.ErrorContains(t, err, "not a valid NodeClaim name", text)
	}
}

func TestParseInstanceID(t *testing.T) {
	const id = "i-0123456789abcdef0"
	for _, text := range []string{id, " I-0123456789ABCDEF0\n", "aws:///us-east-1a/" + id} {
		actual, err := parseInstanceID(text)
		assert.NoError(t, err, text)
		assert.Equal(t, id, actual)
	}
	for _, text := range []string{"", "i-*", "ami-0123456789abcdef0", id + "," + id, "aws:///us-east-1a/"} {
		_, err := parseInstanceID(text)
		assert.ErrorContains(t, err, "not a valid instance ID", text)
	}
}

func TestParseExplainTargetAcceptsKubectlSpellings(t *testing.T) {
	for text, expectedIsPod := range map[string]bool{
		"pod/a": true, "pods/a": true, "po/a": true, "Pod/a": true, "pods.v1./a": true, "pod a": true,
		"a": false, "nodeclaim/a": false, "nodeclaims a": false,
	} {
		name, isPod, err := parseExplainTarget(strings.Fields(text))
		assert.NoError(t, err, text)
		assert.Equal(t, "a", name, text)
		assert.Equal(t, expectedIsPod, isPod, text)
	}
}
