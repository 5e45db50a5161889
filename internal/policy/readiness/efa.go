package readiness

import (
	"fmt"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/policy"
)

// efaRegistrationGracePeriod prevents a warning when the EFA plugin starts shortly after the accelerator's.
const efaRegistrationGracePeriod = time.Minute

// DescribeMissingEFA describes the EFA interfaces that an initialized Node does not offer to pods, or returns "".
// Only spec.resources.requests makes them a condition of initialization.
func DescribeMissingEFA(observed policy.ObservedState) string {
	claim, node := observed.Claim, observed.Node
	if !claim.IsConditionTrue(karpenter.Initialized) || node == nil || RequestsDRADriver(claim, wellknown.EFA) {
		return ""
	}
	reported := countPluginDevices(node, wellknown.EFA)
	expectedCount := claim.Status.Capacity[wellknown.EFA].Count()
	if claim.IsLinked() { // Its status has the instance type's maximum, not the attached interfaces.
		expectedCount = reported.capacity
	}
	initializedAt := claim.Status.Conditions.Get(karpenter.Initialized).LastTransitionTime
	switch {
	case reported.allocatable >= expectedCount:
		return ""
	case reported.capacity > 0:
		return fmt.Sprintf("only %d of %d %s are allocatable; check the EFA device plugin's log",
			reported.allocatable, expectedCount, wellknown.EFA)
	case observed.Now.Sub(initializedAt) < efaRegistrationGracePeriod:
		return ""
	}
	return fmt.Sprintf("the Node reports 0 of %d %s; install the EFA device plugin with tolerations for the Node's taints, "+
		"or add %s to annotation %s if that DRA driver publishes them",
		expectedCount, wellknown.EFA, wellknown.GetDRADriver(wellknown.EFA), wellknown.DRADrivers)
}
