package membership

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

const (
	// gangBindTimeout is how long a gang has to bind once all its Nodes are Ready. Cluster Autoscaler books for as long.
	gangBindTimeout = 10 * time.Minute
	// gangStartTimeout replaces it while the missing members may be waiting for a bound one, which pulls its image.
	gangStartTimeout = time.Hour
	// gangRestartTimeout is how long a gang's empty Nodes outlast its pods. A job that restarts deletes all its pods before
	// it creates one, and may not get its nodes again.
	gangRestartTimeout = 30 * time.Second
)

func (s *State) awaitsMissingMembers(gangID string) bool {
	return s.isBinding(gangID) && s.Plan.Gangs[gangID].HasMissingMembers
}

// isBinding reports whether the gang had unbound or missing members in the last pass.
func (s *State) isBinding(gangID string) bool {
	state := s.Plan.Gangs[gangID]
	return state != nil && !state.HasTimedOut()
}

// ListBindingGangPods returns the pods on the Nodes of binding gangs. They identify a gang whose other members are missing.
func (s *State) ListBindingGangPods() []*corev1.Pod {
	var pods []*corev1.Pod
	for _, member := range s.Members {
		if s.isBinding(member.Gang) {
			pods = append(pods, member.Pods...)
		}
	}
	return pods
}

// ListUnreadGangHosts returns the hosts of the snapshot's gangs whose pods were not read, as when a running job restarts.
func (s *State) ListUnreadGangHosts() []*provisioning.Host {
	gangs := s.indexGangs()
	var hosts []*provisioning.Host
	for _, member := range s.Members {
		if gang := gangs[member.Gang]; gang != nil && !member.isRead && !member.Claim.IsDeleting() && gang.NeedsPodsOf(member.Host) {
			hosts = append(hosts, member.Host)
		}
	}
	return hosts
}

func (s *State) indexGangs() map[string]*provisioning.Gang {
	gangs := map[string]*provisioning.Gang{}
	for _, gang := range s.Snapshot.Gangs {
		gangs[gang.ID] = gang
	}
	return gangs
}

// PruneGangs removes the state of the gangs that have bound or are gone, and of those that start again after a timeout.
func (s *State) PruneGangs() {
	gangs := s.indexGangs()
	maps.DeleteFunc(s.Plan.Gangs, func(id string, state *v1alpha1.PlanGang) bool {
		gang := gangs[id]
		if state == nil || gang == nil || (gang.Err == nil && gang.CountPending() == 0) {
			return true
		}
		return state.HasTimedOut() && (state.ConfigHash != s.hashConfig() || gang.GetPendingSince().After(state.TimedOutAt))
	})
}

// RecordGangTimeouts advances each gang's timer. It reports whether one has timed out, which makes the result outdated.
func (s *State) RecordGangTimeouts(result *provisioning.Result) (hasChanged bool) {
	for _, outcome := range result.Gangs {
		state := s.Plan.Gangs[outcome.Gang.ID]
		if state == nil || state.HasTimedOut() {
			continue
		}
		isLastLaunch := len(outcome.UnfitClaimNames) > 0 && state.RelaunchCount+1 >= v1alpha1.MaxRejections
		if isLastLaunch {
			state.RelaunchCount++
		}
		if isLastLaunch || (outcome.IsReady && !state.ReadySince.IsZero() && !s.Snapshot.Now.Before(getGangDeadline(outcome.Gang, state))) {
			state.TimedOutAt = s.Snapshot.Now
			state.ConfigHash = s.hashConfig()
			hasChanged = true
		}
	}
	return hasChanged
}

func getGangDeadline(gang *provisioning.Gang, state *v1alpha1.PlanGang) time.Time {
	start := state.ReadySince
	if pendingSince := gang.GetPendingSince(); pendingSince.After(start) {
		start = pendingSince
	}
	if gang.HasStartingMember && len(gang.Missing) > 0 {
		return start.Add(gangStartTimeout)
	}
	return start.Add(gangBindTimeout)
}

// RecordGangs stores what the result has decided for each gang, and gives it the empty Nodes that it takes over.
func (s *State) RecordGangs(result *provisioning.Result) {
	for _, outcome := range result.Gangs {
		id := outcome.Gang.ID
		if outcome.Gang.LaunchAfter.After(s.Snapshot.Now) {
			s.ScheduleRequeue(outcome.Gang.LaunchAfter)
		}
		if s.Plan.Gangs[id] == nil && len(outcome.ClaimNames)+len(outcome.NewClaims) == 0 && !outcome.HasWaited {
			continue
		}
		state := s.ensureGangState(id)
		state.HasWaited = state.HasWaited || outcome.HasWaited
		if outcome.Reason == wellknown.ReasonCallFailed {
			continue
		}
		state.HasMissingMembers = len(outcome.Gang.Missing) > 0
		state.ExternalCount = outcome.ExternalCount
		switch {
		case !outcome.IsReady:
			state.ReadySince = time.Time{}
		case state.ReadySince.IsZero():
			state.ReadySince = s.Snapshot.Now
		}
		for _, name := range outcome.TakenOverClaimNames {
			s.members[name].Gang = id
		}
	}
}

func (s *State) ensureGangState(id string) *v1alpha1.PlanGang {
	if s.Plan.Gangs[id] == nil {
		s.Plan.Gangs[id] = &v1alpha1.PlanGang{}
	}
	return s.Plan.Gangs[id]
}

// listGangsAwaitingWithdrawal returns the gangs whose next launch waits for an earlier one, which may yet get its instances.
func (s *State) listGangsAwaitingWithdrawal(result *provisioning.Result) sets.Set[string] {
	ids, assignedClaims := sets.New[string](), listAssignedClaims(result)
	for _, member := range s.Members {
		claim := member.Claim
		mayLaunch := claim.IsPersisted() && claim.InstanceID() == "" && (!claim.IsDeleting() || member.isWithdrawn(s.Snapshot.Now))
		if member.Gang != "" && mayLaunch && !assignedClaims.Has(claim.Name) {
			ids.Insert(member.Gang)
		}
	}
	return ids
}

// recordRelaunches counts each added launch that replaces unfit Nodes. They leave the gang, so that they count once.
func (s *State) recordRelaunches(result *provisioning.Result, addedNames map[*provisioning.NewClaim]string) {
	for _, outcome := range result.Gangs {
		if len(outcome.UnfitClaimNames) == 0 || addedNames[outcome.NewClaims[0]] == "" {
			continue
		}
		s.ensureGangState(outcome.Gang.ID).RelaunchCount++
		for _, name := range outcome.UnfitClaimNames {
			s.members[name].Gang = ""
		}
	}
}

// setRestartDeadlines gives each member of a gang the time before which it is not removed.
func (s *State) setRestartDeadlines() {
	lastActive := map[string]time.Time{}
	for _, member := range s.Members {
		activeAt := member.EmptySince
		if member.IsStopping {
			activeAt = s.Snapshot.Now
		}
		if member.Gang != "" && !member.Claim.IsDeleting() && activeAt.After(lastActive[member.Gang]) {
			lastActive[member.Gang] = activeAt
		}
	}
	for _, member := range s.Members {
		if member.Gang != "" {
			member.restartDeadline = lastActive[member.Gang].Add(gangRestartTimeout)
		}
	}
}
