package provisioning

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/fixtureclient"
	"github.com/gpuclaim/gpuclaim/test/fake/unitenv"
)

// newLaunchingController returns a controller whose pool launches one g5.12xlarge for each pod of 4 GPUs.
func newLaunchingController(t *testing.T, env *unitenv.Environment) *Controller {
	fixtureclient.Create(t, env.Client.NodeClasses, unitenv.NewClass())
	require.NoError(t, env.InstanceTypes.Refresh(t.Context()))
	controller := newController(t, env, 0)
	controller.Sleep = env.AdvanceClock
	return controller
}

func listLiveClaims(t *testing.T, env *unitenv.Environment) []*karpenter.NodeClaim {
	claims, err := env.Client.NodeClaims.List(t.Context(), kubeclient.ListOptions{})
	require.NoError(t, err)
	return slices.DeleteFunc(claims, (*karpenter.NodeClaim).IsDeleting)
}

// countNamespacedReads counts the reads in the default namespace, by group and resource.
func countNamespacedReads(env *unitenv.Environment) map[string]int {
	var mutex sync.Mutex
	counts := map[string]int{}
	env.Intercept = func(method string, address apiserver.Address) *apierrors.StatusError {
		mutex.Lock()
		defer mutex.Unlock()
		if method == http.MethodGet && address.Namespace == corev1.NamespaceDefault {
			counts[path.Join(address.Group, address.Resource)]++
		}
		return nil
	}
	return counts
}

func forbidResource(env *unitenv.Environment, resource string) {
	env.Intercept = func(_ string, address apiserver.Address) *apierrors.StatusError {
		if address.Resource != resource {
			return nil
		}
		return apierrors.NewForbidden(schema.GroupResource{Resource: resource}, "", errors.New("no role allows it"))
	}
}

func TestEverySourceIsReadWithOneListOfEachKind(t *testing.T) {
	for _, source := range workloads.Sources {
		unitenv.RunSubtest(t, source.Name, func(t *testing.T, env *unitenv.Environment) {
			controller := newLaunchingController(t, env)
			for i := range 3 {
				env.StorePods(env.DeclareGang(source, fmt.Sprint("train", i), 3, 4).Pods[:2]...)
			}
			env.AdvanceClock(10 * time.Second) // A PodGroup waits for its next member.
			counts := countNamespacedReads(env)

			result, err := controller.Preview(t.Context(), PreviewInput{})
			require.NoError(t, err)
			require.Len(t, result.Gangs, 3)
			for _, gang := range result.Gangs {
				assert.Len(t, gang.NewClaims, 3, gang.Message)
			}
			expected := map[string]int{"pods": 1}
			if source.Name == workloads.ProvisioningRequest.Name {
				expected["podtemplates"] = 1
				expected["limitranges"] = 1
			} else if source.Kind != nil {
				expected[path.Join(source.Kind.Group, source.Kind.GetResource())] = 1
			}
			if source.Name == workloads.JobSet.Name {
				expected["batch/jobs"] = 1
			}
			assert.Equal(t, expected, counts)
		})
	}
}

func TestKubernetesPodGroupIsReadAtTheServedVersion(t *testing.T) {
	for _, version := range []string{"v1alpha2", "v1alpha3"} {
		unitenv.RunSubtest(t, version, func(t *testing.T, env *unitenv.Environment) {
			controller := newLaunchingController(t, env)
			env.Server.InstallKind("scheduling.k8s.io", version, "podgroups")
			env.SendRequest(http.MethodPost, "/apis/scheduling.k8s.io/"+version+"/namespaces/default/podgroups",
				json.RawMessage(`{"metadata": {"name": "train"}, "spec": {"schedulingPolicy": {"gang": {"minCount": 3}}}}`))
			group := &corev1.PodSchedulingGroup{PodGroupName: new("train")}
			env.CreatePod("member", 4, func(pod *corev1.Pod) { pod.Spec.SchedulingGroup = group })
			env.AdvanceClock(10 * time.Second)

			runPass(t, controller, Request{})
			assert.Len(t, listLiveClaims(t, env), 3)
		})
	}
}

func TestFailedListKeepsTheGangsClaimsAndDelaysNoOtherPod(t *testing.T) {
	for resource, source := range map[string]workloads.Source{
		"jobsets": workloads.JobSet, "provisioningrequests": workloads.ProvisioningRequest, "podtemplates": workloads.ProvisioningRequest,
	} {
		unitenv.RunSubtest(t, resource, func(t *testing.T, env *unitenv.Environment) {
			controller := newLaunchingController(t, env)
			if workload := env.DeclareGang(source, "train", 2, 4); resource == "jobsets" {
				env.StorePods(workload.Pods...)
			}
			runPass(t, controller, Request{})
			launched := listLiveClaims(t, env)
			require.Len(t, launched, 2)
			forbidResource(env, resource)
			env.CreatePod("other", 4)

			for range 3 {
				gangs := runPass(t, controller, Request{IsFull: true}).Snapshot.Gangs
				require.Len(t, gangs, 1)
				assert.Contains(t, unitenv.RequireReason(t, wellknown.ReasonCallFailed, gangs[0].Err).Message,
					resource+" failed with status 403")
				env.AdvanceClock(time.Minute)
			}
			claims := listLiveClaims(t, env)
			assert.Len(t, claims, 3)
			assert.Subset(t, claims, launched)
			_, err := controller.Preview(t.Context(), PreviewInput{})
			assert.NoError(t, err)
		})
	}
}

func TestPreviewOfPodsReadsNothingForTheirGang(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		controller := newLaunchingController(t, env)
		env.DeclareGang(workloads.ProvisioningRequest, "ignored", 5, 4)
		pods := env.DeclareGang(workloads.Label, "train", 3, 4).Pods
		env.StorePods(pods[0].DeepCopy())
		pods[0].Spec.Containers[0].Resources = corev1.ResourceRequirements{}
		counts := countNamespacedReads(env)

		result, err := controller.Preview(t.Context(), PreviewInput{Pods: pods})
		require.NoError(t, err)
		require.Len(t, result.Gangs, 1)
		assert.Len(t, result.Gangs[0].NewClaims, 2)
		assert.Empty(t, counts)

		env.StorePods(pods[1])
		result, err = controller.Preview(t.Context(), PreviewInput{Pods: pods[1:2]})
		require.NoError(t, err)
		assert.Len(t, result.NewClaims, 1, "the other members of a stored pod's gang may be running")
	})
}

func TestResourceClaimTemplatesAreReadForMissingMembers(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		controller := newLaunchingController(t, env)
		pod := unitenv.NewPendingPod("train", 4)
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "devices", ResourceClaimTemplateName: new("devices")}}
		env.DeclareWorkload(workloads.ProvisioningRequest, workloads.Spec{Namespace: pod.Namespace, Name: "train", Size: 2, Pod: pod})
		env.SendRequest(http.MethodPost, "/apis/resource.k8s.io/v1/namespaces/default/resourceclaimtemplates",
			json.RawMessage(`{"metadata": {"name": "devices"}}`))
		assert.Len(t, runPass(t, controller, Request{}).Snapshot.DRA.Templates, 1)

		forbidResource(env, "resourceclaimtemplates")
		assert.ErrorContains(t, runPass(t, controller, Request{}).Snapshot.Gangs[0].Err, wellknown.ReasonCallFailed)
	})
}
