package cmd

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/connection"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/workload"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
)

// readStoredPods fills storedPodUIDs, and returns the names of the pods that have a Node and that applying the file would keep.
// stored is nil for a new workload.
func (w *parsedWorkload) readStoredPods(
	ctx context.Context, t *connection.Target, stored *unstructured.Unstructured,
) (sets.Set[string], error) {
	if w.Kind == workload.KindPod && w.Template.Spec.NodeName != "" {
		return sets.New(w.Name), nil
	}
	if stored == nil {
		return nil, nil
	}
	if w.Selector == nil {
		w.storedPodUIDs.Insert(stored.GetUID())
		return nil, nil
	}
	current, err := workload.Decode(stored)
	if err != nil {
		return nil, err
	}
	selector, err := metav1.LabelSelectorAsSelector(current.Selector)
	if err != nil {
		return nil, err
	}
	boundNames := sets.New[string]()
	reader := newPodReader(t.Kube).WithNamespace(w.Namespace)
	err = reader.ForEach(ctx, kubeclient.ListOptions{LabelSelector: selector.String()}, func(pod *corev1.Pod) {
		w.storedPodUIDs.Insert(pod.UID)
		if getPodState(pod) == podStateBound {
			boundNames.Insert(pod.Name)
		}
	})
	if boundNames.Len() > 0 && !equality.Semantic.DeepEqual(current.Template, w.Template) {
		w.warnings = append(w.warnings,
			"the pod template differs from the stored one, so all pods are planned as new; a rollout can reuse Nodes")
		return nil, err
	}
	return boundNames, err
}
