package planner

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/dra"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/nodemodel"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/provisioningrequest"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

const consumeProvisioningRequest = provisioningrequest.ConsumeAnnotation

// mode is the capacity that a pod may use. Each mode includes the later ones.
type mode int

const (
	mayLaunch mode = iota
	mayUseAnyHost
	mayUseLaunchedHost
)

// unit is the pods that must be on one Node: one pod, or those that share an unallocated ResourceClaim.
type unit struct {
	pods   []*provisioning.PodResult
	spec   shapeSpec
	demand *dra.Demand
	mode   mode
	shape  *shape
	// gang is set if the unit counts towards a gang's size, and surplusOf if it waits for one.
	gang, surplusOf *gang
}

// loadPods creates a result for each accelerator pod, and returns the units of those that can be planned, oldest first.
func (p *planner) loadPods() []*unit {
	pods := slices.SortedFunc(slices.Values(p.snapshot.UnboundPods), func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Namespace, b.Namespace),
			cmp.Compare(a.Name, b.Name))
	})
	volumes := newVolumeIndex(p.snapshot.Storage)
	memberships := p.indexGangMembers()
	var units []*unit
	for _, pod := range pods {
		g, isSurplus := memberships[pod].gang, memberships[pod].isSurplus
		isMember := g != nil && !isSurplus
		planned, scheduleErr := pod, checkSchedulable(pod)
		if isMember { // A gated member needs room like a missing one.
			planned, scheduleErr = g.removePins(pod), nil
		}
		u, err := p.newUnit(planned, volumes)
		if u == nil {
			continue
		}
		if isSurplus {
			g.restrictSurplusUnit(u)
		}
		u.pods = []*provisioning.PodResult{{Pod: pod, Shape: digest.HashJSON(u.spec)}}
		p.results = append(p.results, u.pods[0])
		if isMember {
			g.addUnit(u)
		}
		if err := cmp.Or(scheduleErr, err); err != nil {
			setError(u.pods, err)
			continue
		}
		units = append(units, u)
	}
	return p.assignShapes(append(p.mergeSharingUnits(units), p.listMissingUnits(volumes)...))
}

// newUnit returns a unit without pods, even with an error, or nil if the pod requests no accelerator.
func (p *planner) newUnit(pod *corev1.Pod, volumes *volumeIndex) (*unit, error) {
	demand, demandErr := p.model.Resolver().ResolvePod(pod)
	spec, volumeErr := newShapeSpec(pod, demand, volumes)
	if demandErr == nil && !requestsAccelerator(spec.Requests, demand) {
		return nil, nil
	}
	return &unit{spec: spec, demand: demand, mode: getMode(pod)}, cmp.Or(demandErr, volumeErr)
}

func requestsAccelerator(requests nodemodel.Resources, demand *dra.Demand) bool {
	for name, amount := range requests {
		if amount > 0 && wellknown.IsAcceleratorResource(string(name)) {
			return true
		}
	}
	return demand != nil && demand.IsAccelerator()
}

// checkSchedulable returns an error for a pod that neither causes a launch nor keeps a claim.
func checkSchedulable(pod *corev1.Pod) error {
	var cause string
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case pod.DeletionTimestamp != nil:
		cause = "the pod is being deleted"
	case len(pod.Spec.SchedulingGates) > 0:
		cause = fmt.Sprintf("the pod has the scheduling gate %q; it is planned once spec.schedulingGates is empty",
			pod.Spec.SchedulingGates[0].Name)
	case owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node"):
		cause = fmt.Sprintf("the pod belongs to %s %q, so it can run on only one existing Node", owner.Kind, owner.Name)
	default:
		return nil
	}
	return reconcile.NewPendingError(0, wellknown.ReasonAwaitingScheduler, "%s", cause)
}

func getMode(pod *corev1.Pod) mode {
	if _, isConsumer := pod.Annotations[consumeProvisioningRequest]; isConsumer {
		return mayUseLaunchedHost
	}
	if provisioning.IsUnschedulable(pod) {
		return mayLaunch
	}
	return mayUseAnyHost
}

// describeMode says why a unit that may not launch has no claim.
func describeMode(u *unit) string {
	switch pod := u.pods[0].Pod; {
	case u.surplusOf != nil && u.mode != mayUseLaunchedHost:
		return fmt.Sprintf("the pod is beyond the size of %s, so it is planned once the other members have bound", u.surplusOf.Description)
	case getMode(pod) == mayUseLaunchedHost:
		return "the pod has the annotation " + consumeProvisioningRequest + ", so its ProvisioningRequest provides its capacity"
	case pod.Status.NominatedNodeName != "":
		return fmt.Sprintf("the scheduler has nominated Node %q for the pod", pod.Status.NominatedNodeName)
	}
	return "the scheduler has not marked the pod Unschedulable; nothing is launched until it does"
}

// assignShapes returns the units whose shape is valid.
func (p *planner) assignShapes(units []*unit) []*unit {
	shapes, errs := map[string]*shape{}, map[string]error{}
	var valid []*unit
	for _, u := range units {
		hash := u.pods[0].Shape
		if _, isCompiled := shapes[hash]; !isCompiled {
			shapes[hash], errs[hash] = p.compileShape(u.spec, hash, u.demand)
		}
		if errs[hash] != nil {
			setError(u.pods, errs[hash])
			continue
		}
		u.shape = shapes[hash]
		valid = append(valid, u)
	}
	return valid
}

// checkRejections returns an error if too many launches for the unit's shape have not led to its binding.
func (p *planner) checkRejections(u *unit) error {
	oldest := u.pods[0]
	if u.gang != nil || !p.snapshot.Rejections[oldest.Shape].BlocksPod(oldest.Pod.CreationTimestamp.Time) {
		return nil
	}
	return reconcile.NewTerminalError(wellknown.ReasonPodNotBinding,
		"the scheduler did not bind the pod to the Nodes of %d launches, so nothing more is launched for it; its FailedScheduling "+
			"Events have the cause; to retry, delete the pod, or change the NodePool or GPUNodeClass", v1alpha1.MaxRejections)
}

func (u *unit) setShapeHash(hash string) {
	for _, result := range u.pods {
		result.Shape = hash
	}
}

func setError(results []*provisioning.PodResult, err error) {
	for _, result := range results {
		result.Reason = getReason(err)
		result.Message = getMessage(err)
	}
}

func getReason(err error) string {
	if conditionErr := reconcile.AsConditionError(err); conditionErr != nil {
		return conditionErr.Reason
	}
	return wellknown.ReasonUnsupportedConstraint
}

// getMessage returns the error's text without its reason.
func getMessage(err error) string {
	if conditionErr := reconcile.AsConditionError(err); conditionErr != nil {
		return conditionErr.Message
	}
	return err.Error()
}
