package eviction

import (
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// NewRemovingTaint returns the taint of an empty Node that is about to be removed. Unlike a drain, that can be cancelled.
func NewRemovingTaint() core.Taint {
	return core.Taint{Key: wellknown.RemovingTaint, Effect: "NoSchedule"}
}

// HasRemovingTaint reports whether the Node has that taint. node may be nil.
func HasRemovingTaint(node *core.Node) bool { return node != nil && node.HasTaint(NewRemovingTaint()) }

// SetRemovingTaintTime records that the Node had that taint at now.
func SetRemovingTaintTime(node *core.Node, now time.Time) {
	taint := NewRemovingTaint()
	taint.TimeAdded = core.FormatTimestamp(RoundUpTaintTime(now))
	node.RemoveTaint(taint.Key)
	node.AddTaint(taint)
}

// RoundUpTaintTime rounds up to the precision of timeAdded, so that a delay from that time is never too short.
func RoundUpTaintTime(at time.Time) time.Time { return at.Add(time.Second - 1).Truncate(time.Second) }

// GetRemovingTaintTime returns a time since which the Node has had that taint, or zero. node may be nil.
func GetRemovingTaintTime(node *core.Node) time.Time {
	if node == nil {
		return time.Time{}
	}
	for _, taint := range node.Spec.Taints {
		if taint.Key == wellknown.RemovingTaint {
			addedAt, _ := time.Parse(time.RFC3339, taint.TimeAdded) // timeAdded is empty until SetRemovingTaintTime.
			return addedAt
		}
	}
	return time.Time{}
}
