package faultinjection

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/lambda"
)

// commitPollInterval is the clock advance of stepBeforeCommit when no call is pending.
const commitPollInterval = 10 * time.Millisecond

// webhook is the state of the MutatingWebhookConfiguration, whose failurePolicy is Ignore.
type webhook struct {
	isInstalled bool
	// planReview selects the faults of one review. If it is nil, there are none.
	planReview func() reviewPlan
}

type reviewPlan struct {
	isUnavailable bool
	// fault applies to every call that the admit function makes.
	fault fault
	// stepsBeforeCommit is the number of scheduler steps between the review and the commit of the write.
	stepsBeforeCommit int
}

// admitWrite sends write to the admit handler, and returns the JSON patch of the response.
func (sim *simulation) admitWrite(write apiserver.Write) []byte {
	if !sim.webhook.isInstalled || !matchesWebhook(write) {
		return nil
	}
	var plan reviewPlan
	if sim.webhook.planReview != nil {
		plan = sim.webhook.planReview()
	}
	if plan.isUnavailable {
		sim.counters["admission: unavailable"]++
		sim.tracef("the webhook is unavailable")
		return nil
	}
	sim.counters["admission: reviews"]++
	patch := sim.invokeAdmit(write, plan.fault)
	if len(patch) > 0 {
		sim.counters["admission: patches"]++
		sim.tracef("the webhook patches %s", write.Name)
	}
	for range plan.stepsBeforeCommit {
		sim.stepBeforeCommit(write)
	}
	return patch
}

// matchesWebhook applies the rules, objectSelector and matchConditions of the shipped configuration.
func matchesWebhook(write apiserver.Write) bool {
	hasLabel := func(object *apiserver.Object, key string) bool {
		return object.GetField("metadata", "labels", key) != nil
	}
	switch {
	case write.User == functionUser:
		return false
	case write.Resource == "pods": // Each status write of the simulation is a transition that the conditions select.
		containers := write.Before.GetObjects("spec", "containers")
		return len(containers) > 0 && containers[0].GetField("resources", "limits", gpuResource) != nil && !write.Before.IsFinished() &&
			(write.After == nil || write.Subresource == "status")
	case write.Resource == "provisioningrequests":
		return write.Before == nil || write.After == nil
	case write.Resource == "nodes":
		isUpdate := write.Before != nil && write.After != nil
		return (hasLabel(write.Before, classKey) || hasLabel(write.After, classKey)) && (!isUpdate || !hasLabel(write.Before, "karpenter.sh/initialized"))
	}
	return write.Subresource == "" && slices.Contains([]string{"nodeclaims", "nodepools", "gpunodeclasses"}, write.Resource)
}

// invokeAdmit runs the admit function to completion. It returns nil if the invocation fails.
func (sim *simulation) invokeAdmit(write apiserver.Write, callFault fault) []byte {
	admit := sim.Lambda.GetFunction(environment.AdmitFunction)
	request := events.LambdaFunctionURLRequest{RawPath: "/" + admit.Config.Environment.Variables["WEBHOOK_SECRET"], Body: string(sim.encodeJSON(sim.buildReview(write)))}
	started := sim.startInvocation(&lambda.Delivery{Function: admit, Payload: sim.encodeJSON(request)}, false)
	for slices.Contains(sim.running, started) {
		calls := slices.DeleteFunc(sim.listReadyCalls(), func(c *call) bool { return c.caller != started })
		require.NotEmpty(sim.t, calls, "invocation #%d of admit is blocked with no pending call", started.id)
		sim.serveCall(calls[0], callFault)
	}
	if started.isKilled.Load() {
		sim.counters["admission: failed invocations"]++
		return nil
	}
	var response events.LambdaFunctionURLResponse
	var review admissionv1.AdmissionReview
	require.NoError(sim.t, started.result.Err)
	require.NoError(sim.t, json.Unmarshal(started.result.Response, &response))
	require.Equal(sim.t, http.StatusOK, response.StatusCode, response.Body)
	require.NoError(sim.t, json.Unmarshal([]byte(response.Body), &review))
	if !review.Response.Allowed {
		sim.recordViolation("the webhook denies %s of %s", write.Method, write.Name)
	}
	return review.Response.Patch
}

func (sim *simulation) buildReview(write apiserver.Write) admissionv1.AdmissionReview {
	request := &admissionv1.AdmissionRequest{
		UID: types.UID(fmt.Sprint("review-", sim.invocationCount)), Namespace: write.Namespace, Name: write.Name, SubResource: write.Subresource, Operation: admissionv1.Update,
		Resource: metav1.GroupVersionResource{Group: write.Group, Resource: write.Resource},
	}
	request.UserInfo.Username = write.User
	if write.Before == nil {
		request.Operation = admissionv1.Create
	} else {
		request.OldObject.Raw = write.Before.JSON()
	}
	if write.After == nil {
		request.Operation = admissionv1.Delete
	} else {
		request.Object.Raw = write.After.JSON()
	}
	return admissionv1.AdmissionReview{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview", Request: request}
}

// stepBeforeCommit runs one scheduler step for a reconcile request whose write is not committed yet. The functions'
// writes to claims, pools, Nodes and write.Resource stay pending, so that the user's write cannot conflict.
func (sim *simulation) stepBeforeCommit(write apiserver.Write) {
	if delivery := sim.TakeDelivery(); delivery != nil {
		sim.startInvocation(delivery, true)
		return
	}
	calls := slices.DeleteFunc(sim.listReadyCalls(), func(c *call) bool {
		return !c.isRead() && slices.Contains([]string{"nodeclaims", "nodepools", "nodes", write.Resource}, c.address.Resource)
	})
	switch {
	case len(calls) > 0:
		if next := calls[0]; next.address.Resource == write.Resource && next.address.Name == write.Name {
			sim.counters["admission: reads before the commit"]++
		}
		sim.serveCall(calls[0], noFault)
	case len(sim.delayedCalls) == 0: // Unlike advanceClock, sleepUntil does not apply delayed calls before their deadline.
		sim.sleepUntil(time.Now().Add(commitPollInterval))
	}
}
