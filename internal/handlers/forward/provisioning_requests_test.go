package forward_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

func TestParseAuditEventsStartsAPassForCreatedAndDeletedProvisioningRequests(t *testing.T) {
	pass := []reconcile.AuditEvent{{Resource: reconcile.KindPod}}
	for name, testCase := range map[string]struct {
		record   auditRecord
		expected []reconcile.AuditEvent
	}{
		"create":                         {auditRecord{verb: "create", code: 201}, pass},
		"server-side apply that creates": {auditRecord{verb: "patch", code: 201}, pass},
		"delete":                         {auditRecord{verb: "delete", code: 200}, pass},
		"deletecollection":               {auditRecord{verb: "deletecollection", code: 200}, pass},
		"metadata patch":                 {auditRecord{verb: "patch", code: 200}, nil},
		"status patch":                   {auditRecord{verb: "patch", subresource: "status", code: 200}, nil},
		"dry run":                        {auditRecord{verb: "create", query: "dryRun=All", code: 201}, nil},
		"failed delete":                  {auditRecord{verb: "delete", code: 404}, nil},
		"another API group":              {auditRecord{verb: "create", group: "example.com", code: 201}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			record := testCase.record
			record.group = cmp.Or(record.group, "autoscaling.x-k8s.io")
			record.resource = "provisioningrequests"
			assert.Equal(t, testCase.expected, parseAuditLines(t, record.String()))
		})
	}
}
