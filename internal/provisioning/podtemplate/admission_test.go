package podtemplate

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/yaml"
)

func parseYAML[T any](t *testing.T, text string) *T {
	parsed := new(T)
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), parsed))
	return parsed
}

func TestAdmitPod(t *testing.T) {
	const (
		priorities = `PriorityClasses: [{metadata: {name: high}, value: 9}, {metadata: {name: a}, value: 5, globalDefault: true},
			{metadata: {name: b}, value: 3, globalDefault: true}]`
		runtimes = `RuntimeClasses: [{metadata: {name: plain}}, {metadata: {name: kata}, overhead: {podFixed: {cpu: 1}},
			scheduling: {nodeSelector: {runtime: kata}, tolerations: [{key: kata}]}}]`
		limits = `LimitRanges: [{spec: {limits: [{type: Pod, defaultRequest: {cpu: 9}},
			{type: Container, default: {cpu: 2, memory: 2Gi}, defaultRequest: {cpu: 1, memory: 1Gi}}]}}]`
	)
	for name, test := range map[string]struct{ admission, spec, expected, expectedError string }{
		"host port": {spec: `hostNetwork: true, containers: [{ports: [{containerPort: 80}]}]`,
			expected: `hostNetwork: true, containers: [{ports: [{containerPort: 80, hostPort: 80, protocol: TCP}]}]`},
		"a limit precedes a LimitRange": {admission: limits, spec: `initContainers: [{resources: {limits: {cpu: 4}}}]`,
			expected: `initContainers: [{resources: {limits: {cpu: 4, memory: 2Gi}, requests: {cpu: 4, memory: 1Gi}}}]`},
		"extended resources are tolerated once": {
			spec: `containers: [{resources: {limits: {a.io/x: 1, b.io/x: 1}, requests: {kubernetes.io/x: 1, cpu: 1}}}],
				tolerations: [{key: b.io/x, operator: Exists, effect: NoSchedule}]`,
			expected: `containers: [{resources: {limits: {a.io/x: 1, b.io/x: 1},
				requests: {a.io/x: 1, b.io/x: 1, kubernetes.io/x: 1, cpu: 1}}}],
				tolerations: [{key: b.io/x, operator: Exists, effect: NoSchedule}, {key: a.io/x, operator: Exists, effect: NoSchedule}]`},
		"named priority":        {admission: priorities, spec: `priorityClassName: high`, expected: `priorityClassName: high, priority: 9`},
		"lowest global default": {admission: priorities, expected: `priority: 3`},
		"absent PriorityClass":  {admission: priorities, spec: `priorityClassName: x`, expectedError: `spec.priorityClassName="x"`},
		"plain RuntimeClass":    {admission: runtimes, spec: `runtimeClassName: plain`, expected: `runtimeClassName: plain`},
		"RuntimeClass": {admission: runtimes, spec: `runtimeClassName: kata, nodeSelector: {a: b}`,
			expected: `runtimeClassName: kata, nodeSelector: {a: b, runtime: kata}, overhead: {cpu: 1}, tolerations: [{key: kata}]`},
		"conflicting selector": {admission: runtimes, spec: `runtimeClassName: kata, nodeSelector: {runtime: runc}`,
			expectedError: "conflicts"},
		"absent RuntimeClass": {admission: runtimes, spec: `runtimeClassName: x`, expectedError: `spec.runtimeClassName="x"`},
	} {
		t.Run(name, func(t *testing.T) {
			template := parseYAML[corev1.PodTemplateSpec](t, "{spec: {"+test.spec+"}}")
			original := template.DeepCopy()
			pod := NewPod(template, "team")
			err := parseYAML[Admission](t, "{"+test.admission+"}").AdmitPod(pod)
			assert.Equal(t, original, template)
			if test.expectedError != "" {
				assert.ErrorContains(t, err, test.expectedError)
				return
			}
			require.NoError(t, err)
			assert.True(t, equality.Semantic.DeepEqual(parseYAML[corev1.PodSpec](t, "{"+test.expected+"}"), &pod.Spec), "actual: %v",
				&pod.Spec)
		})
	}
}
