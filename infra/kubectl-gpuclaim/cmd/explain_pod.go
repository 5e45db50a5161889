package cmd

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/clierror"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	provisioner "github.com/gpuclaim/gpuclaim/internal/controllers/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/handlers/operator"
	"github.com/gpuclaim/gpuclaim/internal/handlers/provision"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// PodExplanation is a pod's Events, and what gpuclaim does for it now.
type PodExplanation struct {
	Pod       string `json:"pod"`
	Namespace string `json:"namespace"`
	// State is Pending, Gated, Bound, Finished or Deleting.
	State string `json:"state"`
	Node  string `json:"node,omitempty"`
	// Claim is that of the pod's Node, or the one that has room for a pending pod.
	Claim        string   `json:"claim,omitempty"`
	InstanceType string   `json:"type,omitempty"`
	Reason       string   `json:"reason,omitempty"`
	Message      string   `json:"message,omitempty"`
	Timeline     Timeline `json:"timeline"`
}

// ExplainPod runs the planner for a pending pod, so the result does not depend on an Event that may have expired.
func ExplainPod(ctx context.Context, dependencies *operator.Dependencies, namespace, name string) (*PodExplanation, error) {
	pod, err := newPodReader(dependencies.Kube).WithNamespace(namespace).Get(ctx, name)
	if err != nil {
		return nil, err
	} else if pod == nil {
		return nil, clierror.NewCheckFailed("NotFound", "pod %s does not exist in namespace %s", name, namespace)
	}
	e := &PodExplanation{Pod: name, Namespace: namespace, State: getPodState(pod), Node: pod.Spec.NodeName}
	e.Timeline.addEntry(pod.CreationTimestamp.Time, "pod", "Created", "")
	options := kubeclient.ListOptions{FieldSelector: fields.OneTermEqualSelector("involvedObject.uid", string(pod.UID)).String()}
	if err := dependencies.Kube.Events.WithNamespace(namespace).ForEach(ctx, options, e.Timeline.addEvent); err != nil {
		return nil, err
	}
	e.Timeline.sortByTime()

	claims := map[string]*karpenter.NodeClaim{}
	err = dependencies.Kube.NodeClaims.ForEach(ctx, kubeclient.ListOptions{}, func(claim *karpenter.NodeClaim) {
		if dependencies.IsManaged(claim) {
			claims[claim.Name] = claim
			if e.Node != "" && claim.Status.NodeName == e.Node {
				e.Claim = claim.Name
			}
		}
	})
	if err == nil {
		err = e.addOutcome(ctx, dependencies, pod, claims)
	}
	if claim := claims[e.Claim]; claim != nil {
		e.InstanceType = claim.Labels[wellknown.InstanceType]
	}
	return e, err
}

const (
	podStateFinished = "Finished"
	podStateDeleting = "Deleting"
	podStateBound    = "Bound"
)

func getPodState(pod *corev1.Pod) string {
	switch {
	case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		return podStateFinished
	case pod.DeletionTimestamp != nil:
		return podStateDeleting
	case pod.Spec.NodeName != "":
		return podStateBound
	case len(pod.Spec.SchedulingGates) > 0:
		return "Gated"
	}
	return "Pending"
}

func (e *PodExplanation) addOutcome(
	ctx context.Context, dependencies *operator.Dependencies, pod *corev1.Pod, claims map[string]*karpenter.NodeClaim,
) error {
	switch {
	case e.State == podStateFinished:
		e.Message = fmt.Sprintf("the pod has status.phase=%s, so it needs no Node and keeps none", pod.Status.Phase)
	case e.State == podStateDeleting:
		e.Message = "the pod is being deleted, so nothing is launched for it"
	case e.State == podStateBound && e.Claim == "":
		e.Message = "the pod is bound to a Node that gpuclaim does not manage"
	case e.State == podStateBound:
		e.Message = "the pod has a Node, so nothing is launched for it; for the Node, run kubectl gpuclaim explain " + e.Claim
	case !provisioning.MayRequestAccelerator(pod):
		e.Reason, e.Message = reasonNoAccelerator, "the pod requests no accelerator, so gpuclaim launches nothing for it; "+
			"if it needs one, add a resource such as nvidia.com/gpu to resources.limits"
	default:
		result, err := provision.NewController(dependencies, newPriceStore(dependencies)).Preview(ctx, provisioner.PreviewInput{})
		if err != nil {
			return err
		}
		if outcomes := listOutcomes([]*corev1.Pod{pod}, result, claims); len(outcomes) > 0 {
			e.Claim, e.Reason, e.Message = outcomes[0].claimName, outcomes[0].reason, outcomes[0].message
		} else if len(pod.Spec.ResourceClaims) > 0 {
			e.Reason, e.Message = reasonNoAccelerator, messageOtherDevices
		} else {
			e.Message = "the pod was bound or deleted while this command ran; run it again"
		}
	}
	return nil
}

// Print prints the timeline, and then the current state.
func (e *PodExplanation) Print(out *printer.Printer) {
	e.Timeline.Print(out)
	summary := [][]string{{"State:", e.State}, {"Node:", e.Node}, {"Claim:", e.Claim}, {"Type:", e.InstanceType}}
	summary = slices.DeleteFunc(summary, func(row []string) bool { return row[1] == "" })
	out.PrintTable(append(summary, []string{"Outcome:", formatReason(e.Reason, e.Message)}))
}
