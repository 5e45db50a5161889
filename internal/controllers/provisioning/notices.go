package provisioning

import (
	"fmt"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/events"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// DescribePod returns the reason and message of a pending pod's Event.
func DescribePod(pod provisioning.PodResult) (reason, message string) {
	reason, message = describeOutcome(pod)
	if pod.Gang != nil {
		message = fmt.Sprintf("%s launches all its nodes or none: %s", pod.Gang.Description, message)
	}
	return reason, message
}

func describeOutcome(pod provisioning.PodResult) (reason, message string) {
	switch claim := pod.NewClaim; {
	case pod.Reason != "":
		return pod.Reason, pod.Message
	case claim == nil:
		return wellknown.ReasonNominated, fmt.Sprintf("NodeClaim %s has room for the pod", pod.ClaimName)
	case pod.ClaimName == "":
		return wellknown.ReasonNominated, fmt.Sprintf("NodePool %s is to launch %s", claim.Pool, describeOffering(claim))
	default:
		return wellknown.ReasonNominated,
			fmt.Sprintf("NodeClaim %s of NodePool %s launches %s", pod.ClaimName, claim.Pool, describeOffering(claim))
	}
}

func describeOffering(claim *provisioning.NewClaim) string {
	if claim.IsPriceEstimated {
		return fmt.Sprintf("%s %s", claim.CapacityType, claim.InstanceType)
	}
	return fmt.Sprintf("%s %s at %.2f %s per hour", claim.CapacityType, claim.InstanceType, claim.PricePerHour, claim.Currency)
}

// reportBlockedClaims gives each pod that waits for a claim that cannot launch or start the claim's reason.
func (p *pass) reportBlockedClaims() {
	gangResults := map[*provisioning.Gang]*provisioning.GangResult{}
	for _, gang := range p.result.Gangs {
		gangResults[gang.Gang] = gang
	}
	for i := range p.result.Pods {
		pod := &p.result.Pods[i]
		if gang := gangResults[pod.Gang]; gang != nil && gang.Reason != "" {
			pod.Reason = gang.Reason
			pod.Message = gang.Message
			continue
		}
		claim := p.claims[pod.ClaimName]
		if claim == nil || (pod.Gang != nil && claim.InstanceID() == "") {
			continue
		}
		if cause := claim.GetPrimaryCondition(); claim.IsLaunchBlocked() || cause.Status == core.False {
			pod.Reason = cause.Reason
			pod.Message = fmt.Sprintf("NodeClaim %s: %s", claim.Name, cause.Message)
		}
	}
}

func (p *pass) listNotices(newNames map[*provisioning.NewClaim]string, createErrors map[string]error) []events.Notice {
	p.reportBlockedClaims()
	var notices []events.Notice
	for _, pod := range p.result.Pods {
		if pod.NewClaim != nil {
			pod.ClaimName = newNames[pod.NewClaim]
		}
		isDeferred := pod.NewClaim != nil && pod.ClaimName == ""
		// Most pods that the scheduler has yet to try bind at once.
		if isDeferred || (!p.request.IsFull && !provisioning.IsUnschedulable(pod.Pod)) {
			continue
		}
		if err := createErrors[pod.ClaimName]; err != nil {
			pod.Reason = wellknown.ReasonCallFailed
			pod.Message = err.Error()
		}
		notices = append(notices, p.newPodNotice(pod))
	}
	for _, member := range p.Members {
		// A budget that only paces a scale-down needs no Event.
		if member.KeepCause != "" && p.request.IsFull {
			reference := events.NewNodeClaimEvent(member.Claim, "", "").InvolvedObject
			message := member.DescribeEmptyNode()
			notices = append(notices, events.Notice{Object: reference, Reason: wellknown.ReasonEmptyNodeKept, Message: message, Key: message})
		}
	}
	return notices
}

func (p *pass) newPodNotice(pod provisioning.PodResult) events.Notice {
	notice := events.Notice{Object: core.ObjectReference{
		APIVersion: "v1", Kind: "Pod", Namespace: pod.Pod.Namespace, Name: pod.Pod.Name, UID: string(pod.Pod.UID),
	}}
	notice.Reason, notice.Message = DescribePod(pod)
	notice.Key = notice.Message
	// Each pass may assign a pod to another of several identical claims, which is no change.
	var claim *karpenter.NodeClaim
	if member := p.FindMember(pod.ClaimName); member != nil {
		claim = member.Claim
	} else {
		claim = p.claims[pod.ClaimName]
	}
	if claim != nil {
		notice.Key = claim.PoolName() + digest.HashJSON(claim.Spec.Requirements)
	}
	return notice
}
