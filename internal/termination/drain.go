package termination

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/policy/eviction"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// minDrainDuration allows for pods that the scheduler bound before it observed the taint.
const minDrainDuration = 2 * time.Second

// DrainRequest is a Node to drain.
type DrainRequest struct {
	Instance *cloudprovider.Instance
	// Node may be nil.
	Node *core.Node
	// StartedAt is the time of the first drain attempt. Deadline, unless zero, is when the instance is terminated
	// regardless.
	StartedAt, Deadline time.Time
	// WaitsForWorkloads is for a Node that was removed as empty. A pod that has bound since runs to its end, despite Deadline.
	WaitsForWorkloads bool
}

// drain is one reconciliation of a drain. It never sleeps, and instead returns a ConditionError that names the blocker.
type drain struct {
	*Terminator
	DrainRequest
	pods []*core.Pod
}

// Stage is the result of one stage of a drain. Err is nil if the stage is done.
type Stage struct {
	Condition string
	Err       error
}

// DrainNode evicts the pods and waits for their volumes to detach, and returns the stages that it ran. The error is nil
// once the instance may be terminated, and is otherwise that of the last stage. After the deadline, only a conflict
// blocks.
func (t *Terminator) DrainNode(ctx context.Context, request DrainRequest) ([]Stage, error) {
	d := &drain{Terminator: t, DrainRequest: request}
	// A stopped instance runs no pods, and has no kubelet to complete an eviction.
	if d.Node == nil || d.Instance.State == cloudprovider.Stopped {
		return nil, nil
	}
	var stages []Stage
	for _, stage := range []struct {
		condition string
		run       func(context.Context) error
	}{{karpenter.Drained, d.evictPods}, {karpenter.VolumesDetached, d.waitForVolumes}} {
		err := stage.run(ctx)
		stages = append(stages, Stage{Condition: stage.condition, Err: err})
		if err != nil && (!d.isPastDeadline() || errors.Is(err, reconcile.ErrConflict)) {
			return stages, err
		}
	}
	return stages, nil
}

func (d *drain) isPastDeadline() bool {
	return !d.Deadline.IsZero() && !d.Clock.Now().Before(d.Deadline)
}

// evictPods taints the Node and evicts the first tier of pods.
func (d *drain) evictPods(ctx context.Context) error {
	err := d.Kube.Nodes.Update(ctx, d.Node, func(node *core.Node) {
		node.AddTaint(eviction.NewDrainTaint())
		node.SetLabel(wellknown.ExcludeFromLoadBalancers, "karpenter")
	})
	if err != nil {
		return err
	}
	if d.pods, err = d.Kube.Pods.List(ctx, kubeclient.SelectByNode(d.Node.Name)); err != nil {
		return err
	}
	if err := d.waitForWorkloads(); err != nil {
		return err
	}
	return d.evictNextTier(ctx, d.pods)
}

// waitForWorkloads removes the deadline while a workload pod exists, so that it also gets its whole grace period.
func (d *drain) waitForWorkloads() error {
	if !d.WaitsForWorkloads || !slices.ContainsFunc(d.pods, (*core.Pod).IsWorkload) {
		return nil
	}
	d.Deadline = time.Time{}
	running := slices.DeleteFunc(slices.Clone(d.pods), func(pod *core.Pod) bool { return !pod.IsWorkload() || pod.IsDeleting() })
	if len(running) == 0 {
		return nil
	}
	return reconcile.NewPendingError(d.getPollInterval(), wellknown.ReasonPodBoundDuringRemoval,
		"%s bound while the Node was being removed as empty, and is not evicted; the instance is terminated when the pod finishes or is deleted",
		eviction.FormatPodNames(running))
}

func (d *drain) evictNextTier(ctx context.Context, pods []*core.Pod) error {
	plan := eviction.NewPlan(pods, d.Deadline, d.Clock.Now())
	rejections, err := d.executePlan(ctx, plan)
	if err != nil {
		return err
	}
	blocked := listPods(rejections.byBudget)

	terminating := slices.Concat(plan.Terminating, plan.Evict, plan.Delete)
	isBlocked := func(pod *core.Pod) bool { return slices.Contains(blocked, pod) }
	terminating = slices.DeleteFunc(terminating, isBlocked)
	switch {
	// A DaemonSet pod cannot move to another Node, so its budget blocks neither the drain nor the later tiers.
	case len(blocked) > 0 && blocked[0].IsDaemonSetPod() && len(rejections.throttled) == 0:
		if len(terminating) == 0 {
			return d.evictNextTier(ctx, slices.DeleteFunc(slices.Clone(pods), isBlocked))
		}
		return d.newDrainingError(d.getPollInterval(), terminating)
	case len(plan.Protected) > 0:
		return reconcile.NewPendingError(d.getPollInterval(), wellknown.ReasonDoNotDisrupt,
			"%s has the annotation %s; remove it, or delete the pod%s",
			eviction.FormatPodNames(plan.Protected), wellknown.DoNotDisrupt, d.formatDeadline())
	case len(blocked) > 0 && !blocked[0].IsDaemonSetPod():
		return reconcile.NewPendingError(d.getPollInterval(), wellknown.ReasonDisruptionBudget,
			"%s%s", rejections.describeBudgets(), d.formatDeadline())
	case len(rejections.throttled) > 0:
		return reconcile.NewPendingError(d.getPollInterval(), wellknown.ReasonDraining,
			"%s%s", rejections.describeThrottling(), d.formatDeadline())
	case len(plan.Evict) > 0 && len(terminating) > 0:
		return d.newDrainingError(time.Second, terminating)
	case len(terminating) > 0:
		return d.newDrainingError(d.getPollInterval(), terminating)
	}
	taintedAt := cmp.Or(eviction.GetRemovingTaintTime(d.Node), d.StartedAt)
	if remaining := minDrainDuration - d.Clock.Now().Sub(taintedAt); remaining > 0 && d.Node.IsReady() {
		return reconcile.NewPendingError(remaining, wellknown.ReasonDraining,
			"waiting for pods that were scheduled before the Node was tainted")
	}
	return nil
}

func (d *drain) newDrainingError(requeueAfter time.Duration, pods []*core.Pod) error {
	return reconcile.NewPendingError(requeueAfter, wellknown.ReasonDraining,
		"waiting for %s to terminate%s", eviction.FormatPodNames(pods), d.formatDeadline())
}

// executePlan deletes and evicts the plan's pods.
func (d *drain) executePlan(ctx context.Context, plan eviction.Plan) (evictionRejections, error) {
	// A grace period of 0 would remove the Pod object while its containers are still running.
	graceSeconds := max(1, int64(d.Deadline.Sub(d.Clock.Now()).Seconds()))
	deleteErr := parallel.ForEach(plan.Delete, func(pod *core.Pod) error { return d.Kube.DeletePod(ctx, pod, graceSeconds) })

	responses, evictErr := parallel.Map(plan.Evict, func(pod *core.Pod) (*kubeclient.EvictionRejection, error) {
		return d.Kube.EvictPod(ctx, pod)
	})
	return groupRejections(responses), errors.Join(deleteErr, evictErr)
}

// getPollInterval returns the delay until the next reconciliation, at most until the deadline or any pod's delete time.
func (d *drain) getPollInterval() time.Duration {
	now := d.Clock.Now()
	interval := reconcile.ComputePollInterval(now.Sub(d.StartedAt))
	if d.Deadline.IsZero() {
		return interval
	}
	for _, pod := range d.pods {
		if remaining := eviction.GetPodDeleteTime(pod, d.Deadline).Sub(now); remaining > 0 {
			interval = min(interval, remaining)
		}
	}
	return max(min(interval, d.Deadline.Sub(now)), time.Second)
}

func (d *drain) formatDeadline() string {
	if d.Deadline.IsZero() {
		return ""
	}
	return "; the instance is terminated at " + core.FormatTimestamp(d.Deadline) + " even if the drain is incomplete"
}
