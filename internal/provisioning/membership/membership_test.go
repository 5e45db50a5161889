package membership

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/policy/eviction"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

// fixture runs passes over one dynamic pool, with a planner whose result the test gives.
type fixture struct {
	now    time.Time
	plan   v1alpha1.ProvisioningPlan
	pool   *karpenter.NodePool
	class  *v1alpha1.GPUNodeClass
	claims []*karpenter.NodeClaim
	nodes  map[string]*core.Node
	// pods is indexed by claim name.
	pods map[string][]*corev1.Pod
	// gangs are those of the snapshot.
	gangs []*provisioning.Gang
}

func newFixture() *fixture {
	f := &fixture{now: builders.Now, pool: builders.NewPool(), nodes: map[string]*core.Node{}, pods: map[string][]*corev1.Pod{}}
	f.pool.Spec.Replicas = nil
	f.class = builders.NewClass()
	f.plan.Members = map[string]*v1alpha1.PlanMember{}
	return f
}

func (f *fixture) addUnlaunched(name string) *karpenter.NodeClaim {
	claim := f.pool.NewNodeClaim(name)
	claim.ResourceVersion = "1"
	claim.CreationTimestamp = f.now
	f.claims = append(f.claims, claim)
	f.plan.NameSequence++
	f.plan.Members[name] = &v1alpha1.PlanMember{Pool: f.pool.Name, PodCounts: map[string]int{"shape": 1}, Sequence: f.plan.NameSequence}
	return claim
}

func (f *fixture) addReady(name string) (*karpenter.NodeClaim, *core.Node) {
	claim := f.addUnlaunched(name)
	claim.Status.ProviderID = fmt.Sprintf("aws:///%s/i-%017d", builders.ZoneA, f.plan.NameSequence)
	for _, phase := range []string{karpenter.Launched, karpenter.Registered, karpenter.Initialized} {
		claim.SetCondition(phase, core.True, phase, "", f.now)
	}
	f.nodes[claim.InstanceID()] = builders.NewNode()
	return claim, f.nodes[claim.InstanceID()]
}

func (f *fixture) runPass(result provisioning.Result) *State {
	snapshot := &provisioning.Snapshot{Now: f.now, Pools: []*karpenter.NodePool{f.pool}, Catalog: &cloudprovider.Catalog{}}
	snapshot.Classes = map[string]*v1alpha1.GPUNodeClass{f.class.Name: f.class}
	state := NewState(&f.plan, snapshot, f.claims, f.nodes)
	for _, host := range snapshot.Hosts {
		if !host.Claim.IsDeleting() {
			state.ObservePods(host, f.pods[host.Claim.Name])
		}
	}
	snapshot.Gangs = f.gangs
	state.PruneGangs()
	state.RecordRejections(&result)
	state.RecordGangTimeouts(&result)
	state.RecordGangs(&result)
	state.DecideRemovals(&result)
	state.AddClaims(&result)
	return state
}

func newGPUPod(createdAt time.Time, options ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{CreationTimestamp: metav1.NewTime(createdAt)}
	pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{
		Limits: corev1.ResourceList{wellknown.NvidiaGPU: resource.MustParse("1")},
	}}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
	return builders.Apply(pod, options...)
}

func assignPod(pod *corev1.Pod, claimName string) provisioning.Result {
	return provisioning.Result{Pods: []provisioning.PodResult{{Pod: pod, Shape: "shape", ClaimName: claimName}}}
}

func (f *fixture) planNewClaim(pod *corev1.Pod) provisioning.Result {
	claim := &provisioning.NewClaim{Pool: f.pool.Name, PodCounts: map[string]int{"shape": 1}}
	return provisioning.Result{NewClaims: []*provisioning.NewClaim{claim}, Pods: []provisioning.PodResult{{Pod: pod, Shape: "shape", NewClaim: claim}}}
}

func TestRemovalIsCommittedOnlyAfterTheTaintHasAged(t *testing.T) {
	f := newFixture()
	_, node := f.addReady("a")
	assert.Equal(t, f.now.Add(removalDelay), f.runPass(provisioning.Result{}).RequeueAt)
	f.now = f.now.Add(time.Minute)
	assert.Equal(t, v1alpha1.RemovalReserved, f.runPass(provisioning.Result{}).FindMember("a").Removal, "the taint was never written")

	eviction.SetRemovingTaintTime(node, f.now)
	f.now = f.now.Add(removalDelay - time.Millisecond)
	assert.Equal(t, v1alpha1.RemovalReserved, f.runPass(provisioning.Result{}).FindMember("a").Removal)
	f.now = f.now.Add(time.Millisecond)
	assert.Equal(t, v1alpha1.RemovalCommitted, f.runPass(provisioning.Result{}).FindMember("a").Removal)

	f.pods["a"] = []*corev1.Pod{newGPUPod(f.now)}
	assert.Empty(t, f.runPass(provisioning.Result{}).FindMember("a").Removal)
}

func TestWhatKeepsANode(t *testing.T) {
	withPod := func(option func(*corev1.Pod)) func(*fixture, *karpenter.NodeClaim, *core.Node) {
		return func(f *fixture, _ *karpenter.NodeClaim, _ *core.Node) {
			f.pods["a"] = []*corev1.Pod{newGPUPod(f.now, option)}
		}
	}
	deletedAt := func(offset time.Duration) func(*corev1.Pod) {
		return func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(builders.Now.Add(offset))) }
	}
	for name, testCase := range map[string]struct {
		change func(*fixture, *karpenter.NodeClaim, *core.Node)
		isKept bool
	}{
		"DaemonSet pod":   {change: withPod(func(pod *corev1.Pod) { pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet"}} })},
		"terminating pod": {change: withPod(deletedAt(time.Second)), isKept: true},
		"stuck pod":       {change: withPod(deletedAt(-2 * time.Minute))},
		"stuck pod on an unreachable Node": {isKept: true, change: func(f *fixture, claim *karpenter.NodeClaim, node *core.Node) {
			withPod(deletedAt(-time.Hour))(f, claim, node)
			node.Status.Conditions = nil
		}},
		"stopped instance": {isKept: true, change: func(f *fixture, claim *karpenter.NodeClaim, _ *core.Node) {
			claim.SetCondition(karpenter.InstanceStopped, core.True, "", "", f.now)
		}},
		"held after a startup timeout": {isKept: true, change: func(f *fixture, claim *karpenter.NodeClaim, _ *core.Node) {
			f.class.Spec.Startup.OnTimeout = "Hold"
			claim.SetCondition(karpenter.Initialized, core.False, wellknown.ReasonInitializationTimeout, "", f.now)
		}},
		"budget not used by a late pod": {change: func(f *fixture, _ *karpenter.NodeClaim, _ *core.Node) {
			deleted, _ := f.addReady("b")
			deleted.DeletionTimestamp = f.now
			deleted.SetCondition(karpenter.Drained, core.Unknown, wellknown.ReasonPodBoundDuringRemoval, "", f.now)
		}},
		"do-not-disrupt on the Node": {isKept: true, change: func(_ *fixture, _ *karpenter.NodeClaim, node *core.Node) {
			node.SetAnnotation(wellknown.DoNotDisrupt, "true")
		}},
		"deletion protection": {isKept: true, change: func(_ *fixture, claim *karpenter.NodeClaim, _ *core.Node) {
			claim.SetAnnotation(wellknown.DeletionProtection, "true")
		}},
		"misspelled key": {isKept: true, change: func(f *fixture, _ *karpenter.NodeClaim, _ *core.Node) {
			f.pool.SetAnnotation("gpuclaim.dev/deletion-polcy", "Retain")
		}},
		"budget used by a drain": {isKept: true, change: func(f *fixture, _ *karpenter.NodeClaim, _ *core.Node) {
			draining, _ := f.addReady("b")
			draining.DeletionTimestamp = f.now
		}},
		"budget freed by a termination": {change: func(f *fixture, _ *karpenter.NodeClaim, _ *core.Node) {
			terminating, _ := f.addReady("b")
			terminating.DeletionTimestamp = f.now
			terminating.SetCondition(karpenter.InstanceTerminating, core.True, "", "", f.now)
		}},
		"budget used by the node itself": {change: func(_ *fixture, _ *karpenter.NodeClaim, node *core.Node) { node.Status.Conditions = nil }},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			f.pool.Spec.Disruption.Budgets = []karpenter.Budget{{Nodes: "10%"}}
			claim, node := f.addReady("a")
			testCase.change(f, claim, node)
			assert.Equal(t, testCase.isKept, f.runPass(provisioning.Result{}).FindMember("a").Removal == "")
		})
	}
}

func TestEmptyNodeWaitsForAPodUntilTheBindTimeout(t *testing.T) {
	f := newFixture()
	f.addReady("a")
	f.now = f.now.Add(time.Hour)
	member := f.runPass(provisioning.Result{FittingClaims: sets.New("a")}).FindMember("a")
	assert.Empty(t, member.Removal)
	assert.Contains(t, member.DescribeEmptyNode(), "kept for a pending pod that fits it until 2027-03-01T13:05:00Z")

	f.now = f.now.Add(bindTimeout)
	for range 2 {
		assert.False(t, f.runPass(provisioning.Result{}).FindMember("a").IsCandidate)
	}
}

func TestTerminatingPodFreesItsRoom(t *testing.T) {
	for gracePeriod, isFree := range map[time.Duration]bool{30 * time.Second: true, time.Hour: false} {
		f := newFixture()
		f.addReady("a")
		f.plan.Members["a"].PodCounts = nil
		f.now = f.now.Add(time.Hour)
		f.pods["a"] = []*corev1.Pod{newGPUPod(f.now, func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(f.now.Add(gracePeriod))) })}
		state := f.runPass(provisioning.Result{})
		member := state.FindMember("a")
		assert.Equal(t, isFree, member.IsCandidate && len(member.Pods) == 0, gracePeriod)
		assert.Equal(t, isFree, state.NeedsPods(member.Host), "every pass reads a candidate")
	}
}

func TestPendingClaimIsDroppedOnlyByThePassAfterItsWithdrawal(t *testing.T) {
	f := newFixture()
	f.pool.Spec.Limits = core.ResourceList{"nodes": "1"}
	pod := newGPUPod(f.now)
	name := f.runPass(f.planNewClaim(pod)).Members[0].Claim.Name
	assert.Equal(t, name, f.runPass(assignPod(pod, name)).Members[0].Claim.Name, "a later pass creates the same claim")

	f.runPass(f.planNewClaim(pod))
	assert.Len(t, f.plan.Members, 1, "the withdrawn claim may exist by now, and counts towards the limit")
	assert.Empty(t, f.plan.ListLaunchable(f.pool.Name))

	f.runPass(f.planNewClaim(pod))
	assert.Len(t, f.plan.ListLaunchable(f.pool.Name), 1)
	assert.NotContains(t, f.plan.Members, name)
}

func TestWithdrawalThatALaunchOutranIsCancelled(t *testing.T) {
	f := newFixture()
	claim := f.addUnlaunched("a")
	assert.Equal(t, v1alpha1.RemovalCommitted, f.runPass(provisioning.Result{}).FindMember("a").Removal)
	builders.WithInstance(0)(claim)
	member := f.runPass(assignPod(newGPUPod(f.now), "a")).FindMember("a")
	assert.Empty(t, member.Removal)
	assert.True(t, member.IsCandidate)
}

func TestOnlyAnOfferingsFailureExcludesIt(t *testing.T) {
	for reason, expectedCount := range map[string]int{wellknown.ReasonQuotaExceeded: 1, wellknown.ReasonBreakerOpen: 0, "": 0} {
		f := newFixture()
		for _, name := range []string{"a", "b"} {
			f.addUnlaunched(name).SetCondition(karpenter.Launched, core.Unknown, reason, "", f.now)
		}
		f.runPass(f.planNewClaim(newGPUPod(f.now)))
		assert.Len(t, f.plan.Exclusions, expectedCount, reason)

		f.now = f.now.Add(v1alpha1.UnavailableOfferingTTL)
		assert.Empty(t, f.runPass(provisioning.Result{}).Snapshot.Exclusions)
	}
}

func TestRejectionsCountRoundsOfLaunches(t *testing.T) {
	f := newFixture()
	pod := newGPUPod(f.now)
	f.addReady("a")
	f.now = f.now.Add(time.Minute)
	f.addReady("b")
	for _, name := range []string{"a", "b"} {
		f.now = getBindDeadline(f.claims[name[0]-'a'])
		f.runPass(assignPod(pod, name))
	}
	assert.False(t, f.plan.Rejections["shape"].BlocksPod(pod.CreationTimestamp.Time), "both nodes are of one round")

	f.addReady("c")
	f.runPass(f.planNewClaim(pod))
	assert.True(t, f.plan.Rejections["shape"].BlocksPod(pod.CreationTimestamp.Time), "the pod does not fit its second node")
	assert.False(t, f.plan.Rejections["shape"].BlocksPod(f.now), "a new pod is tried again")

	f.pool.Generation++
	assert.Empty(t, f.runPass(assignPod(pod, "c")).Snapshot.Rejections)
}

func TestBacklogThatANodeServesIsNoRejection(t *testing.T) {
	f := newFixture()
	f.addReady("a")
	queued := newGPUPod(f.now)
	f.pods["a"] = []*corev1.Pod{newGPUPod(f.now)}
	f.runPass(provisioning.Result{})

	f.pods["a"] = nil
	f.now = f.now.Add(bindTimeout)
	f.runPass(assignPod(queued, "a"))
	assert.Empty(t, f.plan.Rejections)
}

func TestNodeThatIsTooSmallAndExhaustsTheLimitIsARejection(t *testing.T) {
	f := newFixture()
	f.addReady("a")
	pod := provisioning.PodResult{Pod: newGPUPod(f.now), Shape: "shape", Reason: wellknown.ReasonLimitExceeded}
	f.runPass(provisioning.Result{Pods: []provisioning.PodResult{pod}})
	assert.Len(t, f.plan.Rejections, 1)

	pod.Pod.Status.NominatedNodeName = "other"
	f.runPass(provisioning.Result{Pods: []provisioning.PodResult{pod}})
	assert.Len(t, f.plan.Rejections, 1, "a nomination does not restart the count")
}

func TestMemberThatFailedToStartIsNoRoom(t *testing.T) {
	f := newFixture()
	claim, _ := f.addReady("a")
	claim.SetCondition(karpenter.Initialized, core.False, wellknown.ReasonInitializationTimeout, "", f.now)
	assert.False(t, f.runPass(provisioning.Result{}).FindMember("a").IsCandidate)
}

func TestPoolWaitsOnlyBrieflyForAWithdrawnClaim(t *testing.T) {
	for name, change := range map[string]func(*karpenter.NodePool){
		"limit":            func(pool *karpenter.NodePool) { pool.Spec.Limits = core.ResourceList{"nodes": "5"} },
		"changed template": func(pool *karpenter.NodePool) { pool.Spec.Template.Spec.ExpireAfter = "1h" },
	} {
		f := newFixture()
		f.addUnlaunched("a").DeletionTimestamp = f.now
		change(f.pool)
		assert.Equal(t, f.now.Add(withdrawalTimeout), f.runPass(f.planNewClaim(newGPUPod(f.now))).RequeueAt, name)
		assert.Empty(t, f.plan.Pending, name)

		f.now = f.now.Add(withdrawalTimeout)
		assert.False(t, f.runPass(f.planNewClaim(newGPUPod(f.now))).FindMember("a").IsWithdrawn, "it counts towards the limits")
		assert.Len(t, f.plan.Pending, 1, name)
	}
}

func TestWithdrawalWaitsWhileAnUnclaimedNodeMayBeTheClaims(t *testing.T) {
	f := newFixture()
	claim := f.addUnlaunched("a")
	node := builders.NewNode()
	node.CreationTimestamp = f.now
	node.SetLabel(wellknown.NodeClass, claim.Spec.NodeClassRef.Name)
	f.nodes["i-unrecorded"] = node
	assert.True(t, f.runPass(provisioning.Result{}).FindMember("a").MayHaveNode)

	f.now = f.now.Add(bindTimeout)
	assert.False(t, f.runPass(provisioning.Result{}).FindMember("a").MayHaveNode)
}
