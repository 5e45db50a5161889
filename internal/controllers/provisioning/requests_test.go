package provisioning

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/provisioningrequest"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/fixtureclient"
	"github.com/gpuclaim/gpuclaim/test/fake/unitenv"
)

const requestsPath = "/apis/autoscaling.x-k8s.io/v1/namespaces/default/provisioningrequests"

func getRequestStatus(t *testing.T, env *unitenv.Environment, name string) provisioningrequest.Status {
	var request provisioningrequest.Request
	require.NoError(t, json.Unmarshal(env.SendRequest(http.MethodGet, requestsPath+"/"+name, nil), &request))
	return request.Status
}

func setRequestClass(env *unitenv.Environment, name, class string) {
	env.SendRequest(http.MethodPatch, requestsPath+"/"+name, map[string]map[string]string{"spec": {"provisioningClassName": class}})
}

// initializeClaim gives the claim an instance and a Ready Node of the same name, which lacks the gang's label.
func initializeClaim(t *testing.T, env *unitenv.Environment, claim *karpenter.NodeClaim, index int) *core.Node {
	node := builders.NewNode()
	node.Name = claim.Name
	node.Spec.ProviderID = fmt.Sprintf("aws:///%s/i-%017d", unitenv.Zone, index)
	node.Status.Allocatable = core.ResourceList{wellknown.NvidiaGPU: "4", "cpu": "48", "pods": "58"}
	require.NoError(t, env.Client.NodeClaims.Update(t.Context(), claim, func(next *karpenter.NodeClaim) {
		next.SetLabel(wellknown.Zone, unitenv.Zone)
		next.SetLabel(wellknown.InstanceType, "g5.12xlarge")
	}))
	require.NoError(t, env.Client.NodeClaims.UpdateStatus(t.Context(), claim, func(next *karpenter.NodeClaim) {
		next.Status.ProviderID = node.Spec.ProviderID
		next.SetCondition(karpenter.Initialized, core.True, wellknown.ReasonInitialized, "", env.Clock.Now())
	}))
	return fixtureclient.Create(t, env.Client.Nodes, node)
}

func TestRequestIsProvisionedWithLabeledNodesAndExpiresWithBoundPods(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		controller := newLaunchingController(t, env)
		pods := env.DeclareGang(workloads.ProvisioningRequest, "train", 2, 4).Pods
		runPass(t, controller, Request{})
		assert.True(t, getRequestStatus(t, env, "train").Conditions.IsTrue("Accepted"))
		claims := listLiveClaims(t, env)
		require.Len(t, claims, 2)
		env.TakeWrites()
		env.AdvanceClock(time.Second)
		runPass(t, controller, Request{})
		assert.NotContains(t, env.TakeWrites(), "PATCH provisioningrequests/train/status")

		id := claims[0].Labels[wellknown.PodGang]
		for _, node := range []*core.Node{initializeClaim(t, env, claims[0], 0), initializeClaim(t, env, claims[1], 1)} {
			runPass(t, controller, Request{})
			assert.Equal(t, core.False, getRequestStatus(t, env, "train").Conditions.Get("Provisioned").Status)
			require.NoError(t, env.Client.Nodes.Update(t.Context(), node, func(next *core.Node) { next.SetLabel(wellknown.PodGang, id) }))
		}
		runPass(t, controller, Request{})
		status := getRequestStatus(t, env, "train")
		assert.True(t, status.Conditions.IsTrue("Provisioned"), status.Conditions)
		assert.Equal(t, map[string]string{"podGang": id, "zone": unitenv.Zone, "instanceType": "g5.12xlarge"}, status.Details)

		env.StorePods(pods...)
		for i, pod := range pods {
			runPass(t, controller, Request{})
			assert.False(t, getRequestStatus(t, env, "train").Conditions.IsTrue("BookingExpired"))
			env.BindPod(pod, claims[i].Name)
		}
		runPass(t, controller, Request{})
		assert.True(t, getRequestStatus(t, env, "train").Conditions.IsTrue("BookingExpired"))
		assert.Len(t, listLiveClaims(t, env), 2)

		counts := countNamespacedReads(env)
		runPass(t, controller, Request{IsFull: true})
		assert.Empty(t, counts)
	})
}

func TestRequestWithoutItsPodTemplateFailsAfterTwoMinutes(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		controller := newLaunchingController(t, env)
		env.DeclareGang(workloads.ProvisioningRequest, "train", 2, 4)
		env.SendRequest(http.MethodDelete, "/api/v1/namespaces/default/podtemplates/ppt-train-main", nil)
		start := env.Clock.Now()

		for at := runPass(t, controller, Request{}).RequeueAt; !at.IsZero(); at = runPass(t, controller, Request{}).RequeueAt {
			require.False(t, getRequestStatus(t, env, "train").Conditions.IsTrue("Failed"))
			env.AdvanceClock(at.Sub(env.Clock.Now()))
		}
		assert.Equal(t, 2*time.Minute, env.Clock.Since(start))
		assert.Contains(t, getRequestStatus(t, env, "train").Conditions.Get("Failed").Message, `"ppt-train-main" names no PodTemplate`)
	})
}

func TestRequestFailsInAClusterWithoutDynamicPools(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		controller := newLaunchingController(t, env)
		env.SendRequest(http.MethodDelete, "/apis/karpenter.sh/v1/nodepools/workers", nil)
		env.DeclareGang(workloads.ProvisioningRequest, "train", 2, 4)
		runPass(t, controller, Request{})
		assert.True(t, getRequestStatus(t, env, "train").Conditions.IsTrue("Failed"))
	})
}

func TestFailedStatusWriteDelaysNoOtherRequest(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		controller := newLaunchingController(t, env)
		for _, name := range []string{"failing", "modified", "other"} {
			env.DeclareGang(workloads.ProvisioningRequest, name, 2, 4)
		}
		env.Intercept = func(_ string, address apiserver.Address) *apierrors.StatusError {
			switch address.Name {
			case "failing":
				return apierrors.NewInternalError(errors.New("injected failure"))
			case "modified":
				env.SendRequest(http.MethodPatch, requestsPath+"/modified", json.RawMessage(`{"metadata": {"labels": {"a": "b"}}}`))
			}
			return nil
		}
		outcome, err := controller.Reconcile(t.Context(), Request{})
		assert.ErrorContains(t, err, "patching ProvisioningRequest failing")
		assert.NotErrorIs(t, err, reconcile.ErrConflict)
		assert.Equal(t, outcome.Snapshot.Now.Add(time.Second), outcome.RequeueAt)
		assert.Empty(t, getRequestStatus(t, env, "modified").Conditions)
		assert.True(t, getRequestStatus(t, env, "other").Conditions.IsTrue("Accepted"))
	})
}

func TestRequestsOfOtherControllersAreNotTouched(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		controller := newLaunchingController(t, env)
		for name, class := range map[string]string{"other": "queued-provisioning.gke.io", "shared": provisioningrequest.ClassBestEffort} {
			env.DeclareGang(workloads.ProvisioningRequest, name, 2, 4)
			setRequestClass(env, name, class)
		}
		env.SendRequest(http.MethodPost, requestsPath, json.RawMessage(`{"metadata": {"name": "malformed"}, "spec": {"podSets": 1}}`))
		lease := &core.Lease{Name: "cluster-autoscaler"}
		lease.Spec.RenewTime = env.Clock.Now()
		fixtureclient.Create(t, env.Client.Leases.WithNamespace("kube-system"), lease)

		env.AdvanceClock(10*time.Minute - time.Second)
		runPass(t, controller, Request{})
		env.AdvanceClock(time.Second)
		forbidResource(env, "leases")
		runPass(t, controller, Request{})
		assert.Empty(t, getRequestStatus(t, env, "shared").Conditions)
		assert.Empty(t, listLiveClaims(t, env))

		env.Intercept = nil
		runPass(t, controller, Request{})
		assert.True(t, getRequestStatus(t, env, "shared").Conditions.IsTrue("Accepted"))
		assert.Empty(t, getRequestStatus(t, env, "other").Conditions)
		assert.Len(t, listLiveClaims(t, env), 2)
	})
}
