package plugin_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/connection"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// listREADMECommands returns the arguments of each kubectl command between two substrings of the README.
func listREADMECommands(t *testing.T, start, end string) (commands [][]string) {
	_, text, hasStart := strings.Cut(string(readFile(t, repositoryRoot, "README.md")), start)
	text, _, hasEnd := strings.Cut(text, end)
	require.True(t, hasStart && hasEnd)
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		if arguments, ok := strings.CutPrefix(line, "kubectl "); ok {
			commands = append(commands, strings.Fields(arguments))
		}
	}
	return commands
}

// runREADMECommand returns the command's standard output.
func (f *fixture) runREADMECommand(arguments []string) string {
	arguments = slices.Clone(arguments)
	for i, argument := range arguments {
		if strings.HasPrefix(argument, "infra/") {
			arguments[i] = filepath.Join(repositoryRoot, argument)
		}
	}
	if arguments[0] == "gpuclaim" {
		return f.requireSuccess(arguments[1:]...).stdout
	}
	return f.RunKubectl(append(arguments, "--timeout=90s")...)
}

func startRealClockFixture(t *testing.T, options environment.Options) *fixture {
	f := &fixture{Scenario: suite.StartWithRealClock(t, options), t: t, clock: connection.WallClock{}}
	for name, value := range f.buildEnvironmentVariables() {
		t.Setenv(name, value)
	}
	return f
}

func TestREADMECommandsScaleADeploymentAtThePlannedPrice(t *testing.T) {
	f := startRealClockFixture(t, environment.Options{RealControllers: true})
	var output strings.Builder
	for i, arguments := range listREADMECommands(t, "**Scale a Deployment**", "**Deploy it.**") {
		output.WriteString(f.runREADMECommand(arguments))
		if i == 0 {
			f.RunKubectl("patch", "nodepool", "gpus", "--type=merge", `--patch={"spec":{"disruption":{"consolidateAfter":"0s"}}}`)
		}
	}
	assert.Regexp(t, `gpus +g6.xlarge +on-demand +6 .*\nTotal: 4.83 USD per hour`, output.String())
	assert.Contains(t, string(readFile(t, repositoryRoot, "README.md")), "# 6 g6.xlarge, 4.83 USD per hour")
	assert.Len(t, f.EC2.Instances(), 6)
	for _, instance := range f.EC2.Instances() {
		assert.Equal(t, "g6.xlarge", instance.Type)
		assert.True(t, instance.IsTerminatingOrTerminated())
	}
}

func TestREADMECommandsRunAGPUPodOnEachNetworkLayout(t *testing.T) {
	commands := listREADMECommands(t, "\nsam deploy ", "\n## ")
	deleteCommand := commands[len(commands)-1]
	for _, layout := range []environment.NetworkLayout{environment.EksctlLayout, environment.TerraformLayout} {
		t.Run(string(layout), func(t *testing.T) {
			f := startRealClockFixture(t, environment.Options{
				RealControllers: true, Network: layout, NoDefaultClass: true,
				ScheduleInterval: time.Second, // install waits for the next sweep.
			})

			for _, arguments := range commands[:len(commands)-1] {
				f.runREADMECommand(arguments)
			}
			claim, pod, instance := f.GetClaim("one-gpu"), f.WaitForRunningPod("gpu-pod"), f.GetClaimInstance("one-gpu")
			assert.True(t, claim.IsConditionTrue("Ready"))
			assert.Equal(t, claim.Status.NodeName, pod.Spec.NodeName)
			assert.Equal(t, "1", pod.Spec.Containers[0].Resources.Limits.Name("nvidia.com/gpu", "").String())
			assert.NoError(t, f.CheckClusterDNS(instance))
			assert.EqualValues(t, 1, f.GetClass(environment.DefaultClass).Generation, "the default class must not be edited")
			f.requireSuccess("doctor")

			f.runREADMECommand(deleteCommand)
			assert.Equal(t, ec2.Terminated, f.GetInstance(instance.ID).State)
			assert.Nil(t, f.GetPod("gpu-pod"))
		})
	}
}
