package provisioning

import (
	"context"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// addPreviewHosts makes every running host and every claim of the input a candidate for the pods of a preview.
// The scheduler has not tried those pods, so they may fit a Node that a pass would not consider.
func (p *pass) addPreviewHosts(ctx context.Context) error {
	if len(p.overrides.Pods) == 0 {
		return nil
	}
	var running []*provisioning.Host
	for _, host := range p.Snapshot.Hosts {
		member := p.FindMember(host.Claim.Name)
		isLeaving := host.Claim.IsDeleting() || (member != nil && member.Removal == v1alpha1.RemovalCommitted)
		if !host.IsCandidate && !isLeaving && host.Node.IsReady() {
			running = append(running, host)
		}
	}
	podsByNode, err := p.listPodsByNode(ctx, running)
	for _, host := range running {
		host.Pods = podsByNode[host.Node.Name]
		host.IsCandidate = true
	}
	for _, claim := range p.overrides.NodeClaims {
		if p.claims[claim.Name] == nil {
			p.Snapshot.Hosts = append(p.Snapshot.Hosts, &provisioning.Host{Claim: claim, IsCandidate: true, IsStarting: true})
		}
	}
	return err
}
