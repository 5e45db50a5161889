package provisioning

import (
	"encoding/json/jsontext"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/provisioning/gangs"
)

// findPreviewGangs finds the gangs that the pods of a preview declare by annotation. It makes no call.
func findPreviewGangs(input *gangs.Input) *gangs.Output {
	output := gangs.Find(previewCluster(input.Pods), input)
	for _, gang := range output.Gangs {
		// A preview has only the unschedulable ones of the stored pods, so the other members may be running.
		if !slices.ContainsFunc(gang.Pods, func(pod *corev1.Pod) bool { return pod.ResourceVersion == "" }) {
			gang.Missing = nil
		}
	}
	return output
}

// previewCluster is a cluster that has only the pods of one namespace of a preview.
type previewCluster []*corev1.Pod

func (previewCluster) ListObjects(*gangs.Kind, string, ...string) (map[string]jsontext.Value, error) {
	return nil, nil
}

func (c previewCluster) ListPods(_, _ string, keep func(*corev1.Pod) bool) ([]*corev1.Pod, error) {
	return slices.DeleteFunc(slices.Clone(c), func(pod *corev1.Pod) bool { return !keep(pod) }), nil
}
