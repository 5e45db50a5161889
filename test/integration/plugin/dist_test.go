package plugin_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/cmd"
	"github.com/gpuclaim/gpuclaim/infra/packaging"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/environment/samtemplate"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

func newPackageOptions(output string) packaging.Options {
	return packaging.Options{
		SourceDirectory: repositoryRoot, OutputDirectory: output, Architecture: strings.Replace(runtime.GOARCH, "amd64", "x86_64", 1),
		PluginPlatform: runtime.GOOS + "/" + runtime.GOARCH, Progress: func(string) {},
	}
}

func readFile(t *testing.T, path ...string) []byte {
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return content
}

func TestRelocatedPackageLaunchesAndSweeps(t *testing.T) {
	buildDirectory, distDirectory := t.TempDir(), t.TempDir()
	options := newPackageOptions(buildDirectory)
	// Build in the background while the serial tests run.
	buildResult := make(chan error, 1)
	go func() { buildResult <- packaging.Build(t.Context(), options) }()
	t.Parallel()
	require.NoError(t, <-buildResult)
	require.NoError(t, os.CopyFS(distDirectory, os.DirFS(buildDirectory)))
	require.NoError(t, os.RemoveAll(buildDirectory))
	assertChecksums(t, distDirectory)
	assertTemplatesDifferOnlyInCode(t, distDirectory, options.Architecture)
	if runtime.GOOS != "linux" {
		t.Skip("the zips contain Linux binaries")
	}

	s := suite.StartWithRealClock(t, environment.Options{
		TemplatePath: filepath.Join(distDirectory, "template.yaml"), Parameters: map[string]string{"OrphanGrace": "0s"},
		ScheduleInterval: time.Second, Manifests: skipAllManifests, NoDefaultClass: true,
		Prepare: func(s *environment.Environment) error {
			scenario := environment.NewScenario(t.Context(), t, s)
			scenario.RunKubectl("create", "-f", filepath.Join(distDirectory, "karpenter-crds.yaml"))
			scenario.RunKubectl("create", "-f", filepath.Join(distDirectory, "provisioningrequest-crd.yaml"))
			scenario.RunKubectl("apply", "-k", filepath.Join(distDirectory, "cluster"))
			scenario.RunKubectl("wait", "--for=condition=Established", "crds", "--all")
			return nil
		},
	})
	f := &fixture{Scenario: s, t: t}
	orphan := f.SeedInstance(ec2.Instance{Tags: f.BuildOwnershipTags()})
	f.RunKubectl("apply", "-f", filepath.Join(distDirectory, "examples/class.yaml"),
		"-f", filepath.Join(distDirectory, "examples/one-gpu.yaml"))
	claim := f.WaitForCondition("one-gpu", "Ready")
	f.WaitForInstanceState(orphan.ID, ec2.Terminated)

	runPlugin := func(args ...string) (string, int) {
		command := exec.CommandContext(t.Context(), f.Cluster.Kubectl, append([]string{"gpuclaim"}, args...)...)
		command.Env = []string{"PATH=" + distDirectory}
		for name, value := range f.buildEnvironmentVariables() {
			command.Env = append(command.Env, name+"="+value)
		}
		output, _ := command.CombinedOutput() // The error only repeats the exit code.
		return string(output), command.ProcessState.ExitCode()
	}
	output, code := runPlugin("status")
	assert.Regexp(t, `one-gpu +Ready +`+claim.InstanceID(), output)
	assert.Equal(t, cmd.ExitOK, code)
	output, code = runPlugin("sweep")
	assert.Equal(t, cmd.ExitUsage, code, output)
}

func assertChecksums(t *testing.T, distDirectory string) {
	var expected []string
	require.NoError(t, fs.WalkDir(os.DirFS(distDirectory), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && path != "SHA256SUMS" {
			expected = append(expected, fmt.Sprintf("%x  %s", sha256.Sum256(readFile(t, distDirectory, path)), path))
		}
		return err
	}))
	assert.ElementsMatch(t, expected, strings.Split(string(bytes.TrimSpace(readFile(t, distDirectory, "SHA256SUMS"))), "\n"))
}

func assertTemplatesDifferOnlyInCode(t *testing.T, distDirectory, architecture string) {
	options := samtemplate.Options{Parameters: map[string]string{
		"ClusterName": environment.ClusterName, "Architecture": architecture, "AdmissionWebhook": "true", "CreateDashboard": "true",
	}}
	expected, err := samtemplate.Resolve(readFile(t, repositoryRoot, "template.yaml"), options)
	require.NoError(t, err)
	actual, err := samtemplate.Resolve(readFile(t, distDirectory, "template.yaml"), options)
	require.NoError(t, err)
	for i, function := range actual.Functions {
		assert.FileExists(t, filepath.Join(distDirectory, function.CodeURI))
		expected.Functions[i].CodeURI, expected.Functions[i].BuildMethod = function.CodeURI, ""
	}
	assert.Equal(t, expected, actual)

	options.Parameters["Architecture"] = map[string]string{"arm64": "x86_64", "x86_64": "arm64"}[architecture]
	_, err = samtemplate.Resolve(readFile(t, distDirectory, "template.yaml"), options)
	assert.ErrorContains(t, err, "Architecture", "the zips would not run on the other processor")
}

func TestPackagingValidatesOptionsBeforeWriting(t *testing.T) {
	nonEmptyDirectory := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(nonEmptyDirectory, "template.yaml"), []byte("mine"), 0o600))
	assert.ErrorContains(t, packaging.Build(t.Context(), newPackageOptions(nonEmptyDirectory)), "neither empty nor an earlier package")
	assert.Equal(t, "mine", string(readFile(t, nonEmptyDirectory, "template.yaml")))

	options := newPackageOptions(filepath.Join(nonEmptyDirectory, "dist"))
	options.Architecture = "riscv64"
	assert.ErrorContains(t, packaging.Build(t.Context(), options), "arm64 or x86_64")
	assert.NoDirExists(t, options.OutputDirectory)
}
