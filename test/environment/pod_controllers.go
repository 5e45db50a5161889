package environment

import (
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func newPodTemplate(name string, options []PodOption) corev1.PodTemplateSpec {
	pod := NewPod(name, options...)
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec}
}

// CreateDeployment creates a Deployment of NewPod(name, options...). It has pods only with Options.RealControllers.
func (s *Scenario) CreateDeployment(name string, replicas int32, options ...PodOption) {
	s.t.Helper()
	template := newPodTemplate(name, options)
	_, err := s.Cluster.Client.AppsV1().Deployments(metav1.NamespaceDefault).Create(s.ctx, &appsv1.Deployment{
		Name: name,
		Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
	}, metav1.CreateOptions{})
	require.NoError(s.t, err)
}

// ScaleDeployment sets a Deployment's replicas, and does not wait.
func (s *Scenario) ScaleDeployment(name string, replicas int32) {
	s.t.Helper()
	patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas)
	_, err := s.Cluster.Client.AppsV1().Deployments(metav1.NamespaceDefault).
		Patch(s.ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(s.t, err)
}

// CreateJob creates a Job of podCount parallel pods, which run until FinishPods. It has pods only with
// Options.RealControllers.
func (s *Scenario) CreateJob(name string, podCount int32, options ...PodOption) {
	s.t.Helper()
	template := newPodTemplate(name, options)
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	_, err := s.Cluster.Client.BatchV1().Jobs(metav1.NamespaceDefault).Create(s.ctx, &batchv1.Job{
		Name: name, Spec: batchv1.JobSpec{Parallelism: &podCount, Completions: &podCount, Template: template},
	}, metav1.CreateOptions{})
	require.NoError(s.t, err)
}

// FinishPods makes the containers of the pods with the label app=<app> exit with code 0.
func (s *Scenario) FinishPods(app string) {
	s.t.Helper()
	patch := []byte(`{"metadata":{"annotations":{"sim.gpuclaim.dev/run-duration":"0s"}}}`)
	for _, pod := range s.ListPods(app) {
		_, err := s.Cluster.Client.CoreV1().Pods(pod.Namespace).Patch(s.ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		require.NoError(s.t, err)
	}
}

// ListPods returns the pods of namespace default with the label app=<app>.
func (s *Scenario) ListPods(app string) []corev1.Pod {
	s.t.Helper()
	list, err := s.Cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).List(s.ctx, metav1.ListOptions{LabelSelector: "app=" + app})
	require.NoError(s.t, err)
	return list.Items
}

// WaitForRunningPods waits until ListPods(app) has exactly count pods, all Running, and returns them.
func (s *Scenario) WaitForRunningPods(app string, count int) (pods []corev1.Pod) {
	s.t.Helper()
	s.WaitUntil(fmt.Sprintf("app %s has exactly %d pods, all Running", app, count), func() bool {
		pods = s.ListPods(app)
		return len(pods) == count && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })
	})
	return pods
}
