package v1alpha1

import (
	"time"
)

const (
	// FunctionTimeout is the maximum duration of an invocation. template.yaml sets it.
	FunctionTimeout = time.Minute
	// EC2ConsistencyDelay is how long AWS says to allow for a new instance to appear in DescribeInstances.
	EC2ConsistencyDelay = 5 * time.Minute
	// RecordRetentionPeriod is how long a finished record is kept, so that a delayed invocation still conflicts with it.
	RecordRetentionPeriod = 10 * time.Minute
)

// ReservedSlotTimeout is how long a claim waits for reserved capacity that is about to become available: the slot of a
// draining node, or a Capacity Block that EC2 has not activated yet.
const ReservedSlotTimeout = 15 * time.Minute
