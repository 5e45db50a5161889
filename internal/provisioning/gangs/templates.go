package gangs

import (
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/podtemplate"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

func hasAccelerator(template *corev1.PodTemplateSpec) bool {
	return provisioning.MayRequestAccelerator(&corev1.Pod{Spec: template.Spec})
}

// buildTemplatePod returns the role's pod as it would be when it can be scheduled, or nil if it has no accelerator.
func (f *finder) buildTemplatePod(k key, r role) (*corev1.Pod, error) {
	if !hasAccelerator(r.template) {
		return nil, nil
	}
	pod := podtemplate.NewPod(r.template, f.Namespace)
	pod.Name = r.name
	pod.Spec.SchedulingGates = nil
	admission, err := f.readAdmission(pod)
	if err != nil {
		return nil, err
	}
	if err := admission.AdmitPod(pod); err != nil {
		return nil, reconcile.NewPendingError(0, wellknown.ReasonInvalidGang, "%s cannot create the pods of %.253q: %v", k, r.name, err)
	}
	return pod, nil
}

func (f *finder) readAdmission(pod *corev1.Pod) (admission podtemplate.Admission, err error) {
	if admission.LimitRanges, err = f.listDecoded[corev1.LimitRange](limitRangeKind, f.Namespace); err != nil {
		return admission, err
	}
	admission.PriorityClasses, err = f.listDecoded[schedulingv1.PriorityClass](priorityClassKind, "")
	if err == nil && pod.Spec.RuntimeClassName != nil {
		admission.RuntimeClasses, err = f.listDecoded[nodev1.RuntimeClass](runtimeClassKind, "")
	}
	return admission, err
}
