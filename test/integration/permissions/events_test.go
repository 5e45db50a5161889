package permissions_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachEventPatternClauseIsRequired(t *testing.T) {
	const noInvocationMessage = "no function is invoked"
	const anyRecord, noRecord = `$.verb = "*"`, `$.verb = "none"`
	template := readRepositoryFile(t, "template.yaml")
	for _, tc := range []struct{ clause, replacement, caseName, expectedFailure string }{
		// The filter pattern.
		{`$.verb = "create" || $.verb = "update"`, `$.verb = "update"`, "launch", "the claim is launched"},
		{`$.verb = "update" || `, ``, "writes", "has its finalizer restored"},
		{`$.verb = "patch" || `, ``, "writes", "the class is ready"},
		{`"delete*"`, `"delete"`, "writes", "the collection drains"},
		{`$.objectRef.resource = "nodeclaims" || `, ``, "launch", "the claim is launched"},
		{` || $.objectRef.resource = "nodepools"`, ``, "pool", "the pool has its claim"},
		{` || $.objectRef.subresource = "scale"`, ``, "pool", "deleted on scale-down"},
		{`|| ($.objectRef.apiGroup = "gpuclaim.dev" && $.objectRef.resource = "gpunodeclasses")`, ``, "launch", "the class is ready"},
		{`|| $.objectRef.resource = "provisioningrequests"`, ``, "request", "the request's gang is launched"},
		{`($.verb = "create" || $.verb = "delete")`, `$.verb = "delete"`, "launch", "the claim is registered"},
		{`($.verb = "create" || $.verb = "delete")`, `$.verb = "create"`, "launch", "deleted with its Node"},
		{` && ($.verb = "create" || $.verb = "delete")`, ``, "unrelated", noInvocationMessage},
		{`&& $.responseStatus.code < 300 `, ``, "unrelated", noInvocationMessage},
		{` && $.user.username != "gpuclaim:*"`, ``, "unrelated", noInvocationMessage},
		{`$.objectRef.subresource NOT EXISTS || $.objectRef.subresource = "scale"`, anyRecord, "unrelated", noInvocationMessage},
		{`$.responseObject.items[0].metadata.name = "*"`, noRecord, "pod-events", "for a collection"},
		{`%^nvidia.com/|`, `%`, "pod-events", "for an unschedulable pod"},
		{`$.responseObject.spec.resourceClaims[0].name = "*"`, noRecord, "pod-events", "for a DRA pod"},
		{`$.responseObject.spec.resourceClaims[0].name = "*"`, anyRecord, "pod-events", noInvocationMessage},
		{`($.verb = "delete" || $.responseObject`, `($.responseObject`, "pod-events", "for a deleted pod"},
		{`"Succeeded"`, `"None"`, "pod-events", "for a succeeded pod"},
		{`"Failed"`, `"None"`, "pod-events", "for a failed pod"},
		{`$.objectRef.subresource = "status"`, anyRecord, "pod-events", noInvocationMessage},
		{`$.responseObject.spec.nodeName NOT EXISTS`, anyRecord, "pod-events", noInvocationMessage},

		// The rules.
		{`[nodeclaims, `, `[`, "launch", "the claim is launched"},
		{`gpunodeclasses, `, ``, "launch", "the class is ready"},
		{`nodepools, `, ``, "pool", "the pool has its claim"},
		{`, nodes]`, `]`, "launch", "the claim is registered"},
		{`[pods]`, `[none]`, "pod-events", "for an unschedulable pod"},
		{`[stopped, `, `[`, "states", "InstanceStopped is set"},
		{`shutting-down, `, ``, "states", "as its instance shuts down"},
		{`, terminated]`, `]`, "states", "once its instance is terminated"},
		{`- EC2 Spot Instance Interruption Warning`, ``, "warnings", "at a spot interruption"},
		{`- EC2 Instance Rebalance Recommendation`, ``, "warnings", "at a rebalance recommendation"},
		{`- EC2 Capacity Reservation Instance Interruption Warning`, ``, "reservation", "with its reservation"},
		{`[scheduledChange]`, `[issue]`, "warnings", "MaintenanceScheduled is set"},

		// The rules' permission to send to the queue.
		{`- !GetAtt AuditRule.Arn`, ``, "launch", "the class is ready"},
		{`- !GetAtt PodRule.Arn`, ``, "pod-events", "for an unschedulable pod"},
		{`- !GetAtt InstanceStateRule.Arn`, ``, "states", "InstanceStopped is set"},
		{`- !GetAtt InterruptionWarningRule.Arn`, ``, "warnings", "at a rebalance recommendation"},
		{`- !GetAtt MaintenanceRule.Arn`, ``, "warnings", "MaintenanceScheduled is set"},
	} {
		t.Run(tc.clause, func(t *testing.T) {
			require.Equal(t, 1, strings.Count(template, tc.clause))
			modifiedTemplate := strings.Replace(template, tc.clause, tc.replacement, 1)
			assert.Contains(t, runCase(t, sharedCluster.Acquire(t), modifiedTemplate, permissionCases[tc.caseName]).formatFailures(), tc.expectedFailure)
		})
	}
}
