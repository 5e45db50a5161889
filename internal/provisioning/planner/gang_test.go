package planner_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

// outcomes is gangCase.expected.
type outcomes = map[string]string

const (
	small = "g5.xlarge"
	large = "g5.12xlarge"
	// smallInZoneA is the value of formatClaim for a claim that is pinned to the hosts of withHost.
	smallInZoneA = small + " " + zoneA
)

var (
	smallPool  = snapshots.WithPool(withType(small))
	noCapacity = withLaunchFailure(wellknown.ReasonInsufficientCapacity)
)

func withNodeLimit(limit core.Quantity) snapshots.Option {
	return snapshots.WithPool(withType(small), snapshots.WithLimit("nodes", limit))
}

func TestGangGetsOneLaunch(t *testing.T) {
	runGangCases(t, map[string]gangCase{
		"the cheapest type in total": {given: given(withBulkDiscount(), withGang("a", 7)), expected: outcomes{"a": "2 × " + large}},
		"missing members count": {
			given:    given(smallPool, withGang("a", 1), withMissing("a", 3)),
			expected: outcomes{"a": "4 × " + small},
		},
		"a request has no pod": {given: given(smallPool, withRequest("a", 4)), expected: outcomes{"a": "4 × " + small}},
		"members of two shapes share a type": {
			given:    given(snapshots.WithPool(withType(small, large)), withGang("a", 2, snapshots.WithGPUs(3)), withGang("a", 3)),
			expected: outcomes{"a": "3 × " + large},
		},
		"anti-affinity gives each member a node": {
			given:    given(withBulkDiscount(), withGang("a", 3, withApp("a"), snapshots.WithAntiAffinity(hostname, "a"))),
			expected: outcomes{"a": "3 × " + small},
		},
		"affinity on the zone chooses one": {
			given:    given(smallPool, withGang("a", 3, withApp("a"), snapshots.WithPodAffinity(wellknown.Zone, "a"))),
			expected: outcomes{"a": "3 × " + smallInZoneA},
		},
		"a reservation that holds all": {
			given: given(withGang("a", 2), withReservation(small, 2)), expected: outcomes{"a": "2 × " + small + " reserved cr-1"},
		},
		"no part of a reservation that is too small": {
			given: given(smallPool, withGang("a", 3), withReservation(small, 2)), expected: outcomes{"a": "3 × " + small + " on-demand"},
		},
		"consumers that select the gang's label": {
			given:    given(smallPool, withRequest("a", 1), withGang("a", 1, snapshots.WithNodeSelector(wellknown.PodGang, "a"))),
			expected: outcomes{"a": "2 × " + small},
		},
		"other pods get their own claims": {
			given: given(withBulkDiscount(), withGang("a", 3), snapshots.WithPods("lone", 1)), expected: outcomes{"a": "1 × " + large},
		},
	})
}

func TestGangRequestsEFAOnEveryClaim(t *testing.T) {
	snapshot := snapshots.New(withGang("a", 2, snapshots.WithGPUs(8), snapshots.WithRequest(wellknown.EFA, "4")))
	result := runPlan(t, snapshot, nil)
	require.Len(t, result.NewClaims, 2)
	assert.Equal(t, core.ResourceList{wellknown.EFA: "4"}, result.NewClaims[0].Requests)
	requireGangsStable(t, snapshot, result)
}

func TestGangLaunchesNothingUnlessWhole(t *testing.T) {
	classNotReady := snapshots.WithClass(func(class *v1alpha1.GPUNodeClass) { class.Status.Conditions = nil })
	runGangCases(t, map[string]gangCase{
		"a limit that it could fit later": {
			given:    given(withNodeLimit("4"), withHost("busy", small, withMemberOf("other")), withGang("a", 4)),
			expected: outcomes{"other": "", "a": "LimitExceeded"}, message: `4 × g5.xlarge would exceed spec.limits["nodes"]=4; nothing`,
		},
		"a limit that it could never fit": {
			given:    given(withNodeLimit("3"), withGang("a", 4)),
			expected: outcomes{"a": "LimitExceeded; unservable"}, message: "even without",
		},
		"more nodes than one call launches": {
			given:    given(smallPool, withRequest("a", 1001)),
			expected: outcomes{"a": "LimitExceeded; unservable"}, message: "maximum of 1000",
		},
		"a member that fits no type": {
			given:    given(smallPool, withGang("a", 3), withGang("a", 1, snapshots.WithGPUs(2))),
			expected: outcomes{"a": "NoMatchingNodePool; unservable"}, message: "nvidia.com/gpu=2",
		},
		"members that need different types": {
			given: given(withGang("a", 1, snapshots.WithNodeSelector(gpuName, "t4")),
				withGang("a", 1, snapshots.WithNodeSelector(gpuName, "l4"))),
			expected: outcomes{"a": "NoMatchingNodePool; unservable"}, message: "no one instance type",
		},
		"members that must be in different zones": {
			given:    given(smallPool, withGang("a", 2, withApp("a"), snapshots.WithAntiAffinity(wellknown.Zone, "a"))),
			expected: outcomes{"a": "UnsupportedConstraint"}, message: "in one zone",
		},
		"a class that is not Ready is no reason to fail": {
			given:    given(classNotReady, withRequest("a", 2)),
			expected: outcomes{"a": "NoMatchingNodePool"},
		},
		"neither is a Capacity Block that has not started": {
			given: given(withRequest("a", 2), snapshots.WithPool(snapshots.WithRequirement(wellknown.CapacityType, "In", "reserved")),
				snapshots.WithClass(builders.WithCapacityBlock("cr-1", time.Hour, 9*time.Hour))),
			expected: outcomes{"a": "NoMatchingNodePool"}, message: "cr-1",
		},
		"more members may be about to arrive": {
			given: given(withGang("a", 2),
				func(snapshot *provisioning.Snapshot) { snapshot.Gangs[0].LaunchAfter = builders.Now.Add(time.Second) }),
			expected: outcomes{"a": "AwaitingScheduler"},
		},
		"no member is Unschedulable": {
			given: given(withGang("a", 2, withScheduledReason(""))), expected: outcomes{"a": "AwaitingScheduler"},
		},
		"one member's volume is missing": {
			given: given(withGang("a", 2), withGang("a", 1, func(pod *corev1.Pod) {
				pod.Spec.Volumes = []corev1.Volume{{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}
			})),
			expected: outcomes{"a": "VolumeNotUsable"}, message: `"data"`,
		},
		"it has not bound": {
			given: given(smallPool, withLaunch("a", small, 2, 2, withIdleNode), withGang("a", 2),
				withGangState("a", v1alpha1.PlanGang{TimedOutAt: builders.Now})),
			expected: outcomes{"a": "PodNotBinding"},
		},
	})
}

func TestGangLaunchIsKeptOrWithdrawnAsAWhole(t *testing.T) {
	inZoneA := snapshots.WithRequirement(wellknown.Zone, "In", zoneA)
	onePool := snapshots.WithPool(withType(small), inZoneA)
	gangOfTwo := func(options ...snapshots.Option) []snapshots.Option { return append(options, withGang("a", 2)) }
	newError := func(reason string) snapshots.Option {
		return withGangError("a", reconcile.NewTerminalError(reason, "cause"))
	}
	runGangCases(t, map[string]gangCase{
		"its claims are being created": {
			given:    gangOfTwo(onePool, withLaunch("a", small, 2, 2, withLaunchFailure(wellknown.ReasonGangIncomplete))),
			expected: outcomes{"a": "keeps a-0,a-1"},
		},
		"it has no alternative": {
			given:    gangOfTwo(onePool, withLaunch("a", small, 2, 2, noCapacity)),
			expected: outcomes{"a": "keeps a-0,a-1; InsufficientCapacity"},
		},
		"another type": {
			given:    gangOfTwo(snapshots.WithPool(withType(small, large), inZoneA), withLaunch("a", small, 2, 2, noCapacity)),
			expected: outcomes{"a": "1 × " + large},
		},
		"another pool, within the class's limit": {
			given: gangOfTwo(
				snapshots.WithPools(snapshots.NewPool("gpu", withType(small), inZoneA, snapshots.WithWeight(9)),
					snapshots.NewPool("next", withType("g6.xlarge"))),
				snapshots.WithClass(func(class *v1alpha1.GPUNodeClass) { class.Spec.Limits.Instances = new(int64(2)) }),
				withLaunch("a", small, 2, 2, noCapacity)),
			expected: outcomes{"a": "2 × next/g6.xlarge"},
		},
		"a claim was deleted": {given: gangOfTwo(onePool, withLaunch("a", small, 2, 3)), expected: outcomes{"a": "2 × " + small}},
		"the gang has shrunk": {given: gangOfTwo(onePool, withLaunch("a", small, 3, 3)), expected: outcomes{"a": "2 × " + small}},
		"the gang has grown":  {given: gangOfTwo(onePool, withLaunch("a", small, 1, 1)), expected: outcomes{"a": "2 × " + small}},
		"the workload is deleted": {
			given:    gangOfTwo(onePool, withLaunch("a", small, 2, 2), newError(wellknown.ReasonWorkloadDeleted)),
			expected: outcomes{"a": "WorkloadDeleted"},
		},
		"a read has failed": {
			given:    gangOfTwo(onePool, withLaunch("a", small, 2, 2), newError(wellknown.ReasonCallFailed)),
			expected: outcomes{"a": "keeps a-0,a-1; CallFailed"},
		},
		"one instance is not recorded yet": {
			given: gangOfTwo(onePool, withLaunch("a", small, 2, 2),
				func(snapshot *provisioning.Snapshot) { withIdleNode(snapshot, snapshot.Hosts[0]) }),
			expected: outcomes{"a": "keeps a-0,a-1"},
		},
		"even after an earlier failure": {
			given: gangOfTwo(onePool, withLaunch("a", small, 2, 2, noCapacity), func(snapshot *provisioning.Snapshot) {
				withIdleNode(snapshot, snapshot.Hosts[0])
				snapshot.Hosts[0].Claim.SetCondition(karpenter.Launched, core.True, karpenter.Launched, "", builders.Now)
			}),
			expected: outcomes{"a": "keeps a-0,a-1"},
		},
		"its Nodes are Ready": {
			given:    gangOfTwo(onePool, withLaunch("a", small, 2, 2, withIdleNode)),
			expected: outcomes{"a": "keeps a-0,a-1; ready"},
		},
	})
}

func TestGangFailureDoesNotExcludeTheTypeForFewerInstances(t *testing.T) {
	pool := snapshots.WithPool(withType(small, "g5.16xlarge"), snapshots.WithRequirement(wellknown.Zone, "In", zoneA))
	result := runPlan(t, snapshots.New(pool, withLaunch("a", small, 4, 4, noCapacity), withGang("a", 4), withGang("b", 3),
		snapshots.WithPods("lone", 1)), nil)
	assert.Equal(t, map[string]int{"g5.16xlarge": 4, small: 4}, countClaims(result))
}

func TestGangAddsToItsExistingNodes(t *testing.T) {
	g5 := snapshots.WithPool(snapshots.WithFamilies("g5"))
	idle := func(name string) snapshots.Option { return withHost(name, small, withIdleNode) }
	failedAddition := withLaunch("b", small, 1, 1, noCapacity, func(_ *provisioning.Snapshot, host *provisioning.Host) { host.GangID = "a" })
	schedulable := withScheduledReason("Schedulable")
	runGangCases(t, map[string]gangCase{
		"a lost node keeps its type and zone": {
			given:    given(withLaunch("a", "g5.4xlarge", 3, 4, withMemberOf("a")), withGang("a", 1)),
			expected: outcomes{"a": "1 × g5.4xlarge " + zoneA},
		},
		"despite minValues": {
			given: given(withLaunch("a", small, 1, 2, withMemberOf("a")), withGang("a", 1),
				snapshots.WithPool(snapshots.WithMinValues(wellknown.InstanceType, 5))),
			expected: outcomes{"a": "1 × " + smallInZoneA},
		},
		"even if the pool no longer allows the type": {
			given:    given(withLaunch("a", "g6.xlarge", 1, 2, withMemberOf("a")), withGang("a", 1), smallPool),
			expected: outcomes{"a": "NoMatchingNodePool; unservable"}, message: "run on g6.xlarge",
		},
		"and waits for them": {
			given:    given(g5, withLaunch("a", small, 3, 4, withMemberOf("a")), failedAddition, withGang("a", 1)),
			expected: outcomes{"a": "keeps b-0; InsufficientCapacity"},
		},
		"a member on another workload's Node decides only the zone": {
			given:    given(g5, withHost("other", "g5.16xlarge", withMemberOf("a")), withGang("a", 1)),
			expected: outcomes{"a": "1 × " + smallInZoneA},
		},
		"and not even that if no pool offers it": {
			given: given(g5, withGang("a", 2), func(snapshot *provisioning.Snapshot) {
				snapshot.Gangs[0].BoundNodes = []*core.Node{{Labels: map[string]string{wellknown.Zone: "elsewhere"}}}
			}),
			expected: outcomes{"a": "2 × " + small},
		},
		"a consumer that Kueue has pinned to a booked Node": {
			given: given(g5, withLaunch("a", small, 2, 2, withIdleNode), withRequest("a", 1),
				withGang("a", 1, snapshots.WithNodeSelector(hostname, "x"))),
			expected: outcomes{"a": "keeps a-0,a-1; ready"},
		},
		"workers that need a larger type than their leader": {
			given:    given(g5, withLaunch("a", small, 1, 1, withMemberOf("a")), withGang("a", 2, snapshots.WithGPUs(4))),
			expected: outcomes{"a": "2 × " + large + " " + zoneA},
		},
		"a gang that has not bound moves as a whole": {
			given:    given(smallPool, withLaunch("a", small, 1, 2, withIdleNode), failedAddition, withGang("a", 2)),
			expected: outcomes{"a": "2 × " + small}, fitting: []string{"a-0"},
		},
		"a restart waits for old pods that checkpoint": {
			given: given(g5, withGang("a", 2), withLaunch("a", small, 2, 2, withReadyNode, withBoundPod(func(pod *corev1.Pod) {
				pod.DeletionTimestamp = new(metav1.NewTime(builders.Now.Add(time.Hour)))
			}))),
			expected: outcomes{"a": "keeps a-0,a-1"},
		},
		"a request takes over empty Nodes": {
			given:    given(g5, idle("x"), idle("y"), withRequest("a", 2)),
			expected: outcomes{"a": "keeps x,y; ready"},
		},
		"two requests do not share one": {
			given:    given(g5, idle("x"), withRequest("a", 1), withRequest("b", 1)),
			expected: outcomes{"a": "keeps x; ready", "b": "1 × " + small},
		},
		"a request takes no occupied Node": {
			given:    given(g5, withHost("x", large, withReadyNode, withBoundPod()), withRequest("a", 1)),
			expected: outcomes{"a": "1 × " + small},
		},
		"an expensive empty Node is no start": {
			given:    given(g5, withHost("x", "g5.16xlarge", withIdleNode), withRequest("a", 2)),
			expected: outcomes{"a": "2 × " + small}, fitting: []string{"x"},
		},
		"the claims of a static pool are room": {
			given: given(withHost("x", small, withClaim(markStandalone)), withHost("y", small, withClaim(markStandalone)),
				withGang("a", 2)),
			expected: outcomes{"a": "keeps x,y"},
		},
		// volcano-sh/volcano#3976
		"two members are Schedulable on idle Nodes": {
			given:    given(g5, idle("x"), idle("y"), withGang("a", 2, schedulable), withGang("a", 2)),
			expected: outcomes{"a": "2 × " + smallInZoneA + "; keeps x,y"},
		},
		"or on Nodes that were not read": {
			given: given(g5, withGang("a", 2, schedulable), withGang("a", 2)), expected: outcomes{"a": "2 × " + small},
		},
	})
}

func TestCompetingGangsAreServedByPriorityThenAge(t *testing.T) {
	urgent := snapshots.WithPriority(9)
	onePool := snapshots.WithPool(withType(small), snapshots.WithRequirement(wellknown.Zone, "In", zoneA))
	reservedOnly := snapshots.WithPool(snapshots.WithRequirement(wellknown.CapacityType, "In", "reserved"))
	runGangCases(t, map[string]gangCase{
		"age": {
			given:    given(withNodeLimit("6"), withGang("b", 4), withGang("a", 4)),
			expected: outcomes{"b": "4 × " + small, "a": "LimitExceeded"},
		},
		"priority": {
			given:    given(withNodeLimit("6"), withGang("a", 4), withGang("b", 4, urgent)),
			expected: outcomes{"b": "4 × " + small, "a": "LimitExceeded"},
		},
		"a pod of a higher priority": {
			given:    given(withNodeLimit("4"), withGang("a", 4), snapshots.WithPods("lone", 1, urgent)),
			expected: outcomes{"a": "LimitExceeded"},
		},
		"a reservation": {
			given:    given(reservedOnly, withReservation(small, 6), withGang("a", 4), withGang("b", 4)),
			expected: outcomes{"a": "4 × " + small + " reserved cr-1", "b": "LimitExceeded"}, message: "reservation cr-1",
		},
		"a small gang does not starve a large one": {
			given:    given(withNodeLimit("4"), withHost("busy", small, withReadyNode, withBoundPod()), withGang("a", 4), withGang("b", 2)),
			expected: outcomes{"a": "LimitExceeded", "b": "GangQueued"}, message: `spec.limits["nodes"]=4`,
		},
		"one that could never fit delays none": {
			given:    given(withNodeLimit("3"), withGang("a", 4), withGang("b", 2)),
			expected: outcomes{"a": "LimitExceeded; unservable", "b": "2 × " + small},
		},
		"a replacement goes first": {
			given: given(withNodeLimit("4"), withGang("a", 4, urgent), withLaunch("b", small, 3, 4, withMemberOf("b")),
				withGang("b", 1)),
			expected: outcomes{"a": "LimitExceeded", "b": "1 × " + smallInZoneA},
		},
		"two halves become one gang's": {
			given: given(withNodeLimit("4"), withGang("a", 4), withGang("b", 4),
				withLaunch("a", small, 2, 4, withIdleNode), withLaunch("b", small, 2, 4, withIdleNode)),
			expected: outcomes{"a": "keeps a-0,a-1,b-0,b-1; ready", "b": "LimitExceeded"},
		},
		"a waiting launch gives its share of a limit to a higher priority": {
			given:    given(withNodeLimit("4"), withLaunch("a", small, 4, 4, noCapacity), withGang("a", 4), withGang("b", 2, urgent)),
			expected: outcomes{"b": "2 × " + small, "a": "LimitExceeded"},
		},
		"only the first retries in a shortage": {
			given: given(onePool, withGang("a", 2), withGang("b", 2),
				withLaunch("a", small, 2, 2, noCapacity), withLaunch("b", small, 2, 2, noCapacity)),
			expected: outcomes{"a": "keeps a-0,a-1; InsufficientCapacity", "b": "GangQueued"},
		},
		"a smaller gang passes those that wait in a shortage": {
			given: given(onePool, withLaunch("a", small, 4, 4, noCapacity), withGang("a", 4), withGang("b", 4),
				withGang("c", 2), withGangState("b", v1alpha1.PlanGang{HasWaited: true})),
			expected: outcomes{"a": "keeps a-0,a-1,a-2,a-3; InsufficientCapacity", "b": "GangQueued", "c": "2 × " + small},
		},
		"a partly bound gang that could never fit delays none": {
			given:    given(withNodeLimit("6"), withLaunch("a", small, 2, 2, withMemberOf("a")), withGang("a", 6), withGang("b", 2)),
			expected: outcomes{"a": "LimitExceeded; unservable", "b": "2 × " + small},
		},
		"two gangs that the scheduler has divided say so": {
			given: given(withNodeLimit("4"), withLaunch("a", small, 2, 4, withMemberOf("a")),
				withLaunch("b", small, 2, 4, withMemberOf("b")),
				withGang("a", 2), withGang("b", 2)),
			expected: outcomes{"a": "LimitExceeded", "b": "LimitExceeded"}, message: "delete one job",
		},
		"a lower priority waits for the outcome of a launch": {
			given: given(onePool, withGang("a", 2), withGang("b", 2, urgent)), expected: outcomes{"b": "2 × " + small, "a": "GangQueued"},
		},
		"equal priorities launch together": {
			given: given(onePool, withGang("a", 2), withGang("b", 2)), expected: outcomes{"a": "2 × " + small, "b": "2 × " + small},
		},
	})
}

func TestSurplusMemberWaitsForTheGangAndJoinsItsZone(t *testing.T) {
	withSurplus := func(snapshot *provisioning.Snapshot) {
		pod := snapshots.NewPod("surplus")
		ensureGang(snapshot, "a").Surplus = []*corev1.Pod{pod}
		snapshot.UnboundPods = append(snapshot.UnboundPods, pod)
	}
	waiting := runPlan(t, snapshots.New(smallPool, withGang("a", 2), withSurplus), nil)
	assert.Len(t, waiting.NewClaims, 2)
	assert.Contains(t, findPod(t, waiting, "surplus").Message, "beyond the size")

	bound := runPlan(t, snapshots.New(smallPool, withLaunch("a", small, 2, 2, withMemberOf("a")), withSurplus), nil)
	assert.Equal(t, map[string]int{smallInZoneA: 1}, countClaims(bound))
}
