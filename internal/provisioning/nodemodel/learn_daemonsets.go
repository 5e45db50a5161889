package nodemodel

import (
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/timestamp"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

// podTemplateGenerationLabel has the value of appsv1.DeprecatedTemplateGeneration from which a DaemonSet's pod was created.
const podTemplateGenerationLabel = "pod-template-generation"

// DaemonSetObservation has the requests of a DaemonSet's newest pod, which admission may have changed from the template's.
type DaemonSetObservation struct {
	TemplateHash string         `json:"templateHash"`
	Requests     Resources      `json:"requests"`
	CreatedAt    timestamp.Time `json:"createdAt"`
}

func learnDaemonSets(stored map[string]DaemonSetObservation, snapshot *provisioning.Snapshot) map[string]DaemonSetObservation {
	podsByDaemonSet := map[string][]*corev1.Pod{}
	for _, host := range snapshot.Hosts {
		for _, pod := range host.Pods {
			if key := findDaemonSetKey(pod); key != "" {
				podsByDaemonSet[key] = append(podsByDaemonSet[key], pod)
			}
		}
	}
	observations := map[string]DaemonSetObservation{}
	for _, daemonSet := range snapshot.DaemonSets {
		key := getDaemonSetKey(daemonSet)
		previous, isStored := stored[key]
		newest := findNewestPod(podsByDaemonSet[key], daemonSet)
		if !isStored && newest == nil {
			continue
		}
		templateHash := digest.HashJSON(daemonSet.Spec.Template)
		isStored = isStored && previous.TemplateHash == templateHash
		if isStored {
			observations[key] = previous
		}
		if newest == nil || (isStored && !newest.CreationTimestamp.After(previous.CreatedAt)) {
			continue
		}
		requests := GetPodRequests(newest)
		if !isStored {
			previous.Requests = GetPodRequests(&corev1.Pod{Spec: daemonSet.Spec.Template.Spec})
		}
		if !maps.Equal(requests, previous.Requests) {
			observations[key] = DaemonSetObservation{templateHash, requests, newest.CreationTimestamp.UTC()}
		}
	}
	if len(observations) == 0 {
		return nil
	}
	return observations
}

// findNewestPod returns the newest of pods that has the DaemonSet's present template, or nil.
func findNewestPod(pods []*corev1.Pod, daemonSet *appsv1.DaemonSet) *corev1.Pod {
	var newest *corev1.Pod
	for _, pod := range pods {
		isCurrent := metav1.IsControlledBy(pod, daemonSet) &&
			pod.Labels[podTemplateGenerationLabel] == daemonSet.Annotations[appsv1.DeprecatedTemplateGeneration]
		if isCurrent && (newest == nil || pod.CreationTimestamp.After(newest.CreationTimestamp.Time)) {
			newest = pod
		}
	}
	return newest
}
