package faultinjection

import (
	"reflect"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
)

// checkRequestWrite checks a function's write to a ProvisioningRequest against the states since its invocation started.
func (sim *simulation) checkRequestWrite(gang *podGang, write apiserver.Write) {
	if write.User != functionUser {
		return
	}
	sim.tracef("  request %s: %s", gang.name, sim.encodeJSON(write.After.GetField("status")))
	for _, conditionType := range []string{"Accepted", "Provisioned", "Failed", "BookingExpired", "CapacityRevoked"} {
		switch isTrue := write.After.GetCondition(conditionType).GetString("status") == "True"; {
		case gang.hasCondition(conditionType) && !isTrue:
			sim.recordViolation("request %s reverts its condition %s", gang.name, conditionType)
		case !gang.hasCondition(conditionType) && isTrue:
			sim.counters["requests with "+conditionType]++
			sim.checkRequestTransition(gang, conditionType, write.After)
		}
	}
	details := []string{"status", "provisioningClassDetails"}
	if gang.hasCondition("Provisioned") && !reflect.DeepEqual(write.Before.GetField(details...), write.After.GetField(details...)) {
		sim.recordViolation("request %s changes its provisioningClassDetails after it is Provisioned", gang.name)
	}
}

func (sim *simulation) checkRequestTransition(gang *podGang, conditionType string, request *apiserver.Object) {
	startIndex := sim.currentCall.caller.startIndex
	switch conditionType {
	case "Provisioned":
		if !gang.ready.wasTrueSince(startIndex) || !gang.isActive() {
			sim.recordViolation("request %s is Provisioned, but its Ready Nodes hold %d of %d pods", gang.name, sim.countReadySlots(gang), gang.size)
		}
		if request.GetString("status", "provisioningClassDetails", "podGang") == "" {
			sim.recordViolation("request %s is Provisioned without the detail podGang", gang.name)
		}
	case "Failed", "CapacityRevoked":
		if !gang.unservable.wasTrueSince(startIndex) {
			sim.recordViolation("request %s has %s=True, although a pool can serve it once there is capacity", gang.name, conditionType)
		}
		if gang.hasCondition("Provisioned") != (conditionType == "CapacityRevoked") {
			sim.recordViolation("request %s gets %s=True with Provisioned=%t", gang.name, conditionType, gang.hasCondition("Provisioned"))
		}
	}
}

// findRequestViolation returns the condition that an active request lacks in a converged state, or "".
func findRequestViolation(gang *podGang) string {
	switch {
	case !gang.isRequest() || !gang.isActive():
	case !gang.hasCondition("Accepted"):
		return "is not Accepted"
	case gang.countPending() == 0 && !gang.hasCondition("BookingExpired"):
		return "has all its pods bound, and no BookingExpired"
	case gang.hasCondition("Provisioned"):
	case gang.unservable.isTrue:
		return "fits no pool, and is not Failed"
	case gang.request.GetCondition("Provisioned").GetString("message") == "":
		return "waits without a message in Provisioned"
	}
	return ""
}
