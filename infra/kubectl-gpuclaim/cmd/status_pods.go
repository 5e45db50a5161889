package cmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
	provisioner "github.com/gpuclaim/gpuclaim/internal/controllers/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/handlers/operator"
	"github.com/gpuclaim/gpuclaim/internal/handlers/provision"
	"github.com/gpuclaim/gpuclaim/internal/state"
)

// PodGroup lists the pending pods that have the same controller and outcome.
type PodGroup struct {
	Namespace string `json:"namespace"`
	// Owner is the kind and name of the pods' controller, if they have one.
	Owner string   `json:"owner,omitempty"`
	Pods  []string `json:"pods"`
	// Claims have room for the pods.
	Claims []string `json:"claims,omitempty"`
	// Reason is common to the pods. Message is that of the first.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// addPendingPods runs the planner only if there is a pending pod. If that fails, it lists the pods without their outcomes.
func (s *Status) addPendingPods(ctx context.Context, dependencies *operator.Dependencies, snapshot *state.Snapshot) {
	pods, err := listPendingPods(ctx, dependencies)
	if err != nil {
		s.addOmission("pending pods", err)
		return
	}
	if len(pods) == 0 {
		return
	}
	result, err := provision.NewController(dependencies, newPriceStore(dependencies)).Preview(ctx, provisioner.PreviewInput{})
	if err != nil {
		s.addOmission("what is launched for the pending pods", err)
		s.PendingPods = groupPods(listOutcomes(pods, nil, nil))
		return
	}
	s.PendingPods = groupPods(listOutcomes(pods, result, snapshot.Claims))
}

func groupPods(outcomes []podOutcome) (groups []PodGroup) {
	type groupKey struct{ namespace, owner, reason, detail string }
	indexes := map[groupKey]int{}
	for _, outcome := range outcomes {
		key := groupKey{namespace: outcome.pod.Namespace, reason: outcome.reason}
		if owner := metav1.GetControllerOf(outcome.pod); owner != nil {
			key.owner = owner.Kind + "/" + owner.Name
		} else if outcome.claimName == "" {
			key.detail = outcome.message // Unrelated pods can have different causes for one reason.
		}
		if _, isListed := indexes[key]; !isListed {
			indexes[key] = len(groups)
			groups = append(groups, PodGroup{Namespace: key.namespace, Owner: key.owner, Reason: outcome.reason, Message: outcome.message})
		}
		group := &groups[indexes[key]]
		group.Pods = append(group.Pods, outcome.pod.Name)
		if outcome.claimName != "" {
			group.Claims = append(group.Claims, outcome.claimName)
		}
	}
	for i := range groups {
		groups[i].Claims = slices.Compact(slices.Sorted(slices.Values(groups[i].Claims)))
	}
	// The groups that have no claim need the user's attention, so they come first.
	slices.SortStableFunc(groups, func(a, b PodGroup) int {
		return cmp.Or(cmp.Compare(min(len(a.Claims), 1), min(len(b.Claims), 1)), cmp.Compare(len(b.Pods), len(a.Pods)))
	})
	return groups
}

const maxPodGroups = 25

func printPodGroups(out *printer.Printer, groups []PodGroup) {
	table := [][]string{{"NAMESPACE", "PENDING PODS", "COUNT", "CLAIMS", "WAITING FOR"}}
	omittedCount := 0
	for i, group := range groups {
		if i >= maxPodGroups {
			omittedCount += len(group.Pods)
			continue
		}
		table = append(table, []string{
			group.Namespace, formatNames(group.Pods, 1), strconv.Itoa(len(group.Pods)), formatNames(group.Claims, 2),
			formatReason(group.Reason, group.Message),
		})
	}
	out.PrintTable(table)
	if omittedCount > 0 {
		out.PrintLinef("(%d more pods; -o json lists all)", omittedCount)
	}
}

func formatNames(names []string, maxShown int) string {
	if len(names) <= maxShown {
		return strings.Join(names, ",")
	}
	return fmt.Sprintf("%s (+%d)", strings.Join(names[:maxShown], ","), len(names)-maxShown)
}
