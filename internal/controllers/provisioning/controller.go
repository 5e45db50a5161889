// Package provisioning creates the claims that pending pods need, and deletes those that no pod needs.
//
// Each pass reads the plan, then the cluster, and stores the next plan by compare-and-set before it acts.
// So passes that race, repeat or crash create the claims that one would.
package provisioning

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/events"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/prices"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/membership"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/planner"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/store"
	"github.com/gpuclaim/gpuclaim/internal/termination"
)

// Controller reconciles all dynamic NodePools at once.
type Controller struct {
	karpenter.Scope
	Kube          *kubeclient.Client
	InstanceTypes *store.InstanceTypes
	Prices        *prices.Store
	Terminator    *termination.Terminator
	Events        *events.Recorder
	Clock         clock.PassiveClock
	// Sleep is used only by Reconcile.
	Sleep func(time.Duration)
}

// Request selects the Nodes whose pods a pass reads, besides those of starting and empty hosts.
type Request struct {
	NodeNames sets.Set[string]
	// IsFull selects every member of a dynamic pool.
	IsFull bool
}

// Outcome is the result of a pass.
type Outcome struct {
	// Requests are for the claims that were created, adopted or deleted.
	Requests []reconcile.Request
	// RequeueAt is when the next pass is due, or zero.
	RequeueAt time.Time
	// Snapshot is what the pass read. It is nil if the pass did not complete.
	Snapshot *provisioning.Snapshot
	// Notices say what was done for each pending pod, and why each empty Node is kept.
	Notices []events.Notice
}

// pass holds what one pass has read and decided.
type pass struct {
	*Controller
	*membership.State
	gangReads
	request      Request
	overrides    PreviewInput
	plan         *kubeclient.ConfigMapValue[v1alpha1.ProvisioningPlan]
	observations *kubeclient.ConfigMapValue[nodemodel.Observations]
	// describedClaim names a member whose pods are read although none has left it.
	describedClaim string
	// claims are the stored claims, by name.
	claims map[string]*karpenter.NodeClaim
	// seenPodUIDs has the bound and unbound pods that were read.
	seenPodUIDs   sets.Set[string]
	occupiedNodes *parallel.Once[sets.Set[string]]
	result        *provisioning.Result
}

// Reconcile runs one pass, and restarts it if another has changed the plan. The outcome is valid despite an error.
func (c *Controller) Reconcile(ctx context.Context, request Request) (Outcome, error) {
	var p *pass
	var newNames map[*provisioning.NewClaim]string
	var occupiedNodes parallel.Once[sets.Set[string]]
	hasWaited := false
	err := kubeclient.RetryOnConflict(func() error {
		p = &pass{Controller: c, request: request, occupiedNodes: &occupiedNodes}
		if err := p.readAndPlan(ctx); err != nil {
			return err
		}
		if !hasWaited && p.isBurst() {
			hasWaited = true
			if err := p.waitForBurst(ctx); err != nil {
				return err
			}
		}
		p.RecordGangs(p.result)
		p.DecideRemovals(p.result)
		newNames = p.AddClaims(p.result)
		if err := errors.Join(p.checkMissedPods(ctx), p.removeTaints(ctx)); err != nil {
			return err
		}
		return p.plan.Save(ctx)
	})
	if err != nil {
		return Outcome{}, err
	}
	requests, createErrors, err := p.applyPlan(ctx, newNames)
	notices := p.listNotices(newNames, createErrors)
	err = errors.Join(err, p.withdrawRefusedClaims(ctx, createErrors), p.updateRequests(ctx), p.saveObservations(ctx))
	return Outcome{Requests: requests, RequeueAt: p.RequeueAt, Snapshot: p.Snapshot, Notices: notices}, err
}

func (p *pass) readAndPlan(ctx context.Context) error {
	if err := p.readSnapshot(ctx); err != nil {
		return err
	}
	p.PruneGangs()
	p.addPreviewStorage()
	observations := &nodemodel.Observations{}
	if p.observations != nil {
		observations = &p.observations.Value
		observations.Learn(p.Snapshot)
	}
	p.result = planner.Plan(p.Snapshot, observations)
	hasNewRejection := p.RecordRejections(p.result)
	hasNewTimeout := p.RecordGangTimeouts(p.result)
	if hasNewRejection || hasNewTimeout {
		p.result = planner.Plan(p.Snapshot, observations)
	}
	return nil
}

// saveObservations ignores a conflict, because the other pass has read the same Nodes.
func (p *pass) saveObservations(ctx context.Context) error {
	if p.observations == nil {
		return nil
	}
	if err := p.observations.Save(ctx); !errors.Is(err, reconcile.ErrConflict) {
		return err
	}
	return nil
}
