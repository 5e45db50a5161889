package forward

import (
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

type auditRecord struct {
	Verb       string `json:"verb"`
	RequestURI string `json:"requestURI"`
	User       struct {
		Username string `json:"username"`
	} `json:"user"`
	ObjectRef struct {
		APIGroup    string         `json:"apiGroup"`
		Resource    reconcile.Kind `json:"resource"`
		Subresource string         `json:"subresource"`
		Name        string         `json:"name"`
	} `json:"objectRef"`
	ResponseStatus struct {
		Code int `json:"code"`
	} `json:"responseStatus"`
	RequestObject  json.RawMessage `json:"requestObject"`
	ResponseObject json.RawMessage `json:"responseObject"`
}

// parseAuditRecord repeats the filter pattern's tests, since a loop through the audit log has no other limit.
func parseAuditRecord(line string) []reconcile.AuditEvent {
	var record auditRecord
	// The log group also holds plain text, and truncated records.
	if json.Unmarshal([]byte(line), &record) != nil {
		return nil
	}
	if !record.isPersistedWrite() || strings.HasPrefix(record.User.Username, wellknown.UserPrefix) {
		return nil
	}
	var writes []reconcile.AuditEvent
	switch ref := record.ObjectRef; {
	case ref.Resource == reconcile.KindPod && ref.APIGroup == "":
		writes = record.listPodEvents()
	case record.createsOrDeletesProvisioningRequest():
		writes = []reconcile.AuditEvent{{Resource: reconcile.KindPod}}
	case record.isRelevant():
		writes = []reconcile.AuditEvent{{Resource: ref.Resource, Name: ref.Name, Verb: record.Verb}}
	}
	return slices.DeleteFunc(writes, func(write reconcile.AuditEvent) bool {
		return reconcile.Request{Kind: write.Resource, Name: write.Name, NodeName: write.Node}.Validate() != nil
	})
}

func (r *auditRecord) isPersistedWrite() bool {
	switch r.Verb {
	case "create", "update", "patch", "delete", "deletecollection":
		_, rawQuery, _ := strings.Cut(r.RequestURI, "?")
		query, _ := url.ParseQuery(rawQuery) // The API server also ignores malformed parameters.
		return r.ResponseStatus.Code/100 == 2 && query.Get("dryRun") == ""
	}
	return false
}

func (r *auditRecord) isDeletion() bool { return r.Verb == "delete" || r.Verb == "deletecollection" }

// createsOrDeletesProvisioningRequest is true for any class, since EKS logs no body of a custom resource.
// A server-side apply that creates an object has the verb patch, so the status code identifies a creation.
func (r *auditRecord) createsOrDeletesProvisioningRequest() bool {
	ref := r.ObjectRef
	return ref.APIGroup == "autoscaling.x-k8s.io" && ref.Resource == reconcile.KindProvisioningRequest &&
		(r.ResponseStatus.Code == http.StatusCreated || r.isDeletion())
}

func (r *auditRecord) isRelevant() bool {
	ref := r.ObjectRef
	if ref.Subresource != "" && ref.Subresource != "scale" {
		return false
	}
	switch ref.Resource {
	case reconcile.KindNodeClaim, reconcile.KindNodePool:
		return ref.APIGroup == "karpenter.sh"
	case reconcile.KindNodeClass:
		return ref.APIGroup == wellknown.Group
	case reconcile.KindNode:
		return ref.APIGroup == "" && (r.Verb == "create" || r.Verb == "delete")
	}
	return false
}
