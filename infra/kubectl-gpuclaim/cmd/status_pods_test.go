package cmd

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
)

func newOwnedPod(name, jobName string) *corev1.Pod {
	return &corev1.Pod{
		Namespace: "ml", Name: name, OwnerReferences: []metav1.OwnerReference{{Kind: "Job", Name: jobName, Controller: new(true)}},
	}
}

func printOutcomes(outcomes []podOutcome) []string {
	var text strings.Builder
	printPodGroups(printer.New(&text), groupPods(outcomes))
	return strings.Split(strings.TrimSpace(text.String()), "\n")
}

func TestReplicasWithOneOutcomeShareARow(t *testing.T) {
	var outcomes []podOutcome
	for i := range 1000 {
		outcome := podOutcome{pod: newOwnedPod(fmt.Sprint("train-", i), "train"), reason: "LimitExceeded", message: "full\x1b[2J"}
		if i < 900 {
			outcome.claimName, outcome.reason, outcome.message = fmt.Sprintf("gpus-%03d", i/4), "Nominated", fmt.Sprint("claim ", i/4)
		}
		outcomes = append(outcomes, outcome)
	}
	lines := printOutcomes(outcomes)
	require.Len(t, lines, 3)
	assert.Regexp(t, `^ml +train-900 \(\+99\) +100 +- +LimitExceeded: full\\x1b\[2J$`, lines[1])
	assert.Regexp(t, `^ml +train-0 \(\+899\) +900 +gpus-000,gpus-001 \(\+223\) +Nominated: claim 0$`, lines[2])
}

func TestPodTableIsTruncated(t *testing.T) {
	var outcomes []podOutcome
	for i := range 1000 {
		outcomes = append(outcomes, podOutcome{pod: newOwnedPod(fmt.Sprint("pod-", i), fmt.Sprint("job-", i)), reason: "LimitExceeded"})
	}
	lines := printOutcomes(outcomes)
	assert.Equal(t, []string{"(975 more pods; -o json lists all)"}, lines[1+maxPodGroups:])
}

func TestBarePodsWithDifferentCausesHaveTheirOwnRows(t *testing.T) {
	var outcomes []podOutcome
	for name, message := range map[string]string{"a": "too large", "b": "too large", "c": "untolerated taint"} {
		outcomes = append(outcomes, podOutcome{pod: &corev1.Pod{Name: name}, reason: "NoMatchingNodePool", message: message})
	}
	groups := groupPods(outcomes)
	require.Len(t, groups, 2)
	assert.ElementsMatch(t, []string{"a", "b"}, groups[0].Pods)
}
