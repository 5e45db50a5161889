package faultinjection

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// This file has the invariants of pools. Membership is derived from the creator of a claim, never from the functions'
// ConfigMap.

// membership is a claim's relation to the pool.
type membership struct {
	// isMember means that the functions created the claim, or that it was restored from such a claim. A copy is not a member.
	isMember, isRestored bool
	// isOptional means that it lacks the pool label and the existing pool has never owned it, so nothing identifies it as a member.
	isOptional bool
	// lastOwnerUID is the UID of the latest pool that owned it while that pool existed. An owner reference that a user wrote
	// counts once the pool has saved its member list or the claim has its instance: until then the functions may never have read it.
	lastOwnerUID string
	// createdIndex is the trace index of its creation.
	createdIndex int
	// plannedIndex and plannedAt are the trace index and the time at which the invocation that created it started.
	plannedIndex int
	plannedAt    time.Time
	// isCascaded means that it was a member when the pool was deleted with background propagation.
	isCascaded bool
	// hasNeverHadValidOwner means that every version so far has had only owner references to deleted pools.
	hasNeverHadValidOwner bool
}

// poolState is the invariantChecker's state for the pool.
type poolState struct {
	// createdIndex, createdAt, maxReplicas and templateEditIndex describe the latest pool object since its creation.
	createdIndex      int
	createdAt         time.Time
	maxReplicas       int
	templateEditIndex int
	deletionPolicy    metav1.DeletionPropagation
	// allowedDeletions is how many more members with an instance the functions may delete. Each replica that a
	// scale-down removes adds one, and so does each member that the user adds beyond the pool's size.
	allowedDeletions int
}

func hasPoolLabel(claim *apiserver.Object) bool {
	return claim.GetString("metadata", "labels", poolKey) == poolName
}

func (sim *simulation) isOwnedByPool(claim *apiserver.Object) bool {
	return slices.ContainsFunc(claim.OwnerReferences(), func(owner *apiserver.Object) bool { return owner.GetString("uid") == sim.getPool().UID() })
}

func (sim *simulation) observePoolWrite(write apiserver.Write) {
	replicas := write.After.GetInt("spec", "replicas")
	switch {
	case write.After == nil:
		for _, member := range sim.listMembers() {
			member.isOptional = member.isOptional || !hasPoolLabel(member.object)
			member.isCascaded = member.isCascaded || sim.pool.deletionPolicy == metav1.DeletePropagationBackground
		}
	case write.Before == nil:
		memberCount := sim.countClaims(func(claim *claimHistory) bool { return claim.isMember && claim.isActive() })
		sim.pool = poolState{
			createdIndex: len(sim.trace), createdAt: time.Now(), maxReplicas: replicas,
			allowedDeletions: sim.pool.allowedDeletions + max(0, memberCount-replicas),
		}
	default:
		sim.pool.allowedDeletions += max(0, write.Before.GetInt("spec", "replicas")-replicas)
		sim.pool.maxReplicas = max(sim.pool.maxReplicas, replicas)
		if !reflect.DeepEqual(write.Before.GetField("spec", "template"), write.After.GetField("spec", "template")) {
			sim.pool.templateEditIndex = len(sim.trace)
		}
	}
}

// observeMembership updates the membership of claim after a create or an update.
func (sim *simulation) observeMembership(claim *claimHistory, write apiserver.Write) {
	isCreation := write.Before == nil
	if isCreation {
		claim.createdIndex = len(sim.trace)
	}
	if isCreation && write.User == functionUser && !sim.currentCall.isFromProvision() {
		claim.isMember = true
		claim.plannedIndex = sim.currentCall.caller.startIndex
		claim.plannedAt = sim.currentCall.caller.startTime
	}
	if sim.isOwnedByPool(write.After) {
		isAdoption := write.User == functionUser && (isCreation || !sim.isOwnedByPool(write.Before))
		if isAdoption || claim.instanceID != "" {
			claim.lastOwnerUID = sim.getPool().UID()
		}
		claim.isOptional = false
	} else if !hasPoolLabel(write.After) && (!sim.hasActivePool() || claim.lastOwnerUID != sim.getPool().UID()) {
		claim.isOptional = true
	}
	claim.hasNeverHadValidOwner = (isCreation || claim.hasNeverHadValidOwner) && sim.kube.HasOnlyDeletedOwners(write.After)
	if isCreation || write.User != functionUser || sim.isOwnedByPool(write.Before) || !sim.isOwnedByPool(write.After) {
		return
	}
	sim.counters["members adopted"]++
	if !claim.isMember {
		sim.recordViolation("the pool adopts %s, which was never a member", claim.name)
	}
}

func (sim *simulation) observeRestoredMember(member *claimHistory) {
	member.isMember = true
	member.isRestored = true
	sim.pool.allowedDeletions++
}

// checkPoolDeletion checks the functions' deletion of a claim that the state of its instance and Node does not justify.
func (sim *simulation) checkPoolDeletion(claim *claimHistory) {
	switch {
	case claim.isDynamic && sim.findOwnerPool(claim) == nil && len(claim.object.OwnerReferences()) > 0:
	case !claim.isMember:
		sim.recordViolation("claim %s was deleted without cause: it is not a member of a static or deleted pool", claim.name)
	case sim.kube.HasOnlyDeletedOwners(claim.object), claim.isCascaded:
	case claim.instanceID == "" && !sim.wasLaunchedFor(claim):
		// A stalled invocation can create a claim that the pool no longer needs. findPoolViolations detects the
		// deletion of a required one.
	case sim.isReplacedDuringLaunch(claim):
	case sim.pool.allowedDeletions == 0:
		sim.recordViolation("the pool deletes %s, which exceeds the number of replicas removed by scale-downs", claim.name)
	default:
		sim.pool.allowedDeletions--
		sim.counters["members scaled down"]++
	}
}

// isReplacedDuringLaunch reports whether claim is of an earlier template, and had no instance when the deleting invocation started.
func (sim *simulation) isReplacedDuringLaunch(claim *claimHistory) bool {
	startIndex := sim.currentCall.caller.startIndex
	hadInstance := slices.ContainsFunc(sim.launches, func(earlier *launchHistory) bool {
		return earlier.index < startIndex && slices.Contains(earlier.members, claim) && !earlier.isPartial()
	})
	isOutdated := sim.pool.templateEditIndex > startIndex ||
		!reflect.DeepEqual(claim.object.GetField("spec"), sim.getPool().GetField("spec", "template", "spec"))
	return claim.instanceID == "" && !hadInstance && isOutdated
}

// checkPoolLaunch fails if a launch for a claim that the pool created fills a slot that a surviving instance could have filled.
func (sim *simulation) checkPoolLaunch(fleetLaunch *launchHistory) {
	if first := fleetLaunch.members[0]; first.isMember && first.gangName() != "" && len(fleetLaunch.members) > 1 {
		sim.counters["gangs launched for a pool"]++
	}
	for _, member := range fleetLaunch.members {
		if !member.isMember || member.isRestored || !member.isActive() || !sim.isOwnedByPool(member.object) || fleetLaunch.isPartial() {
			continue
		}
		sim.checkNodeLimit(member)
		filledSlots := sim.countClaims(func(claim *claimHistory) bool {
			return claim.isMember && claim.isActive() && sim.isOwnedByPool(claim.object) && (claim.instanceID != "" || sim.wasLaunchedFor(claim))
		})
		recoverableIDs := sim.listRecoverableInstances(member, sim.pool.createdIndex, sim.pool.createdAt)
		if len(recoverableIDs) > 0 && sim.pool.templateEditIndex == 0 && filledSlots+len(recoverableIDs) > sim.pool.maxReplicas {
			sim.recordViolation("the restored pool launches for %s while its surviving instances %v are unclaimed", member.name, recoverableIDs)
		}
		for _, id := range sim.listRecoverableInstances(member, member.plannedIndex, member.plannedAt) {
			if sim.getInstanceHistory(id).lastClaim.name == member.name {
				sim.recordViolation("the pool launches for %s while %s, the surviving instance of that name, is unclaimed", member.name, id)
			}
		}
	}
}

// checkNodeLimit fails if the pool's instances, orphans included, already filled limits.nodes when the member was planned, and still do.
func (sim *simulation) checkNodeLimit(member *claimHistory) {
	instanceCount := sim.countInstances(func(instance ec2.Instance) bool {
		lastClaim := sim.getInstanceHistory(instance.ID).lastClaim
		return lastClaim != nil && lastClaim != member && lastClaim.isMember && !lastClaim.isOptional && sim.wasVisibleAt(instance, member.plannedAt)
	})
	if limit := sim.poolManifest.nodeLimit; limit > 0 && instanceCount >= limit {
		sim.recordViolation("the pool launches for %s while it has %d instances and limits.nodes=%d", member.name, instanceCount, limit)
	}
}

// wasVisibleAt reports whether DescribeInstances returned instance with the tags of its lastClaim at timestamp.
func (sim *simulation) wasVisibleAt(instance ec2.Instance, timestamp time.Time) bool {
	var lag time.Duration
	sim.ec2.Configure(func(settings *ec2.Settings) { lag = max(settings.InstanceLag, settings.TagLag) })
	history := sim.getInstanceHistory(instance.ID)
	return history.taggedClaimUID == history.lastClaim.uid && history.taggedAt.Add(lag).Before(timestamp)
}

// listRecoverableInstances returns the instances of force-deleted members that claim could link, and that have been
// unclaimed since sinceIndex and visible with their tags since the time since.
func (sim *simulation) listRecoverableInstances(claim *claimHistory, sinceIndex int, since time.Time) []string {
	var ids []string
	for _, instance := range sim.ec2.Instances() {
		history := sim.getInstanceHistory(instance.ID)
		lastClaim := history.lastClaim
		if lastClaim == nil || !lastClaim.isMember || lastClaim.isOptional || !lastClaim.isRemoved || lastClaim.removedIndex > sinceIndex {
			continue
		}
		isLinkable := instance.State == ec2.Running && sim.isOwnedByCluster(instance) && !history.isInterrupted && history.terminatingIndex == 0 &&
			slices.Contains(sim.listAllowedTypes(claim), instance.Type) && len(listPlacements(append(sim.listGangInstances(claim.gangName()), instance))) == 1
		if isLinkable && sim.wasVisibleAt(instance, since) && !sim.isRequestedByUser(instance, sinceIndex) {
			ids = append(ids, instance.ID)
		}
	}
	return ids
}

// isRequestedByUser reports whether a claim that existed after the trace index named the instance in an annotation or a restored status.
func (sim *simulation) isRequestedByUser(instance ec2.Instance, sinceIndex int) bool {
	return slices.ContainsFunc(sim.claimHistories, func(claim *claimHistory) bool {
		isLinked := !claim.isMember && claim.object.GetString("metadata", "annotations", linkedKey) == instance.ProviderID()
		return (isLinked || claim.restoredInstanceID == instance.ID) && (!claim.isRemoved || claim.removedIndex > sinceIndex)
	})
}

// findPoolViolations reports how the pool differs from its converged state.
func (sim *simulation) findPoolViolations() []string {
	var violations []string
	pool := sim.getPool()
	memberCount := 0
	for _, claim := range sim.claimHistories {
		isOwned := sim.isOwnedByPool(claim.object)
		isLabelled := hasPoolLabel(claim.object)
		switch {
		case !claim.isActive():
		case !claim.isMember && (isOwned || isLabelled):
			violations = append(violations, claim.name+" is not a member, but has the pool's label or owner reference")
		case !claim.isMember, pool == nil, claim.isOptional && !isOwned:
		case !isOwned || !isLabelled:
			violations = append(violations, fmt.Sprintf("member %s has owner reference=%t and pool label=%t", claim.name, isOwned, isLabelled))
		default:
			memberCount++
		}
	}
	// Instances whose drain is blocked count against limits.nodes.
	blockedCount := sim.countBlockedDrains()
	replicas := pool.GetInt("spec", "replicas")
	limit := sim.poolManifest.nodeLimit
	isLimited := memberCount < replicas && limit > 0 && memberCount+blockedCount >= limit
	if memberCount != replicas && !isLimited {
		violations = append(violations, fmt.Sprintf("the pool has %d members and spec.replicas=%d", memberCount, replicas))
	}
	return violations
}

// observeMemberListWrite records that the pool knows each claim that it owned before the writing invocation started.
func (sim *simulation) observeMemberListWrite() {
	for _, member := range sim.listMembers() {
		if sim.isOwnedByPool(member.object) && member.createdIndex < sim.currentCall.caller.startIndex {
			member.lastOwnerUID = sim.getPool().UID()
		}
	}
}
