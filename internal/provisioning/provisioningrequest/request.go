// Package provisioningrequest declares Cluster Autoscaler's ProvisioningRequest, and computes its status.
package provisioningrequest

import (
	"maps"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// The names of the kind.
const (
	APIVersion = "autoscaling.x-k8s.io/v1"
	Kind       = "ProvisioningRequest"
	Plural     = "provisioningrequests"
)

// The annotations of a pod that consumes a request.
const (
	ConsumeAnnotation = "autoscaling.x-k8s.io/consume-provisioning-request"
	ClassAnnotation   = "autoscaling.x-k8s.io/provisioning-class-name"
)

// The values of spec.provisioningClassName that gpuclaim serves.
const (
	ClassAtomic = "atomic." + wellknown.Group
	// ClassBestEffort is Cluster Autoscaler's, and is served only in its absence.
	ClassBestEffort = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
)

// AutoscalerLeaseName is the leader lease of Cluster Autoscaler.
const AutoscalerLeaseName = "cluster-autoscaler"

// Request is a ProvisioningRequest.
type Request struct {
	core.Object
	Spec   Spec   `json:"spec"`
	Status Status `json:"status,omitzero"`
}

// Spec is immutable.
type Spec struct {
	ClassName string   `json:"provisioningClassName"`
	PodSets   []PodSet `json:"podSets"`
}

// PodSet is Count pods of one PodTemplate in the request's namespace.
type PodSet struct {
	PodTemplateRef Reference `json:"podTemplateRef"`
	Count          int       `json:"count"`
}

// Reference names a PodTemplate.
type Reference struct {
	Name string `json:"name"`
}

// Status is what Kueue reads.
type Status struct {
	Conditions core.Conditions   `json:"conditions,omitempty"`
	Details    map[string]string `json:"provisioningClassDetails,omitempty"`
}

// DeepCopyInto copies the request into out.
func (r *Request) DeepCopyInto(out *Request) {
	*out = *r
	r.Object.DeepCopyInto(&out.Object)
	out.Spec.PodSets = slices.Clone(r.Spec.PodSets)
	out.Status = Status{Conditions: slices.Clone(r.Status.Conditions), Details: maps.Clone(r.Status.Details)}
}

// IsManaged reports whether gpuclaim serves the request. It calls isAutoscalerActive only if the result depends on it.
func (r *Request) IsManaged(isAutoscalerActive func() bool) bool {
	if r.Spec.ClassName != ClassBestEffort {
		return r.Spec.ClassName == ClassAtomic
	}
	if r.Status.Conditions.Get(Accepted).Reason == ReasonAccepted {
		return true
	}
	// Another controller has already added the nodes of a request that is Provisioned.
	return r.IsOpen() && !r.Status.Conditions.IsTrue(Provisioned) && !isAutoscalerActive()
}

// IsOpen reports whether the request needs or keeps nodes even if no pod consumes it.
func (r *Request) IsOpen() bool {
	return !r.IsDeleting() && !r.Status.Conditions.IsTrue(Failed) && !r.Status.Conditions.IsTrue(BookingExpired)
}

// IsConsumed reports whether all its pods have been bound. One that is absent since then may have finished.
func (r *Request) IsConsumed() bool {
	return r.Status.Conditions.Get(BookingExpired).Reason == ReasonPodsBound
}
