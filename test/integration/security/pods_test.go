package security_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/sqs"
)

func TestForgedPodRequestsCauseOnlyReads(t *testing.T) {
	options := newWebhookOptions()
	options.ScheduleInterval = -1
	f := fixture{Scenario: suite.StartWithFakeClock(t, options)}
	f.ApplyDynamicPool(environment.DynamicPool{})
	f.CreatePendingPod("trainer", environment.WithGPUs(1))
	node := f.WaitForPoolSize(1)[0].Status.NodeName
	f.BindPod("trainer", node)
	f.AdvanceClock(10 * time.Minute)
	f.RunProvision()

	f.assertOnlyReads(t, func() {
		for _, name := range []string{"trainer", "nonexistent"} {
			pod := fmt.Sprintf(`{"metadata":{"namespace":"default","name":%q},"spec":{"nodeName":%q,
				"containers":[{"resources":{"limits":{"nvidia.com/gpu":"8"}}}]}}`, name, node)
			for _, operation := range []string{"UPDATE", "DELETE"} {
				review := fmt.Sprintf(`{"request":{"operation":%q,"resource":{"resource":"pods"},"oldObject":%s}}`, operation, pod)
				status, _ := postToWebhook(t, f.Scenario, f.WebhookURL, review)
				require.Equal(t, http.StatusOK, status)
			}
		}
		event := fmt.Sprintf(`{"source":"gpuclaim.audit","detail-type":"Kubernetes Write","detail":{"resource":"pods","node":%q}}`, node)
		_, err := f.GetProvisionQueue().Send(sqs.Content{Body: event})
		require.NoError(t, err)
	})
}

func TestPodContentIsAbsentFromLogsMessagesAndDeadLetters(t *testing.T) {
	const secret = "s3cr3t-token"
	s := suite.StartWithFakeClock(t, newWebhookOptions())
	s.AllowViolations(environment.DeadLetters)
	s.ApplyDynamicPool(environment.DynamicPool{})
	s.CreatePendingPod("trainer", environment.WithGPUs(1), environment.WithPodAnnotation("token", secret), func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "TOKEN", Value: secret}}
		pod.Spec.Containers[0].Command = []string{secret}
	})
	s.WaitForPoolSize(1)
	s.FailAWSAction("PutEvents", gateway.Errorf("AccessDenied", "injected"))
	s.DeletePod("trainer")
	s.AdvanceClock(2 * time.Minute)
	require.Empty(t, s.ListDeadLetters(), "Lambda has one more retry")
	s.AdvanceClock(2 * time.Minute)

	require.NotEmpty(t, s.ListDeadLetters())
	for _, message := range s.ListDeadLetters() {
		assert.Regexp(t, `^{"function":"forward","payloadBytes":\d+,"eventCount":\d+}$`, message.Body)
	}
	output := fmt.Sprint(s.Log, s.ListDeadLetters(), s.ListPodEvents("trainer"))
	output += s.RunKubectl("get", "configmaps", "--namespace", "gpuclaim", "--output", "yaml")
	for _, invocation := range s.Invocations() {
		if invocation.Function != environment.AdmitFunction && invocation.Function != environment.ForwardFunction {
			output += string(invocation.Payload)
		}
	}
	assert.NotContains(t, output, secret)
}

// The filter pattern and the match conditions decide which pods leave the control plane.
func TestOnlyTransitionsOfAcceleratorPodsInvokeFunctions(t *testing.T) {
	options := newWebhookOptions()
	options.ScheduleInterval = -1
	s := suite.StartWithFakeClock(t, options)
	node := s.CreateReadyClaim("node").Status.NodeName
	s.AdvanceClock(2 * time.Minute)
	const forward, admit, provision = environment.ForwardFunction, environment.AdmitFunction, environment.ProvisionFunction
	assertInvoked := func(step string, action func(), expected ...string) {
		t.Helper()
		start := len(s.Invocations())
		action()
		s.RunUntilIdle()
		actual := sets.New[string]()
		for _, invocation := range s.Invocations()[start:] {
			actual.Insert(invocation.Function)
		}
		assert.ElementsMatch(t, expected, sets.List(actual), step)
	}
	createPod := func(name string, options ...environment.PodOption) {
		options = append(options, func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever })
		s.CreatePendingPod(name, options...)
	}
	runLifecycle := func(name string, options ...environment.PodOption) {
		createPod(name, options...)
		s.BindPod(name, node)
		s.WaitForRunningPod(name)
		s.FinishPods(name)
		s.RunUntilIdle()
		s.DeletePod(name)
	}
	gpu := environment.WithGPUs(1)

	assertInvoked("CPU pod", func() { runLifecycle("cpu", environment.WithPodResource("cpu", "1"), environment.TolerateAllTaints()) })
	assertInvoked("DaemonSet pod", func() { runLifecycle("agent", gpu, environment.WithDaemonSetOwner()) }, forward)

	assertInvoked("unschedulable", func() { createPod("gpu", gpu) }, forward, admit, provision)
	assertInvoked("new message", func() { s.MarkUnschedulable("gpu", "0/1 nodes are available") }, forward)
	assertInvoked("started", func() { s.BindPod("gpu", node) }, admit, provision)
	assertInvoked("labelled", func() { s.RunKubectl("label", "pod", "gpu", "team=vision") })
	assertInvoked("finished", func() { s.FinishPods("gpu") }, admit, provision)
	assertInvoked("deleted after it finished", func() { s.DeletePod("gpu") }, forward, provision)

	assertInvoked("DRA pod", func() { createPod("dra", environment.WithResourceClaimTemplate("gpu")) }, forward, admit, provision)
	assertInvoked("new message of a DRA pod", func() { s.MarkUnschedulable("dra", "cannot allocate") }, forward, admit, provision)
	assertInvoked("deleted while unbound", func() { s.DeletePod("dra") }, forward, admit, provision)

	for i, resource := range []corev1.ResourceName{"nvidia.com/mig-1g.5gb", "amd.com/gpu", "habana.ai/gaudi", "aws.amazon.com/neuroncore"} {
		assertInvoked(string(resource), func() {
			createPod(fmt.Sprint("init-", i), environment.WithPodResource(resource, "1"), func(pod *corev1.Pod) {
				pod.Spec.InitContainers, pod.Spec.Containers = pod.Spec.Containers, []corev1.Container{{Name: "other", Image: "none"}}
			})
		}, forward, admit, provision)
	}
}
