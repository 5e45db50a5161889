package apiserver

import (
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// optionalResources are served only after InstallKind, because most clusters lack their CRD or feature gate.
var optionalResources = []string{"provisioningrequests", "podgroups", "jobsets", "leaderworkersets", "rayclusters"}

// InstallKind serves an optional resource at one version of one group.
func (s *Server) InstallKind(group, version, resource string) {
	s.installedKinds = append(s.installedKinds, schema.GroupVersionResource{Group: group, Version: version, Resource: resource})
}

func (s *Server) isServed(address Address) bool {
	return !slices.Contains(optionalResources, address.Resource) ||
		slices.Contains(s.installedKinds, address.groupResource().WithVersion(address.Version))
}

// NewKindNotFound returns the error for a kind that is not served. Unlike that for a missing object, it has no name.
func NewKindNotFound() *apierrors.StatusError {
	return apierrors.NewGenericServerResponse(http.StatusNotFound, "", schema.GroupResource{}, "", "", 0, false)
}

// getStorageKey returns the argument of Server.List for the address. Only "podgroups" exists in several groups, and
// so has the group as a suffix.
func (a Address) getStorageKey() string {
	if a.Resource == "podgroups" {
		return a.groupResource().String()
	}
	return a.Resource
}
