package provision

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// A gang is planned as a whole once one member is unschedulable. The scheduler then marks the others one by one, and a
// pass for each would slow the launch. They share one later pass, which publishes their Events.

const postponedPassDelay = 3 * time.Second

// untriedMembers are the pods of the last pass's planned gangs that were not unschedulable yet, by namespace and name.
type untriedMembers struct{ keys sets.Set[string] }

func listUntriedMembers(snapshot *provisioning.Snapshot) *untriedMembers {
	members := &untriedMembers{sets.New[string]()}
	for _, gang := range snapshot.Gangs {
		if gang.Err != nil || !slices.ContainsFunc(gang.Pods, provisioning.IsUnschedulable) {
			continue
		}
		for _, pod := range gang.Pods {
			if !provisioning.IsUnschedulable(pod) {
				members.keys.Insert(pod.Namespace + "/" + pod.Name)
			}
		}
	}
	return members
}

// includesAll reports whether each request is about a member that is neither deleted nor leaving a Node.
func (m *untriedMembers) includesAll(requests []reconcile.Request) bool {
	return m != nil && !slices.ContainsFunc(requests, func(request reconcile.Request) bool {
		return request.Deleted || request.NodeName != "" || !m.keys.Has(request.Namespace+"/"+request.Name)
	})
}

func (h *Handler) postponePass(ctx context.Context) error {
	delay, isNeeded := h.reserveTimer(h.runtime.Clock.Now().Add(postponedPassDelay))
	if !isNeeded {
		return nil
	}
	err := h.queue.Send(ctx, reconcile.DelayedRequest{Request: reconcile.Request{Kind: reconcile.KindPod}, Delay: delay})
	if err != nil {
		h.timerDueAt.Store(nil)
	}
	return err
}
