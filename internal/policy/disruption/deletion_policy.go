package disruption

import (
	"fmt"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/policy"
)

// ShouldRetain reports whether the instance is kept when its claim is deleted. A misplaced key on the class, the pool or
// the Node returns true and an error, unless the claim itself has Retain. nodePool may be nil.
func ShouldRetain(observed policy.ObservedState, nodePool *karpenter.NodePool) (bool, error) {
	// An instance that launched while its claim was being withdrawn holds no data, and nothing would stop billing it.
	if observed.Claim.GetDisruptionReason() == wellknown.ReasonWithdrawn && !observed.Claim.IsLinked() {
		return false, nil
	}
	if retain, err := observed.Claim.ShouldRetain(); retain {
		return true, err
	}
	switch class, node := observed.Class, observed.Node; {
	case class != nil && class.CheckKeys() != nil:
		return true, fmt.Errorf("GPUNodeClass %q: %w", class.Name, class.CheckKeys())
	case nodePool != nil && nodePool.CheckKeys() != nil:
		return true, fmt.Errorf("NodePool %q: %w", nodePool.Name, nodePool.CheckKeys())
	case node != nil && node.CheckKeys() != nil:
		return true, fmt.Errorf("Node %q: %w", node.Name, node.CheckKeys()) //nolint:staticcheck // Node is a kind.
	}
	return false, nil
}

func describeInvalidMetadata(claim *karpenter.NodeClaim) string {
	if _, err := claim.ShouldRetain(); err != nil {
		return err.Error() + "; the instance is not terminated until this is corrected"
	}
	return ""
}
