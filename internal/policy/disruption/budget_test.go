package disruption

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

func TestGetAllowedDisruptions(t *testing.T) {
	type budgets = []karpenter.Budget
	now := time.Date(2027, 3, 1, 12, 30, 0, 0, time.UTC) // A Monday.
	for name, testCase := range map[string]struct {
		budgets       budgets
		expectedCount int
		expectedError string
	}{
		"no budget":               {expectedCount: 11},
		"count":                   {budgets: budgets{{Nodes: "3"}}, expectedCount: 3},
		"percentage rounds up":    {budgets: budgets{{Nodes: "10%"}}, expectedCount: 2},
		"strictest":               {budgets: budgets{{Nodes: "50%"}, {Nodes: "4"}}, expectedCount: 4},
		"other reason":            {budgets: budgets{{Nodes: "0", Reasons: []string{"Drifted"}}}, expectedCount: 11},
		"this reason":             {budgets: budgets{{Nodes: "0", Reasons: []string{"Drifted", "Empty"}}}},
		"within the schedule":     {budgets: budgets{{Nodes: "0", Schedule: "0 9 * * mon-fri", Duration: "8h"}}},
		"at the schedule's start": {budgets: budgets{{Nodes: "0", Schedule: "30 12 * * *", Duration: "1h"}}},
		"at the schedule's end":   {budgets: budgets{{Nodes: "0", Schedule: "@daily", Duration: "12h30m"}}, expectedCount: 11},
		"invalid count":           {budgets: budgets{{Nodes: "1"}, {Nodes: "-1"}}, expectedError: "budgets[1].nodes"},
		"invalid schedule":        {budgets: budgets{{Nodes: "1", Schedule: "TZ=x", Duration: "1h"}}, expectedError: "budgets[0].schedule"},
		"impossible date":         {budgets: budgets{{Nodes: "1", Schedule: "0 0 30 2 *", Duration: "1h"}}, expectedError: "matches no date"},
		"no duration":             {budgets: budgets{{Nodes: "1", Schedule: "@daily"}}, expectedError: "budgets[0].duration"},
	} {
		t.Run(name, func(t *testing.T) {
			count, err := GetAllowedDisruptions(testCase.budgets, wellknown.ReasonEmpty, 11, now)
			assert.Equal(t, testCase.expectedCount, count)
			if testCase.expectedError == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, testCase.expectedError)
			}
		})
	}
}
