package scheduling_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/planner"
	"github.com/gpuclaim/gpuclaim/test/benchmark/workload"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/environment/controlplane"
)

// waitTimeout is less than the 50 s after which a Node without a kubelet becomes unreachable.
const waitTimeout = 30 * time.Second

// scenario is the objects of one seed. Pools and claims exist only in memory.
type scenario struct {
	*testing.T
	cluster    *controlplane.Cluster
	random     *rand.Rand
	namespace  string
	usesDRA    bool
	pools      []*karpenter.NodePool
	daemonSets []*appsv1.DaemonSet
	// pods are not created yet.
	pods       []*corev1.Pod
	claims     []*karpenter.NodeClaim
	lastResult *provisioning.Result
}

func startCluster(t *testing.T) *controlplane.Cluster {
	cluster := shared.Acquire(t)
	stop, err := cluster.StartControllers(t.Context(), func(err error) { t.Error(err) })
	require.NoError(t, err)
	t.Cleanup(stop)
	require.NoError(t, cluster.ApplyManifest(t.Context(), []byte("---"+clusterManifest+"---\n"+deviceClassManifest)))
	return cluster
}

func newScenario(t *testing.T, cluster *controlplane.Cluster, random *rand.Rand) *scenario {
	s := &scenario{T: t, cluster: cluster, random: random, namespace: fmt.Sprintf("run-%08x", random.Uint32())}
	s.usesDRA = s.isOneIn(4)
	s.applyManifest(`{apiVersion: v1, kind: Namespace, metadata: {name: %s}}`, s.namespace)
	t.Cleanup(s.deleteObjects)
	for index := range 1 + random.IntN(3) {
		s.pools = append(s.pools, s.generatePool(fmt.Sprint("pool-", index)))
	}
	for _, daemonSet := range s.generateDaemonSets() {
		created, err := cluster.Client.AppsV1().DaemonSets(s.namespace).Create(t.Context(), daemonSet, metav1.CreateOptions{})
		require.NoError(t, err)
		s.daemonSets = append(s.daemonSets, created)
	}
	for index := range 2 + random.IntN(5) {
		s.pods = append(s.pods, s.generateReplicas(index)...)
	}
	s.waitUntil("the volumes without a StorageClass are bound", func() bool {
		return !slices.ContainsFunc(s.listVolumeClaims(), func(claim *corev1.PersistentVolumeClaim) bool {
			return *claim.Spec.StorageClassName == "" && claim.Status.Phase != corev1.ClaimBound
		})
	})
	return s
}

// deleteObjects deletes what would affect the next seed. Restarting the controllers for a reset would take seconds.
func (s *scenario) deleteObjects() {
	ctx, client := context.Background(), s.cluster.Client
	immediately, all := metav1.DeleteOptions{GracePeriodSeconds: new(int64)}, metav1.ListOptions{}
	assert.NoError(s, client.AppsV1().DaemonSets(s.namespace).DeleteCollection(ctx, immediately, all))
	assert.NoError(s, client.CoreV1().Pods(s.namespace).DeleteCollection(ctx, immediately, all))
	assert.NoError(s, client.CoreV1().Nodes().DeleteCollection(ctx, immediately, all))
	assert.NoError(s, client.ResourceV1().ResourceSlices().DeleteCollection(ctx, immediately, all))
}

func (s *scenario) applyManifest(format string, args ...any) {
	require.NoError(s, s.cluster.ApplyManifest(s.Context(), fmt.Appendf(nil, "---\n"+format, args...)))
}

func (s *scenario) createPod(pod *corev1.Pod, dryRun ...string) *corev1.Pod {
	created, err := s.cluster.Client.CoreV1().Pods(s.namespace).Create(s.Context(), pod, metav1.CreateOptions{DryRun: dryRun})
	require.NoError(s, err)
	return created
}

func listItems[T any](s *scenario, apiVersion, plural, namespace string) []T {
	resource := schema.FromAPIVersionAndKind(apiVersion, "").GroupVersion().WithResource(plural)
	list, err := s.cluster.Dynamic.Resource(resource).Namespace(namespace).List(s.Context(), metav1.ListOptions{})
	require.NoError(s, err)
	return convert[[]T](s, list.Items)
}

func (s *scenario) listPods() []*corev1.Pod {
	return listItems[*corev1.Pod](s, "v1", "pods", s.namespace)
}

func newCatalog() *cloudprovider.Catalog {
	catalog := builders.NewCatalog()
	catalog.Types = nil
	for _, t := range listHardware() {
		catalog.Types = append(catalog.Types, t.InstanceType)
	}
	return catalog
}

func (s *scenario) readSnapshot() *provisioning.Snapshot {
	snapshot := workload.NewSnapshot(nil)
	snapshot.Catalog = newCatalog()
	snapshot.Pools = s.pools
	snapshot.DaemonSets = s.daemonSets
	snapshot.Topology.Nodes = listItems[*core.Node](s, "v1", "nodes", "")
	hosts := map[string]*provisioning.Host{}
	for _, node := range snapshot.Topology.Nodes {
		claim := s.claims[slices.IndexFunc(s.claims, func(claim *karpenter.NodeClaim) bool { return claim.Name == node.Name })]
		hosts[node.Name] = &provisioning.Host{Claim: claim, Node: node, IsCandidate: true}
		snapshot.Hosts = append(snapshot.Hosts, hosts[node.Name])
	}
	for _, pod := range s.listPods() {
		if host := hosts[pod.Spec.NodeName]; host != nil {
			host.Pods = append(host.Pods, pod)
			snapshot.Topology.Pods = append(snapshot.Topology.Pods, pod)
		} else if provisioning.MayRequestAccelerator(pod) {
			snapshot.UnboundPods = append(snapshot.UnboundPods, pod)
		}
	}
	snapshot.Storage.Claims = s.listVolumeClaims()
	snapshot.Storage.Volumes = listItems[*corev1.PersistentVolume](s, "v1", "persistentvolumes", "")
	snapshot.Storage.Classes = listItems[*storagev1.StorageClass](s, "storage.k8s.io/v1", "storageclasses", "")
	if s.usesDRA {
		snapshot.DRA.Classes = listItems[*resourcev1.DeviceClass](s, "resource.k8s.io/v1", "deviceclasses", "")
		snapshot.DRA.Claims = listItems[*resourcev1.ResourceClaim](s, "resource.k8s.io/v1", "resourceclaims", s.namespace)
		snapshot.DRA.Slices = listItems[*resourcev1.ResourceSlice](s, "resource.k8s.io/v1", "resourceslices", "")
	}
	return snapshot
}

func (s *scenario) plan(snapshot *provisioning.Snapshot) *provisioning.Result {
	s.lastResult = planner.Plan(snapshot, &nodemodel.Observations{})
	return s.lastResult
}

func (s *scenario) waitUntil(description string, isDone func() bool) {
	s.Helper()
	for deadline := time.Now().Add(waitTimeout); !isDone(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.logState()
			s.Fatalf("timed out after %s waiting until %s", waitTimeout, description)
		}
		s.provisionVolumes()
	}
}

func (s *scenario) logState() {
	for _, claim := range s.claims {
		s.Logf("Node %s: labels %v, taints %v, requirements %v", claim.Name, claim.Labels, claim.Spec.Taints, claim.Spec.Requirements)
	}
	for _, pod := range s.listPods() {
		if pod.Spec.NodeName == "" {
			s.Logf("unbound pod %s: %s\n%s",
				pod.Name, convert[json.RawMessage](s, pod.Status.Conditions), convert[json.RawMessage](s, pod.Spec))
		} else if provisioning.MayRequestAccelerator(pod) {
			s.Logf("pod %s is bound to %s", pod.Name, pod.Spec.NodeName)
		}
	}
	if s.lastResult != nil {
		for _, pod := range s.lastResult.Pods {
			if pod.NewClaim == nil {
				s.Logf("last plan for %s: %s%s %s", pod.Pod.Name, pod.ClaimName, pod.Reason, pod.Message)
			}
		}
	}
}
