package planner_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

func TestPlanHonorsPodConstraints(t *testing.T) {
	unserved := map[string]int{wellknown.ReasonNoMatchingNodePool: 1}
	onePod := func(options ...snapshots.PodOption) snapshots.Option { return snapshots.WithPods("pod", 1, options...) }
	withSmallCatalog := func(snapshot *provisioning.Snapshot) { snapshot.Catalog = builders.NewCatalog() }
	nameField := corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In",
		Values: []string{"node-a"}}}}
	teamPool := snapshots.WithPool(snapshots.WithRequirement("team", "In", "a", "b"))
	runCases(t, map[string]planCase{
		"the cheapest type that fits": {given: given(onePod(snapshots.WithRequest("cpu", "4"))), claims: map[string]int{"g4dn.2xlarge": 1}},
		"an init container's request": {
			given: given(onePod(func(pod *corev1.Pod) {
				pod.Spec.InitContainers = snapshots.NewPod("", snapshots.WithRequest("memory", "40Gi")).Spec.Containers
			})),
			claims: map[string]int{"g4dn.4xlarge": 1},
		},
		"a request that no type has": {
			given: given(onePod(snapshots.WithGPUs(9))), outcomes: unserved,
			message: `NodePool "gpu": no instance type satisfies the request nvidia.com/gpu=9 (maximum allocatable after DaemonSets: 8)`,
		},
		"a node selector": {given: given(onePod(snapshots.WithNodeSelector(gpuName, "l40s"))), claims: map[string]int{"g6e.xlarge": 1}},
		"a zone": {
			given: given(onePod(snapshots.WithNodeSelector(wellknown.Zone, zoneB))), claims: map[string]int{"g4dn.xlarge " + zoneB: 1},
		},
		"a selector that nothing matches": {
			given: given(onePod(snapshots.WithNodeSelector(gpuName, "b200"))), outcomes: unserved,
			message: `no offering matches the pod's spec.nodeSelector (karpenter.k8s.aws/instance-gpu-name In ["b200"])`,
		},
		"the cheaper of two affinity terms": {
			given: given(onePod(snapshots.WithNodeAffinity(snapshots.NewNodeTerm(gpuName, "In", "h100"),
				snapshots.NewNodeTerm(gpuName, "In", "l4")))),
			claims: map[string]int{"g6.xlarge": 1},
		},
		"matchFields on a Node that does not exist": {
			given: given(onePod(snapshots.WithNodeAffinity(nameField))), outcomes: unserved, message: `metadata.name In ["node-a"]`,
		},
		"matchFields on a host": {
			given:    given(onePod(snapshots.WithNodeAffinity(nameField)), withHost("a", "g5.xlarge", withReadyNode)),
			outcomes: map[string]int{"a": 1},
		},
		"an invalid affinity": {
			given:    given(onePod(snapshots.WithNodeAffinity(snapshots.NewNodeTerm(gpuName, "Gt", "many")))),
			outcomes: map[string]int{wellknown.ReasonUnsupportedConstraint: 1}, message: "required node affinity is invalid",
		},
		"preferences cost nothing": {
			given: given(snapshots.WithPods("pod", 2, withApp("a"), snapshots.WithSpread(wellknown.Zone, "a", 1), func(pod *corev1.Pod) {
				pod.Spec.TopologySpreadConstraints[0].WhenUnsatisfiable = corev1.ScheduleAnyway
				preferred := []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: snapshots.NewNodeTerm(gpuName, "In", "h100")}}
				nodeAffinity := &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: preferred}
				pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: nodeAffinity}
			})),
			claims: map[string]int{"g4dn.xlarge": 2},
		},
		"a taint": {
			given: given(snapshots.WithPool(snapshots.WithTaint("dedicated")), onePod(),
				snapshots.WithPods("ok", 1, snapshots.WithToleration("dedicated"))),
			claims: map[string]int{"g4dn.xlarge": 1}, outcomes: unserved, message: "does not tolerate the taint dedicated:NoSchedule",
		},
		"DaemonSet overhead": {
			given:  given(onePod(snapshots.WithRequest("cpu", "3")), snapshots.WithDaemonSet("agent", snapshots.WithRequest("cpu", "1"))),
			claims: map[string]int{"g4dn.2xlarge": 1},
		},
		"pods share a node where that is cheaper": {
			given: given(withBulkDiscount(), snapshots.WithPods("pod", 5)), claims: map[string]int{"g5.12xlarge": 1, "g5.xlarge": 1},
		},
		"a host port separates pods": {
			given: given(withBulkDiscount(), snapshots.WithPods("a", 2, snapshots.WithHostPort(80)),
				onePod(snapshots.WithHostPort(80), snapshots.WithRequest("cpu", "1"))),
			claims: map[string]int{"g5.xlarge": 3},
		},
		"a DaemonSet's host port": {
			given:    given(onePod(snapshots.WithHostPort(80)), snapshots.WithDaemonSet("agent", snapshots.WithHostPort(80))),
			outcomes: unserved,
			message:  "a DaemonSet uses the pod's host port 80/TCP",
		},
		"a bound pod's host port": {
			given: given(onePod(snapshots.WithHostPort(80)),
				withHost("a", "g5.12xlarge", withReadyNode, withBoundPod(snapshots.WithHostPort(80)))),
			claims: map[string]int{"g4dn.xlarge": 1},
		},
		"custom labels follow the pods": {
			given:  given(teamPool, snapshots.WithPods("any", 1), onePod(snapshots.WithNodeSelector("team", "b"))),
			claims: map[string]int{"g4dn.xlarge": 1, "g4dn.xlarge b": 1},
		},
		"a custom label that may have any value": {
			given: given(snapshots.WithPool(snapshots.WithRequirement("team", "Exists")),
				onePod(snapshots.WithNodeSelector("team", "vision"))),
			claims: map[string]int{"g4dn.xlarge vision": 1},
		},
		"a custom label's value that the pool does not list": {
			given: given(teamPool, onePod(snapshots.WithNodeSelector("team", "c"))), outcomes: unserved, message: `(team In ["c"])`,
		},
		"a DaemonSet that selects the chosen label": {
			given: given(teamPool, onePod(snapshots.WithNodeSelector("team", "b"), snapshots.WithRequest("cpu", "3")),
				snapshots.WithDaemonSet("agent", snapshots.WithNodeSelector("team", "b"), snapshots.WithRequest("cpu", "1"))),
			claims: map[string]int{"g4dn.2xlarge b": 1},
		},
		"no Arm or fractional type for a plain pod": {given: given(withSmallCatalog, onePod()), claims: map[string]int{"g6.xlarge": 1}},
		"Arm for a pod that selects it": {
			given:  given(withSmallCatalog, onePod(snapshots.WithNodeSelector(wellknown.Arch, "arm64"))),
			claims: map[string]int{"g5g.xlarge": 1},
		},
		"Neuron devices": {
			given:  given(withSmallCatalog, onePod(snapshots.WithGPUs(0), snapshots.WithRequest(wellknown.Neuron, "2"))),
			claims: map[string]int{"trn1.32xlarge": 1},
		},
		"Neuron cores": {
			given: given(withSmallCatalog,
				snapshots.WithPods("pod", 4, snapshots.WithGPUs(0), snapshots.WithRequest(wellknown.NeuronCore, "1"))),
			claims: map[string]int{"inf2.xlarge": 2},
		},
		"no dynamic pool": {
			given: given(snapshots.WithPools(), onePod()), outcomes: unserved, message: "no NodePool without spec.replicas",
		},
		"each pool's cause": {
			given: given(onePod(snapshots.WithGPUs(8)), snapshots.WithPools(
				snapshots.NewPool("tainted", snapshots.WithTaint("dedicated")),
				snapshots.NewPool("broken", func(pool *karpenter.NodePool) { pool.Spec.Template.Spec.NodeClassRef.Name = "absent" }))),
			outcomes: unserved, message: `NodePool "tainted": the pod does not tolerate`,
		},
	})
}
