// Package provision is the function that plans the claims of dynamic NodePools. Each batch of messages, and each
// scheduled invocation, is one pass over all pending pods.
package provision

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	lambdaevents "github.com/aws/aws-lambda-go/events"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/eventbus"
	"github.com/gpuclaim/gpuclaim/internal/clients/lambdaenv"
	"github.com/gpuclaim/gpuclaim/internal/clients/pricingclient"
	"github.com/gpuclaim/gpuclaim/internal/clients/queue"
	provisioner "github.com/gpuclaim/gpuclaim/internal/controllers/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/events"
	"github.com/gpuclaim/gpuclaim/internal/handlers/operator"
	"github.com/gpuclaim/gpuclaim/internal/prices"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// Handler is the provision function.
type Handler struct {
	runtime   lambdaenv.Runtime
	connector *operator.Connector
	queue     *queue.Queue
	bus       *eventbus.Bus
	notices   *events.NoticePublisher
	log       *slog.Logger

	prices     atomic.Pointer[priceStore]
	lastPass   atomic.Pointer[passRecord]
	timerDueAt atomic.Pointer[time.Time]

	untriedMembers atomic.Pointer[untriedMembers]
}

// New makes no call.
func New(runtime lambdaenv.Runtime) *Handler {
	return &Handler{
		runtime: runtime, connector: operator.NewConnector(runtime), queue: runtime.NewQueue(), bus: runtime.NewBus(),
		notices: events.NewNoticePublisher(runtime.Clock), log: runtime.NewLogger(),
	}
}

// NewController returns the controller of dynamic NodePools. It is not in package operator, which every function that
// connects to the cluster links.
func NewController(dependencies *operator.Dependencies, priceStore *prices.Store) *provisioner.Controller {
	return &provisioner.Controller{
		Scope: dependencies.Scope, Kube: dependencies.Kube, InstanceTypes: dependencies.InstanceTypes, Prices: priceStore,
		Terminator: dependencies.NewTerminator(), Events: dependencies.Events, Clock: dependencies.Clock,
	}
}

// Handle runs one pass. An event without records is the schedule. Messages fail only if the follow-ups could not be queued.
func (h *Handler) Handle(ctx context.Context, batch lambdaevents.SQSEvent) (lambdaevents.SQSEventResponse, error) {
	if len(batch.Records) == 0 {
		err := h.runPass(ctx, nil)
		if err != nil {
			h.log.ErrorContext(ctx, "scheduled pass failed", "error", err)
		}
		return lambdaevents.SQSEventResponse{}, err
	}
	return h.queue.HandleBatch(ctx, h.log, batch, func(requests []reconcile.Request) error {
		if requests = slices.DeleteFunc(requests, h.lastPass.Load().coversRequest); len(requests) == 0 {
			return nil
		}
		if h.untriedMembers.Load().includesAll(requests) {
			return h.postponePass(ctx)
		}
		return h.runPass(ctx, requests)
	}), nil
}

// runPass runs a full pass if there are no requests.
func (h *Handler) runPass(ctx context.Context, requests []reconcile.Request) error {
	dependencies, err := h.connector.Connect(ctx, operator.ClusterMaxAge)
	if err != nil {
		return err
	}
	next := h.waitForCommits(ctx, dependencies.Kube, requests)
	request := provisioner.Request{IsFull: len(requests) == 0, NodeNames: sets.New[string]()}
	for _, received := range requests {
		request.NodeNames.Insert(received.NodeName)
	}
	request.NodeNames.Delete("")
	controller := NewController(dependencies, h.getPriceStore(dependencies))
	controller.Sleep = h.runtime.Clock.Sleep
	outcome, passErr := controller.Reconcile(ctx, request)
	if passErr != nil && !reconcile.IsContention(passErr) {
		h.log.ErrorContext(ctx, "planning failed", "error", passErr)
	}
	next = append(next, h.listFollowUps(requests, outcome, passErr)...)
	err = h.queue.Send(ctx, next...)
	if err != nil {
		h.timerDueAt.Store(nil)
	} else if passErr == nil {
		h.lastPass.Store(newPassRecord(outcome.Snapshot))
		h.untriedMembers.Store(listUntriedMembers(outcome.Snapshot))
	}

	if err := h.notices.Publish(ctx, dependencies.Kube, outcome.Notices); err != nil {
		h.log.WarnContext(ctx, "events not published", "error", fmt.Sprintf("%.500s", err))
	}
	dependencies.Events.Flush(ctx, dependencies.Kube, h.bus, dependencies.Clock.Now())
	if request.IsFull {
		h.refreshPrices(ctx, controller.Prices, outcome.Snapshot)
		// ProvisionErrorsAlarm counts the failed invocations.
		if !reconcile.IsContention(passErr) {
			err = errors.Join(err, passErr)
		}
	}
	return err
}

// priceStore is the store that belongs to one connection.
type priceStore struct {
	*prices.Store
	dependencies *operator.Dependencies
}

func (h *Handler) getPriceStore(dependencies *operator.Dependencies) *prices.Store {
	current := h.prices.Load()
	if current == nil || current.dependencies.Kube != dependencies.Kube {
		current = &priceStore{prices.NewStore(dependencies.Kube, pricingclient.New(h.runtime.AWS), dependencies.Clock, h.log), dependencies}
		h.prices.Store(current)
	}
	return current.Store
}

func (h *Handler) refreshPrices(ctx context.Context, store *prices.Store, snapshot *provisioning.Snapshot) {
	if snapshot == nil || len(snapshot.Pools) == 0 || len(snapshot.Catalog.Types) == 0 {
		return
	}
	if err := store.Refresh(ctx, snapshot.Catalog, slices.ContainsFunc(snapshot.Pools, mayUseSpot)); err != nil {
		h.log.WarnContext(ctx, "prices not refreshed; the previous ones are used", "error", err)
	}
}

func mayUseSpot(pool *karpenter.NodePool) bool {
	return slices.ContainsFunc(pool.NewNodeClaim(pool.Name).Spec.Requirements, func(requirement karpenter.Requirement) bool {
		return requirement.Key == wellknown.CapacityType || requirement.Key == wellknown.EKSCapacityType
	})
}
