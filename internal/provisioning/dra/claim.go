package dra

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/utils/ptr"

	"github.com/gpuclaim/gpuclaim/internal/digest"
)

// parsedClaim is the requests of an unallocated claim, or the reason why they cannot be evaluated.
type parsedClaim struct {
	hash string
	// requests has each request's alternatives, in order of preference.
	requests    [][]*alternative
	constraints []resourcev1.DeviceConstraint
	err         error
}

// alternative is an exact request, or one entry of firstAvailable.
type alternative struct {
	// names are those by which a constraint can refer to it. The last is the most specific.
	names                     []string
	classSelectors, selectors []resourcev1.DeviceSelector
	// count is 0 for all matching devices.
	count   int
	isAdmin bool
	// samples are the known devices that the class selects, and drivers are theirs.
	samples []*selectableDevice
	drivers sets.Set[string]
}

func (a *alternative) isConstrainedBy(constraint *resourcev1.DeviceConstraint) bool {
	return len(constraint.Requests) == 0 || slices.ContainsFunc(a.names, func(name string) bool {
		return slices.Contains(constraint.Requests, name)
	})
}

func getConstraintAttribute(constraint *resourcev1.DeviceConstraint) resourcev1.QualifiedName {
	return resourcev1.QualifiedName(ptr.Deref(cmp.Or(constraint.MatchAttribute, constraint.DistinctAttribute), ""))
}

func (r *Resolver) parseClaim(spec *resourcev1.DeviceClaim) *parsedClaim {
	hash := digest.HashJSON(resourcev1.DeviceClaim{Requests: spec.Requests, Constraints: spec.Constraints})
	if parsed, ok := r.parsedClaims[hash]; ok {
		return parsed
	}
	parsed := &parsedClaim{hash: hash, constraints: spec.Constraints}
	r.parsedClaims[hash] = parsed
	for i := range spec.Requests {
		alternatives, err := r.parseRequest(&spec.Requests[i])
		if err == nil {
			err = checkConstraints(alternatives, spec.Constraints)
		}
		if err != nil {
			parsed.err = fmt.Errorf("request %q: %w", spec.Requests[i].Name, err)
			break
		}
		parsed.requests = append(parsed.requests, alternatives)
	}
	return parsed
}

// parseRequest omits the alternatives whose class selects no known device.
func (r *Resolver) parseRequest(request *resourcev1.DeviceRequest) ([]*alternative, error) {
	subRequests := request.FirstAvailable
	if exact := request.Exactly; exact != nil {
		subRequests = []resourcev1.DeviceSubRequest{{
			DeviceClassName: exact.DeviceClassName, Selectors: exact.Selectors, AllocationMode: exact.AllocationMode, Count: exact.Count,
			Capacity: exact.Capacity, DerivedAttributes: exact.DerivedAttributes,
		}}
	}
	if len(subRequests) == 0 {
		return nil, errors.New("it has neither exactly nor firstAvailable")
	}
	var alternatives []*alternative
	for i := range subRequests {
		parsed, err := r.parseAlternative(&subRequests[i])
		if err != nil {
			return nil, err
		}
		parsed.names = []string{request.Name, request.Name + "/" + subRequests[i].Name}
		parsed.isAdmin = request.Exactly != nil && ptr.Deref(request.Exactly.AdminAccess, false)
		if len(parsed.samples) > 0 {
			alternatives = append(alternatives, parsed)
		}
	}
	if len(alternatives) == 0 {
		return nil, fmt.Errorf("DeviceClass %q selects no whole NVIDIA GPU, Neuron device or EFA interface, and none of the devices "+
			"that the Nodes of dynamic NodePools have published", subRequests[0].DeviceClassName)
	}
	return alternatives, nil
}

func (r *Resolver) parseAlternative(request *resourcev1.DeviceSubRequest) (*alternative, error) {
	class := r.classes[request.DeviceClassName]
	switch {
	case class == nil:
		return nil, fmt.Errorf("DeviceClass %q not found; install its DRA driver", request.DeviceClassName)
	case request.Capacity != nil && len(request.Capacity.Requests) > 0:
		return nil, errors.New("capacity.requests is not supported; use a selector on device.capacity")
	case len(request.DerivedAttributes) > 0:
		return nil, errors.New("derivedAttributes is not supported")
	}
	parsed := &alternative{classSelectors: class.Spec.Selectors, selectors: request.Selectors, drivers: sets.New[string]()}
	switch request.AllocationMode {
	case "", resourcev1.DeviceAllocationModeExactCount:
		parsed.count = int(max(1, request.Count))
	case resourcev1.DeviceAllocationModeAll:
	default:
		return nil, fmt.Errorf("allocationMode %.40q is not supported", request.AllocationMode)
	}
	var err error
	if parsed.samples, err = filterDevices(r.listKnownDevices(), class.Spec.Selectors); err != nil {
		return nil, fmt.Errorf("a selector of DeviceClass %q %w", class.Name, err)
	}
	if _, err := filterDevices(parsed.samples, request.Selectors); err != nil {
		return nil, fmt.Errorf("a selector %w", err)
	}
	for _, device := range parsed.samples {
		parsed.drivers.Insert(device.Driver)
	}
	return parsed, nil
}

// filterDevices returns an error if the selectors match no device and fail on one, unless they are false for another
// device of that driver. Such a failure means that no known device has an attribute.
func filterDevices(devices []*selectableDevice, selectors []resourcev1.DeviceSelector) ([]*selectableDevice, error) {
	var matching []*selectableDevice
	failures := map[string]error{}
	evaluatedDrivers := sets.New[string]()
	for _, device := range devices {
		isMatch, err := device.matchSelectors(selectors)
		if err != nil {
			failures[device.Driver] = cmp.Or(failures[device.Driver], err)
			continue
		}
		evaluatedDrivers.Insert(device.Driver)
		if isMatch {
			matching = append(matching, device)
		}
	}
	for _, driver := range slices.Sorted(maps.Keys(failures)) {
		if len(matching) == 0 && !evaluatedDrivers.Has(driver) {
			return nil, fmt.Errorf("fails for the known devices of driver %s: %.200w", driver, failures[driver])
		}
	}
	return matching, nil
}

// checkConstraints returns an error if no alternative can have the attributes of its constraints.
func checkConstraints(alternatives []*alternative, constraints []resourcev1.DeviceConstraint) error {
	for i := range constraints {
		name := getConstraintAttribute(&constraints[i])
		hasAttribute := func(device *selectableDevice) bool {
			_, ok := draapi.LookupByQualifiedName(device.Attributes, name, device.Driver)
			return ok
		}
		canSatisfy := func(a *alternative) bool {
			return !a.isConstrainedBy(&constraints[i]) || slices.ContainsFunc(a.samples, hasAttribute)
		}
		if !slices.ContainsFunc(alternatives, canSatisfy) {
			return fmt.Errorf("attribute %q of constraints[%d] is unknown until a Node of a dynamic NodePool has published it", name, i)
		}
	}
	return nil
}

// listKnownDevices returns samples of the predicted devices, and the distinct ones that Nodes have published.
func (r *Resolver) listKnownDevices() []*selectableDevice {
	if r.knownDevices != nil {
		return r.knownDevices
	}
	devices := append(listSampleDevices(), r.learnedDevices...)
	for _, nodeName := range slices.Sorted(maps.Keys(r.slices)) {
		devices = append(devices, r.ListNodeDevices(nodeName)...)
	}
	type deviceModel struct {
		kind, productName, instanceType string
		attributeCount                  int
	}
	seen := sets.New[deviceModel]()
	for _, device := range devices {
		model := deviceModel{device.getKind(), device.getString("productName"), device.getString("instanceType"), len(device.Attributes)}
		if !seen.Has(model) {
			seen.Insert(model)
			r.knownDevices = append(r.knownDevices, &selectableDevice{Device: device})
		}
	}
	return r.knownDevices
}
