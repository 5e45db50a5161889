package apiserver

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Write is one change. Before is nil for a creation, and After for a removal.
type Write struct {
	Request
	Address
	Before, After *Object
}

// FormatAuditRecord returns the audit log line of the write.
func (w Write) FormatAuditRecord() string {
	verb := map[string]string{http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete"}[w.Method]
	reference := fields{"resource": w.Resource, "name": w.Name}
	for key, value := range map[string]string{"apiGroup": w.Group, "namespace": w.Namespace, "subresource": w.Subresource} {
		if value != "" {
			reference[key] = value
		}
	}
	code := http.StatusOK
	if w.Method == http.MethodPost {
		code = http.StatusCreated
	}
	record := &Object{fields: fields{
		"kind": "Event", "apiVersion": "audit.k8s.io/v1", "stage": "ResponseComplete", "verb": verb, "requestURI": w.Target,
		"user": fields{"username": w.User}, "objectRef": reference, "responseStatus": fields{"code": code},
	}}
	if w.Resource == "pods" {
		maps.Copy(record.fields, w.getAuditedBodies())
	}
	return string(record.JSON())
}

func hasStatus(resource string) bool {
	return slices.Contains([]string{"nodeclaims", "nodepools", "gpunodeclasses", "nodes", "pods", budgetResource}, resource) ||
		slices.Contains(optionalResources, resource)
}

func formatTimestamp(offset time.Duration) string {
	return time.Now().Add(offset).UTC().Format(time.RFC3339)
}

func (s *Server) handleCreate(request Request, address Address) Response {
	object := &Object{}
	if err := json.Unmarshal(request.Body, &object.fields); err != nil {
		return NewErrorResponse(apierrors.NewBadRequest(err.Error()))
	}
	address.Name = object.Name()
	object, err := s.runAdmission(Write{request, address, nil, object})
	if err != nil {
		return NewErrorResponse(apierrors.NewInternalError(err))
	}
	if s.objects[address.getStorageKey()][address.key()] != nil {
		return NewErrorResponse(apierrors.NewAlreadyExists(address.groupResource(), address.Name))
	}
	if hasStatus(address.Resource) && address.Resource != "nodes" {
		delete(object.fields, "status")
	}
	if address.Resource == "pods" {
		object.fields["status"] = fields{"phase": "Pending"}
	}
	serial := uint32(len(s.writeLog) + 1)
	metadata := fields{
		"uid":               fmt.Sprintf("%08x-0000-4000-8000-%012d", (serial+s.UIDSeed)*0x9e3779b9, serial),
		"creationTimestamp": formatTimestamp(0), "deletionTimestamp": nil, "generation": 1.0,
	}
	if address.Namespace != "" {
		metadata["namespace"] = address.Namespace
	}
	return Response{http.StatusCreated, s.commitWrite(request, address, nil, object.withMetadata(metadata)).JSON()}
}

func (s *Server) handleUpdate(request Request, address Address, current *Object) Response {
	updated := &Object{}
	if err := json.Unmarshal(request.Body, &updated.fields); err != nil {
		return NewErrorResponse(apierrors.NewBadRequest(err.Error()))
	}
	if request.Method == http.MethodPatch {
		updated.fields = applyMergePatch(current.fields, updated.fields)
	}
	if updated.ResourceVersion() != current.ResourceVersion() {
		return NewErrorResponse(apierrors.NewConflict(address.groupResource(), address.Name, errors.New("the object has been modified")))
	}
	updated, err := s.runAdmission(Write{request, address, current, updated})
	if err != nil {
		return NewErrorResponse(apierrors.NewInternalError(err))
	}
	switch {
	case address.Subresource == "status":
		updated = withStatus(current, updated)
	case hasStatus(address.Resource):
		updated = withStatus(updated, current)
	}
	updated = withServerFields(updated, current)

	isNew := func(finalizer any) bool { return !slices.Contains(current.finalizers(), finalizer) }
	switch {
	case current.IsDeleting() && slices.ContainsFunc(updated.finalizers(), isNew):
		return NewErrorResponse(apierrors.NewInvalid(schema.GroupKind{Group: address.Group, Kind: current.GetString("kind")}, address.Name, field.ErrorList{
			field.Forbidden(field.NewPath("metadata", "finalizers"), "no new finalizers can be added if the object is being deleted"),
		}))
	case current.IsDeleting() && len(updated.finalizers()) == 0 && address.Resource != "pods":
		s.commitWrite(request, address, current, nil)
	case !reflect.DeepEqual(updated.fields, current.fields):
		updated = s.commitWrite(request, address, current, updated)
	}
	return Response{http.StatusOK, updated.JSON()}
}

func withStatus(object, source *Object) *Object {
	combined := applyMergePatch(object.fields, fields{"status": nil})
	if status := source.GetField("status"); status != nil {
		combined["status"] = status
	}
	return &Object{fields: combined}
}

// withServerFields restores the metadata that no client can change.
func withServerFields(updated, current *Object) *Object {
	metadata := fields{}
	for _, key := range []string{"uid", "namespace", "creationTimestamp", "deletionTimestamp", "generation"} {
		metadata[key] = current.GetField("metadata", key)
	}
	if !reflect.DeepEqual(updated.GetField("spec"), current.GetField("spec")) {
		metadata["generation"] = getNextGeneration(current)
	}
	return updated.withMetadata(metadata)
}

func getNextGeneration(object *Object) float64 {
	return float64(object.GetInt("metadata", "generation") + 1)
}

func (s *Server) handleDelete(request Request, address Address, current *Object) Response {
	var options metav1.DeleteOptions
	if err := json.Unmarshal(request.Body, &options); err != nil && len(request.Body) > 0 {
		return NewErrorResponse(apierrors.NewBadRequest(err.Error()))
	}
	if _, err := s.runAdmission(Write{request, address, current, nil}); err != nil {
		return NewErrorResponse(apierrors.NewInternalError(err))
	}
	return s.deleteObject(request, address, current, options)
}

func (s *Server) deleteObject(request Request, address Address, current *Object, options metav1.DeleteOptions) Response {
	if preconditions := options.Preconditions; preconditions != nil &&
		((preconditions.UID != nil && string(*preconditions.UID) != current.UID()) || (preconditions.ResourceVersion != nil && *preconditions.ResourceVersion != current.ResourceVersion())) {
		return NewErrorResponse(apierrors.NewConflict(address.groupResource(), address.Name, errors.New("precondition failed")))
	}
	var graceSeconds int64
	if address.Resource == "pods" {
		graceSeconds = getGraceSeconds(current, options)
	}
	terminating := current.withMetadata(fields{"deletionTimestamp": formatTimestamp(time.Duration(graceSeconds) * time.Second), "generation": getNextGeneration(current)})
	if policy := options.PropagationPolicy; policy != nil && *policy == metav1.DeletePropagationOrphan {
		terminating = terminating.withMetadata(fields{"finalizers": append(slices.Clone(current.finalizers()), metav1.FinalizerOrphanDependents)})
	}
	switch {
	case graceSeconds == 0 && len(terminating.finalizers()) == 0:
		s.commitWrite(request, address, current, nil)
	case !current.IsDeleting():
		current = s.commitWrite(request, address, current, terminating)
	}
	return Response{http.StatusOK, current.JSON()}
}

// commitWrite stores after as a new version, or removes the object if after is nil.
func (s *Server) commitWrite(request Request, address Address, before, after *Object) *Object {
	if s.objects == nil {
		s.objects = map[string]map[string]*Object{}
		s.paths = map[string]string{}
	}
	if s.objects[address.getStorageKey()] == nil {
		s.objects[address.getStorageKey()] = map[string]*Object{}
	}
	if after == nil {
		delete(s.objects[address.getStorageKey()], address.key())
		delete(s.paths, before.UID())
	} else {
		after = after.withMetadata(fields{"resourceVersion": strconv.Itoa(len(s.writeLog) + 1)})
		s.objects[address.getStorageKey()][address.key()] = after
	}
	if before == nil {
		collection, _, _ := strings.Cut(request.Target, "?")
		s.paths[after.UID()] = collection + "/" + address.Name
	}
	s.mayHaveGarbage = s.mayHaveGarbage || after == nil || isOrphaning(after) || s.HasOnlyDeletedOwners(after)
	write := Write{request, address, before, after}
	s.writeLog = append(s.writeLog, write)
	if s.OnWrite != nil {
		s.OnWrite(write)
	}
	return after
}
