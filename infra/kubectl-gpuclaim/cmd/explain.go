package cmd

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/handlers/operator"
	"github.com/gpuclaim/gpuclaim/internal/handlers/provision"
	"github.com/gpuclaim/gpuclaim/internal/launch"
)

func (p *plugin) newExplainCommand() *cobra.Command {
	var namespace string
	command := &cobra.Command{
		Use:     "explain (CLAIM | pod/NAME)",
		Short:   "Show a claim's timeline of attempts and errors, or what is launched for a pod",
		Example: "  kubectl gpuclaim explain trainer\n  kubectl gpuclaim explain pod/inference-0 -n serving",
		Args: func(command *cobra.Command, args []string) error {
			if len(args) == 2 { // As in kubectl, the kind can be an argument of its own.
				return nil
			}
			return cobra.ExactArgs(1)(command, args)
		},
		RunE: func(command *cobra.Command, args []string) error {
			name, isPod, err := parseExplainTarget(args)
			if err = cmp.Or(err, validateNamespace(namespace)); err != nil {
				return err
			}
			t, dependencies, err := p.connectCluster(command.Context(), accessReadOnly)
			if err != nil {
				return err
			}
			if isPod {
				return p.printResult(ExplainPod(command.Context(), dependencies, cmp.Or(namespace, t.Namespace()), name))
			}
			return p.printResult(ExplainClaim(command.Context(), dependencies, name))
		},
	}
	command.Flags().StringVarP(&namespace, "namespace", "n", "", "The pod's namespace (default: the kubeconfig context's)")
	return command
}

const stateGone = "Gone"

// Explanation is a claim's history and current state.
type Explanation struct {
	Claim        string    `json:"claim"`
	State        string    `json:"state"`
	Instance     string    `json:"instance,omitempty"`
	Node         string    `json:"node,omitempty"`
	Reason       string    `json:"reason,omitempty"`
	Message      string    `json:"message,omitempty"`
	AttemptCount int       `json:"attempts"`
	NextRetry    time.Time `json:"nextTry,omitzero"`
	// Removal says when a dynamic pool's empty node is removed, or why it is kept.
	Removal  string   `json:"removal,omitempty"`
	Timeline Timeline `json:"timeline"`
}

// ExplainClaim builds a timeline from a claim's conditions, fleet requests and Events. For a deleted claim, only the Events remain.
func ExplainClaim(ctx context.Context, dependencies *operator.Dependencies, name string) (*Explanation, error) {
	claim, err := dependencies.Kube.NodeClaims.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	e := &Explanation{Claim: name, State: stateGone}
	selector := fields.Set{"involvedObject.kind": "NodeClaim", "involvedObject.name": name}
	if claim != nil {
		if !dependencies.IsManaged(claim) {
			return nil, newNotManagedError(claim)
		}
		selector["involvedObject.uid"] = claim.UID
		e.addClaim(claim)
		if err := e.addFleetRequests(ctx, dependencies, claim); err != nil {
			return nil, err
		}
	}
	options := kubeclient.ListOptions{FieldSelector: selector.AsSelector().String()}
	err = dependencies.Kube.Events.ForEach(ctx, options, func(event *core.Event) {
		// Skip the Event of a True condition, which is already in the timeline.
		if claim == nil || !claim.IsConditionTrue(event.Reason) {
			e.Timeline.addEvent(event)
		}
	})
	if err != nil {
		return nil, err
	}
	if len(e.Timeline) == 0 {
		return nil, fmt.Errorf("%w; for a pod, pass pod/%s", newClaimNotFoundError(name), name)
	}
	e.Timeline.sortByTime()
	return e, e.addRemoval(ctx, dependencies, claim)
}

func (e *Explanation) addRemoval(ctx context.Context, dependencies *operator.Dependencies, claim *karpenter.NodeClaim) error {
	if claim == nil || claim.PoolName() == "" || claim.InstanceID() == "" {
		return nil
	}
	pool, err := dependencies.Kube.NodePools.Get(ctx, claim.PoolName())
	if pool != nil && pool.IsDynamic() {
		e.Removal, err = provision.NewController(dependencies, newPriceStore(dependencies)).DescribeEmptyNode(ctx, claim)
	}
	if apierrors.IsForbidden(err) {
		e.Removal = "unknown: " + err.Error()
		return nil
	}
	return err
}

func (e *Explanation) addClaim(claim *karpenter.NodeClaim) {
	e.State, e.Instance, e.Node = getClaimState(claim), claim.InstanceID(), claim.Status.NodeName
	e.Reason, e.Message = getPendingReason(claim)
	e.Timeline.addEntry(claim.CreationTimestamp, "claim", "Created", "class "+claim.Spec.NodeClassRef.Name)
	if claim.IsDeleting() {
		e.Timeline.addEntry(claim.DeletionTimestamp, "claim", "Deleted", "")
	}
}

func (e *Explanation) addFleetRequests(ctx context.Context, dependencies *operator.Dependencies, claim *karpenter.NodeClaim) error {
	record, err := dependencies.Kube.LaunchRecords.GetOrNew(ctx, claim.UID)
	if err != nil {
		return err
	}
	e.AttemptCount = record.Spec.Attempt
	if e.Instance == "" && !claim.IsDeleting() {
		e.NextRetry = launch.GetNextRetry(record.Spec.Backoff, dependencies.Clock.Now()).At
	}
	err = dependencies.Kube.FleetRequests.ForEach(ctx, kubeclient.ListOptions{}, func(request *v1alpha1.FleetRequest) {
		if request.HasMember(claim.UID) {
			reason, message := summarizeFleetRequest(request, claim)
			message = fmt.Sprintf("%s request %s: %s", request.Spec.LaunchParameters.CapacityType, request.Name, message)
			e.Timeline.addEntry(request.Spec.LastCallAt, "launch", reason, message)
		}
	})
	for _, condition := range claim.Status.Conditions {
		if condition.Status == core.True {
			e.Timeline.addEntry(condition.LastTransitionTime, "claim", condition.Type, condition.Message)
		}
	}
	return err
}

func summarizeFleetRequest(request *v1alpha1.FleetRequest, claim *karpenter.NodeClaim) (reason, message string) {
	if assignment := request.GetAssignment(claim.UID); assignment != nil {
		return "Fulfilled", fmt.Sprintf("%s, %s in %s", assignment.ID, assignment.Type, assignment.Zone)
	}
	if request.Spec.Outcome == nil {
		return "NoResponse", formatReason(fmt.Sprintf("no outcome after %d CreateFleet calls", request.Spec.CallCount), request.Spec.LastError)
	}
	// Group by error code: hundreds of offerings can fail with one code, and only the first stores EC2's message.
	var causes []string
	countByCode := map[string]int{}
	for _, fleetError := range request.Spec.Outcome.Errors {
		countByCode[fleetError.Code]++
	}
	for _, fleetError := range request.Spec.Outcome.Errors {
		if count := countByCode[fleetError.Code]; count > 1 {
			causes = append(causes, formatReason(fmt.Sprintf("%s for %d offerings", fleetError.Code, count), fleetError.Message))
		} else if count == 1 {
			causes = append(causes, formatReason(fleetError.Code, fleetError.Message))
		}
		delete(countByCode, fleetError.Code)
	}
	if len(causes) == 0 {
		return "Unfulfilled", "no instance was assigned to this claim"
	}
	return "Refused", strings.Join(causes, "; ")
}

// Print prints the timeline, and then the current state.
func (e *Explanation) Print(out *printer.Printer) {
	e.Timeline.Print(out)
	summary := [][]string{{"State:", e.State}}
	if e.State != stateGone {
		summary = append(summary, [][]string{{"Instance:", e.Instance}, {"Node:", e.Node}, {"Attempts:", fmt.Sprint(e.AttemptCount)}}...)
	}
	if e.Reason != "" {
		summary = append(summary, []string{"Waiting for:", formatReason(e.Reason, e.Message)})
	}
	if e.Removal != "" {
		summary = append(summary, []string{"Removal:", e.Removal})
	}
	if !e.NextRetry.IsZero() {
		summary = append(summary, []string{"Next retry:", core.FormatTimestamp(e.NextRetry)})
	}
	out.PrintTable(summary)
}
