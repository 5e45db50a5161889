package provisioning

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

const (
	// burstIdleTimeout exceeds the 50 ms at which kube-controller-manager creates pods by default.
	burstIdleTimeout = 100 * time.Millisecond
	burstMaxDuration = 2 * time.Second
	// schedulingTimeout is the age at which a pod that the scheduler has not tried is no longer part of a burst.
	schedulingTimeout = 5 * time.Second
)

// isBurst reports whether the pass would launch, and more pods may be arriving that could share the nodes.
// A lone pod is no burst, and neither is a complete gang.
func (p *pass) isBurst() bool {
	if len(p.result.NewClaims) == 0 {
		return false
	}
	return p.countExpectedMembers() > 0 || p.mayGetMorePods()
}

// countExpectedMembers counts the missing members of the gangs that would launch. They may be about to arrive, and may
// differ from those that exist.
func (p *pass) countExpectedMembers() (count int) {
	for _, gang := range p.result.Gangs {
		if len(gang.NewClaims) > 0 && len(gang.Gang.Pods) > 0 {
			for _, missing := range gang.Gang.Missing {
				count += missing.Count
			}
		}
	}
	return count
}

// mayGetMorePods reports whether several pods outside gangs have no claim, or the consumer of a request has none.
// Once all consumers have been bound, the number that will be recreated is unknown.
func (p *pass) mayGetMorePods() bool {
	unassignedCount := 0
	for _, pod := range p.result.Pods {
		if pod.Gang != nil && pod.Gang.IsRequest && pod.NewClaim != nil {
			return true
		}
		isUntried := len(pod.Pod.Status.Conditions) == 0 && pod.ClaimName == "" &&
			p.Snapshot.Now.Sub(pod.Pod.CreationTimestamp.Time) < schedulingTimeout
		if pod.Gang == nil && (pod.NewClaim != nil || isUntried) {
			unassignedCount++
		}
	}
	return unassignedCount > 1
}

// waitForBurst waits until the unbound pods stop changing. It returns a conflict if they have changed.
// For gangs alone it ends once their members exist, because a gang launches before the scheduler has tried them all.
func (p *pass) waitForBurst(ctx context.Context) error {
	initial := countPods(p.Snapshot.UnboundPods)
	current := initial
	isGangsOnly, completeCount := !p.mayGetMorePods(), initial.unbound+p.countExpectedMembers()
	for start := p.Clock.Now(); p.Clock.Since(start) < burstMaxDuration; {
		p.Sleep(burstIdleTimeout)
		pods, err := p.listUnboundPods(ctx)
		if err != nil {
			return err
		}
		if countPods(pods) == current {
			break
		}
		current = countPods(pods)
		if isGangsOnly && current.unbound >= completeCount {
			break
		}
	}
	if current != initial {
		return fmt.Errorf("more pods have arrived: %w", reconcile.ErrConflict)
	}
	return nil
}

type podCounts struct{ unbound, unschedulable int }

func countPods(pods []*corev1.Pod) podCounts {
	counts := podCounts{unbound: len(pods)}
	for _, pod := range pods {
		if provisioning.IsUnschedulable(pod) {
			counts.unschedulable++
		}
	}
	return counts
}
