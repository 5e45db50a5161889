package kubelet

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// newStartedPod returns a copy of pod that has a start time.
func newStartedPod(pod *corev1.Pod, now time.Time) *corev1.Pod {
	pod = pod.DeepCopy()
	if pod.Status.StartTime == nil {
		pod.Status.StartTime = new(metav1.NewTime(now))
	}
	return pod
}

// newRunningPod returns a copy of pod whose init containers have completed, and whose other containers are ready.
func newRunningPod(pod *corev1.Pod, now time.Time) *corev1.Pod {
	pod = newStartedPod(pod, now)
	pod.Status.Phase = corev1.PodRunning
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: *pod.Status.StartTime}}
	setContainerStates(pod, running, now)
	return pod
}

// newTerminatedPod returns a copy of pod whose containers have exited with exitCode.
func newTerminatedPod(pod *corev1.Pod, exitCode int32, now time.Time) *corev1.Pod {
	pod = newStartedPod(pod, now)
	pod.Status.Phase = corev1.PodSucceeded
	if exitCode != 0 {
		pod.Status.Phase = corev1.PodFailed
	}
	setContainerStates(pod, newTerminatedState(exitCode, *pod.Status.StartTime, metav1.NewTime(now)), now)
	return pod
}

func newTerminatedState(exitCode int32, startedAt, finishedAt metav1.Time) corev1.ContainerState {
	state := &corev1.ContainerStateTerminated{ExitCode: exitCode, Reason: "Completed", StartedAt: startedAt, FinishedAt: finishedAt}
	if exitCode != 0 {
		state.Reason = "Error"
	}
	return corev1.ContainerState{Terminated: state}
}

// setContainerStates gives state to the pod's containers and sidecars, and sets the conditions that follow from it.
func setContainerStates(pod *corev1.Pod, state corev1.ContainerState, now time.Time) {
	newStatus := func(container corev1.Container, state corev1.ContainerState) corev1.ContainerStatus {
		isRunning := state.Running != nil
		return corev1.ContainerStatus{Name: container.Name, Image: container.Image, State: state, Ready: isRunning, Started: &isRunning}
	}
	status := &pod.Status
	status.InitContainerStatuses = nil
	for _, container := range pod.Spec.InitContainers {
		initState := state
		if container.RestartPolicy == nil {
			initState = newTerminatedState(0, *status.StartTime, *status.StartTime)
		}
		status.InitContainerStatuses = append(status.InitContainerStatuses, newStatus(container, initState))
	}
	status.ContainerStatuses = nil
	for _, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, newStatus(container, state))
	}

	ready := corev1.ConditionFalse
	if state.Running != nil {
		ready = corev1.ConditionTrue
	}
	setPodCondition(pod, corev1.PodReadyToStartContainers, ready, now)
	setPodCondition(pod, corev1.PodInitialized, corev1.ConditionTrue, now)
	setPodCondition(pod, corev1.ContainersReady, ready, now)
	setPodCondition(pod, corev1.PodReady, ready, now)
}

// setPodCondition keeps the transition time of a condition whose status does not change.
func setPodCondition(pod *corev1.Pod, conditionType corev1.PodConditionType, status corev1.ConditionStatus, now time.Time) {
	condition := corev1.PodCondition{Type: conditionType, Status: status, LastTransitionTime: metav1.NewTime(now)}
	conditions := pod.Status.Conditions
	if i := slices.IndexFunc(conditions, func(existing corev1.PodCondition) bool { return existing.Type == conditionType }); i < 0 {
		pod.Status.Conditions = append(conditions, condition)
	} else if conditions[i].Status != status {
		conditions[i] = condition
	}
}

func isPodFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func isPodReady(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}
