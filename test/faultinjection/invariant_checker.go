package faultinjection

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/invariants"
)

// invariantChecker tracks the actual state, from every API server write and from EC2 without eventual consistency. It
// reads the functions' records only for what has no other source: the claims of a CreateFleet call, and the time at
// which a launch, link or termination was decided.
type invariantChecker struct {
	cluster           invariants.Cluster
	claimHistories    []*claimHistory
	claimsByUID       map[string]*claimHistory
	instanceHistories map[string]*instanceHistory
	launches          []*launchHistory
	seenTokens        map[string]bool
	// podStartIndexes maps each pod name to the trace index at which the pod started.
	podStartIndexes map[string]int
	// requestIndexes maps each fleet request to the startIndex of the invocation that created it.
	requestIndexes map[string]int
	pool           poolState
	provisioningHistory
	violations []string
	// currentCall is the call that is being applied.
	currentCall *call
}

func newInvariantChecker(clusterID string) invariantChecker {
	return invariantChecker{
		cluster:     invariants.Cluster{Name: environment.ClusterName, ID: clusterID},
		claimsByUID: map[string]*claimHistory{}, instanceHistories: map[string]*instanceHistory{}, seenTokens: map[string]bool{},
		podStartIndexes: map[string]int{}, requestIndexes: map[string]int{},
		provisioningHistory: provisioningHistory{poolVersions: map[string][]poolVersion{}},
	}
}

// claimHistory is the history of one claim UID. A restored claim has a new claimHistory.
type claimHistory struct {
	name, uid string
	// object is the latest version. manifest is nil for a claim that a pool created.
	object   *apiserver.Object
	manifest *environment.ClaimManifest
	// instanceID is the instance that status.providerID has assigned to the claim.
	instanceID string
	// restoredInstanceID is the instance in a status restored from a backup. It becomes instanceID only after a link.
	restoredInstanceID   string
	wasCreatedWithRetain bool
	// wasForceDeleted means that the claim was removed other than by the functions' removal of their finalizer.
	isRemoved, wasForceDeleted bool
	// deletionStartIndex is the trace index at which the deletion began.
	deletionStartIndex int
	// assignedIndex and removedIndex are the trace indexes at which instanceID and isRemoved were set.
	assignedIndex, removedIndex int
	membership
	dynamicMembership
	gangMembership
}

func (h *claimHistory) isActive() bool { return !h.isRemoved && !h.object.IsDeleting() }
func (h *claimHistory) hasRetainPolicy() bool {
	return h.object.GetString("metadata", "annotations", deletionPolicyKey) == "Retain"
}
func (h *claimHistory) hasProviderID() bool { return h.object.GetString("status", "providerID") != "" }
func (h *claimHistory) gangName() string    { return h.object.GetString("metadata", "labels", gangKey) }

// instanceHistory is the history of one instance.
type instanceHistory struct {
	// launch is nil unless the functions launched the instance.
	launch *launchHistory
	// lastClaim is the latest claim whose status named the instance, or whose UID was in its tags.
	lastClaim      *claimHistory
	taggedClaimUID string
	taggedAt       time.Time
	isInterrupted  bool
	// wasReleased stays set if the instance is linked again.
	wasReleased bool
	// terminatingIndex is the startIndex of the invocation that set its lock to Terminating, or 0.
	terminatingIndex int
	// registeredIndex is the trace index at which its Node was created, or 0.
	registeredIndex int
}

// launchHistory is one CreateFleet call that started instances.
type launchHistory struct {
	token       string
	members     []*claimHistory
	instanceIDs []string
	// index is the trace index of the launch.
	index int
}

// isPartial reports whether the launch is for a gang and has fewer instances than members.
func (l *launchHistory) isPartial() bool {
	return l.members[0].gangName() != "" && len(l.instanceIDs) < len(l.members)
}

// observedState records the responses that one invocation has received.
type observedState struct {
	// deletionReadIndexes maps a claim to the interceptor's servedCount when the invocation first read it with a
	// deletionTimestamp.
	deletionReadIndexes map[*claimHistory]int
	// readSucceeded maps the name of each requested claim to whether any read of it succeeded.
	readSucceeded map[string]bool
	// failedList is the name of a failed list call whose result a sweep requires, or "".
	failedList string
	// hasFailedCall includes a write conflict.
	hasListedPods, hasFailedCall bool
}

func newObservedState() observedState {
	return observedState{deletionReadIndexes: map[*claimHistory]int{}, readSucceeded: map[string]bool{}}
}

func (sim *simulation) recordViolation(format string, args ...any) {
	sim.violations = append(sim.violations, fmt.Sprintf(format, args...))
	sim.tracef("VIOLATION: "+format, args...)
}

func (sim *simulation) recordViolations(violations []invariants.Violation) {
	for _, violation := range violations {
		sim.recordViolation("%s", violation)
	}
}

// getClaimHistory returns the existing claim with that name, or nil.
func (sim *simulation) getClaimHistory(name string) *claimHistory {
	return sim.claimsByUID[sim.kube.Get("nodeclaims", name).UID()]
}

func (sim *simulation) getInstanceHistory(id string) *instanceHistory {
	if sim.instanceHistories[id] == nil {
		sim.instanceHistories[id] = &instanceHistory{}
	}
	return sim.instanceHistories[id]
}

// findOwningClaim returns the existing claim whose status names the instance, or nil.
func (sim *simulation) findOwningClaim(id string) *claimHistory {
	if lastClaim := sim.getInstanceHistory(id).lastClaim; lastClaim != nil && !lastClaim.isRemoved && lastClaim.instanceID == id {
		return lastClaim
	}
	return nil
}

func (sim *simulation) isOwnedByCluster(instance ec2.Instance) bool {
	return sim.cluster.OwnsInstance(instance.Tags)
}

func parseInstanceID(providerID string) string {
	return providerID[strings.LastIndex(providerID, "/")+1:]
}

func (sim *simulation) observeWrite(write apiserver.Write) {
	if write.User == functionUser && write.Method == http.MethodDelete {
		sim.checkDeletion(write)
	}
	sim.countWrite(write)
	sim.observeDecision(write)
	if write.Resource == "nodepools" && write.Name == poolName {
		sim.observePoolWrite(write)
	}
	if write.Resource == "configmaps" && write.User == functionUser && write.After.Name() == "pool."+poolName {
		sim.observeMemberListWrite()
	}
	if write.Resource == "pods" && write.User == functionUser {
		sim.checkPodRemoval(write.Before)
		sim.checkWorkloadPodRemoval(write.Before)
	}
	if write.Resource == "gpulaunchrecords" && write.Before.GetField("spec", "link") == nil && write.After.GetField("spec", "link") != nil {
		sim.checkLink(sim.claimsByUID[write.Name], write.After.GetString("spec", "link", "id"))
	}
	if write.Resource != "nodeclaims" {
		return
	}
	if write.Before == nil {
		createdClaim := &claimHistory{name: write.Name, uid: write.After.UID(), object: write.After}
		createdClaim.wasCreatedWithRetain = createdClaim.hasRetainPolicy()
		sim.claimHistories = append(sim.claimHistories, createdClaim)
		sim.claimsByUID[createdClaim.uid] = createdClaim
		sim.tracef("  %s has UID %s", createdClaim.name, createdClaim.uid)
		sim.counters["claims"]++
		sim.observeMembership(createdClaim, write)
		return
	}
	claim := sim.claimsByUID[write.Before.UID()]
	if claim.isActive() {
		claim.deletionStartIndex = len(sim.trace)
	}
	if write.After == nil {
		claim.isRemoved = true
		claim.wasForceDeleted = write.User != functionUser || write.Method == http.MethodDelete
		claim.removedIndex = len(sim.trace)
		sim.tracef("  %s is removed", claim.name)
		return
	}
	sim.observeMembership(claim, write)
	claim.object = write.After
	if write.Subresource == "status" {
		sim.tracef("  %s: %s", claim.name, formatClaimStatus(claim.object))
		sim.checkStatus(claim)
	}
}

// observeDecision records which invocation decided on a launch or a termination.
func (sim *simulation) observeDecision(write apiserver.Write) {
	switch {
	case write.User != functionUser:
	case write.Resource == "gpufleetrequests" && write.Before == nil:
		sim.requestIndexes[write.Name] = sim.currentCall.caller.startIndex
	case write.After.GetString("spec", "state") == "Terminating" && write.Before.GetString("spec", "state") != "Terminating":
		sim.getInstanceHistory(write.Name).terminatingIndex = sim.currentCall.caller.startIndex
	}
}

// countWrite updates the counters of the edge cases that are visible only in API server writes.
func (sim *simulation) countWrite(write apiserver.Write) {
	fleetErrors := write.After.GetObjects("spec", "outcome", "refusals")
	for description, isSatisfied := range map[string]bool{
		"launches rejected for capacity":            len(fleetErrors) > 0 && strings.Contains(fleetErrors[0].GetString("code"), "Capacity"),
		"launches recovered by token lookup":        write.Before.GetField("spec", "stopped") == true && write.After.GetField("spec", "outcome") != nil,
		"orphans with garbage collection suspended": write.Before.GetField("spec", "orphan", "held") == nil && write.After.GetField("spec", "orphan", "held") == true,
		"orphans linked after detection":            write.Before.GetString("spec", "state") == "Orphaned" && write.After.GetString("spec", "state") == "Bound",
		"pods evicted":                              write.Subresource == "eviction",
		"evictions allowed by a budget":             write.Resource == "poddisruptionbudgets" && write.User == functionUser,
		"drains blocked by do-not-disrupt":          write.After.GetCondition("Drained").GetString("reason") == "DoNotDisrupt",
		"launches blocked by the class limit":       write.After.GetCondition("Launched").GetString("reason") == "LimitExceeded",
	} {
		if isSatisfied {
			sim.counters[description]++
		}
	}
}

// formatClaimStatus returns the condition reasons and the instance ID of claim.
func formatClaimStatus(claim *apiserver.Object) string {
	var reasons []string
	for _, condition := range claim.GetObjects("status", "conditions") {
		if reason := condition.GetString("reason"); reason != "AwaitingReconciliation" && reason != "ReconcilingDependents" {
			reasons = append(reasons, reason)
		}
	}
	return strings.TrimSpace(strings.Join(reasons, " ") + " " + parseInstanceID(claim.GetString("status", "providerID")))
}

func (sim *simulation) observeResponse(c *call) {
	if c.address.Resource == "pods" && c.address.Name == "" {
		c.caller.hasListedPods = true
	}
	if c.address.Resource != "nodeclaims" || c.address.Name == "" || !c.isRead() {
		return
	}
	c.caller.readSucceeded[c.address.Name] = true
	if claim := sim.getClaimHistory(c.address.Name); claim != nil && claim.object.IsDeleting() && c.caller.deletionReadIndexes[claim] == 0 {
		c.caller.deletionReadIndexes[claim] = sim.interceptor.servedCount
	}
}

func (sim *simulation) observeFailure(c *call) {
	c.caller.hasFailedCall = true
	switch {
	case !c.isRead():
	case c.address.Resource == "nodeclaims" && c.address.Name != "":
		if !c.caller.readSucceeded[c.address.Name] {
			c.caller.readSucceeded[c.address.Name] = false
		}
	case c.caller.function == environment.SweepFunction && c.address.Name == "" &&
		slices.Contains([]string{"nodeclaims", "nodes", "gpulaunchrecords", "gpufleetrequests", "gpuinstancelocks"}, c.address.Resource):
		c.caller.failedList = c.name
	}
}

// observeInstances updates the instance histories after a mutating EC2 call.
func (sim *simulation) observeInstances() {
	var launched []ec2.Instance
	instances := sim.ec2.Instances()
	for _, instance := range instances {
		history := sim.getInstanceHistory(instance.ID)
		if instance.LaunchedBy != "" && history.launch == nil {
			launched = append(launched, instance)
		}
		// An instance of a shared launch can be released before it ever has a claim's tags.
		history.wasReleased = history.wasReleased || (history.launch != nil && !sim.isOwnedByCluster(instance))
		if uid := instance.Tags[environment.TagClaimUID]; uid != history.taggedClaimUID {
			history.taggedAt = time.Now()
			history.taggedClaimUID = uid
			if uid == "" {
				sim.counters["instances released"]++
			}
			if claim := sim.claimsByUID[uid]; claim != nil && sim.findOwningClaim(instance.ID) == nil {
				history.lastClaim = claim
			}
		}
	}
	if len(launched) > 0 {
		sim.checkLaunch(launched)
	}
}
