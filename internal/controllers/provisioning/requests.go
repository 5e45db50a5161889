package provisioning

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/provisioningrequest"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// statusRetryDelay follows a conflict, which a pass with older observations may have caused.
const statusRetryDelay = time.Second

// readRequests lists the ProvisioningRequests that gpuclaim serves. A failed list blocks only their gangs.
func (p *pass) readRequests(ctx context.Context) error {
	if len(p.overrides.Pods) > 0 {
		return nil
	}
	isAutoscalerActive := sync.OnceValue(func() bool {
		isActive, err := p.Kube.IsLeaseActive(ctx, provisioningrequest.AutoscalerLeaseName, p.Clock.Now())
		return p.reportFailedList("leases", err) != nil || isActive
	})
	var requests []*provisioningrequest.Request
	reader := kubeclient.NewReader[jsontext.Value](p.Kube, provisioningrequest.APIVersion, provisioningrequest.Plural)
	err := reader.ForEach(ctx, kubeclient.ListOptions{}, func(object *jsontext.Value) {
		request := &provisioningrequest.Request{}
		if err := json.Unmarshal(*object, request); err != nil {
			p.Events.Log.Warn("ignoring a malformed ProvisioningRequest", "namespace", request.Namespace, "name", request.Name,
				"error", err)
		} else if request.IsManaged(isAutoscalerActive) {
			requests = append(requests, request)
		}
	})
	if err == nil {
		p.provisioningRequests = requests
	} else if !kubeclient.IsKindNotFound(err) {
		p.requestsErr = p.reportFailedList(provisioningrequest.Plural, err)
	}
	return ctx.Err()
}

// hasRequests reports whether a request may be a gang although no pod is unbound.
func (p *pass) hasRequests() bool {
	if p.requestsErr != nil {
		return len(p.plan.Value.Members) > 0
	}
	return slices.ContainsFunc(p.provisioningRequests, (*provisioningrequest.Request).IsOpen)
}

// updateRequests writes the status of each request that readGangs has observed, if it has changed.
func (p *pass) updateRequests(ctx context.Context) error {
	results := map[string]*provisioning.GangResult{}
	for _, result := range p.result.Gangs {
		results[result.Gang.ID] = result
	}
	resource := kubeclient.NewResource[provisioningrequest.Request](
		p.Kube, provisioningrequest.APIVersion, provisioningrequest.Kind, provisioningrequest.Plural)
	delays, err := parallel.Map(p.provisioningRequests, func(request *provisioningrequest.Request) (time.Duration, error) {
		observed, isObserved := p.requestObservations[request.Namespace][request.Name]
		if !isObserved {
			return 0, nil
		}
		observed.Result = results[observed.GangID]
		observed.State = p.Snapshot.GangStates[observed.GangID]
		observed.AreNodesLabeled = observed.Result != nil && p.areNodesLabeled(observed.Result)
		err := resource.WithNamespace(request.Namespace).UpdateStatus(ctx, request, func(next *provisioningrequest.Request) {
			next.SetStatus(observed, p.Snapshot.Now)
		})
		if errors.Is(err, reconcile.ErrConflict) {
			return statusRetryDelay, nil
		}
		if observed.Err != nil {
			return observed.Err.RequeueAfter, err
		}
		return 0, err
	})
	for _, delay := range delays {
		if delay > 0 {
			p.ScheduleRequeue(p.Snapshot.Now.Add(delay))
		}
	}
	return err
}

func (p *pass) areNodesLabeled(result *provisioning.GangResult) bool {
	return !slices.ContainsFunc(result.ClaimNames, func(name string) bool {
		member := p.FindMember(name)
		return member == nil || member.Node == nil || member.Node.Labels[wellknown.PodGang] != result.Gang.ID
	})
}
