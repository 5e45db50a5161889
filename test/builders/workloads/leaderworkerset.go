package workloads

import (
	"fmt"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const leaderWorkerSetPrefix = "leaderworkerset.sigs.k8s.io/"

// buildLeaderWorkerSet follows LeaderWorkerSet 0.9, with one group. The first pod is the leader. Upstream's StatefulSet
// of workers is owned by the leader pod, which has no UID here, so the LeaderWorkerSet owns it.
func buildLeaderWorkerSet(b *builder) {
	const prefix = leaderWorkerSetPrefix
	owners := b.addDeclaration(fields{
		"replicas": 1, "startupPolicy": "LeaderCreated", "rolloutStrategy": fields{"type": "RollingUpdate"},
		"leaderWorkerTemplate": fields{"size": b.Size, "restartPolicy": "RecreateGroupOnPodRestart", "workerTemplate": b.newTemplate(nil, nil)},
	})
	leaderName := b.Name + "-0"
	setLabels := map[string]string{prefix + "name": b.Name, prefix + "template-revision-hash": hashText(b.Name)[:10]}
	groupLabels := map[string]string{prefix + "group-index": "0", prefix + "group-key": hashText(b.Namespace + "/" + leaderName)}
	size := map[string]string{prefix + "size": strconv.Itoa(b.Size)}

	leader := b.newTemplate(mergeMaps(setLabels, map[string]string{prefix + "worker-index": "0"}), size)
	b.addStatefulSet(b.Name, 0, 1, leader, groupLabels, owners)
	if b.Size > 1 {
		worker := b.newTemplate(mergeMaps(setLabels, groupLabels), mergeMaps(size, map[string]string{prefix + "leader-name": leaderName}))
		b.addStatefulSet(leaderName, 1, b.Size-1, worker, groupLabels, owners)
	}
}

// addStatefulSet adds a StatefulSet and its pods, with the labels of the StatefulSet controller and of the pod webhook.
func (b *builder) addStatefulSet(
	name string, start, count int, template corev1.PodTemplateSpec, groupLabels map[string]string, owners []metav1.OwnerReference,
) {
	template.Spec.RestartPolicy = corev1.RestartPolicyAlways
	owners = b.addObject(Kind{"apps", "v1", "StatefulSet"}, metav1.ObjectMeta{Name: name, OwnerReferences: owners}, fields{
		"spec": appsv1.StatefulSetSpec{
			ServiceName: b.Name, Replicas: new(int32(count)), Ordinals: &appsv1.StatefulSetOrdinals{Start: int32(start)},
			PodManagementPolicy: appsv1.ParallelPodManagement, Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template,
		},
	})
	for index := start; index < start+count; index++ {
		pod := b.addPod(fmt.Sprintf("%s-%d", name, index), template, owners)
		pod.GenerateName = name + "-"
		pod.Spec.Hostname = pod.Name
		pod.Spec.Subdomain = b.Name
		pod.Labels = mergeMaps(pod.Labels, groupLabels, map[string]string{
			leaderWorkerSetPrefix + "worker-index": strconv.Itoa(index), appsv1.PodIndexLabel: strconv.Itoa(index),
			appsv1.StatefulSetPodNameLabel: pod.Name, appsv1.StatefulSetRevisionLabel: name + "-" + hashText(name)[:10],
		})
	}
}
