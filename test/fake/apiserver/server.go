// Package apiserver is an in-memory Kubernetes API server for tests that start thousands of clusters. It implements
// resource versions, merge patches, the status subresource, finalizers, selectors, pagination, binding, eviction,
// disruption budgets, mutating admission and garbage collection, for any kind. It has no schemas, defaults, authorization
// or watches. A test in package faultinjection compares its responses with those of a real kube-apiserver.
package apiserver

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Server stores the objects. It is not safe for concurrent use. Its timestamps come from time.Now, which is a fake
// clock inside a synctest bubble.
type Server struct {
	// PageSize, if set, limits a page to fewer items than the client's limit, as the API allows.
	PageSize int
	// CacheLagWrites is the number of most recent writes that a list with resourceVersion=0 omits.
	CacheLagWrites int
	// UIDSeed determines the sort order of generated UIDs.
	UIDSeed uint32
	// OnWrite, if set, is called after each write.
	OnWrite func(Write)
	// Admit, if set, is called before a create, update or delete is stored, and may return a JSON patch for Write.After.
	// It may call Do, except to write the same object.
	Admit func(Write) []byte

	objects        map[string]map[string]*Object
	writeLog       []Write
	installedKinds []schema.GroupVersionResource
	// pages holds the remaining items of each paginated list, so that all pages come from one snapshot.
	pages [][]*Object
	// paths maps the UID of each existing object to its URL path.
	paths map[string]string
	// mayHaveGarbage is false if no write since the last scan can have produced work for FindGarbage.
	mayHaveGarbage bool
}

// Request is an HTTP request. Target is the URL path and query.
type Request struct {
	User, Method, Target string
	Body                 []byte
}

// Response is an HTTP status code and a JSON body.
type Response struct {
	Code int
	Body []byte
}

// Address identifies the object or collection of a request.
type Address struct {
	Group, Version, Namespace, Resource, Name, Subresource string
	Query                                                  url.Values
}

// ParseAddress parses Request.Target.
func ParseAddress(target string) Address {
	path, query, _ := strings.Cut(target, "?")
	var address Address
	address.Query, _ = url.ParseQuery(query) // Like the API server, ignore malformed parameters.
	parts := strings.Split(path, "/")[1:]
	if parts[0] == "apis" {
		address.Group = parts[1]
		parts = parts[1:]
	}
	address.Version = parts[1]
	parts = parts[2:]
	if len(parts) > 2 && parts[0] == "namespaces" {
		address.Namespace = parts[1]
		parts = parts[2:]
	}
	parts = append(parts, "", "")
	address.Resource = parts[0]
	address.Name = parts[1]
	address.Subresource = parts[2]
	return address
}

func (a Address) key() string { return a.Namespace + "/" + a.Name }

func (a Address) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: a.Group, Resource: a.Resource}
}

// Do serves a request.
func (s *Server) Do(request Request) Response {
	address := ParseAddress(request.Target)
	current := s.objects[address.getStorageKey()][address.key()]
	switch {
	case !s.isServed(address):
		return NewErrorResponse(NewKindNotFound())
	case address.Name == "" && request.Method == http.MethodGet:
		return s.handleList(address)
	case address.Name == "" && request.Method == http.MethodPost:
		return s.handleCreate(request, address)
	case current == nil:
		return NewErrorResponse(apierrors.NewNotFound(address.groupResource(), address.Name))
	case request.Method == http.MethodGet:
		return Response{http.StatusOK, current.JSON()}
	case request.Method == http.MethodPatch, request.Method == http.MethodPut:
		return s.handleUpdate(request, address, current)
	case request.Method == http.MethodDelete:
		return s.handleDelete(request, address, current)
	case request.Method == http.MethodPost && address.Subresource == "eviction":
		return s.handleEviction(request, address, current)
	case request.Method == http.MethodPost && address.Subresource == "binding":
		return s.handleBinding(request, address, current)
	}
	return NewErrorResponse(apierrors.NewMethodNotSupported(address.groupResource(), request.Method))
}

// Get returns a cluster-scoped object, or nil.
func (s *Server) Get(resource, name string) *Object { return s.objects[resource]["/"+name] }

// List returns the objects of resource, sorted by namespace and name.
func (s *Server) List(resource string) []*Object { return sortObjects(s.objects[resource]) }

func sortObjects(objects map[string]*Object) []*Object {
	sorted := make([]*Object, 0, len(objects))
	for _, key := range slices.Sorted(maps.Keys(objects)) {
		sorted = append(sorted, objects[key])
	}
	return sorted
}

// NewErrorResponse encodes err as a Status response.
func NewErrorResponse(err *apierrors.StatusError) Response {
	status := err.ErrStatus
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	body, _ := json.Marshal(status) // Marshal cannot fail for a Status.
	return Response{int(status.Code), body}
}
