package provision

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

func TestOnlyUntriedMembersOfAPlannedGangArePostponed(t *testing.T) {
	newUntriedPod := func(name string) *corev1.Pod {
		pod := snapshots.NewPod(name)
		pod.Status.Conditions = nil
		return pod
	}
	members := listUntriedMembers(&provisioning.Snapshot{Gangs: []*provisioning.Gang{
		{Pods: []*corev1.Pod{snapshots.NewPod("unschedulable"), newUntriedPod("untried")}},
		{Pods: []*corev1.Pod{newUntriedPod("not-planned")}},
		{Pods: []*corev1.Pod{snapshots.NewPod("other"), newUntriedPod("invalid")}, Err: assert.AnError},
	}})
	untried := reconcile.Request{Namespace: snapshots.NewPod("untried").Namespace, Name: "untried"}
	for request, expected := range map[reconcile.Request]bool{
		{Name: "untried"}:                   true,
		{Name: "untried", Deleted: true}:    false,
		{Name: "untried", NodeName: "node"}: false,
		{Name: "unschedulable"}:             false,
		{Name: "not-planned"}:               false,
		{Name: "invalid"}:                   false,
		{}:                                  false,
	} {
		request.Namespace = untried.Namespace
		assert.Equal(t, expected, members.includesAll([]reconcile.Request{untried, request}), "%+v", request)
	}
}
