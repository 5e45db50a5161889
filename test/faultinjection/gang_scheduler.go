package faultinjection

import (
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
)

// scheduleGangMember selects among nodes for pod, and for the other members if they bind together. It reports whether it did.
func (sim *simulation) scheduleGangMember(pod *workloadPod, nodes []*apiserver.Object) bool {
	gang := pod.gang
	pods := []*workloadPod{pod}
	if gang.bindsTogether {
		pods = gang.listMembers(func(member *workloadPod) bool { return member.isUnbound() && sim.getAssumedNodeName(member) == "" })
		nodes = sim.selectGangNodes(pod.shape, len(pods), nodes)
		if len(nodes) == 0 || len(gang.listMembers((*workloadPod).isActive)) < gang.size {
			return false
		}
	}
	if gang.bindingAt.IsZero() {
		gang.bindingAt = time.Now().Add(gang.bindingDelay)
	}
	if time.Now().Before(gang.bindingAt) {
		return false
	}
	for _, member := range pods {
		nodes = slices.DeleteFunc(nodes, func(node *apiserver.Object) bool { return sim.countNodeSlots(member.shape, node) == 0 })
		sim.selectNode(member, nodes)
	}
	return true
}

// selectGangNodes returns Nodes with room for podCount pods, of one offering if possible. It is nil if there are too few.
func (sim *simulation) selectGangNodes(shape podShape, podCount int, nodes []*apiserver.Object) []*apiserver.Object {
	slotCounts := map[offering]int{}
	totalCount := 0
	for _, node := range nodes {
		slotCount := sim.countNodeSlots(shape, node)
		slotCounts[getNodeOffering(node)] += slotCount
		totalCount += slotCount
	}
	if totalCount < podCount {
		return nil
	}
	for _, node := range nodes {
		if selected := getNodeOffering(node); slotCounts[selected] >= podCount {
			return slices.DeleteFunc(nodes, func(other *apiserver.Object) bool { return getNodeOffering(other) != selected })
		}
	}
	return nodes
}
