package cmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/controllers/garbagecollection"
	"github.com/gpuclaim/gpuclaim/internal/handlers/operator"
	"github.com/gpuclaim/gpuclaim/internal/policy/orphan"
	"github.com/gpuclaim/gpuclaim/internal/state"
)

func (p *plugin) newStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show claims, instances, Nodes, dynamic pools and pending pods, with the reason for any that waits",
		Example: "  kubectl gpuclaim status\n  kubectl gpuclaim status -o json | jq '.items[] | select(.state == \"ORPHAN\")'",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			_, dependencies, err := p.connectCluster(command.Context(), accessReadOnly)
			if err != nil {
				return err
			}
			return p.printResult(ReadStatus(command.Context(), dependencies))
		},
	}
}

// Status lists the claims by name, followed by the instances and Nodes that have no claim.
type Status struct {
	At          time.Time   `json:"at"`
	Rows        []StatusRow `json:"items"`
	OrphanCount int         `json:"orphans"`
	Pools       []PoolRow   `json:"pools,omitempty"`
	PendingPods []PodGroup  `json:"pendingPods,omitempty"`
	// Omitted describes what could not be read.
	Omitted []string `json:"omitted,omitempty"`

	// readErr is the first failure other than a denied request.
	readErr error
}

func (s *Status) addOmission(subject string, err error) {
	s.Omitted = append(s.Omitted, fmt.Sprintf("%s: %v", subject, err))
	if !apierrors.IsForbidden(err) {
		s.readErr = cmp.Or(s.readErr, err)
	}
}

// Err returns nil if all that was omitted is beyond the user's permissions.
func (s *Status) Err() error { return s.readErr }

// ReadStatus joins claims, instances and Nodes, using the same snapshot as the sweep.
func ReadStatus(ctx context.Context, dependencies *operator.Dependencies) (*Status, error) {
	snapshot, orphans, orphansErr := findOrphans(ctx, dependencies)
	err := orphansErr
	if snapshot != nil && apierrors.IsForbidden(err) {
		orphans, err = listOrphansWithoutActions(ctx, dependencies, *snapshot)
	}
	if err != nil {
		return nil, err
	}
	status, err := buildStatus(ctx, dependencies, snapshot, orphans)
	if err != nil {
		return nil, err
	}
	if orphansErr != nil {
		status.addOmission("the sweep's action for each orphan", orphansErr)
	}
	status.Pools = listDynamicPools(snapshot.Pools.ListSorted())
	status.addPendingPods(ctx, dependencies, snapshot)
	return status, nil
}

// listOrphansWithoutActions is for a user who may not list pods. An orphan's action depends on the pods of its Node.
func listOrphansWithoutActions(
	ctx context.Context, dependencies *operator.Dependencies, snapshot state.Snapshot,
) ([]*garbagecollection.Orphan, error) {
	snapshot.Nodes = nil
	orphans, err := dependencies.NewGarbageCollector().ListOrphans(ctx, &snapshot)
	for _, candidate := range orphans {
		candidate.Decision = orphan.Decision{}
	}
	return orphans, err
}

func buildStatus(ctx context.Context, dependencies *operator.Dependencies, snapshot *state.Snapshot,
	orphans []*garbagecollection.Orphan,
) (*Status, error) {
	status := &Status{At: dependencies.Clock.Now(), Rows: []StatusRow{}, OrphanCount: len(orphans)}
	orphansByID := map[string]*garbagecollection.Orphan{}
	for _, candidate := range orphans {
		orphansByID[candidate.Instance.ID] = candidate
	}
	listedIDs := sets.New[string]()
	for _, claim := range snapshot.Claims.ListSorted() {
		if dependencies.IsManaged(claim) {
			status.Rows = append(status.Rows, newClaimRow(claim, snapshot))
			listedIDs.Insert(claim.InstanceID())
		}
	}
	releasedInstances, err := listReleasedInstances(ctx, dependencies)
	if err != nil {
		return nil, err
	}
	for _, instance := range slices.Concat(snapshot.Instances, releasedInstances) {
		if listedIDs.Has(instance.ID) {
			continue
		}
		catalog, err := dependencies.InstanceTypes.Get(ctx)
		if err != nil {
			return nil, err
		}
		status.Rows = append(status.Rows, newInstanceRow(instance, orphansByID[instance.ID], snapshot, catalog))
	}
	for _, node := range garbagecollection.ListOrphanedNodes(snapshot).ListSorted() {
		row := StatusRow{
			State: stateOrphanedNode, Instance: node.InstanceID(), Since: node.CreationTimestamp,
			Message: "the Node has no NodeClaim and no owned instance",
		}
		status.Rows = append(status.Rows, row.withInstanceAndNode(nil, snapshot))
	}
	return status, nil
}

// listReleasedInstances returns the linkable instances that no cluster owns. They are still billed, and no alarm covers them.
func listReleasedInstances(ctx context.Context, dependencies *operator.Dependencies) ([]*cloudprovider.Instance, error) {
	linkable, err := dependencies.AWS.ListInstancesByTag(ctx, cloudprovider.TagLinkable, dependencies.Cluster.Cluster)
	return slices.DeleteFunc(linkable, func(instance *cloudprovider.Instance) bool {
		return instance.Tags[cloudprovider.TagCluster] != "" || instance.IsTerminatingOrTerminated()
	}), err
}

// Print prints the claims, the dynamic pools and the pending pods.
func (s *Status) Print(out *printer.Printer) {
	s.printRows(out)
	if len(s.Pools) > 0 {
		out.PrintLinef("")
		printPools(out, s.Pools)
	}
	if len(s.PendingPods) > 0 {
		out.PrintLinef("")
		printPodGroups(out, s.PendingPods)
	}
	for _, omission := range s.Omitted {
		out.PrintLinef("")
		out.PrintLinef("Not shown: %s", omission)
	}
}
