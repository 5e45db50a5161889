// Package dra predicts the devices that DRA drivers publish, and evaluates the ResourceClaims of pods against them.
package dra

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// Resolver indexes a snapshot's DRA objects. It and the values that it returns are not safe for concurrent use.
type Resolver struct {
	classes     map[string]*resourcev1.DeviceClass
	claims      map[types.NamespacedName]*resourcev1.ResourceClaim
	templates   map[types.NamespacedName]*resourcev1.ResourceClaimTemplate
	slices      map[string][]*resourcev1.ResourceSlice
	allocations map[deviceID]allocationKind

	learnedDevices []Device
	knownDevices   []*selectableDevice
	// parsedClaims is indexed by the hash of a claim's requests and constraints.
	parsedClaims map[string]*parsedClaim
}

// NewResolver returns a Resolver. A claim may refer to the attributes of learnedDevices, which earlier Nodes had or the
// region's types would have.
func NewResolver(objects provisioning.DRA, learnedDevices ...Device) *Resolver {
	r := &Resolver{
		classes:        map[string]*resourcev1.DeviceClass{},
		claims:         map[types.NamespacedName]*resourcev1.ResourceClaim{},
		templates:      map[types.NamespacedName]*resourcev1.ResourceClaimTemplate{},
		slices:         indexSlices(objects.Slices),
		allocations:    indexAllocations(objects.Claims),
		learnedDevices: learnedDevices,
		parsedClaims:   map[string]*parsedClaim{},
	}
	for _, class := range objects.Classes {
		r.classes[class.Name] = class
	}
	for _, claim := range objects.Claims {
		r.claims[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = claim
	}
	for _, template := range objects.Templates {
		r.templates[types.NamespacedName{Namespace: template.Namespace, Name: template.Name}] = template
	}
	return r
}

// ResolvePod returns what the pod's ResourceClaims need, or nil if it has none. Its error is a ConditionError.
func (r *Resolver) ResolvePod(pod *corev1.Pod) (*Demand, error) {
	if len(pod.Spec.ResourceClaims) == 0 {
		return nil, nil
	}
	demand := &Demand{}
	var keys []string
	var seen []*resourcev1.ResourceClaim
	for _, reference := range pod.Spec.ResourceClaims {
		claim, err := r.findClaim(pod, reference)
		if err != nil {
			return nil, err
		}
		if claim == nil || slices.Contains(seen, claim) {
			continue
		}
		seen = append(seen, claim)
		if allocation := claim.Status.Allocation; allocation != nil {
			demand.addAllocation(allocation)
			continue
		}
		parsed := r.parseClaim(&claim.Spec.Devices)
		if parsed.err != nil {
			return nil, reconcile.NewTerminalError(wellknown.ReasonUnsupportedConstraint,
				"spec.resourceClaims[%q] cannot be evaluated: %v", reference.Name, parsed.err)
		}
		demand.claims = append(demand.claims, parsed)
		keys = append(keys, parsed.hash)
		if reference.ResourceClaimName != nil {
			demand.sharedClaims = append(demand.sharedClaims, claim.Namespace+"/"+claim.Name)
		}
	}
	if demand.nodeSelector != nil {
		keys = append(keys, digest.HashJSON(demand.nodeSelector))
	}
	demand.key = digest.HashJSON(append(keys, demand.sharedClaims...))
	return demand, nil
}

// findClaim returns nil if the pod's status says that the reference needs no claim.
func (r *Resolver) findClaim(pod *corev1.Pod, reference corev1.PodResourceClaim) (*resourcev1.ResourceClaim, error) {
	name := reference.ResourceClaimName
	statuses := pod.Status.ResourceClaimStatuses
	statusIndex := slices.IndexFunc(statuses, func(status corev1.PodResourceClaimStatus) bool { return status.Name == reference.Name })
	switch {
	case name != nil:
	case statusIndex >= 0:
		name = statuses[statusIndex].ResourceClaimName
	case reference.ResourceClaimTemplateName != nil:
		templateName := *reference.ResourceClaimTemplateName
		if template := r.templates[types.NamespacedName{Namespace: pod.Namespace, Name: templateName}]; template != nil {
			return &resourcev1.ResourceClaim{Spec: template.Spec.Spec}, nil
		}
		return nil, reconcile.NewPendingError(0, wellknown.ReasonResourceClaimNotFound,
			"spec.resourceClaims[%q] has no ResourceClaim yet; check that ResourceClaimTemplate %q exists", reference.Name, templateName)
	}
	if name == nil {
		return nil, nil
	}
	switch claim := r.claims[types.NamespacedName{Namespace: pod.Namespace, Name: *name}]; {
	case claim == nil:
		return nil, reconcile.NewPendingError(0, wellknown.ReasonResourceClaimNotFound, "ResourceClaim %q not found; create it", *name)
	case claim.DeletionTimestamp != nil:
		return nil, reconcile.NewPendingError(0, wellknown.ReasonResourceClaimNotFound, "ResourceClaim %q is being deleted", *name)
	default:
		return claim, nil
	}
}
