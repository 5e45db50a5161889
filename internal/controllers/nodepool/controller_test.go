package nodepool

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/events"
	"github.com/gpuclaim/gpuclaim/internal/ownership"
	"github.com/gpuclaim/gpuclaim/internal/store"
	"github.com/gpuclaim/gpuclaim/internal/termination"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/fake/fixtureclient"
)

var (
	now     = builders.Now
	cluster = builders.NewCluster().ClusterIdentity
)

type fakeEC2 struct {
	instances []*cloudprovider.Instance
	listErr   error
}

func (f *fakeEC2) ListInstancesByTag(context.Context, string, ...string) ([]*cloudprovider.Instance, error) {
	return slices.Clone(f.instances), f.listErr
}

func (f *fakeEC2) ListInstanceTypes(context.Context) (*cloudprovider.Catalog, error) {
	return builders.NewCatalog(), nil
}

func newPool(replicas int64) *karpenter.NodePool {
	pool := builders.NewPool()
	pool.Spec.Replicas = &replicas
	return pool
}

type testEnvironment struct {
	*fixtureclient.Cluster
	t          *testing.T
	ec2        fakeEC2
	controller *Controller
}

func newTestEnvironment(t *testing.T, pool *karpenter.NodePool) *testEnvironment {
	e := &testEnvironment{Cluster: fixtureclient.NewCluster(t), t: t}
	fakeClock := clocktesting.NewFakePassiveClock(now)
	e.controller = &Controller{
		Cluster: builders.NewCluster(), Kube: e.Client, EC2: &e.ec2, Clock: fakeClock,
		InstanceTypes: &store.InstanceTypes{Kube: e.Client, EC2: &e.ec2, Clock: fakeClock},
		Ownership:     &ownership.Manager{Cluster: cluster, Kube: e.Client, Clock: fakeClock},
		Terminator:    &termination.Terminator{Kube: e.Client, Events: &events.Recorder{Log: slog.New(slog.DiscardHandler)}},
	}
	fixtureclient.Create(t, e.Client.NodePools, pool)
	return e
}

func (e *testEnvironment) reconcilePool() []string {
	e.t.Helper()
	result, err := e.controller.Reconcile(e.t.Context(), "workers")
	require.NoError(e.t, err)
	return result.ChangedNames
}

func (e *testEnvironment) getPool() *karpenter.NodePool {
	return fixtureclient.Get(e.t, e.Client.NodePools, "workers")
}

func (e *testEnvironment) getClaim(name string) *karpenter.NodeClaim {
	return fixtureclient.Get(e.t, e.Client.NodeClaims, name)
}

func (e *testEnvironment) setReplicas(replicas int64) {
	require.NoError(e.t,
		e.Client.NodePools.Update(e.t.Context(), e.getPool(), func(pool *karpenter.NodePool) { pool.Spec.Replicas = &replicas }))
}

func (e *testEnvironment) updateClaim(name string, mutate func(*karpenter.NodeClaim)) {
	require.NoError(e.t, e.Client.NodeClaims.Update(e.t.Context(), e.getClaim(name), mutate))
}

func (e *testEnvironment) listActiveNames() []string {
	claims, err := e.Client.NodeClaims.List(e.t.Context(), kubeclient.ListOptions{})
	require.NoError(e.t, err)
	return listNames(slices.DeleteFunc(claims, (*karpenter.NodeClaim).IsDeleting))
}

func protectClaim(claim *karpenter.NodeClaim) {
	claim.SetAnnotation(wellknown.DeletionProtection, "true")
}

func TestReconcileCreatesReplicasOnce(t *testing.T) {
	e := newTestEnvironment(t, newPool(3))
	names := e.reconcilePool()
	require.Len(t, names, 3)
	assert.ElementsMatch(t, names, e.listActiveNames())
	assert.True(t, e.getClaim(names[0]).HasPoolMetadata(e.getPool()))

	e.TakeWrites()
	assert.Empty(t, e.reconcilePool())
	assert.Empty(t, e.TakeWrites())
}

func TestNoClaimIsCreatedBeforeItsNameIsStored(t *testing.T) {
	for name, injectFailure := range map[string]func(*testEnvironment){
		"ConfigMap write fails": func(e *testEnvironment) { e.FailRequests(http.MethodPost, "configmaps") },
		"instance lookup fails": func(e *testEnvironment) { e.ec2.listErr = assert.AnError },
	} {
		e := newTestEnvironment(t, newPool(2))
		injectFailure(e)
		_, err := e.controller.Reconcile(t.Context(), "workers")
		assert.Error(t, err, name)
		assert.Empty(t, e.listActiveNames(), name)
	}
}

func TestRetryCreatesTheStoredNames(t *testing.T) {
	e := newTestEnvironment(t, newPool(2))
	e.FailRequests(http.MethodPost, "nodeclaims")
	_, err := e.controller.Reconcile(t.Context(), "workers")
	require.Error(t, err)
	members, err := store.ReadPoolMembers(t.Context(), e.Client, "workers")
	require.NoError(t, err)
	require.Len(t, members.Value.Names, 2)

	e.Intercept = nil
	e.reconcilePool()
	assert.ElementsMatch(t, members.Value.Names, e.listActiveNames())
}

func TestDeletingMemberIsReplacedWithinNodeLimit(t *testing.T) {
	for limit, expectedCount := range map[core.Quantity]int{"1": 0, "2": 1} {
		pool := newPool(1)
		pool.Spec.Limits = core.ResourceList{"nodes": limit}
		e := newTestEnvironment(t, pool)
		require.NoError(t, e.Client.NodeClaims.Delete(t.Context(), e.getClaim(e.reconcilePool()[0])))
		e.reconcilePool()
		assert.Len(t, e.listActiveNames(), expectedCount, "limits.nodes=%s", limit)
	}
}

func TestScaleDownDeletesNewestUnprotectedClaim(t *testing.T) {
	e := newTestEnvironment(t, newPool(3))
	names := e.reconcilePool()
	e.updateClaim(names[2], protectClaim)

	e.setReplicas(2)
	assert.Equal(t, []string{names[1]}, e.reconcilePool())
	e.setReplicas(0)
	e.reconcilePool()
	assert.Equal(t, []string{names[2]}, e.listActiveNames())
}

func TestScaleDownKeepsClaimWithWorkload(t *testing.T) {
	e := newTestEnvironment(t, newPool(2))
	names := e.reconcilePool()
	for index, name := range names {
		require.NoError(t, e.Client.NodeClaims.UpdateStatus(t.Context(), e.getClaim(name), func(claim *karpenter.NodeClaim) {
			claim.Status.NodeName = fmt.Sprint("node-", index)
		}))
	}
	pod := builders.NewPod("trainer")
	pod.Spec.NodeName = "node-1"
	fixtureclient.Create(t, e.Client.Pods.WithNamespace("default"), pod)

	e.setReplicas(1)
	e.reconcilePool()
	assert.Equal(t, []string{names[1]}, e.listActiveNames())
}

func TestDeletedPoolKeepsOrphanedAndProtectedClaims(t *testing.T) {
	e := newTestEnvironment(t, newPool(3))
	names := e.reconcilePool()
	e.updateClaim(names[1], protectClaim)
	e.updateClaim(names[2], func(claim *karpenter.NodeClaim) { claim.OwnerReferences = nil })
	require.NoError(t, e.Client.NodePools.Delete(t.Context(), e.getPool()))

	assert.Equal(t, names[:1], e.reconcilePool())
	assert.ElementsMatch(t, names[1:], e.listActiveNames())
	assert.Empty(t, e.Server.List("configmaps"))
}

func TestMemberWithoutMetadataIsAdoptedAgain(t *testing.T) {
	e := newTestEnvironment(t, newPool(1))
	names := e.reconcilePool()
	e.updateClaim(names[0], func(claim *karpenter.NodeClaim) {
		claim.Labels = nil
		claim.Annotations = nil
		claim.OwnerReferences = nil
	})
	assert.Equal(t, names, e.reconcilePool())
	assert.Equal(t, names, e.listActiveNames())
	assert.True(t, e.getClaim(names[0]).HasPoolMetadata(e.getPool()))
}

func TestCopyOfMemberIsNeitherCountedNorDeleted(t *testing.T) {
	e := newTestEnvironment(t, newPool(1))
	names := e.reconcilePool()
	copied := e.getClaim(names[0])
	copied.Name = "copy"
	copied.ResourceVersion = ""
	fixtureclient.Create(t, e.Client.NodeClaims, copied)

	assert.Empty(t, e.reconcilePool())
	assert.ElementsMatch(t, []string{names[0], "copy"}, e.listActiveNames())
}

func TestUnclaimedInstanceIsRestoredUnderItsClaimName(t *testing.T) {
	const instanceID = builders.InstanceID
	e := newTestEnvironment(t, newPool(2))
	tags := cluster.Tags()
	tags[cloudprovider.TagClaim] = "workers-0a1b2c"
	e.ec2.instances = []*cloudprovider.Instance{{ID: instanceID, Type: "g5.xlarge", State: cloudprovider.Running, Tags: tags}}

	names := e.reconcilePool()
	require.Len(t, names, 2)
	assert.Equal(t, "workers-0a1b2c", names[0])
	assert.Equal(t, instanceID, e.getClaim(names[0]).Labels[wellknown.InstanceID])
	assert.NotContains(t, e.getClaim(names[1]).Labels, wellknown.InstanceID)
}

func TestUnclaimedInstanceIsNotAssignedToAPendingName(t *testing.T) {
	e := newTestEnvironment(t, newPool(1))
	e.FailRequests(http.MethodPost, "nodeclaims")
	pending, err := e.controller.Reconcile(t.Context(), "workers")
	require.Error(t, err)
	e.Intercept = nil
	e.ec2.instances = []*cloudprovider.Instance{{ID: builders.InstanceID, Type: "g5.xlarge", State: cloudprovider.Running, Tags: cluster.Tags()}}
	e.setReplicas(2)

	names := e.reconcilePool()
	require.Len(t, names, 2)
	assert.Equal(t, builders.InstanceID, e.getClaim(names[0]).Labels[wellknown.InstanceID])
	assert.Equal(t, pending.ChangedNames, names[1:], "a delayed create of the pending name has no restore target")
}

func TestMemberIsEnqueuedWhenItsDeletionFails(t *testing.T) {
	e := newTestEnvironment(t, newPool(1))
	names := e.reconcilePool()
	e.setReplicas(0)
	e.FailRequests(http.MethodDelete, "nodeclaims")

	result, err := e.controller.Reconcile(t.Context(), "workers")
	require.Error(t, err)
	assert.Equal(t, names, result.ChangedNames, "the deletion may have been applied")
}
