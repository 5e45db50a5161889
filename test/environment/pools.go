package environment

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/stretchr/testify/require"
)

// DefaultPool is the name of a NodePool whose PoolManifest has no Name.
const DefaultPool = "workers"

// PoolManifest describes a static NodePool.
type PoolManifest struct {
	Name     string
	Replicas int
	// NodeLimit is spec.limits.nodes. Zero sets no limit.
	NodeLimit int
	// Template configures spec.template as it would configure NewClaim.
	Template []ClaimOption
}

// ApplyPoolManifest applies a NodePool and does not wait.
func (s *Scenario) ApplyPoolManifest(pool PoolManifest) {
	s.t.Helper()
	var limits string
	if pool.NodeLimit > 0 {
		limits = fmt.Sprintf(`limits: {nodes: "%d"},`, pool.NodeLimit)
	}
	s.ApplyManifest(`{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: %s}, spec: {replicas: %d, %s template: %s}}`,
		cmp.Or(pool.Name, DefaultPool), pool.Replicas, limits, s.encodeJSON(newPoolTemplate(pool.Template)))
}

func newPoolTemplate(options []ClaimOption) map[string]any {
	claim := NewClaim("", options...)
	return map[string]any{"metadata": claim.ObjectMeta, "spec": claim.Spec}
}

func (s *Scenario) encodeJSON(value any) []byte {
	s.t.Helper()
	encoded, err := json.Marshal(value)
	require.NoError(s.t, err)
	return encoded
}

// ApplyPool applies DefaultPool with no node limit.
func (s *Scenario) ApplyPool(replicas int, template ...ClaimOption) {
	s.t.Helper()
	s.ApplyPoolManifest(PoolManifest{Replicas: replicas, Template: template})
}

// CreatePoolMember applies DefaultPool with one replica, and returns its claim once it is Ready.
func (s *Scenario) CreatePoolMember(template ...ClaimOption) Object {
	s.t.Helper()
	s.ApplyPool(1, template...)
	return s.WaitForReadyClaims(1)[0]
}

// WaitForPoolSize waits until the cluster has exactly size claims, all Ready, and returns them.
func (s *Scenario) WaitForPoolSize(size int) []Object {
	s.t.Helper()
	s.WaitUntil(fmt.Sprint("the pool has exactly ", size, " claims, all Ready"), func() bool {
		return len(s.ListClaims()) == size && len(s.ListReadyClaims()) == size
	})
	return s.ListClaims()
}

// WaitForReplacement waits until old is deleted. It compares UIDs, because a replacement may reuse the name.
func (s *Scenario) WaitForReplacement(old Object) {
	s.t.Helper()
	s.WaitForClaim(old.Name, "is deleted or replaced", func(claim Object) bool { return claim.UID != old.UID })
}
