package provisioning

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// creationRecheckDelay is how long a gang's claims wait for a pass that has crashed while it was creating them.
const creationRecheckDelay = 5 * time.Second

// listClaimsBeingCreated returns the claims of each gang that a concurrent pass is creating: the first of them has appeared
// since this pass listed claims. The API server validates a duplicate in full before it rejects it.
func (p *pass) listClaimsBeingCreated(ctx context.Context, newNames map[*provisioning.NewClaim]string) sets.Set[string] {
	names, plannedNames := sets.New[string](), sets.New(slices.Collect(maps.Values(newNames))...)
	for _, pending := range p.Plan.Pending {
		if pending.Labels[wellknown.PodGang] == "" || len(pending.Names) <= maxNamedRequests || plannedNames.Has(pending.Names[0]) {
			continue
		}
		// The function's role can list claims, but not get one. After a failed read, this pass creates them too.
		options := kubeclient.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", pending.Names[0]).String()}
		if found, _ := p.Kube.NodeClaims.List(ctx, options); len(found) > 0 {
			names.Insert(pending.Names...)
			p.ScheduleRequeue(p.Clock.Now().Add(creationRecheckDelay))
		}
	}
	return names
}
