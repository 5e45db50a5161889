package kubelet

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/utils/ptr"
)

// sigtermExitCode is the exit code of a container that SIGTERM has stopped.
const sigtermExitCode = 143

// syncPod starts and stops the pods of simulated instances. The pods of a halted instance do not change until its Node
// is deleted.
func (s *Simulator) syncPod(ctx context.Context, key key) (SyncResult, error) {
	pod, exists := getCachedObject[*corev1.Pod](s, key)
	if !exists || ptr.Equal(pod.DeletionGracePeriodSeconds, ptr.To[int64](0)) { // Only finalizers block its removal.
		return SyncResult{}, nil
	}
	state, behaviour, isSimulated := s.getInstanceByNodeName(pod.Spec.NodeName)
	if !isSimulated || !state.registered {
		return SyncResult{}, nil
	}
	node, hasNode := getCachedObject[*corev1.Node](s, getNodeKey(pod))
	switch {
	case !hasNode && !s.config.RealControllers:
		return s.deleteOrphanedPod(ctx, pod)
	case !hasNode || !state.running:
		return SyncResult{}, nil
	case pod.DeletionTimestamp != nil:
		return s.stopPod(ctx, pod, behaviour)
	case pod.Status.Phase == corev1.PodPending:
		return s.startPod(ctx, pod, state, behaviour)
	case pod.Status.Phase != corev1.PodRunning:
		return SyncResult{}, nil
	case s.config.RealControllers && !isPodReady(pod) && getReadyStatus(node) == corev1.ConditionTrue:
		// The node lifecycle controller marked the pod not ready while the Node was not.
		return s.patchPodStatus(ctx, pod, newRunningPod(pod, s.config.Clock.Now()))
	default:
		return s.completePod(ctx, pod)
	}
}

// completePod ends a running pod as its annotations specify.
func (s *Simulator) completePod(ctx context.Context, pod *corev1.Pod) (SyncResult, error) {
	now := s.config.Clock.Now()
	exit, err := parsePodExit(pod)
	if err != nil {
		failed := newTerminatedPod(pod, 1, now)
		failed.Status.Reason = "InvalidAnnotation"
		failed.Status.Message = err.Error()
		return s.patchPodStatus(ctx, pod, failed)
	}
	if exit == nil {
		return SyncResult{}, nil
	}
	if dueAt := ptr.Deref(pod.Status.StartTime, metav1.Time{}).Add(exit.runDuration); now.Before(dueAt) {
		return SyncResult{NextDueTime: dueAt}, nil
	}
	return s.patchPodStatus(ctx, pod, newTerminatedPod(pod, exit.code, now))
}

func (s *Simulator) stopPod(ctx context.Context, pod *corev1.Pod, behaviour Behaviour) (SyncResult, error) {
	dueAt := s.getTerminationStartTime(pod.UID).Add(behaviour.PodTerminationDelay)
	now := s.config.Clock.Now()
	if now.Before(dueAt) {
		return SyncResult{NextDueTime: dueAt}, nil
	}
	// A kubelet reports a terminal phase before it deletes a pod.
	if !isPodFinished(pod) {
		return s.patchPodStatus(ctx, pod, newTerminatedPod(pod, sigtermExitCode, now))
	}
	kubeletClient, err := s.getKubeletClient(pod.Spec.NodeName)
	if err != nil {
		return SyncResult{}, err
	}
	return newWriteProgress(kubeletClient.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, newImmediateDeleteOptions(pod)))
}

// patchPodStatus sends what a kubelet sends: the changed fields of the status, and the UID as a precondition. The audit
// log has nothing else about the pod.
func (s *Simulator) patchPodStatus(ctx context.Context, pod, updated *corev1.Pod) (SyncResult, error) {
	before, beforeErr := json.Marshal(corev1.Pod{Status: pod.Status})
	after, afterErr := json.Marshal(corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: pod.UID}, Status: updated.Status})
	patch, patchErr := strategicpatch.CreateTwoWayMergePatch(before, after, corev1.Pod{})
	kubeletClient, clientErr := s.getKubeletClient(pod.Spec.NodeName)
	if err := errors.Join(beforeErr, afterErr, patchErr, clientErr); err != nil {
		return SyncResult{}, err
	}
	pods := kubeletClient.CoreV1().Pods(pod.Namespace)
	_, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	if err != nil {
		// A patch for a pod that has been replaced fails validation or authorization.
		if current, getErr := s.client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{}); getErr != nil {
			err = getErr
		} else if current.UID != pod.UID {
			err = nil
		}
	}
	return newWriteProgress(err)
}

func getNodeKey(pod *corev1.Pod) key { return key{nodeKind, pod.Spec.NodeName} }

// deleteOrphanedPod first confirms with the API server that the Node does not exist, because the cache may be stale.
func (s *Simulator) deleteOrphanedPod(ctx context.Context, pod *corev1.Pod) (SyncResult, error) {
	if _, err := s.client.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return SyncResult{}, err
	}
	return newWriteProgress(s.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, newImmediateDeleteOptions(pod)))
}

func newImmediateDeleteOptions(pod *corev1.Pod) metav1.DeleteOptions {
	return metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
}

func (s *Simulator) getTerminationStartTime(podUID types.UID) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.terminationStartTimes[podUID]; !ok {
		s.terminationStartTimes[podUID] = s.config.Clock.Now()
	}
	return s.terminationStartTimes[podUID]
}
