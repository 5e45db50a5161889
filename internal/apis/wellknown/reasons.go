package wellknown

// This file declares every reason of a condition or event. docs/lifecycle.md describes each one.

// A phase that is complete, has not started, or had a failed API call.
const (
	ReasonLaunched               = "Launched"
	ReasonRegistered             = "Registered"
	ReasonInitialized            = "Initialized"
	ReasonReady                  = "Ready"
	ReasonDrained                = "Drained"
	ReasonVolumesDetached        = "VolumesDetached"
	ReasonAwaitingReconciliation = "AwaitingReconciliation"
	ReasonReconcilingDependents  = "ReconcilingDependents"
	ReasonUnhealthyDependents    = "UnhealthyDependents"
	ReasonCallFailed             = "CallFailed"
)

// Why a claim is not launched.
const (
	ReasonNodeClassNotFound     = "NodeClassNotFound"
	ReasonNodeClassNotReady     = "NodeClassNotReady"
	ReasonNodeClassDeleting     = "NodeClassDeleting"
	ReasonBreakerOpen           = "BreakerOpen"
	ReasonInvalidClaim          = "InvalidClaim"
	ReasonNoMatchingOffering    = "NoMatchingOffering"
	ReasonInvalidUserData       = "InvalidUserData"
	ReasonInsufficientCapacity  = "InsufficientCapacity"
	ReasonQuotaExceeded         = "QuotaExceeded"
	ReasonLimitExceeded         = "LimitExceeded"
	ReasonReservationFull       = "ReservationFull"
	ReasonReservationNotStarted = "ReservationNotStarted"
	ReasonOnDemandNotAllowed    = "OnDemandNotAllowed"
	ReasonSpotRoleMissing       = "SpotRoleMissing"
	ReasonRequestLimitExceeded  = "RequestLimitExceeded"
	ReasonServiceUnavailable    = "ServiceUnavailable"
	ReasonLaunchFailed          = "LaunchFailed"
	ReasonLaunchOutcomeUnknown  = "LaunchOutcomeUnknown"
	ReasonGangIncomplete        = "GangIncomplete"
	ReasonGangMismatch          = "GangMismatch"
	ReasonNotInPool             = "NotInPool"
	ReasonKarpenterRunning      = "KarpenterRunning"
	ReasonLinkRefused           = "LinkRefused"
	ReasonInstanceNotFound      = "InstanceNotFound"
	ReasonInstanceNotStarted    = "InstanceNotStarted"
	ReasonReleaseInProgress     = "ReleaseInProgress"
)

// Why a claim is not registered or initialized.
const (
	ReasonNodeNotFound               = "NodeNotFound"
	ReasonRegistrationTimeout        = "RegistrationTimeout"
	ReasonNodeNotReady               = "NodeNotReady"
	ReasonStartupTaintsExist         = "StartupTaintsExist"
	ReasonKnownEphemeralTaintsExist  = "KnownEphemeralTaintsExist"
	ReasonResourceNotRegistered      = "ResourceNotRegistered"
	ReasonDRADriverPoolsNotPublished = "DRADriverPoolsNotPublished"
	ReasonInitializationTimeout      = "InitializationTimeout"
)

// The reasons of a running claim.
const (
	ReasonNodeClassDrift       = "NodeClassDrift"
	ReasonAMIDrift             = "AMIDrift"
	ReasonSubnetDrift          = "SubnetDrift"
	ReasonSecurityGroupDrift   = "SecurityGroupDrift"
	ReasonReservationDrift     = "ReservationDrift"
	ReasonAcceleratorsMissing  = "AcceleratorsMissing"
	ReasonEFAMissing           = "EFAMissing"
	ReasonInstanceStopped      = "InstanceStopped"
	ReasonMaintenanceScheduled = "MaintenanceScheduled"
	ReasonNodeUnhealthy        = "NodeUnhealthy"
	ReasonStatusCheckFailed    = "StatusCheckFailed"
	ReasonExpiryBlocked        = "ExpiryBlocked"
	ReasonRepairHeld           = "RepairHeld"
	ReasonTagsRemoved          = "TagsRemoved"
	ReasonStatusReset          = "StatusReset"
)

// Why gpuclaim deletes a claim.
const (
	ReasonSpotInterruption        = "SpotInterruption"
	ReasonReservationInterruption = "ReservationInterruption"
	ReasonRebalanceRecommendation = "RebalanceRecommendation"
	ReasonScheduledMaintenance    = "ScheduledMaintenance"
	ReasonReservationEnding       = "ReservationEnding"
	ReasonInstanceTerminated      = "InstanceTerminated"
	ReasonInstanceGone            = "InstanceGone"
	ReasonNodeDeleted             = "NodeDeleted"
	ReasonExpired                 = "Expired"
	ReasonUnhealthy               = "Unhealthy"
	ReasonScaledDown              = "ScaledDown"
	ReasonTemplateChanged         = "TemplateChanged"
	ReasonNodePoolDeleted         = "NodePoolDeleted"
	ReasonEmpty                   = "Empty"
	ReasonWithdrawn               = "Withdrawn"
)

// The reasons of a terminating claim.
const (
	ReasonDraining                      = "Draining"
	ReasonDoNotDisrupt                  = "DoNotDisrupt"
	ReasonPodBoundDuringRemoval         = "PodBoundDuringRemoval"
	ReasonDisruptionBudget              = "DisruptionBudget"
	ReasonAwaitingVolumeDetachment      = "AwaitingVolumeDetachment"
	ReasonTerminationGracePeriodElapsed = "TerminationGracePeriodElapsed"
	ReasonInstanceNotVisible            = "InstanceNotVisible"
	ReasonTerminationRefused            = "TerminationRefused"
	ReasonInstanceTerminating           = "InstanceTerminating"
	ReasonUnknownLockState              = "UnknownLockState"
)

// The reasons of a GPUNodeClass or NodePool.
const (
	ReasonSubnetsNotFound        = "SubnetsNotFound"
	ReasonSecurityGroupsNotFound = "SecurityGroupsNotFound"
	ReasonSubnetsUnusable        = "SubnetsUnusable"
	ReasonSecurityGroupsUnusable = "SecurityGroupsUnusable"
	ReasonSelectorsMatched       = "SelectorsMatched"
	ReasonSelectorTermUnmatched  = "SelectorTermUnmatched"
	ReasonAMINotFound            = "AMINotFound"
	ReasonAMIFamilyMismatch      = "AMIFamilyMismatch"
	ReasonInvalidMetadataOptions = "InvalidMetadataOptions"
	ReasonPlacementGroupNotFound = "PlacementGroupNotFound"
	ReasonInvalidMetadata        = "InvalidMetadata"
	ReasonUnknownInstanceType    = "UnknownInstanceType"
	ReasonResolutionFailed       = "ResolutionFailed"
	ReasonInUse                  = "InUse"
	ReasonBreakerClosed          = "BreakerClosed"
	ReasonNotServed              = "NotServed"
)

// The reasons of Events on pending pods.
const (
	ReasonNominated             = "Nominated"
	ReasonAwaitingScheduler     = "AwaitingScheduler"
	ReasonNoMatchingNodePool    = "NoMatchingNodePool"
	ReasonUnsupportedConstraint = "UnsupportedConstraint"
	ReasonVolumeNotUsable       = "VolumeNotUsable"
	ReasonResourceClaimNotFound = "ResourceClaimNotFound"
	ReasonPodNotBinding         = "PodNotBinding"
	ReasonInvalidGang           = "InvalidGang"
	ReasonWorkloadDeleted       = "WorkloadDeleted"
	ReasonGangQueued            = "GangQueued"
)

// Events that have no condition.
const (
	ReasonTerminated       = "Terminated"
	ReasonDeleted          = "Deleted"
	ReasonReleased         = "Released"
	ReasonRestoreRefused   = "RestoreRefused"
	ReasonEmptyNodeKept    = "EmptyNodeKept"
	ReasonOrphanFound      = "OrphanFound"
	ReasonOrphanHeld       = "OrphanHeld"
	ReasonOrphanTerminated = "OrphanTerminated"
)

// EventType is the type of the Event that is recorded when a condition's reason changes.
type EventType int

// The event types.
const (
	NoEvent EventType = iota
	NormalEvent
	WarningEvent
)

// GetEventType returns the event type for a reason. The routine steps of a starting or draining node have none.
func GetEventType(reason string) EventType {
	switch reason {
	case ReasonAwaitingReconciliation, ReasonReconcilingDependents, ReasonUnhealthyDependents, ReasonNodeNotFound, ReasonNodeNotReady,
		ReasonKnownEphemeralTaintsExist, ReasonInitialized, ReasonDrained, ReasonVolumesDetached:
		return NoEvent
	case ReasonLaunched, ReasonRegistered, ReasonReady, ReasonInstanceTerminating, ReasonDraining, ReasonStartupTaintsExist,
		ReasonResourceNotRegistered, ReasonScaledDown, ReasonTemplateChanged, ReasonNodePoolDeleted,
		ReasonEmpty, ReasonEmptyNodeKept, ReasonWithdrawn, ReasonNominated,
		ReasonAwaitingScheduler, ReasonTerminated, ReasonDeleted, ReasonReleased:
		return NormalEvent
	}
	return WarningEvent
}

// IsVoluntaryDisruption reports whether a reason for deleting a claim is voluntary, and not an interruption or a failure.
func IsVoluntaryDisruption(reason string) bool {
	switch reason {
	case ReasonExpired, ReasonScaledDown, ReasonTemplateChanged, ReasonNodePoolDeleted, ReasonEmpty, ReasonWithdrawn:
		return true
	}
	return false
}

// IsClassFailure reports whether a reason says that a claim's class is not usable now.
func IsClassFailure(reason string) bool {
	switch reason {
	case ReasonNodeClassNotFound, ReasonNodeClassNotReady, ReasonNodeClassDeleting, ReasonBreakerOpen:
		return true
	}
	return false
}
