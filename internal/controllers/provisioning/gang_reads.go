package provisioning

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/gangs"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/provisioningrequest"
)

// gangReads is what a pass has read of ProvisioningRequests.
type gangReads struct {
	// provisioningRequests are those that gpuclaim serves. requestsErr means that they are unknown.
	provisioningRequests []*provisioningrequest.Request
	requestsErr          error
	// requestObservations is indexed by namespace and name.
	requestObservations map[string]map[string]provisioningrequest.Observation
}

// readGangs sets Snapshot.Gangs to the gangs of the unbound pods, of boundPods and of the requests. It replaces their
// members in Snapshot.UnboundPods, so that each gang comes from one list. A failed read becomes the error of its gangs.
func (p *pass) readGangs(ctx context.Context, boundPods []*corev1.Pod) error {
	if p.Snapshot.IsPreview {
		boundPods = nil
	}
	inputs := p.buildGangInputs(slices.Concat(p.Snapshot.UnboundPods, boundPods))
	cluster := &gangCluster{Controller: p.Controller, ctx: ctx}
	outputs, err := parallel.Map(inputs, func(input *gangs.Input) (*gangs.Output, error) {
		if p.Snapshot.IsPreview {
			return findPreviewGangs(input), nil
		}
		return gangs.Find(cluster, input), ctx.Err()
	})
	p.Snapshot.Gangs, p.Snapshot.UnboundPods = nil, nil
	p.requestObservations = map[string]map[string]provisioningrequest.Observation{}
	for i, output := range outputs {
		p.Snapshot.Gangs = append(p.Snapshot.Gangs, output.Gangs...)
		p.Snapshot.UnboundPods = append(p.Snapshot.UnboundPods, output.UnboundPods...)
		p.requestObservations[inputs[i].Namespace] = output.Requests
	}
	p.addUnknownRequests()
	return err
}

// buildGangInputs returns one input for each namespace, sorted.
func (p *pass) buildGangInputs(pods []*corev1.Pod) []*gangs.Input {
	nodes := map[string]*core.Node{}
	for _, host := range p.Snapshot.Hosts {
		if host.Node != nil {
			nodes[host.Node.Name] = host.Node
		}
	}
	inputs := map[string]*gangs.Input{}
	getInput := func(namespace string) *gangs.Input {
		if inputs[namespace] == nil {
			inputs[namespace] = &gangs.Input{
				Namespace: namespace, Now: p.Snapshot.Now, Nodes: nodes,
				Requests: map[string]*provisioningrequest.Request{}, RequestsErr: p.requestsErr,
			}
		}
		return inputs[namespace]
	}
	for _, pod := range pods {
		input := getInput(pod.Namespace)
		input.Pods = append(input.Pods, pod)
	}
	for _, request := range p.provisioningRequests {
		getInput(request.Namespace).Requests[request.Name] = request
	}
	var sorted []*gangs.Input
	for _, namespace := range slices.Sorted(maps.Keys(inputs)) {
		sorted = append(sorted, inputs[namespace])
	}
	return sorted
}

// addUnknownRequests keeps the claims and plan entries of all requests if their list has failed.
func (p *pass) addUnknownRequests() {
	if p.requestsErr == nil {
		return
	}
	ids := sets.KeySet(p.Snapshot.GangStates)
	for _, host := range p.Snapshot.Hosts {
		ids.Insert(host.GangID)
	}
	for _, gang := range p.Snapshot.Gangs {
		ids.Delete(gang.ID)
	}
	for _, id := range sets.List(ids) {
		if gangs.IsRequestID(id) {
			gang := &provisioning.Gang{ID: id, Description: "gang " + id, IsRequest: true, Err: gangs.NewCallError(p.requestsErr)}
			p.Snapshot.Gangs = append(p.Snapshot.Gangs, gang)
		}
	}
}

// readClaimTemplates returns the ResourceClaimTemplates that missing members may refer to, which have no claims yet.
// A failed read becomes the error of their gangs.
func (p *pass) readClaimTemplates(ctx context.Context) []*resourcev1.ResourceClaimTemplate {
	hasTemplate := func(claim corev1.PodResourceClaim) bool { return claim.ResourceClaimTemplateName != nil }
	gangsByNamespace := map[string][]*provisioning.Gang{}
	for _, gang := range p.Snapshot.Gangs {
		for _, missing := range gang.Missing {
			if slices.ContainsFunc(missing.Pod.Spec.ResourceClaims, hasTemplate) {
				gangsByNamespace[missing.Pod.Namespace] = append(gangsByNamespace[missing.Pod.Namespace], gang)
			}
		}
	}
	reader := kubeclient.NewReader[resourcev1.ResourceClaimTemplate](p.Kube, resourceAPIVersion, "resourceclaimtemplates")
	namespaces := slices.Sorted(maps.Keys(gangsByNamespace))
	// Errors are in the gangs.
	lists, _ := parallel.Map(namespaces, func(namespace string) ([]*resourcev1.ResourceClaimTemplate, error) {
		templates, err := reader.WithNamespace(namespace).List(ctx, kubeclient.ListOptions{})
		if err = p.reportFailedList("resourceclaimtemplates", err); err != nil {
			for _, gang := range gangsByNamespace[namespace] {
				gang.Err = gangs.NewCallError(err)
			}
		}
		return templates, nil
	})
	return slices.Concat(lists...)
}
