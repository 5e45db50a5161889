package disruption

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
)

// GetAllowedDisruptions returns how many of a pool's nodeCount nodes may be disrupted at once for reason. The strictest
// active budget applies. An invalid budget is an error that starts with its field.
func GetAllowedDisruptions(budgets []karpenter.Budget, reason string, nodeCount int, now time.Time) (int, error) {
	allowedCount := nodeCount
	for i, budget := range budgets {
		if len(budget.Reasons) > 0 && !slices.Contains(budget.Reasons, reason) {
			continue
		}
		count, err := evaluateBudget(budget, nodeCount, now)
		if err != nil {
			return 0, fmt.Errorf("spec.disruption.budgets[%d].%w", i, err)
		}
		allowedCount = min(allowedCount, count)
	}
	return allowedCount, nil
}

// evaluateBudget returns nodeCount for a budget that is not active.
func evaluateBudget(budget karpenter.Budget, nodeCount int, now time.Time) (int, error) {
	text, isPercentage := strings.CutSuffix(budget.Nodes, "%")
	count, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("nodes: %.40q is not a count or a percentage", budget.Nodes)
	}
	if isActive, err := isBudgetActive(budget, now); err != nil || !isActive {
		return nodeCount, err
	}
	if isPercentage {
		return (int(count)*nodeCount + 99) / 100, nil
	}
	return int(count), nil
}

func isBudgetActive(budget karpenter.Budget, now time.Time) (bool, error) {
	if budget.Schedule == "" && budget.Duration == "" {
		return true, nil
	}
	// The explicit zone also keeps the parser from reading one in the text, on which it can panic.
	schedule, err := cron.ParseStandard("TZ=UTC " + budget.Schedule)
	if err != nil {
		return false, fmt.Errorf("schedule: %.100q is not a cron expression: %.200w", budget.Schedule, err)
	}
	duration, isValid := budget.Duration.Get()
	if !isValid {
		return false, fmt.Errorf("duration: %.40q is not a duration such as 8h", budget.Duration)
	}
	start := schedule.Next(now.Add(-duration))
	if start.IsZero() {
		return false, fmt.Errorf("schedule: %.100q matches no date", budget.Schedule)
	}
	return !start.After(now), nil
}
