package workload

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/provisioning/podtemplate"
)

// NewPod returns the pod that the workload's controller would send to the API server, with the API server's defaults.
func (w *Workload) NewPod() *corev1.Pod {
	pod := podtemplate.NewPod(&w.Template, w.Namespace)
	pod.GenerateName = w.Name
	w.attachVolumes(pod, w.formatPodName(0))
	return pod
}

// Replicate returns the copies of pod that the workload needs besides its bound pods, and the claims of their
// volumeClaimTemplates. The copies share memory.
func (w *Workload) Replicate(pod *corev1.Pod, boundNames sets.Set[string]) (pods []*corev1.Pod, claims []*corev1.PersistentVolumeClaim) {
	for index := range w.PodCount {
		name := w.formatPodName(index)
		// Only a StatefulSet's pods have predictable names.
		if (w.Kind == kindStatefulSet && boundNames.Has(name)) || (w.Kind != kindStatefulSet && index < int64(boundNames.Len())) {
			continue
		}
		replica := &corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
		replica.Name = name
		replica.UID = types.UID(w.Kind + "/" + w.Namespace + "/" + name)
		replica.Spec.SchedulingGates = nil // The prediction is for the time when the pod can be scheduled.
		claims = append(claims, w.attachVolumes(replica, name)...)
		pods = append(pods, replica)
	}
	return pods, claims
}

func (w *Workload) formatPodName(index int64) string {
	if w.Kind == KindPod && index == 0 {
		return w.Name
	}
	return fmt.Sprintf("%s-%d", w.Name, w.firstOrdinal+index)
}

// attachVolumes adds a volume for each of a StatefulSet's volumeClaimTemplates, and returns their claims.
func (w *Workload) attachVolumes(pod *corev1.Pod, podName string) (claims []*corev1.PersistentVolumeClaim) {
	for _, claim := range w.volumeTemplates {
		volume := corev1.Volume{Name: claim.Name}
		claim.Namespace, claim.Name = w.Namespace, volume.Name+"-"+podName
		volume.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}
		others := slices.DeleteFunc(slices.Clone(pod.Spec.Volumes), func(other corev1.Volume) bool { return other.Name == volume.Name })
		pod.Spec.Volumes = append(others, volume)
		claims = append(claims, &claim)
	}
	return claims
}
