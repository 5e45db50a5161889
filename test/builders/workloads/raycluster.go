package workloads

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// buildRayCluster follows KubeRay 1.8, with one replica of one worker group. The head pod is no member, and is omitted.
// With a size of 1 the group is not multi-host, and so no gang.
func buildRayCluster(b *builder) {
	const groupName = "workers"
	head := corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "ray-head", Image: "rayproject/ray"}}}}
	owners := b.addDeclaration(fields{
		"headGroupSpec": fields{"template": head},
		"workerGroupSpecs": []fields{{
			"groupName": groupName, "replicas": 1, "minReplicas": 0, "maxReplicas": 1, "numOfHosts": b.Size, "template": b.newTemplate(nil, nil),
		}},
	})
	template := b.newTemplate(map[string]string{
		"ray.io/is-ray-node": "yes", "ray.io/cluster": b.Name, "ray.io/node-type": "worker", "ray.io/group": groupName,
		"ray.io/identifier": b.Name + "-worker", "ray.io/worker-group-replica-index": "0",
		"app.kubernetes.io/name": "kuberay", "app.kubernetes.io/created-by": "kuberay-operator",
	}, nil)
	for index := range b.Size {
		generateName := b.Name + "-" + groupName + "-worker-"
		pod := b.addPod(generateName+hashText(strconv.Itoa(index))[:5], template, owners)
		pod.GenerateName = generateName
		if b.Size > 1 {
			pod.Labels["ray.io/worker-group-replica-name"] = groupName + "-" + hashText(string(owners[0].UID))[:5]
			pod.Labels["ray.io/replica-host-index"] = strconv.Itoa(index)
		}
	}
}
