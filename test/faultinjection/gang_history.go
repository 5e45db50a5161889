package faultinjection

import (
	"slices"
	"strings"
	"time"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// This file records what was true of each gang and when. It takes one fact from the functions: the label that says
// which gang a claim or Node is for.

// gangBindingTimeout is the documented time for which a gang's Ready Nodes wait for its members.
const gangBindingTimeout = 10 * time.Minute

// predicateHistory records the last time that a predicate was true.
type predicateHistory struct {
	isTrue bool
	// endIndex is the trace index at which it last became false.
	endIndex int
}

func (h *predicateHistory) update(isTrue bool, index int) {
	if h.isTrue && !isTrue {
		h.endIndex = index
	}
	h.isTrue = isTrue
}

// wasTrueSince reports whether the predicate was true at any time since index.
func (h *predicateHistory) wasTrueSince(index int) bool { return h.isTrue || h.endIndex >= index }

// gangHistory is the checker's state for a gang. ready and unservable are recorded only for a request.
type gangHistory struct {
	// pending means that it needs a Node, or is about to because a member's claim is being deleted.
	pending predicateHistory
	// ready means that the Ready Nodes with its label hold all its members.
	ready predicateHistory
	// unservable means that no pool could complete it, even with unlimited capacity and no other claim.
	unservable predicateHistory
}

// gangMembership is a claim's relation to a gang of pods.
type gangMembership struct {
	// gang is the last one that its label named. creatorGang is the one that it was created for.
	gang, creatorGang *podGang
	// wasReassigned means that its label has named a gang other than creatorGang.
	wasReassigned bool
	// wasReleasable means that at some time since it had an instance and its label, gang did not depend on it.
	wasReleasable bool
}

// findLabeledGang returns the gang that the label of a claim or Node names, or nil.
func (sim *simulation) findLabeledGang(object *apiserver.Object) *podGang {
	for _, gang := range sim.podGangs {
		if strings.Contains(object.GetString("metadata", "labels", podGangKey), gang.name) {
			return gang
		}
	}
	return nil
}

func (sim *simulation) observeGangWrite(write apiserver.Write) {
	switch {
	case len(sim.podGangs) == 0, write.After == nil:
	case write.Resource == "provisioningrequests":
		gang := sim.podGangs[slices.IndexFunc(sim.podGangs, func(gang *podGang) bool { return gang.name == write.Name })]
		sim.checkRequestWrite(gang, write)
		gang.request = write.After
	case write.Resource == "nodeclaims":
		sim.observeGangLabel(sim.claimsByUID[write.After.UID()], write)
	}
	if slices.Contains([]string{"provisioningrequests", "nodeclaims", "nodepools", "nodes", "pods"}, write.Resource) {
		sim.observeGangs()
	}
}

func (sim *simulation) observeGangLabel(claim *claimHistory, write apiserver.Write) {
	gang := sim.findLabeledGang(write.After)
	switch {
	case gang == nil, gang == claim.gang:
	case write.Before == nil:
		claim.gangMembership = gangMembership{gang: gang, creatorGang: gang}
	default:
		sim.counters["Nodes taken over by a gang"]++
		claim.gangMembership = gangMembership{gang: gang, creatorGang: claim.creatorGang, wasReassigned: true}
	}
}

// observeGangs must run after each change to a gang, pod, Node, claim or pool.
func (sim *simulation) observeGangs() {
	for _, gang := range sim.podGangs {
		gang.pending.update(gang.isPending(), len(sim.trace))
		if gang.isRequest() {
			gang.ready.update(sim.countReadySlots(gang) >= gang.size, len(sim.trace))
			gang.unservable.update(!sim.canComplete(gang, func(*claimHistory) bool { return false }), len(sim.trace))
		}
		sim.observeReleasableClaims(gang)
	}
}

// countReadySlots returns the number of members that the Ready Nodes with the gang's label hold when they are empty.
func (sim *simulation) countReadySlots(gang *podGang) int {
	slotCount := 0
	for _, node := range sim.kube.List("nodes") {
		if sim.findLabeledGang(node) == gang && node.GetCondition("Ready").GetString("status") == "True" {
			slotCount += gang.shape.countEmptySlots(getNodeOffering(node))
		}
	}
	return slotCount
}

// observeReleasableClaims marks the gang's claims unless they have room for its pending members, and too little without that claim.
func (sim *simulation) observeReleasableClaims(gang *podGang) {
	now := interval{len(sim.trace) + 1, len(sim.trace) + 1}
	slotCounts := map[*claimHistory]int{}
	spareCount := -gang.countPending()
	for _, claim := range sim.claimHistories {
		if claim.gang != gang || !claim.isActive() {
			continue
		}
		instance, isLaunched := sim.findInstance(claim)
		if !isLaunched {
			continue
		}
		slotCounts[claim] = 0
		if instance.State == ec2.Running || instance.State == ec2.Pending {
			slotCounts[claim] = sim.countFreeSlots(gang.shape, offering{instance.Type, instance.Zone}, instance.PrivateDNSName, now)
		}
		spareCount += slotCounts[claim]
	}
	for claim, slotCount := range slotCounts {
		if !gang.isPending() || spareCount < 0 || spareCount >= slotCount || claim.wasDetached {
			claim.wasReleasable = true
		}
	}
}
