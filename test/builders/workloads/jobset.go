package workloads

import (
	"fmt"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// buildJobSet follows JobSet 0.12, with one replicated job of one indexed Job.
func buildJobSet(b *builder) {
	const prefix = "jobset.sigs.k8s.io/"
	job := batchv1.JobSpec{
		Parallelism: new(int32(b.Size)), Completions: new(int32(b.Size)), CompletionMode: new(batchv1.IndexedCompletion),
		Template: b.newTemplate(nil, nil),
	}
	job.Template.Spec.RestartPolicy = corev1.RestartPolicyOnFailure
	owners := b.addDeclaration(fields{
		"network":        fields{"enableDNSHostnames": true},
		"replicatedJobs": []fields{{"name": "workers", "groupName": "default", "replicas": 1, "template": fields{"spec": job}}},
	})

	jobName := b.Name + "-workers-0"
	keys := map[string]string{
		prefix + "jobset-name": b.Name, prefix + "jobset-uid": string(owners[0].UID), prefix + "restart-attempt": "0",
		prefix + "replicatedjob-name": "workers", prefix + "replicatedjob-replicas": "1", prefix + "global-replicas": "1",
		prefix + "job-index": "0", prefix + "job-global-index": "0", prefix + "job-key": hashText(b.Namespace + "/" + jobName),
		prefix + "group-name": "default", prefix + "group-replicas": "1", prefix + "job-group-index": "0",
	}
	job.Template.Labels = mergeMaps(job.Template.Labels, keys)
	job.Template.Annotations = mergeMaps(job.Template.Annotations, keys)
	job.Template.Spec.Subdomain = b.Name
	metadata := metav1.ObjectMeta{Name: jobName, Labels: keys, Annotations: keys, OwnerReferences: owners}
	owners = b.addObject(Kind{"batch", "v1", "Job"}, metadata, fields{"spec": job})

	jobUID := string(owners[0].UID)
	jobLabels := map[string]string{
		batchv1.JobNameLabel: jobName, "job-name": jobName, batchv1.ControllerUidLabel: jobUID, "controller-uid": jobUID,
	}
	for index := range b.Size {
		hostname := fmt.Sprintf("%s-%d", jobName, index)
		completionIndex := map[string]string{batchv1.JobCompletionIndexAnnotation: strconv.Itoa(index)}
		pod := b.addPod(hostname+"-"+hashText(hostname)[:5], job.Template, owners)
		pod.GenerateName = hostname + "-"
		pod.Spec.Hostname = hostname
		pod.Labels = mergeMaps(pod.Labels, jobLabels, completionIndex)
		pod.Annotations = mergeMaps(pod.Annotations, completionIndex)
	}
}
