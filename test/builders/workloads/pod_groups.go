package workloads

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

func buildLabel(b *builder) {
	b.addBarePods(b.newTemplate(
		map[string]string{"gpuclaim.dev/gang": b.Name}, map[string]string{"gpuclaim.dev/gang-size": strconv.Itoa(b.Size)},
	))
}

// buildKueuePodGroup follows Kueue 0.19, after admission has removed the scheduling gate. It omits Kueue's finalizer.
func buildKueuePodGroup(b *builder) {
	b.addBarePods(b.newTemplate(
		map[string]string{"kueue.x-k8s.io/pod-group-name": b.Name, "kueue.x-k8s.io/queue-name": "default", "kueue.x-k8s.io/managed": "true"},
		map[string]string{"kueue.x-k8s.io/pod-group-total-count": strconv.Itoa(b.Size), "kueue.x-k8s.io/role-hash": hashText(b.Name)[:8]},
	))
}

// buildKubernetesPodGroup follows Kubernetes 1.37.
func buildKubernetesPodGroup(b *builder) {
	b.addDeclaration(fields{"schedulingPolicy": fields{"gang": fields{"minCount": b.Size}}})
	template := b.newTemplate(nil, nil)
	template.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: &b.Name}
	b.addBarePods(template)
}

// buildSchedulerPlugins follows scheduler-plugins 0.34.
func buildSchedulerPlugins(b *builder) {
	b.addDeclaration(fields{"minMember": b.Size})
	b.addBarePods(b.newTemplate(map[string]string{"scheduling.x-k8s.io/pod-group": b.Name}, nil))
}

// buildVolcano follows Volcano 1.14.
func buildVolcano(b *builder) {
	b.addDeclaration(fields{"minMember": b.Size, "queue": "default"})
	b.addBarePods(b.newTemplate(nil, map[string]string{"scheduling.k8s.io/group-name": b.Name}))
}

func buildKAI(b *builder) {
	b.addDeclaration(fields{"minMember": b.Size, "queue": "default-queue"})
	b.addBarePods(b.newTemplate(map[string]string{"kai.scheduler/queue": "default-queue"}, map[string]string{"pod-group-name": b.Name}))
}
