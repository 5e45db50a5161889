package gangs

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/provisioningrequest"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

const (
	// templateTimeout is how long after its creation a request may lack a PodTemplate.
	templateTimeout = 2 * time.Minute
	// templatePollInterval is needed because the creation of a PodTemplate starts no pass.
	templatePollInterval = 10 * time.Second
)

// declareRequest returns nil for the consumer of a request that gpuclaim does not serve. readPodSets adds the roles.
func (f *finder) declareRequest(k key, consumer *corev1.Pod) *declaration {
	request := f.Requests[k.name]
	switch {
	case f.RequestsErr != nil:
		return &declaration{err: NewCallError(f.RequestsErr)}
	case request == nil && consumer.Annotations[provisioningrequest.ClassAnnotation] != provisioningrequest.ClassAtomic:
		return nil
	case request == nil || request.IsDeleting():
		return &declaration{err: wrapError(k, errObjectDeleted)}
	case request.Status.Conditions.IsTrue(provisioningrequest.Failed):
		return &declaration{err: reconcile.NewTerminalError(wellknown.ReasonInvalidGang,
			"nothing is launched for %s, because its condition Failed is True; create a new request", k)}
	}
	return &declaration{createdAt: request.CreationTimestamp}
}

func (f *finder) addRequests() {
	for name, request := range f.Requests {
		if k := (key{source: requestSource, name: name}); f.groups[k] == nil && request.IsOpen() {
			f.groups[k] = &group{key: k, createdAt: request.CreationTimestamp}
		}
	}
}

// readPodSets gives each request one role for each pod set that has an accelerator.
func (f *finder) readPodSets() {
	groups := slices.DeleteFunc(f.listValidGroups(), func(g *group) bool { return g.key.source != requestSource })
	names := sets.New[string]()
	for _, g := range groups {
		for _, podSet := range f.Requests[g.key.name].Spec.PodSets {
			names.Insert(podSet.PodTemplateRef.Name)
		}
	}
	var templates map[string]jsontext.Value
	var err error
	if names.Len() > 0 {
		templates, err = f.listObjects(podTemplateKind, f.Namespace, sets.List(names)...)
	}
	for _, g := range groups {
		if g.err = err; err == nil {
			g.err = wrapError(g.key, f.addPodSets(g, templates))
		}
	}
}

func (f *finder) addPodSets(g *group, templates map[string]jsontext.Value) error {
	for i, podSet := range f.Requests[g.key.name].Spec.PodSets {
		name := podSet.PodTemplateRef.Name
		if templates[name] == nil {
			message := fmt.Sprintf("spec.podSets[%d].podTemplateRef.name=%.253q names no PodTemplate", i, name)
			if remaining := g.createdAt.Add(templateTimeout).Sub(f.Now); remaining > 0 {
				return reconcile.NewPendingError(min(remaining, templatePollInterval), wellknown.ReasonInvalidGang,
					"%s is waiting: %s; create it within %s of the request", g.key, message, templateTimeout)
			}
			return errors.New(message)
		}
		template, err := decodeJSON[corev1.PodTemplate](templates[name])
		if err != nil {
			return fmt.Errorf("PodTemplate %q: %w", name, err)
		}
		if !hasAccelerator(&template.Template) {
			continue
		}
		if podSet.Count < 1 || podSet.Count > MaxSize-g.size {
			return fmt.Errorf("spec.podSets[%d].count=%d is out of range; a request has 1 to %d pods", i, podSet.Count, MaxSize)
		}
		g.size += podSet.Count
		g.roles = append(g.roles, role{name: name, count: podSet.Count, template: &template.Template})
	}
	if len(g.roles) == 0 {
		return errors.New("no pod set requests an accelerator; with Kueue, list the accelerator resources, such as " +
			wellknown.NvidiaGPU + ", in spec.managedResources of the ProvisioningRequestConfig")
	}
	return nil
}

func newObservation(gang *provisioning.Gang, isComplete bool) provisioningrequest.Observation {
	observation := provisioningrequest.Observation{GangID: gang.ID, IsBound: isComplete}
	if err := reconcile.AsConditionError(gang.Err); err != nil {
		observation.Err = new(*err)
		if err.IsTerminal() {
			observation.Err.Reason = provisioningrequest.ReasonInvalidRequest
		} else if err.Reason == wellknown.ReasonInvalidGang {
			observation.Err.Reason = provisioningrequest.ReasonTemplateNotReady
		}
	}
	return observation
}
