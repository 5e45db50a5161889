package launch

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/launchtemplate"
	"github.com/gpuclaim/gpuclaim/internal/ownership"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/scheduling/offering"
	"github.com/gpuclaim/gpuclaim/internal/store"
)

// submitFleetRequest makes one fleet request for the candidates that fit within the class's limits. It sets the result
// of each one that gets an instance or has a conflict. It returns the request with its outcome, or nil if none fits.
func (a *launchAttempt) submitFleetRequest(
	ctx context.Context, tier offering.Tier, candidates []*member, recreateTemplates bool,
) (*v1alpha1.FleetRequest, error) {
	if err := a.checkProbe(ctx); err != nil {
		return nil, err
	}
	tier, candidates, err := a.reserveLimit(ctx, a.Limiter, tier, candidates)
	if err != nil || len(candidates) == 0 {
		return nil, err
	}
	token := newClientToken(tier, candidates)
	fleet, err := a.buildFleetInput(ctx, tier, candidates, recreateTemplates)
	if err != nil {
		return nil, a.cancelFleetRequest(ctx, token, err)
	}

	members := a.assignFleetRequest(ctx, token, candidates)
	if len(members) == 0 || (a.isGang() && len(members) < len(candidates)) {
		return nil, a.cancelFleetRequest(ctx, token, reconcile.ErrConflict)
	}

	// ReleaseProbe relies on the records being assigned first.
	if a.first.needsProbe() {
		if err := a.CircuitBreaker.AcquireProbe(ctx, members[0].Claim); err != nil {
			return nil, a.cancelFleetRequest(ctx, token, err)
		}
	}

	fleet.Tags = a.buildTags(token, members)
	fleet.AllOrNothing = a.isGang() && len(members) > 1
	now := a.Clock.Now()
	request := &v1alpha1.FleetRequest{
		Spec: v1alpha1.FleetRequestSpec{
			Input: fleet, LaunchParameters: tier.LaunchParameters, CallCount: 1, LastCallAt: now, ReplayAt: now.Add(replayDelay),
		},
	}
	request.Name = token
	for _, m := range members {
		m.mayHaveInstance = true
		request.Spec.Members = append(request.Spec.Members, m.Claim.Reference())
		if m.Constraints.Retain {
			request.Spec.RetainingClaimUIDs = append(request.Spec.RetainingClaimUIDs, m.Claim.UID)
		}
	}
	if err := a.Kube.FleetRequests.Create(ctx, request); err != nil {
		return nil, err
	}
	if err := a.createFleet(ctx, request); err != nil {
		return nil, err
	}
	if request.Spec.Outcome == nil {
		return nil, a.newPendingOutcomeError(request)
	}
	for _, m := range members {
		m.Assignment = request.GetAssignment(m.Claim.UID)
		m.mayHaveInstance = m.Assignment != nil
	}
	return request, nil
}

// newClientToken returns the name of a request. A record's Attempt only increases, so no claim is assigned the same
// token twice.
func newClientToken(tier offering.Tier, candidates []*member) string {
	parts := []string{digest.HashJSON(tier.LaunchParameters)}
	for _, candidate := range candidates {
		parts = append(parts, fmt.Sprint(candidate.Claim.UID, candidate.Record.Spec.Attempt))
	}
	for _, o := range tier.Offerings {
		parts = append(parts, o.Type.Name)
	}
	return fmt.Sprintf("%s-%d-%s", candidates[0].Claim.UID, candidates[0].Record.Spec.Attempt+1, digest.HashJSON(parts))
}

// buildFleetInput builds the CreateFleet input, and creates the launch templates that the class's status does not list.
func (a *launchAttempt) buildFleetInput(
	ctx context.Context, tier offering.Tier, candidates []*member, recreateTemplates bool,
) (*cloudprovider.FleetInput, error) {
	fleet, templates, err := a.newFleetInputBuilder(tier, candidates).Build()
	if err != nil {
		return nil, err
	}
	return fleet, parallel.ForEach(templates, func(template cloudprovider.LaunchTemplate) error {
		if !recreateTemplates && slices.Contains(a.class.Status.LaunchTemplates, template.Name()) {
			return nil
		}
		return a.EC2.EnsureLaunchTemplate(ctx, template)
	})
}

func (a *launchAttempt) newFleetInputBuilder(tier offering.Tier, candidates []*member) launchtemplate.FleetInputBuilder {
	spec := a.first.Claim.Spec
	builder := launchtemplate.FleetInputBuilder{
		Cluster: a.Cluster, Class: a.class, Tier: tier,
		Labels: maps.Clone(candidates[0].Constraints.Labels), Taints: slices.Concat(spec.Taints, spec.StartupTaints),
	}
	for _, candidate := range candidates[1:] { // A gang's members may differ in their labels.
		launchtemplate.IntersectLabels(builder.Labels, candidate.Constraints.Labels)
	}
	// Another gang of pods can take over the Node, and user data is immutable. Registration sets these labels instead.
	if builder.Labels[wellknown.PodGang] != "" {
		delete(builder.Labels, wellknown.PodGang)
		delete(builder.Labels, wellknown.Gang)
	}
	return builder
}

// assignFleetRequest writes token to each candidate's launch record, and returns the candidates whose write succeeded.
func (a *launchAttempt) assignFleetRequest(ctx context.Context, token string, candidates []*member) []*member {
	assignMember := func(m *member) {
		m.wasAssigned = true
		m.Err = store.UpdateLaunchRecord(ctx, a.Kube, m.Record, m.Claim, func(spec *v1alpha1.LaunchRecordSpec) {
			spec.Attempt++
			spec.Request = token
			spec.AssignedAt = a.Clock.Now()
		})
	}
	// Concurrent invocations would split the group, so the one that has a conflict on the first claim assigns no
	// others.
	assignMember(candidates[0])
	if candidates[0].Err != nil {
		return nil
	}
	parallel.VisitAll(candidates[1:], assignMember)
	return slices.DeleteFunc(slices.Clone(candidates), (*member).hasResult)
}

// cancelFleetRequest releases the launch records and the limit reservation of a request that will not be sent. It
// returns cause.
func (a *launchAttempt) cancelFleetRequest(ctx context.Context, token string, cause error) error {
	if a.hasLimits() || a.pending[0].Record.Spec.Request == token {
		if _, err := a.createTombstone(ctx, token); err != nil {
			return err
		}
	}
	return cause
}

// buildTags returns the tags for every instance of a call. It includes a claim's own tags only if the claim is the only
// member; otherwise they are added after the launch.
func (a *launchAttempt) buildTags(token string, members []*member) cloudprovider.Tags {
	tags := cloudprovider.Tags{}
	if len(members) == 1 {
		tags = ownership.GetNodeClaimTags(members[0].Claim)
		tags["Name"] = members[0].Claim.Name
	}
	maps.Copy(tags, a.class.Spec.Tags)
	maps.Copy(tags, a.Cluster.Tags())
	tags[cloudprovider.TagLaunch] = token
	tags[cloudprovider.TagNodeClass] = a.class.Name
	poolName := members[0].Claim.PoolName()
	if poolName != "" && !slices.ContainsFunc(members, func(m *member) bool { return m.Claim.PoolName() != poolName }) {
		tags[cloudprovider.TagPool] = poolName
	}
	tags[cloudprovider.TagKubernetesClusterPrefix+a.Cluster.Cluster] = "owned"
	if !slices.ContainsFunc(members, func(m *member) bool { return !m.Constraints.Retain }) {
		tags[cloudprovider.TagRetain] = cloudprovider.Retain
	}
	return tags
}
