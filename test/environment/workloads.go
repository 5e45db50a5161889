package environment

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// ApplyManifest applies YAML documents with server-side apply. If args is not empty, manifest is a format string.
func (s *Scenario) ApplyManifest(manifest string, args ...any) {
	s.t.Helper()
	if len(args) > 0 {
		manifest = fmt.Sprintf(manifest, args...)
	}
	require.NoError(s.t, s.Cluster.ApplyManifest(s.ctx, []byte(manifest)))
}

// RunKubectl runs kubectl as the administrator, and returns its standard output. With the fake clock no function runs
// during the command, so a delete requires --wait=false.
func (s *Scenario) RunKubectl(args ...string) string {
	s.t.Helper()
	output, err := s.TryKubectl("", args...)
	require.NoError(s.t, err)
	return output
}

// TryKubectl runs kubectl with stdin, and returns its standard output. On failure the error includes its standard
// error.
func (s *Scenario) TryKubectl(stdin string, args ...string) (string, error) {
	var stderr bytes.Buffer
	command := exec.CommandContext(s.ctx, s.Cluster.Kubectl, args...)
	command.Env = append(os.Environ(),
		"KUBECONFIG="+s.Cluster.Kubeconfig, "KUBECACHEDIR="+filepath.Join(filepath.Dir(s.Cluster.Kubeconfig), "cache"))
	command.Stdin = strings.NewReader(stdin)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, &stderr)
	}
	return string(output), err
}

// GetNode returns nil if there is no such Node.
func (s *Scenario) GetNode(name string) *corev1.Node {
	s.t.Helper()
	node, err := s.Cluster.Client.CoreV1().Nodes().Get(s.ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(s.t, err)
	return node
}

// GetNodeByInstanceID returns the Node of an instance, or nil.
func (s *Scenario) GetNodeByInstanceID(instanceID string) *corev1.Node {
	s.t.Helper()
	list, err := s.Cluster.Client.CoreV1().Nodes().List(s.ctx, metav1.ListOptions{})
	require.NoError(s.t, err)
	for _, node := range list.Items {
		if strings.HasSuffix(node.Spec.ProviderID, "/"+instanceID) {
			return &node
		}
	}
	return nil
}

// PodOption modifies a pod before it is created.
type PodOption func(*corev1.Pod)

// WithPodAnnotation adds an annotation.
func WithPodAnnotation(key, value string) PodOption {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
}

// WithDoNotDisrupt adds the annotation that blocks the pod's eviction.
func WithDoNotDisrupt() PodOption { return WithPodAnnotation("karpenter.sh/do-not-disrupt", "true") }

// WithAppLabel sets the app label, which CreateBudget selects.
func WithAppLabel(name string) PodOption {
	return func(pod *corev1.Pod) { pod.Labels["app"] = name }
}

// WithPodGracePeriod sets the pod's termination grace period.
func WithPodGracePeriod(gracePeriod time.Duration) PodOption {
	return func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = ptr.To(int64(gracePeriod.Seconds())) }
}

// TolerateAllTaints makes the pod tolerate every taint, the drain's included.
func TolerateAllTaints() PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
}

// WithDaemonSetOwner adds an owner reference to a DaemonSet.
func WithDaemonSetOwner() PodOption {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", UID: "agent", Controller: ptr.To(true)}}
	}
}

// RunPod binds a pod to a Node and waits until it runs. It is in namespace default, with label app=<name>.
func (s *Scenario) RunPod(name, nodeName string, options ...PodOption) {
	s.t.Helper()
	pod := NewPod(name, options...)
	pod.Spec.NodeName = nodeName
	s.CreatePod(pod)
	s.WaitForRunningPod(name)
}

// WaitForRunningPod waits until a pod of namespace default has the phase Running, and returns it.
func (s *Scenario) WaitForRunningPod(name string) (pod *corev1.Pod) {
	s.t.Helper()
	s.WaitUntil("pod "+name+" runs", func() bool {
		pod = s.GetPod(name)
		return pod != nil && pod.Status.Phase == corev1.PodRunning
	})
	return pod
}

// GetPod returns a pod of namespace default, or nil.
func (s *Scenario) GetPod(name string) *corev1.Pod {
	s.t.Helper()
	pod, err := s.Cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(s.ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(s.t, err)
	return pod
}

// DeletePod sends a delete request, and does not wait for the pod to terminate.
func (s *Scenario) DeletePod(name string) {
	s.t.Helper()
	require.NoError(s.t, s.Cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Delete(s.ctx, name, metav1.DeleteOptions{}))
}

// CreateBudget creates a PodDisruptionBudget named for the app whose pods it protects.
func (s *Scenario) CreateBudget(app string, minAvailable int32) {
	s.t.Helper()
	_, err := s.Cluster.Client.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault).Create(s.ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: ptr.To(intstr.FromInt32(minAvailable)),
			Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
		},
	}, metav1.CreateOptions{})
	require.NoError(s.t, err)
}

// DeleteBudget deletes the PodDisruptionBudget that CreateBudget created for app.
func (s *Scenario) DeleteBudget(app string) {
	s.t.Helper()
	require.NoError(s.t, s.Cluster.Client.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault).Delete(s.ctx, app, metav1.DeleteOptions{}))
}

// AttachVolume creates a VolumeAttachment with the same name as its PersistentVolume.
func (s *Scenario) AttachVolume(volumeName, nodeName string) {
	s.t.Helper()
	s.ApplyManifest(`{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: %[1]s},
		spec: {attacher: ebs.csi.aws.com, nodeName: %[2]s, source: {persistentVolumeName: %[1]s}}}`, volumeName, nodeName)
}

// DetachVolume deletes the VolumeAttachment that AttachVolume created.
func (s *Scenario) DetachVolume(volumeName string) {
	s.t.Helper()
	require.NoError(s.t, s.Cluster.Client.StorageV1().VolumeAttachments().Delete(s.ctx, volumeName, metav1.DeleteOptions{}))
}

// ListEvents returns the Kubernetes Events whose involvedObject has the given name.
func (s *Scenario) ListEvents(name string) []corev1.Event {
	s.t.Helper()
	list, err := s.Cluster.Client.CoreV1().Events("").List(s.ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + name})
	require.NoError(s.t, err)
	return list.Items
}

// ListEventReasons returns the reasons of ListEvents(name).
func (s *Scenario) ListEventReasons(name string) []string {
	s.t.Helper()
	var reasons []string
	for _, event := range s.ListEvents(name) {
		reasons = append(reasons, event.Reason)
	}
	return reasons
}
