package planner_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/planner"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

func TestPlanHonorsPodTopology(t *testing.T) {
	const zone = wellknown.Zone
	inZoneA, inZoneB := "g4dn.xlarge "+zoneA, "g4dn.xlarge "+zoneB
	newUnserved := func(count int) map[string]int { return map[string]int{wellknown.ReasonNoMatchingNodePool: count} }
	replicas := func(count int, options ...snapshots.PodOption) snapshots.Option {
		return snapshots.WithPods("a", count, append(options, withApp("a"))...)
	}
	// withRunningPod adds a full Node in zoneA.
	withRunningPod := func(options ...snapshots.PodOption) snapshots.Option {
		return withHost("full", "g5.xlarge", withReadyNode, withBoundPod(options...))
	}
	inOtherNamespace := func(pod *corev1.Pod) { pod.Namespace = "other" }
	editSpread := func(edit func(*corev1.TopologySpreadConstraint)) snapshots.PodOption {
		return func(pod *corev1.Pod) { edit(&pod.Spec.TopologySpreadConstraints[0]) }
	}
	zoneSpread := snapshots.WithSpread(zone, "a", 1)
	runCases(t, map[string]planCase{
		"anti-affinity on the hostname": {
			given:  given(withBulkDiscount(), replicas(3, snapshots.WithAntiAffinity(hostname, "a"))),
			claims: map[string]int{"g5.xlarge": 3},
		},
		"anti-affinity to another pending pod": {
			given:  given(withBulkDiscount(), replicas(2), snapshots.WithPods("b", 2, snapshots.WithAntiAffinity(hostname, "a"))),
			claims: map[string]int{"g5.12xlarge": 2},
		},
		"anti-affinity to some pods of a shape": {
			given: given(withBulkDiscount(), replicas(4), snapshots.WithPods("c", 3, withApp("c")),
				snapshots.WithPods("b", 1, snapshots.WithAntiAffinity(hostname, "a"))),
			claims: map[string]int{"g5.12xlarge": 2},
		},
		"anti-affinity on the zone": {
			given: given(replicas(3, snapshots.WithAntiAffinity(zone, "a"))), claims: map[string]int{inZoneA: 1, inZoneB: 1},
			outcomes: newUnserved(1), message: "no offering satisfies the pod's required pod anti-affinity on " + zone,
		},
		"a bound pod's anti-affinity": {
			given: given(withRunningPod(snapshots.WithAntiAffinity(zone, "a")), replicas(1)), claims: map[string]int{inZoneB: 1},
		},
		"a bound pod's anti-affinity on its Node": {
			given: given(withHost("h", "g5.12xlarge", withReadyNode, withBoundPod(snapshots.WithAntiAffinity(hostname, "a"))),
				replicas(1)),
			claims: map[string]int{"g4dn.xlarge": 1},
		},
		"another namespace does not count": {
			given:  given(withRunningPod(withApp("a"), inOtherNamespace), replicas(1, snapshots.WithAntiAffinity(zone, "a"))),
			claims: map[string]int{inZoneA: 1},
		},
		"a namespace selector": {
			given: given(withRunningPod(withApp("a"), inOtherNamespace),
				replicas(1, snapshots.WithAntiAffinity(zone, "a"), func(pod *corev1.Pod) {
					term := &pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0]
					term.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"tier": "prod"}}
				}),
				func(snapshot *provisioning.Snapshot) {
					snapshot.Topology.Namespaces = []*corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: "other",
						Labels: map[string]string{"tier": "prod"}}}}
				}),
			claims: map[string]int{inZoneB: 1},
		},
		"affinity to a bound pod's zone": {
			given:  given(withRunningPod(withApp("db")), replicas(2, snapshots.WithPodAffinity(zone, "db"))),
			claims: map[string]int{inZoneA: 2},
		},
		"affinity to a pending pod's zone": {
			given: given(replicas(2, snapshots.WithPodAffinity(zone, "db")),
				snapshots.WithPods("db", 1, withApp("db"), snapshots.WithNodeSelector(zone, zoneB))),
			claims: map[string]int{inZoneB: 3},
		},
		"a pod goes to a zone that its followers can use": {
			given: given(snapshots.WithPods("db", 1, withApp("db")),
				replicas(2, snapshots.WithPodAffinity(zone, "db"), snapshots.WithNodeSelector(zone, zoneB))),
			claims: map[string]int{inZoneB: 3},
		},
		"a peer that a limit blocks does not delay a pod with affinity": {
			given: given(snapshots.WithPool(snapshots.WithLimit(wellknown.NvidiaGPU, "4")),
				replicas(1, snapshots.WithPodAffinity(zone, "a")), snapshots.WithPods("peer", 1, withApp("a"), snapshots.WithGPUs(8))),
			claims: map[string]int{inZoneA: 1}, outcomes: map[string]int{wellknown.ReasonLimitExceeded: 1},
		},
		"affinity to a pod that does not exist": {
			given: given(replicas(1, snapshots.WithPodAffinity(zone, "db"))), outcomes: newUnserved(1),
			message: "required pod affinity on " + zone,
		},
		"replicas that need one zone": {
			given: given(replicas(3, snapshots.WithPodAffinity(zone, "a"))), claims: map[string]int{inZoneA: 3},
		},
		"replicas that need one Node": {
			given: given(replicas(9, snapshots.WithPodAffinity(hostname, "a"))), claims: map[string]int{"g6.48xlarge": 1},
			outcomes: newUnserved(1), message: "needs a Node that has a selected pod",
		},
		"affinity to a pending pod's Node": {
			given:  given(replicas(1), snapshots.WithPods("b", 2, snapshots.WithPodAffinity(hostname, "a"))),
			claims: map[string]int{"g4dn.12xlarge": 1},
		},
		"affinity to a DaemonSet's pod": {
			given:    given(snapshots.WithDaemonSet("agent", withApp("agent")), replicas(1, snapshots.WithPodAffinity(hostname, "agent"))),
			outcomes: map[string]int{wellknown.ReasonUnsupportedConstraint: 1}, message: "DaemonSet default/agent",
		},
		"spread over zones": {given: given(replicas(4, zoneSpread)), claims: map[string]int{inZoneA: 2, inZoneB: 2}},
		"spread counts bound pods": {
			given: given(withRunningPod(withApp("a")), replicas(3, zoneSpread)), claims: map[string]int{inZoneA: 1, inZoneB: 2},
		},
		"spread within a limit": {
			given:    given(withBulkDiscount(snapshots.WithLimit("nodes", "2")), replicas(20, zoneSpread)),
			claims:   map[string]int{"g5.12xlarge " + zoneA: 1, "g5.12xlarge " + zoneB: 1},
			outcomes: map[string]int{wellknown.ReasonLimitExceeded: 12},
		},
		"spread over Nodes": {
			given: given(withBulkDiscount(), replicas(4, snapshots.WithSpread(hostname, "a", 2))), claims: map[string]int{"g5.12xlarge": 2},
		},
		"spread over pools of two weights": {
			given: given(snapshots.WithPools(snapshots.NewPool("first", snapshots.WithWeight(1)), snapshots.NewPool("second")),
				replicas(6, snapshots.WithSpread(wellknown.NodePool, "a", 1))),
			claims: map[string]int{"first/g4dn.xlarge": 3, "second/g4dn.xlarge": 3},
		},
		"spread over a custom label": {
			given: given(snapshots.WithPool(snapshots.WithRequirement("rack", "In", "1", "2")),
				replicas(2, snapshots.WithSpread("rack", "a", 1))),
			claims: map[string]int{"g4dn.xlarge": 1, "g4dn.xlarge 2": 1},
		},
		"spread over a label that no Node has": {
			given: given(replicas(1, snapshots.WithSpread("rack", "a", 1))), outcomes: newUnserved(1),
			message: "topology spread constraint on rack",
		},
		"minDomains": {
			given:  given(replicas(3, zoneSpread, editSpread(func(c *corev1.TopologySpreadConstraint) { c.MinDomains = new(int32(3)) }))),
			claims: map[string]int{inZoneA: 1, inZoneB: 1}, outcomes: newUnserved(1),
		},
		"matchLabelKeys": {
			given: given(withRunningPod(withApp("a"), snapshots.WithLabel("revision", "1")),
				replicas(1, zoneSpread, snapshots.WithLabel("revision", "2"),
					editSpread(func(c *corev1.TopologySpreadConstraint) { c.MatchLabelKeys = []string{"revision"} }))),
			claims: map[string]int{inZoneA: 1},
		},
		"a selector removes a domain": {
			given:  given(withRunningPod(), replicas(3, zoneSpread, snapshots.WithNodeSelector(zone, zoneB))),
			claims: map[string]int{inZoneB: 3},
		},
		"nodeAffinityPolicy Ignore keeps the domain": {
			given: given(withRunningPod(), replicas(3, zoneSpread, snapshots.WithNodeSelector(zone, zoneB),
				editSpread(func(c *corev1.TopologySpreadConstraint) { c.NodeAffinityPolicy = new(corev1.NodeInclusionPolicyIgnore) }))),
			claims: map[string]int{inZoneB: 1}, outcomes: newUnserved(2),
		},
		"a claim for another pod adds a domain": {
			given: given(func(snapshot *provisioning.Snapshot) { snapshot.Catalog = builders.NewCatalog() },
				replicas(2, zoneSpread, snapshots.WithRequest("cpu", "100")),
				snapshots.WithPods("b", 1, snapshots.WithNodeSelector(zone, zoneA))),
			claims: map[string]int{"p5.48xlarge": 1, "g6.xlarge " + zoneA: 1}, outcomes: newUnserved(1),
		},
	})
}

func TestListTopologySelectors(t *testing.T) {
	selectAll := func(pod *corev1.Pod) {
		pod.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector = &metav1.LabelSelector{}
	}
	plain := snapshots.NewPod("plain")
	constrained := snapshots.NewPod("constrained", snapshots.WithAntiAffinity(hostname, "b"), snapshots.WithSpread(wellknown.Zone, "a", 1))
	broad := snapshots.NewPod("broad", snapshots.WithPodAffinity(hostname, "a"), selectAll)

	assert.Empty(t, planner.ListTopologySelectors([]*corev1.Pod{plain}))
	assert.Equal(t, []string{"app=a", "app=b"}, planner.ListTopologySelectors([]*corev1.Pod{plain, constrained, constrained}))
	assert.Equal(t, []string{""}, planner.ListTopologySelectors([]*corev1.Pod{constrained, broad}))

	plain.Status.Conditions[0].Message = "0/1 nodes are available: 1 node(s) didn't satisfy existing pods anti-affinity rules."
	assert.Equal(t, []string{""}, planner.ListTopologySelectors([]*corev1.Pod{plain}))
}
