package environment_test

import (
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

var suite environment.Suite

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

func countInvocations(s *environment.Scenario, function string) int {
	return s.Lambda.GetFunction(function).Stats().Invocations
}

func TestClaimLifecycleWithFakeAndRealClock(t *testing.T) {
	for name, start := range map[string]func(environment.Test, environment.Options) *environment.Scenario{"fake clock": suite.StartWithFakeClock, "real clock": suite.StartWithRealClock} {
		t.Run(name, func(t *testing.T) {
			s := start(t, environment.Options{})
			claim := s.CreateReadyClaim("one", environment.WithInstanceTypes("g5.12xlarge"))
			assert.Equal(t, "4", s.GetNodeByInstanceID(claim.InstanceID()).Status.Allocatable.Name("nvidia.com/gpu", "").String())

			s.DeleteClaim("one")
			s.WaitForDeletion("one")
			assert.Empty(t, s.ListLiveInstances())
		})
	}
}

func TestAdvancingClockRunsSchedule(t *testing.T) {
	for name, test := range map[string]struct {
		interval     time.Duration
		advanceClock func(*environment.Scenario, time.Duration)
		expected     int
	}{
		"AdvanceClock with the default interval":  {0, (*environment.Scenario).AdvanceClock, 10},
		"AdvanceClock with a 30s interval":        {30 * time.Second, (*environment.Scenario).AdvanceClock, 20},
		"AdvanceClock with the schedule disabled": {-1, (*environment.Scenario).AdvanceClock, 0},
		"AdvanceClockAndSweep":                    {0, (*environment.Scenario).AdvanceClockAndSweep, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := suite.StartWithFakeClock(t, environment.Options{ScheduleInterval: test.interval, NoDefaultClass: true})
			start := s.Clock.Now()
			test.advanceClock(s, 10*time.Minute)
			assert.Equal(t, 10*time.Minute, s.Clock.Since(start))
			assert.Equal(t, test.expected, countInvocations(s, environment.SweepFunction))
			assert.Equal(t, test.expected, countInvocations(s, environment.ProvisionFunction))
		})
	}
}

func TestRunUntilIdleDeliversAuditRecordsUnlessDropped(t *testing.T) {
	for name, drop := range map[string]bool{"delivered": false, "dropped": true} {
		t.Run(name, func(t *testing.T) {
			s := suite.StartWithFakeClock(t, environment.Options{DropEvents: drop, NoDefaultClass: true})
			s.CreateClaim("one")
			s.RunUntilIdle()
			assert.Equal(t, drop, countInvocations(s, environment.ReconcileFunction) == 0)
		})
	}
}

func TestWebhookTriggersReconcileOnlyWhenAvailable(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true, Parameters: map[string]string{"AdmissionWebhook": "true", "AuditForwarding": "false"}})
	s.SetAdmitAvailable(false)
	s.CreateClaim("not-reviewed")
	s.AdvanceClock(10 * time.Second)
	assert.Zero(t, countInvocations(s, environment.ReconcileFunction))

	s.SetAdmitAvailable(true)
	s.CreateClaim("reviewed")
	s.AdvanceClock(10 * time.Second)
	assert.NotZero(t, countInvocations(s, environment.ReconcileFunction))
}

func TestKubeHookFailsCalls(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true})
	s.SetKubeHook(func(_ string, request *http.Request, _ http.RoundTripper) (*http.Response, error) {
		return environment.NewKubeErrorResponse(request, http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable)
	})
	s.RunFunctionSchedule(t.Context(), environment.SweepFunction)
	require.NotEmpty(t, s.KubeCalls())
	assert.Equal(t, environment.SweepFunction, s.KubeCalls()[0].Function)
	assert.Equal(t, http.StatusServiceUnavailable, s.KubeCalls()[0].Status)
}

func TestNodesTrackEC2StateAndFakeClock(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true, ScheduleInterval: -1})
	s.Nodes.SetDefaultBehaviour(kubelet.Behaviour{JoinDelay: 7 * time.Minute})
	start := s.Clock.Now()
	instance := s.SeedNode(ec2.Instance{Type: "trn1.32xlarge", Market: ec2.Spot})
	assert.Equal(t, 7*time.Minute, s.Clock.Since(start))
	assert.Equal(t, "32", s.GetNodeByInstanceID(instance.ID).Status.Allocatable.Name("aws.amazon.com/neuroncore", "").String())
	s.RunPod("job", instance.PrivateDNSName)
	assert.Contains(t, s.RunKubectl("get", "nodes"), " Ready ")

	require.NoError(t, s.EC2.InterruptSpot(instance.ID))
	s.WaitForInstanceState(instance.ID, ec2.Terminated)
	assert.Equal(t, 9*time.Minute, s.Clock.Since(start))
	assert.Contains(t, s.RunKubectl("get", "nodes"), " NotReady ")

	unauthorized := s.SeedInstance(ec2.Instance{UserData: s.BuildJoinUserData()})
	assert.ErrorContains(t, s.Nodes.GetJoinError(unauthorized.ID), "EC2_LINUX")
}
