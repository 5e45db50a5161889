package nodepool

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
)

// Old and new functions run concurrently during an upgrade, and must derive the same name from one sequence number.
func TestStoredV1MemberNamesAreUnchanged(t *testing.T) {
	pool := &karpenter.NodePool{}
	pool.Name, pool.UID = "workers", "6f1c2a9e-0b7d-4c3e-9a51-2d8e4f6a7b10"
	assert.Equal(t, "workers-927c59", pool.FormatMemberName(1))
	assert.Equal(t, "workers-b4330f", pool.FormatMemberName(12))
}
