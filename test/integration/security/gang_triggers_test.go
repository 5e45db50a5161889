package security_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/environment"
)

// triggerFixture has one trigger and no schedule.
type triggerFixture struct {
	*environment.Scenario
	t         *testing.T
	isWebhook bool
}

func runWithEachTrigger(t *testing.T, test func(triggerFixture)) {
	for name, isWebhook := range map[string]bool{"audit log": false, "webhook": true} {
		t.Run(name, func(t *testing.T) {
			parameters := map[string]string{"AdmissionWebhook": fmt.Sprint(isWebhook), "AuditForwarding": fmt.Sprint(!isWebhook)}
			s := suite.StartWithFakeClock(t, environment.Options{Parameters: parameters, ScheduleInterval: -1})
			s.RunUntilIdle()
			test(triggerFixture{s, t, isWebhook})
		})
	}
}

// assertStartsPass checks whether write invokes provision before the clock advances. It also checks that the writes of
// the pass do not invoke the trigger again.
func (f triggerFixture) assertStartsPass(expected bool, step string, write func()) {
	f.t.Helper()
	trigger := environment.ForwardFunction
	if f.isWebhook {
		trigger = environment.AdmitFunction
	}
	passCount := f.CountInvocations(environment.ProvisionFunction)
	triggerCount := f.CountInvocations(trigger)
	write()
	f.RunUntilIdle()
	assert.Equal(f.t, expected, f.CountInvocations(environment.ProvisionFunction) > passCount, step)
	f.AdvanceClock(5 * time.Second)
	assert.LessOrEqual(f.t, f.CountInvocations(trigger)-triggerCount, 1, step)
}

func TestCreatingOrDeletingAProvisioningRequestStartsAPass(t *testing.T) {
	runWithEachTrigger(t, func(f triggerFixture) {
		applyRequest := func(name, class string) func() {
			return func() {
				f.ApplyManifest(fmt.Sprintf(`{apiVersion: autoscaling.x-k8s.io/v1, kind: ProvisioningRequest, metadata: {name: %s},
					spec: {provisioningClassName: %s, podSets: [{podTemplateRef: {name: job}, count: 2}]}}`, name, class))
			}
		}
		runKubectl := func(args ...string) func() { return func() { f.RunKubectl(args...) } }
		const collectionPath = "/apis/autoscaling.x-k8s.io/v1/namespaces/default/provisioningrequests"

		f.assertStartsPass(true, "created", applyRequest("own", workloads.RequestClass))
		f.assertStartsPass(false, "labelled", runKubectl("label", "provreq", "own", "team=vision"))
		f.assertStartsPass(false, "status written", runKubectl("patch", "provreq", "own", "--subresource=status", "--type=merge",
			"--patch", `{"status": {"provisioningClassDetails": {"key": "value"}}}`))
		// An audit record of a custom resource has no body, and so neither the DeleteOptions nor the class.
		f.assertStartsPass(!f.isWebhook, "deleted in a dry run", runKubectl("delete", "provreq", "own", "--dry-run=server"))
		f.assertStartsPass(true, "deleted", runKubectl("delete", "provreq", "own"))

		f.assertStartsPass(true, "upstream's class", applyRequest("upstream", "best-effort-atomic-scale-up.autoscaling.x-k8s.io"))
		f.assertStartsPass(!f.isWebhook, "another class", applyRequest("other", "check-capacity.autoscaling.x-k8s.io"))
		f.assertStartsPass(true, "deletecollection", runKubectl("delete", "--raw", collectionPath))
	})
}

func TestEachGangSchedulersStatusWriteStartsAPass(t *testing.T) {
	runWithEachTrigger(t, func(f triggerFixture) {
		pods := f.Cluster.Client.CoreV1().Pods(metav1.NamespaceDefault)
		for _, name := range []string{"volcano", "kai", "kube-scheduler"} {
			f.CreatePod(environment.NewPod(name, environment.WithGPUs(1)))
		}
		updateStatus := func(reason string) func() {
			return func() {
				pod := f.GetPod("volcano")
				pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: reason}}
				_, err := pods.UpdateStatus(f.t.Context(), pod, metav1.UpdateOptions{})
				require.NoError(f.t, err)
			}
		}
		patchStatus := func(name, status string) func() {
			return func() {
				patch := []byte(`{"status":` + status + `}`)
				_, err := pods.Patch(f.t.Context(), name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
				require.NoError(f.t, err)
			}
		}

		f.assertStartsPass(true, "Volcano: the pod fits", updateStatus("Schedulable"))
		f.assertStartsPass(true, "Volcano: the pod no longer fits", updateStatus("Unschedulable"))
		f.assertStartsPass(true, "Volcano: the pod fits again", updateStatus("Schedulable"))
		f.assertStartsPass(false, "Volcano: binding failed", updateStatus("SchedulerError"))
		f.assertStartsPass(true, "KAI", patchStatus("kai",
			`{"conditions":[{"type":"PodScheduled","status":"False","reason":"Unschedulable","lastProbeTime":null}]}`))

		// Coscheduling and Kubernetes' gang scheduling are plugins of kube-scheduler, which writes the status for them.
		f.assertStartsPass(true, "plugin: rejected", func() { f.MarkUnschedulable("kube-scheduler", "pod group is unschedulable") })
		patchStatus("kube-scheduler", `{"nominatedNodeName":"node"}`)()
		f.AdvanceClock(5 * time.Second)
		f.assertStartsPass(true, "plugin: rejected while it waited in Permit", patchStatus("kube-scheduler", `{"nominatedNodeName":null}`))
	})
}
