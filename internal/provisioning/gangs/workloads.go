package gangs

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	lwsNameLabel        = "leaderworkerset.sigs.k8s.io/name"
	lwsGroupKeyLabel    = "leaderworkerset.sigs.k8s.io/group-key"
	lwsGroupIndexLabel  = "leaderworkerset.sigs.k8s.io/group-index"
	lwsRevisionLabel    = "leaderworkerset.sigs.k8s.io/template-revision-hash"
	lwsWorkerIndexLabel = "leaderworkerset.sigs.k8s.io/worker-index"
	lwsSizeAnnotation   = "leaderworkerset.sigs.k8s.io/size"

	rayClusterLabel = "ray.io/cluster"
	rayGroupLabel   = "ray.io/group"
	rayReplicaLabel = "ray.io/worker-group-replica-name"
)

// parseSizeField returns 0 for a field that is absent.
func parseSizeField(field string, value jsontext.Value) (int, error) {
	if len(value) == 0 || value.Kind() == 'n' {
		return 0, nil
	}
	return parseSize(field, string(value))
}

func decodeMinMember(object jsontext.Value, _ *corev1.Pod, declared *declaration) error {
	podGroup, err := decodeJSON[struct {
		Spec struct {
			MinMember jsontext.Value `json:"minMember"`
		} `json:"spec"`
	}](object)
	if err == nil {
		declared.size, err = parseSizeField("spec.minMember", podGroup.Spec.MinMember)
	}
	return err
}

func decodeMinCount(object jsontext.Value, _ *corev1.Pod, declared *declaration) error {
	podGroup, err := decodeJSON[struct {
		Spec struct {
			SchedulingPolicy struct {
				Gang struct {
					MinCount jsontext.Value `json:"minCount"`
				} `json:"gang"`
			} `json:"schedulingPolicy"`
		} `json:"spec"`
	}](object)
	if err == nil {
		declared.size, err = parseSizeField("spec.schedulingPolicy.gang.minCount", podGroup.Spec.SchedulingPolicy.Gang.MinCount)
	}
	return err
}

func decodeRayCluster(object jsontext.Value, member *corev1.Pod, declared *declaration) error {
	cluster, err := decodeJSON[struct {
		Spec struct {
			WorkerGroupSpecs []struct {
				GroupName  string         `json:"groupName"`
				NumOfHosts jsontext.Value `json:"numOfHosts"`
			} `json:"workerGroupSpecs"`
		} `json:"spec"`
	}](object)
	if err != nil {
		return err
	}
	declared.createdAt = time.Time{} // A replica may be much newer than its cluster.
	for i, group := range cluster.Spec.WorkerGroupSpecs {
		if group.GroupName == member.Labels[rayGroupLabel] {
			declared.size, err = parseSizeField(fmt.Sprintf("spec.workerGroupSpecs[%d].numOfHosts", i), group.NumOfHosts)
			return err
		}
	}
	return fmt.Errorf("its worker group %q %w", member.Labels[rayGroupLabel], errDeleted)
}

func decodeLeaderWorkerSet(object jsontext.Value, member *corev1.Pod, declared *declaration) error {
	set, err := decodeJSON[struct {
		Spec struct {
			Templates struct {
				Leader *corev1.PodTemplateSpec `json:"leaderTemplate"`
				Worker corev1.PodTemplateSpec  `json:"workerTemplate"`
			} `json:"leaderWorkerTemplate"`
		} `json:"spec"`
	}](object)
	if err != nil {
		return err
	}
	templates := &set.Spec.Templates
	declared.createdAt = time.Time{} // A group may be much newer than its set.
	declared.roles = []role{
		{name: "leader", count: 1, template: cmp.Or(templates.Leader, &templates.Worker)},
		{name: "worker", count: declared.size - 1, template: &templates.Worker},
	}
	for _, role := range declared.roles {
		copyLabels(role.template, member, lwsNameLabel, lwsGroupKeyLabel, lwsGroupIndexLabel, lwsRevisionLabel)
	}
	declared.getRoleName = func(pod *corev1.Pod) string {
		if pod.Labels[lwsWorkerIndexLabel] == "0" {
			return "leader"
		}
		return "worker"
	}
	return nil
}

// copyLabels adds the labels that the workload's controller would, which affinity terms may select.
func copyLabels(template *corev1.PodTemplateSpec, member *corev1.Pod, keys ...string) {
	if template.Labels == nil {
		template.Labels = map[string]string{}
	}
	for _, key := range keys {
		if value, isSet := member.Labels[key]; isSet {
			template.Labels[key] = value
		}
	}
}
