package provisioning

import (
	"context"
	"errors"
	"maps"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/events"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/policy/eviction"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/membership"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// maxNamedRequests is the number of new claims above which one request without a name stands for all. One invocation
// launches a burst, and every other request would be read and retried until it has.
const maxNamedRequests = 10

// removeTaints makes the Nodes whose removal is cancelled schedulable again. It precedes the plan's write, because a
// Node that leaves the plan is not read again.
func (p *pass) removeTaints(ctx context.Context) error {
	return parallel.ForEach(p.Snapshot.Hosts, func(host *provisioning.Host) error {
		member := p.FindMember(host.Claim.Name)
		isRemoving := host.Claim.IsDeleting() || (member != nil && member.Removal != "")
		if isRemoving || !eviction.HasRemovingTaint(host.Node) {
			return nil
		}
		return p.Kube.Nodes.Update(ctx, host.Node, func(next *core.Node) { next.RemoveTaint(wellknown.RemovingTaint) })
	})
}

// applyPlan makes the cluster match the stored plan, whichever pass stored it. createErrors is indexed by claim name.
func (p *pass) applyPlan(
	ctx context.Context, newNames map[*provisioning.NewClaim]string,
) (requests []reconcile.Request, createErrors map[string]error, err error) {
	beingCreated := p.listClaimsBeingCreated(ctx, newNames)
	type change struct {
		request   reconcile.Request
		createErr error
	}
	changes, err := parallel.Map(p.Members, func(member *membership.Member) (change, error) {
		request := reconcile.Request{Kind: reconcile.KindNodeClaim, Name: member.Claim.Name}
		stored := p.claims[member.Claim.Name]
		isCommitted := member.Removal == v1alpha1.RemovalCommitted
		switch {
		case stored == nil && !isCommitted && !beingCreated.Has(member.Claim.Name):
			err := p.createClaim(ctx, member.Claim)
			return change{request, err}, err
		case stored == nil || stored.IsDeleting() || (isCommitted && member.MayHaveNode):
			return change{}, nil
		case isCommitted:
			request.Deleted = true
			return change{request: request}, p.deleteClaim(ctx, member, stored)
		case member.IsAdopted:
			return change{request: request}, errors.Join(p.adoptClaim(ctx, member.NodePool, stored), p.taintNode(ctx, member))
		}
		return change{}, errors.Join(p.labelGangHost(ctx, member, stored), p.taintNode(ctx, member))
	})
	createErrors = map[string]error{}
	var created []reconcile.Request
	for _, applied := range changes {
		switch name := applied.request.Name; {
		case name == "":
		case p.claims[name] == nil:
			created = append(created, applied.request) // A call that failed may have been applied.
			createErrors[name] = applied.createErr
		default:
			requests = append(requests, applied.request)
		}
	}
	if len(created) > maxNamedRequests {
		created = []reconcile.Request{{Kind: reconcile.KindNodeClaim}}
	}
	return append(requests, created...), createErrors, err
}

func (p *pass) createClaim(ctx context.Context, claim *karpenter.NodeClaim) error {
	if err := p.Kube.NodeClaims.Create(ctx, claim); !errors.Is(err, reconcile.ErrConflict) {
		return err
	}
	return nil // Another pass created it.
}

func (p *pass) withdrawRefusedClaims(ctx context.Context, createErrors map[string]error) error {
	refusals := maps.Clone(createErrors)
	maps.DeleteFunc(refusals, func(_ string, err error) bool { return !kubeclient.IsRefused(err) })
	if !p.WithdrawRefusedClaims(refusals) {
		return nil
	}
	return p.plan.Save(ctx)
}

func (p *pass) adoptClaim(ctx context.Context, pool *karpenter.NodePool, claim *karpenter.NodeClaim) error {
	return p.Kube.NodeClaims.Update(ctx, claim, func(next *karpenter.NodeClaim) { next.Adopt(pool, p.Clock.Now()) })
}

// labelGangHost gives a claim and its Node the label of the gang that has taken them over. Registration labels a new Node.
func (p *pass) labelGangHost(ctx context.Context, member *membership.Member, claim *karpenter.NodeClaim) error {
	if member.Gang == "" {
		return nil
	}
	if claim.Labels[wellknown.PodGang] != member.Gang {
		err := p.Kube.NodeClaims.Update(ctx, claim, func(next *karpenter.NodeClaim) { next.SetLabel(wellknown.PodGang, member.Gang) })
		if err != nil {
			return err
		}
	}
	if member.Node == nil || !claim.IsConditionTrue(karpenter.Registered) || member.Node.Labels[wellknown.PodGang] == member.Gang {
		return nil
	}
	return p.Kube.Nodes.Update(ctx, member.Node, func(next *core.Node) { next.SetLabel(wellknown.PodGang, member.Gang) })
}

// taintNode reads the clock after the taint is stored. A time from before a slow write would shorten the wait for bindings.
func (p *pass) taintNode(ctx context.Context, member *membership.Member) error {
	// A claim that was restored during its removal has no Node until it is linked.
	if member.Removal != v1alpha1.RemovalReserved || member.Node == nil || !eviction.GetRemovingTaintTime(member.Node).IsZero() {
		return nil
	}
	if err := p.Kube.Nodes.Update(ctx, member.Node, func(next *core.Node) { next.AddTaint(eviction.NewRemovingTaint()) }); err != nil {
		return err
	}
	return p.Kube.Nodes.Update(ctx, member.Node, func(next *core.Node) { eviction.SetRemovingTaintTime(next, p.Clock.Now()) })
}

// deleteClaim reads the Node's pods once more. It stores the reason first, so that the drain waits for a pod that binds even later.
func (p *pass) deleteClaim(ctx context.Context, member *membership.Member, claim *karpenter.NodeClaim) error {
	if nodeName := getNodeName(member.Host); nodeName != "" {
		pods, err := p.listNodePods(ctx, nodeName)
		if err != nil {
			return err
		}
		if membership.HasWorkload(member.Node, pods, p.Clock.Now()) {
			return reconcile.ErrConflict // The next pass cancels the removal.
		}
	}
	decision := member.GetRemovalDecision()
	err := p.Kube.NodeClaims.UpdateStatus(ctx, claim, func(next *karpenter.NodeClaim) {
		next.SetCondition(karpenter.DisruptionReason, core.True, decision.Reason, decision.Message, p.Clock.Now())
	})
	if err != nil {
		return err
	}
	isDeleted, err := p.Terminator.DisruptNodeClaim(ctx, claim, decision)
	if isDeleted {
		p.Events.RecordEvent(ctx, events.NewNodeClaimEvent(claim, decision.Reason, decision.Message))
	}
	return err
}
