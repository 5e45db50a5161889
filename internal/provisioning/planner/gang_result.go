package planner

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// addGangResults appends each gang's outcome and new claims to result.
func (p *planner) addGangResults(result *provisioning.Result) {
	for _, g := range p.gangs {
		if g.newLaunch != nil && len(result.NewClaims)+len(g.newLaunch.bins) > maxNewClaims && !p.snapshot.IsPreview {
			g.newLaunch = nil
			g.err = newPassLimitError()
		}
		if g.newLaunch != nil {
			p.addNewClaims(g)
			result.NewClaims = append(result.NewClaims, g.result.NewClaims...)
		}
		g.describeOutcome(p.snapshot.Now)
		result.Gangs = append(result.Gangs, g.result)
	}
}

func (p *planner) addNewClaims(g *gang) {
	bins := g.newLaunch.bins
	template := p.newClaim(bins[0].selection)
	template.IsPinned = bins[0].selection.content.isPinned && bins[0].selection.anchor.pool.hasMinValues()
	template.Labels = map[string]string{wellknown.PodGang: g.ID, wellknown.Gang: p.formatLaunchName(g)}
	template.Annotations[wellknown.GangSize] = strconv.Itoa(len(bins))
	for _, b := range bins {
		claim := new(*template)
		for _, member := range b.results {
			member.NewClaim = claim
		}
		g.result.NewClaims = append(g.result.NewClaims, claim)
	}
	for _, b := range filter(p.listOwnHosts(g), func(b *bin) bool { return b.isReady() && b.host.IsIdle && !g.usesBin(b) }) {
		fitsNode := func(placed placement) bool { return b.nodes[0].getSize(placed.group.shape) != nil }
		if !slices.ContainsFunc(bins[0].selection.content.placements, fitsNode) {
			g.result.UnfitClaimNames = append(g.result.UnfitClaimNames, b.host.Claim.Name)
		}
	}
}

// formatLaunchName returns a value of the label wellknown.Gang that no existing claim has.
func (p *planner) formatLaunchName(g *gang) string {
	parts := []string{g.ID, p.snapshot.Now.UTC().String()}
	for _, host := range p.snapshot.Hosts {
		if host.GangID == g.ID {
			parts = append(parts, host.Claim.Name)
		}
	}
	return fmt.Sprintf("%.40s-%.10s", g.ID, digest.HashJSON(parts))
}

func (g *gang) describeOutcome(now time.Time) {
	result := g.result
	if g.err != nil {
		result.Reason = getReason(g.err)
		result.Message = getMessage(g.err)
		for _, member := range g.members {
			member.ClaimName = ""
		}
		setError(g.members, g.err)
		return
	}
	bins := g.listUsedBins()
	if failure := findLaunchFailure(bins); failure != nil {
		result.Reason = failure.Reason
		result.Message = failure.Message
		result.HasWaited = true
	}
	if index := slices.IndexFunc(bins, (*bin).isLaunched); index >= 0 {
		result.InstanceType = bins[index].site.instanceType
		result.Zone = bins[index].site.zone
	}
	isInGracePeriod := func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil && pod.DeletionTimestamp.After(now) }
	result.IsReady = len(bins) > 0 && !slices.ContainsFunc(bins, func(b *bin) bool {
		return !b.isReady() || slices.ContainsFunc(b.host.Pods, isInGracePeriod)
	})
}
