package garbagecollection_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
)

func TestForeignInstancesAndNodesAreNotModified(t *testing.T) {
	f := startFixture(t, environment.Options{})
	clusterID := f.BuildOwnershipTags()[environment.TagClusterID]
	foreignInstances := map[string]ec2.Instance{}
	for name, tags := range map[string]ec2.Tags{
		"untagged":                nil,
		"another cluster":         {"kubernetes.io/cluster/other": "owned", "eks:eks-cluster-name": "other"},
		"a second stack":          {environment.TagCluster: "local-2", environment.TagClusterID: clusterID},
		"name in different case":  {environment.TagCluster: "Local", environment.TagClusterID: clusterID},
		"Karpenter":               {"karpenter.sh/nodepool": "gpu", "karpenter.k8s.aws/ec2nodeclass": "gpu", "eks:eks-cluster-name": "local"},
		"an Auto Scaling group":   {"aws:autoscaling:groupName": "gpus", "kubernetes.io/cluster/local": "owned"},
		"linkable but not linked": {environment.TagLinkable: "local"},
		"previous cluster ID":     {environment.TagCluster: "local", environment.TagClusterID: "1600000000"},
		"missing cluster ID":      {environment.TagCluster: "local"},
	} {
		foreignInstances[name] = f.SeedNode(ec2.Instance{Tags: tags})
	}
	ownedOrphan := f.seedOrphan()
	f.RunSweep()
	f.AdvanceClockAndSweep(2 * time.Hour)

	assert.False(t, f.isInstanceLive(ownedOrphan.ID))
	for name, expected := range foreignInstances {
		assert.Equal(t, expected, f.GetInstance(expected.ID), name)
		assert.False(t, f.GetNode(expected.PrivateDNSName).Spec.Unschedulable, name)
	}
	assert.Equal(t, 2, f.sweepAndGetMetrics().HeldInstances, "the 2 instances with this cluster's name must be reported")
}

type roundTripFunc func(*http.Request, http.RoundTripper) (*http.Response, error)

func newStatusFailure(code int, reason metav1.StatusReason) roundTripFunc {
	return func(request *http.Request, _ http.RoundTripper) (*http.Response, error) {
		return environment.NewKubeErrorResponse(request, code, reason)
	}
}

func failSecondPage(request *http.Request, next http.RoundTripper) (*http.Response, error) {
	query := request.URL.Query()
	if query.Has("continue") {
		return environment.NewKubeErrorResponse(request, http.StatusGone, metav1.StatusReasonExpired)
	}
	query.Set("limit", "1")
	request = request.Clone(request.Context())
	request.URL.RawQuery = query.Encode()
	return next.RoundTrip(request)
}

func TestNothingIsDeletedAfterFailedKubernetesRead(t *testing.T) {
	unavailable := newStatusFailure(http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable)
	for name, test := range map[string]struct {
		path string
		fail roundTripFunc
	}{
		"claims forbidden":           {"/nodeclaims", newStatusFailure(http.StatusForbidden, metav1.StatusReasonForbidden)},
		"no CRD":                     {"/nodeclaims", newStatusFailure(http.StatusNotFound, metav1.StatusReasonNotFound)},
		"claims time out":            {"/nodeclaims", func(*http.Request, http.RoundTripper) (*http.Response, error) { return nil, context.DeadlineExceeded }},
		"second page":                {"/nodeclaims", failSecondPage},
		"final claim read":           {"/nodeclaims/gpu-0", unavailable},
		"Nodes unavailable":          {"/nodes", unavailable},
		"pods unavailable":           {"/pods", unavailable},
		"locks unavailable":          {"/" + environment.InstanceLocks, unavailable},
		"fleet requests unavailable": {"/" + environment.FleetRequests, unavailable},
	} {
		t.Run(name, func(t *testing.T) {
			f := startFixture(t, environment.Options{ScheduleInterval: -1})
			orphan := f.createReadyClaims(3)[0]
			f.ForceDeleteClaims(orphan)
			f.RunUntilIdle()
			f.SetKubeHook(func(_ string, request *http.Request, next http.RoundTripper) (*http.Response, error) {
				if strings.HasSuffix(request.URL.Path, test.path) {
					return test.fail(request, next)
				}
				return next.RoundTrip(request)
			})
			f.AdvanceClockAndSweep(time.Minute)
			f.AdvanceClockAndSweep(time.Minute)
			assert.Len(t, f.ListLiveInstances(), 3)
			assert.NotNil(t, f.GetNode(orphan.Status.NodeName))
			assert.Contains(t, f.Log.String(), "sweep failed")

			f.SetKubeHook(nil)
			f.RunSweep()
			assert.False(t, f.isInstanceLive(orphan.InstanceID()))
			assert.Len(t, f.ListLiveInstances(), 2)
		})
	}
}

func TestClaimsAndNodesAreNotDeletedAfterFailedEC2Read(t *testing.T) {
	f := startFixture(t, environment.Options{})
	claim := f.createReadyClaims(1)[0]
	f.Nodes.HaltInstance(claim.InstanceID())
	f.FailAWSAction("DescribeInstances", gateway.Errorf("Unavailable", "injected").WithStatus(http.StatusServiceUnavailable))
	f.AdvanceClockAndSweep(20 * time.Minute)

	assert.Nil(t, f.GetClaim(claim.Name).DeletionTimestamp)
	assert.NotNil(t, f.GetNode(claim.Status.NodeName))
	assert.Empty(t, f.listMetricLines(), "a failed sweep must publish no metrics, which triggers SilentSweepAlarm")
}

func TestClaimRecreatedDuringSweepKeepsInstance(t *testing.T) {
	f := startFixture(t, environment.Options{DropEvents: true})
	claim := f.createReadyClaims(1)[0]
	f.ForceDeleteClaims(claim)
	f.RunSweep()
	f.StepClock(time.Minute)

	// Pods are listed after the claims, and before any mutation.
	var once sync.Once
	f.SetKubeHook(func(_ string, request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.HasSuffix(request.URL.Path, "/pods") {
			once.Do(func() { f.CreateClaim(claim.Name) })
		}
		return next.RoundTrip(request)
	})
	f.RunFunctionSchedule(t.Context(), environment.SweepFunction)
	require.True(t, f.GetClaim(claim.Name).Exists())
	assert.Equal(t, claim.InstanceID(), f.WaitForCondition(claim.Name, "Ready").InstanceID())
}

func TestOrphanIsCollectedWhenSameNameClaimHasDifferentSpec(t *testing.T) {
	runWithAndWithoutEvents(t, environment.Options{}, func(t *testing.T, f *fixture) {
		old := f.createReadyClaims(1)[0]
		f.ForceDeleteClaims(old)
		sameNameClaim := f.CreateReadyClaim(old.Name, environment.WithInstanceTypes("g6.xlarge"))
		f.WaitForInstanceState(old.InstanceID(), ec2.Terminated)
		assert.True(t, f.isInstanceLive(sameNameClaim.InstanceID()))
	})
}
