package kubelet

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// syncNode advances a Node by one state: registered, Ready, untainted, and then reporting its devices.
func (s *Simulator) syncNode(ctx context.Context, key key) (SyncResult, error) {
	state, behaviour, isSimulated := s.getInstanceByNodeName(key.name)
	if isSimulated && state.running && !state.registered {
		if progress, err := s.registerNode(ctx, state, behaviour); progress != (SyncResult{}) || err != nil {
			return progress, err
		}
	}
	node, exists := getCachedObject[*corev1.Node](s, key)
	if !exists {
		return SyncResult{}, nil
	}
	if !s.config.RealControllers {
		if progress, err := s.syncLifecycleTaints(ctx, node); progress.HasWritten || err != nil {
			return progress, err
		}
	}
	switch {
	case state.running && state.registered:
		return s.reportStatus(ctx, node, state, behaviour)
	case isSimulated && !s.config.RealControllers:
		return s.markUnreachable(ctx, node)
	default:
		return SyncResult{}, nil
	}
}

// registerNode creates the Node once per boot. Like a real kubelet, it does not recreate a deleted Node.
func (s *Simulator) registerNode(ctx context.Context, state instanceState, behaviour Behaviour) (SyncResult, error) {
	if state.joinError != nil || behaviour.NeverJoin {
		return SyncResult{}, nil
	}
	if dueAt := state.bootedAt.Add(behaviour.JoinDelay); s.config.Clock.Now().Before(dueAt) {
		return SyncResult{NextDueTime: dueAt}, nil
	}
	node := state.registration.DeepCopy()
	s.setReady(node, corev1.ConditionFalse, "KubeletNotReady")
	kubeletClient, err := s.getKubeletClient(node.Name)
	if err != nil {
		return SyncResult{}, err
	}
	_, err = kubeletClient.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	rebooted := apierrors.IsAlreadyExists(err)
	if err != nil && !rebooted {
		return SyncResult{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if current := s.instances[node.Name]; current.registration == state.registration {
		current.registered = true
		current.registeredAt = s.config.Clock.Now()
	}
	if rebooted {
		s.recordChange(node.Name) // The Node already exists, so no watch event follows.
	}
	return newWriteProgress(nil)
}

func (s *Simulator) reportStatus(ctx context.Context, node *corev1.Node, state instanceState, behaviour Behaviour) (SyncResult, error) {
	status := corev1.ConditionTrue
	reason := "KubeletReady"
	if behaviour.NotReady {
		status = corev1.ConditionFalse
		reason = "KubeletNotReady"
	}
	if getReadyStatus(node) != status {
		updated := node.DeepCopy()
		s.setReady(updated, status, reason)
		return s.updateNodeStatus(ctx, updated)
	}
	if behaviour.NotReady {
		return SyncResult{}, nil
	}
	plugins, err := s.findDevicePlugins(ctx, node, state, behaviour)
	if err != nil {
		return SyncResult{}, err
	}
	devices, err := s.reportDevices(ctx, node, state, behaviour, plugins)
	if devices.HasWritten || err != nil {
		return devices, err
	}
	labels, err := s.syncFeatureLabels(ctx, node, state, behaviour, plugins)
	return labels.merge(devices), err
}

func (s *Simulator) reportDevices(
	ctx context.Context, node *corev1.Node, state instanceState, behaviour Behaviour, plugins devicePlugins,
) (SyncResult, error) {
	if dueAt := state.registeredAt.Add(behaviour.DeviceDelay); s.config.Clock.Now().Before(dueAt) {
		return SyncResult{NextDueTime: dueAt}, nil
	}
	gpuCount := countDRAGPUs(state.instance, behaviour, plugins)
	if progress, err := s.syncResourceSlice(ctx, node, state.instance, gpuCount); progress.HasWritten || err != nil {
		return progress, err
	}
	updated := node.DeepCopy()
	setDevices(updated, state.instance, behaviour, plugins)
	if equality.Semantic.DeepEqual(updated.Status, node.Status) {
		return SyncResult{}, nil
	}
	return s.updateNodeStatus(ctx, updated)
}

func (s *Simulator) updateNodeStatus(ctx context.Context, updated *corev1.Node) (SyncResult, error) {
	kubeletClient, err := s.getKubeletClient(updated.Name)
	if err != nil {
		return SyncResult{}, err
	}
	_, err = kubeletClient.CoreV1().Nodes().UpdateStatus(ctx, updated, metav1.UpdateOptions{})
	return newWriteProgress(err)
}

// getKubeletClient returns the client with a Node's identity.
func (s *Simulator) getKubeletClient(nodeName string) (kubernetes.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if client, ok := s.kubeletClients[nodeName]; ok {
		return client, nil
	}
	client, err := kubernetes.NewForConfig(s.config.NewUserConfig("system:node:"+nodeName, "system:nodes"))
	if err != nil {
		return nil, err
	}
	s.kubeletClients[nodeName] = client
	return client, nil
}

// getReadyStatus is empty for a Node with no Ready condition.
func getReadyStatus(node *corev1.Node) corev1.ConditionStatus {
	if i := slices.IndexFunc(node.Status.Conditions, isReadyCondition); i >= 0 {
		return node.Status.Conditions[i].Status
	}
	return ""
}

func (s *Simulator) setReady(node *corev1.Node, status corev1.ConditionStatus, reason string) {
	now := metav1.NewTime(s.config.Clock.Now())
	node.Status.Conditions = append(slices.DeleteFunc(node.Status.Conditions, isReadyCondition), corev1.NodeCondition{
		Type: corev1.NodeReady, Status: status, Reason: reason, LastHeartbeatTime: now, LastTransitionTime: now,
	})
}

func isReadyCondition(condition corev1.NodeCondition) bool { return condition.Type == corev1.NodeReady }
