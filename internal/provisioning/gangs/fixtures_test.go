package gangs

import (
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/provisioningrequest"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
)

const (
	namespace = "team"
	// gpuSpec and cpuSpec are pod specs in YAML.
	gpuSpec = `{containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]}`
	cpuSpec = `{containers: [{name: main}]}`
)

var startTime = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// fixture is a Cluster with one namespace. Its maps are indexed by group and resource, such as "batch/jobs".
type fixture struct {
	Input
	t        *testing.T
	objects  map[string]map[string]jsontext.Value
	failures sets.Set[string]
	pods     []*corev1.Pod
	// resourcesRead and podSelectors record the calls.
	resourcesRead sets.Set[string]
	podSelectors  []string
}

func newFixture(t *testing.T) *fixture {
	return &fixture{
		Namespace: namespace, Now: startTime, Requests: map[string]*provisioningrequest.Request{},
		t: t, objects: map[string]map[string]jsontext.Value{}, failures: sets.New[string](), resourcesRead: sets.New[string](),
	}
}

func (f *fixture) ListObjects(kind *Kind, _ string, names ...string) (map[string]jsontext.Value, error) {
	groupResource := path.Join(kind.Group, kind.Plural)
	f.resourcesRead.Insert(groupResource)
	if f.failures.Has(groupResource) {
		return nil, errors.New("injected failure")
	}
	if len(names) == 0 || f.objects[groupResource] == nil {
		return f.objects[groupResource], nil
	}
	selected := map[string]jsontext.Value{}
	for name, object := range f.objects[groupResource] {
		if slices.Contains(names, name) {
			selected[name] = object
		}
	}
	return selected, nil
}

func (f *fixture) ListPods(_, labelSelector string, keep func(*corev1.Pod) bool) ([]*corev1.Pod, error) {
	f.podSelectors = append(f.podSelectors, labelSelector)
	if f.failures.Has("pods") {
		return nil, errors.New("injected failure")
	}
	selector, err := labels.Parse(labelSelector)
	require.NoError(f.t, err)
	return filterPods(f.pods, func(pod *corev1.Pod) bool { return selector.Matches(labels.Set(pod.Labels)) && keep(pod) }), nil
}

func getGroupResource(kind *workloads.Kind) string { return path.Join(kind.Group, kind.GetResource()) }

// putObject stores an object that is written in YAML or JSON.
func (f *fixture) putObject(groupResource, format string, args ...any) {
	encoded, err := yaml.YAMLToJSON(fmt.Appendf(nil, format, args...))
	require.NoError(f.t, err)
	var metadata metav1.PartialObjectMetadata
	require.NoError(f.t, json.Unmarshal(encoded, &metadata))
	if f.objects[groupResource] == nil {
		f.objects[groupResource] = map[string]jsontext.Value{}
	}
	f.objects[groupResource][metadata.Name] = encoded
	if groupResource == getGroupResource(workloads.ProvisioningRequest.Kind) {
		request := &provisioningrequest.Request{}
		require.NoError(f.t, json.Unmarshal(encoded, request))
		request.CreationTimestamp = startTime
		f.Requests[request.Name] = request
	}
}

// declareGang stores the objects of a gang, and its first podCount pods, which it returns.
func (f *fixture) declareGang(source workloads.Source, name string, size, podCount int) []*corev1.Pod {
	workload := source.Build(workloads.Spec{Namespace: namespace, Name: name, Size: size, Pod: newPod("")})
	for _, object := range workload.Objects {
		encoded, err := object.MarshalJSON()
		require.NoError(f.t, err)
		kind := object.GroupVersionKind()
		f.putObject(getGroupResource(&workloads.Kind{Group: kind.Group, Name: kind.Kind}), "%s", encoded)
	}
	f.addPods(workload.Pods[:podCount]...)
	return workload.Pods[:podCount]
}

// addPods stores pods, each one second newer than the last.
func (f *fixture) addPods(pods ...*corev1.Pod) {
	for _, pod := range pods {
		pod.UID = types.UID(pod.Name)
		pod.CreationTimestamp.Time = startTime.Add(time.Duration(len(f.pods)) * time.Second)
		f.pods = append(f.pods, pod)
	}
}

// findGangs calls Find with copies of the unbound accelerator pods, as if they were from an earlier list, and extraPods.
func (f *fixture) findGangs(extraPods ...*corev1.Pod) *Output {
	f.Pods = extraPods
	for _, pod := range f.pods {
		if isUnboundAccelerator(pod) && pod.Status.Phase != corev1.PodFailed {
			f.Pods = append(f.Pods, pod.DeepCopy())
		}
	}
	return Find(f, &f.Input)
}

func (f *fixture) findOneGang(extraPods ...*corev1.Pod) *provisioning.Gang {
	f.t.Helper()
	gangs := f.findGangs(extraPods...).Gangs
	require.Len(f.t, gangs, 1)
	return gangs[0]
}

func newPod(name string) *corev1.Pod {
	pod := &corev1.Pod{Namespace: namespace, Name: name, Labels: map[string]string{}, Annotations: map[string]string{}}
	pod.Spec.Containers = []corev1.Container{{Name: "main"}}
	setGPUCount(pod, 1)
	return pod
}

func setGPUCount(pod *corev1.Pod, count int64) {
	pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"nvidia.com/gpu": *resource.NewQuantity(count, resource.DecimalSI)}
}

func removeGPU(pod *corev1.Pod) { setGPUCount(pod, 0) }
func bindPod(pod *corev1.Pod)   { pod.Spec.NodeName = "node-" + pod.Name }
func gatePod(pod *corev1.Pod)   { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "gate"}} }
func deletePod(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{Time: startTime} }

// finishPod makes the pod succeed at an offset from startTime.
func finishPod(pod *corev1.Pod, offset time.Duration) {
	bindPod(pod)
	pod.Status.Phase = corev1.PodSucceeded
	terminated := &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(startTime.Add(offset))}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: terminated}}}
}

func setJob(pod *corev1.Pod, name string) {
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: name, UID: types.UID(name),
		Controller: new(true)}}
}

// summarizeGangs returns a text for each gang, such as "gang pods=2 missing=1×train-0 surplus=1", or with its error's reason.
func summarizeGangs(output *Output) []string {
	var summaries []string
	for _, gang := range output.Gangs {
		prefix, _, _ := strings.Cut(gang.ID, "-")
		summary := fmt.Sprintf("%s pods=%d", prefix, len(gang.Pods))
		for _, missing := range gang.Missing {
			summary += fmt.Sprintf(" missing=%d×%s", missing.Count, missing.Pod.Name)
		}
		if len(gang.Surplus) > 0 {
			summary += fmt.Sprint(" surplus=", len(gang.Surplus))
		}
		if gang.Err != nil {
			summary += " " + reconcile.AsConditionError(gang.Err).Reason
		}
		summaries = append(summaries, summary)
	}
	return summaries
}

// requireGangs fails the test unless the gangs have the expected summaries, and every unbound pod is reported once.
func (f *fixture) requireGangs(expected ...string) *Output {
	f.t.Helper()
	output := f.findGangs()
	require.Equal(f.t, expected, summarizeGangs(output))
	require.ElementsMatch(f.t, listNames(f.Pods), listNames(output.UnboundPods))
	for _, gang := range output.Gangs {
		for _, pod := range slices.Concat(gang.Pods, gang.Surplus) {
			require.True(f.t, slices.Contains(output.UnboundPods, pod), "pod %s is not in UnboundPods", pod.Name)
		}
	}
	return output
}

func listNames(pods []*corev1.Pod) []string {
	var names []string
	for _, pod := range pods {
		names = append(names, pod.Name)
	}
	return names
}
