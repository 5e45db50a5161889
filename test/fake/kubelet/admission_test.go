package kubelet_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

// startPod binds a pod with the given limits, and returns its phase and reason.
func (f fixture) startPod(name, limits string) string {
	f.applyManifest(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeName: %s, restartPolicy: Never,
		containers: [{name: c, image: none, resources: {limits: {%s}}}]}}`, name, nodeName, limits)
	f.runUntilIdle()
	pod, err := f.cluster.Client.CoreV1().Pods("default").Get(f.t.Context(), name, metav1.GetOptions{})
	require.NoError(f.t, err)
	return strings.TrimSpace(fmt.Sprint(pod.Status.Phase, " ", pod.Status.Reason))
}

func TestPodThatDoesNotFitIsRejected(t *testing.T) {
	f := newFixture(t, clock.RealClock{})
	f.BootInstance(newInstance(nodeConfig))
	f.runUntilIdle()

	assert.Equal(t, "Failed OutOfcpu", f.startPod("capacity", "cpu: 192"))
	assert.Equal(t, "Failed OutOfmemory", f.startPod("memory", "memory: 2Ti"))
	assert.Equal(t, "Running", f.startPod("allocatable", "cpu: 191450m, nvidia.com/gpu: 7, example.com/unlisted: 1"))
	assert.Equal(t, "Failed OutOfcpu", f.startPod("cpu", "cpu: 1m"))
	assert.Equal(t, "Failed UnexpectedAdmissionError", f.startPod("two-gpus", "nvidia.com/gpu: 2"))

	require.NoError(t, f.cluster.Client.CoreV1().Pods("default").Delete(t.Context(), "allocatable", metav1.DeleteOptions{}))
	f.runUntilIdle()
	assert.Equal(t, "Running", f.startPod("after-deletion", "cpu: 1, nvidia.com/gpu: 8"))
}

func TestPodsThatArriveTogetherAreCountedAgainstEachOther(t *testing.T) {
	f := newFixture(t, clock.RealClock{})
	f.BootInstance(newInstance(nodeConfig))
	f.runUntilIdle()
	f.applyManifest(`{apiVersion: v1, kind: Pod, metadata: {name: a},
		spec: {nodeName: %s, containers: [{name: c, image: none, resources: {limits: {cpu: 100}}}]}}`, nodeName)

	assert.Equal(t, "Failed OutOfcpu", f.startPod("b", "cpu: 100"))
}

// podWriteRecorder records a kubelet's writes to pods.
type podWriteRecorder struct {
	http.RoundTripper
	writes *[]string
}

func (r podWriteRecorder) RoundTrip(request *http.Request) (*http.Response, error) {
	if _, path, isPod := strings.Cut(request.URL.Path, "/pods/"); isPod && request.GetBody != nil {
		reader, _ := request.GetBody()
		body, _ := io.ReadAll(reader)
		*r.writes = append(*r.writes, fmt.Sprintf("%s %s %s", request.Method, path, body))
	}
	return r.RoundTripper.RoundTrip(request)
}

func TestKubeletPatchesOnlyTheChangedStatusAndThenDeletesThePod(t *testing.T) {
	var writes []string
	cluster := shared.Acquire(t)
	newUserConfig := func(username string, groups ...string) *rest.Config {
		config := cluster.NewUserConfig(username, groups...)
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return podWriteRecorder{next, &writes} })
		return config
	}
	simulator, err := kubelet.New(kubelet.Config{Cluster: newLocalCluster(), Clock: clock.RealClock{}, NewUserConfig: newUserConfig})
	require.NoError(t, err)
	f := fixture{simulator, t, cluster}
	f.BootInstance(newInstance(nodeConfig))

	f.startPod("a", "cpu: 1")
	require.NoError(t, cluster.Client.CoreV1().Pods("default").Delete(t.Context(), "a", metav1.DeleteOptions{}))
	f.runUntilIdle()

	require.Len(t, writes, 3)
	assert.Regexp(t, `^PATCH a/status \{"metadata":\{"uid":"[^"]+"\},"status":.*"phase":"Running"`, writes[0])
	assert.Regexp(t, `^PATCH a/status \{"metadata":\{"uid":"[^"]+"\},"status":.*"phase":"Failed"\}\}$`, writes[1])
	assert.NotContains(t, writes[1], "startTime")
	assert.Regexp(t, `^DELETE a `, writes[2])
}
