package gangs

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
)

const (
	jobSetNameLabel = "jobset.sigs.k8s.io/jobset-name"
	jobSetUIDLabel  = "jobset.sigs.k8s.io/jobset-uid"
	jobSetRoleLabel = "jobset.sigs.k8s.io/replicatedjob-name"
)

type jobSet struct {
	core.Object
	Spec struct {
		ReplicatedJobs []replicatedJob `json:"replicatedJobs"`
	} `json:"spec"`
	Status struct {
		ReplicatedJobs []replicatedJobStatus `json:"replicatedJobsStatus"`
	} `json:"status"`
}

type replicatedJob struct {
	Name      string       `json:"name"`
	Replicas  *int32       `json:"replicas"`
	DependsOn []dependency `json:"dependsOn"`
	Template  struct {
		Spec struct {
			Parallelism *int32                 `json:"parallelism"`
			Completions *int32                 `json:"completions"`
			Template    corev1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
	} `json:"template"`
}

type dependency struct {
	Name   string `json:"name"`
	Status string `json:"status"`
}

type replicatedJobStatus struct {
	Name      string `json:"name"`
	Succeeded int32  `json:"succeeded"`
	Failed    int32  `json:"failed"`
}

func (j *replicatedJob) getReplicas() int32 { return max(ptr.Deref(j.Replicas, 1), 0) }

// countPods returns the number of pods that jobCount of the Jobs run at one time.
func (j *replicatedJob) countPods(jobCount int32) int {
	parallelism := ptr.Deref(j.Template.Spec.Parallelism, 1)
	return int(jobCount) * int(max(min(parallelism, ptr.Deref(j.Template.Spec.Completions, parallelism)), 0))
}

func decodeJobSet(object jsontext.Value, member *corev1.Pod, declared *declaration) error {
	set, err := decodeJSON[jobSet](object)
	if err != nil {
		return err
	}
	if uid := member.Labels[jobSetUIDLabel]; uid != "" && uid != set.UID {
		return errObjectDeleted
	}
	statuses := map[string]replicatedJobStatus{}
	for _, status := range set.Status.ReplicatedJobs {
		statuses[status.Name] = status
	}
	completed, waiting := sets.New[string](), sets.New[string]()
	isUnmet := func(d dependency) bool {
		return waiting.Has(d.Name) || (d.Status == "Complete" && !completed.Has(d.Name))
	}
	// A replicated job depends only on earlier ones.
	for _, job := range set.Spec.ReplicatedJobs {
		status := statuses[job.Name]
		if status.Succeeded >= job.getReplicas() {
			completed.Insert(job.Name)
		} else if slices.ContainsFunc(job.DependsOn, isUnmet) {
			waiting.Insert(job.Name)
		}
		declared.size += job.countPods(job.getReplicas())
		if declared.size > MaxSize {
			return fmt.Errorf("spec.replicatedJobs has at least %d pods, which exceeds the limit of %d pods", declared.size, MaxSize)
		}
		template := &job.Template.Spec.Template
		copyLabels(template, member, jobSetNameLabel, jobSetUIDLabel)
		template.Labels[jobSetRoleLabel] = job.Name
		finishedJobCount := status.Succeeded + status.Failed
		declared.roles = append(declared.roles, role{
			name: job.Name, count: job.countPods(job.getReplicas()), finishedCount: job.countPods(finishedJobCount), template: template,
			isInactive: waiting.Has(job.Name) || finishedJobCount >= job.getReplicas(),
		})
	}
	declared.getRoleName = newLabelGetter(jobSetRoleLabel)
	return nil
}
