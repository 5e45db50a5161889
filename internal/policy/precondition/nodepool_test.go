package precondition_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/policy/precondition"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

type poolOption = func(*karpenter.NodePool)

func withReplicas(replicas *int64) poolOption {
	return func(pool *karpenter.NodePool) { pool.Spec.Replicas = replicas }
}

func TestValidateNodePool(t *testing.T) {
	withNameLength := func(length int) poolOption {
		return func(pool *karpenter.NodePool) { pool.Name = strings.Repeat("a", length) }
	}
	withAnnotation := func(key, value string) poolOption {
		return func(pool *karpenter.NodePool) { pool.SetAnnotation(key, value) }
	}
	for name, test := range map[string]struct {
		option         poolOption
		expectedReason string
	}{
		"no replicas": {withReplicas(nil), ""},
		"gang without replicas": {func(pool *karpenter.NodePool) {
			pool.Spec.Replicas = nil
			pool.Spec.Template.Metadata.Labels = map[string]string{wellknown.Gang: "train"}
		}, "NotServed"},
		"0 replicas":            {withReplicas(new(int64(0))), ""},
		"5000 replicas":         {withReplicas(new(int64(5000))), ""},
		"5001 replicas":         {withReplicas(new(int64(5001))), "NotServed"},
		"name of 63 characters": {withNameLength(63), ""},
		"name of 64 characters": {withNameLength(64), "NotServed"},
		"deletion protection":   {withAnnotation(wellknown.DeletionProtection, "true"), ""},
		"misplaced Retain":      {withAnnotation(wellknown.DeletionPolicy, "Retain"), "InvalidMetadata"},
		"invalid template": {func(pool *karpenter.NodePool) {
			pool.Spec.Template.Metadata.Labels = map[string]string{"nvidia.com/gpu.product": "H100"}
		}, "InvalidClaim"},
	} {
		assert.Equal(t, test.expectedReason, getReason(precondition.ValidateNodePool(builders.Apply(builders.NewPool(), test.option))), name)
	}
}

func newMember(name string, options ...builders.ClaimOption) *karpenter.NodeClaim {
	return builders.Apply(builders.NewPool().NewNodeClaim(name), options...)
}

func setStaleOwner(claim *karpenter.NodeClaim) { claim.OwnerReferences[0].UID = "previous-pool-uid" }

func removeOwner(claim *karpenter.NodeClaim) { claim.OwnerReferences = nil }

func TestCheckMember(t *testing.T) {
	const (
		notMember     = `NodeClaim is not a member of NodePool "workers" (spec.replicas=3) and will be deleted`
		inactiveOwner = `owner NodePool "workers" is deleted`
	)
	active := builders.NewPool()
	dynamic := builders.Apply(builders.NewPool(), withReplicas(nil))
	deleting := builders.Apply(builders.NewPool(), func(pool *karpenter.NodePool) { pool.DeletionTimestamp = builders.Now })
	unmanaged := builders.Apply(builders.NewPool(), func(pool *karpenter.NodePool) { pool.Spec.Template.Spec.NodeClassRef.Kind = "Other" })
	for name, test := range map[string]struct {
		pool            *karpenter.NodePool
		claim           *karpenter.NodeClaim
		expectedMessage string
	}{
		"standalone claim":                   {nil, builders.NewClaim(), ""},
		"listed member":                      {active, newMember("listed"), ""},
		"unlisted member":                    {active, newMember("unlisted"), notMember},
		"listed, stale owner":                {active, newMember("listed", setStaleOwner), notMember},
		"listed, not adopted yet":            {active, newMember("listed", removeOwner), notMember},
		"pool not found":                     {nil, newMember("listed"), inactiveOwner},
		"pool deleting":                      {deleting, newMember("listed"), inactiveOwner},
		"pool unmanaged":                     {unmanaged, newMember("listed"), inactiveOwner},
		"planned member":                     {dynamic, newMember("listed"), ""},
		"unplanned member":                   {dynamic, newMember("unlisted"), `NodePool "workers" has not planned this NodeClaim`},
		"pool deleted with --cascade=orphan": {nil, newMember("listed", removeOwner), ""},
	} {
		t.Run(name, func(t *testing.T) {
			membership := &precondition.PoolMembership{Pool: test.pool, Names: sets.New("listed")}
			err := membership.CheckMember(test.claim)
			if test.expectedMessage == "" {
				assert.NoError(t, err)
				return
			}
			assert.ErrorContains(t, err, "NotInPool: "+test.expectedMessage)
		})
	}
}

func TestIsDeletedForStaleOwner(t *testing.T) {
	pool := builders.NewPool()
	for name, test := range map[string]struct {
		pool     *karpenter.NodePool
		option   builders.ClaimOption
		expected bool
	}{
		"created with the pool": {pool, func(*karpenter.NodeClaim) {}, true},
		"created before the pool": {
			pool, func(claim *karpenter.NodeClaim) { claim.CreationTimestamp = pool.CreationTimestamp.Add(-time.Second) }, false,
		},
		"pool not found":        {nil, func(*karpenter.NodeClaim) {}, false},
		"not deleting":          {pool, func(claim *karpenter.NodeClaim) { claim.DeletionTimestamp = time.Time{} }, false},
		"current owner":         {pool, func(claim *karpenter.NodeClaim) { claim.JoinPool(pool) }, false},
		"no owner":              {pool, removeOwner, false},
		"disrupted by gpuclaim": {pool, builders.WithCondition(karpenter.DisruptionReason, core.True, "Expired"), false},
		"instance terminating":  {pool, builders.WithCondition(karpenter.InstanceTerminating, core.True, "InstanceTerminating"), false},
	} {
		claim := newMember("listed", setStaleOwner)
		claim.CreationTimestamp = pool.CreationTimestamp
		claim.DeletionTimestamp = builders.Now
		test.option(claim)
		membership := &precondition.PoolMembership{Pool: test.pool}
		assert.Equal(t, test.expected, membership.IsDeletedForStaleOwner(claim), name)
	}
}

func TestListedMemberWaitsWhileThePoolHasASurplus(t *testing.T) {
	pool := builders.NewPool()
	pool.Spec.Replicas = new(int64(1))
	claim := pool.NewNodeClaim("workers-0a1b2c")
	membership := &precondition.PoolMembership{Pool: pool, Names: sets.New(claim.Name)}
	assert.NoError(t, membership.CheckMember(claim))

	membership.Names.Insert("workers-3d4e5f")
	assert.ErrorContains(t, membership.CheckMember(claim), "more members than spec.replicas=1")

	claim.SetAnnotation(wellknown.DeletionProtection, "true")
	assert.NoError(t, membership.CheckMember(claim), "the pool never deletes a protected member")
}
