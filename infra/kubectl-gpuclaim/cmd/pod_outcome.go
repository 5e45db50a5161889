package cmd

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	provisioner "github.com/gpuclaim/gpuclaim/internal/controllers/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/handlers/operator"
	"github.com/gpuclaim/gpuclaim/internal/prices"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

const (
	reasonNoAccelerator = "NoAccelerator"
	messageOtherDevices = "the pod's ResourceClaims request no accelerator, and gpuclaim launches nothing for other devices"
)

// newPriceStore returns a store that only reads the cluster's prices.
func newPriceStore(dependencies *operator.Dependencies) *prices.Store {
	return prices.NewStore(dependencies.Kube, nil, dependencies.Clock, dependencies.Log)
}

func newPodReader(client *kubeclient.Client) kubeclient.Reader[corev1.Pod] {
	return kubeclient.NewReader[corev1.Pod](client, "v1", "pods")
}

// listPendingPods returns the unbound pods that may request an accelerator.
func listPendingPods(ctx context.Context, dependencies *operator.Dependencies) (pods []*corev1.Pod, err error) {
	err = newPodReader(dependencies.Kube).ForEach(ctx, kubeclient.SelectByNode(""), func(pod *corev1.Pod) {
		if getPodState(pod) != podStateFinished && pod.DeletionTimestamp == nil && provisioning.MayRequestAccelerator(pod) {
			pods = append(pods, pod)
		}
	})
	return pods, err
}

// podOutcome is what an unbound pod waits for.
type podOutcome struct {
	pod *corev1.Pod
	// claimName is the claim that has room for the pod, if any.
	claimName       string
	reason, message string
}

// listOutcomes omits the pods that result does not have, unless they are gated: those have bound since they were listed,
// or their ResourceClaims are for other devices. If result is nil, the outcomes have no reason.
func listOutcomes(pods []*corev1.Pod, result *provisioning.Result, claims map[string]*karpenter.NodeClaim) (outcomes []podOutcome) {
	resultsByUID := indexPodResults(result)
	for _, pod := range pods {
		switch podResult, isPlanned := resultsByUID[pod.UID]; {
		case len(pod.Spec.SchedulingGates) > 0:
			outcomes = append(outcomes, describeGates(pod))
		case isPlanned:
			outcomes = append(outcomes, describePodResult(podResult, claims[podResult.ClaimName]))
		case result == nil:
			outcomes = append(outcomes, podOutcome{pod: pod})
		}
	}
	return outcomes
}

func indexPodResults(result *provisioning.Result) map[types.UID]provisioning.PodResult {
	resultsByUID := map[types.UID]provisioning.PodResult{}
	if result != nil {
		for _, podResult := range result.Pods {
			resultsByUID[podResult.Pod.UID] = podResult
		}
	}
	return resultsByUID
}

func describeGates(pod *corev1.Pod) podOutcome {
	var names []string
	for _, gate := range pod.Spec.SchedulingGates {
		names = append(names, gate.Name)
	}
	return podOutcome{pod: pod, reason: corev1.PodReasonSchedulingGated, message: fmt.Sprintf(
		"nothing is launched until the controller that set spec.schedulingGates=[%s] removes them", strings.Join(names, ", "))}
}

// describePodResult adds what the pod's claim waits for. claim is nil if the pod has none, or if it is yet to be created.
func describePodResult(result provisioning.PodResult, claim *karpenter.NodeClaim) podOutcome {
	outcome := podOutcome{pod: result.Pod, claimName: result.ClaimName}
	outcome.reason, outcome.message = provisioner.DescribePod(result)
	if result.NewClaim != nil {
		outcome.reason = wellknown.ReasonAwaitingReconciliation
		outcome.message += "; if it has no NodeClaim after a minute, run kubectl gpuclaim doctor"
	} else if claim != nil && result.Reason == "" {
		outcome.message += ", and is " + getClaimState(claim)
		if reason, message := getPendingReason(claim); reason != "" {
			outcome.message += ": " + formatReason(reason, message)
		}
	}
	return outcome
}
