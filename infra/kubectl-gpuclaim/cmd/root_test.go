package cmd

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/connection"
)

var commandNames = []string{"doctor", "status", "explain", "plan", "sweep", "link", "release", "install", "uninstall"}

// failOnAPICalls points the kubeconfig and the AWS SDK at a loopback server that fails the test on any request.
func failOnAPICalls(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		t.Errorf("unexpected API call: %s %s", request.Method, request.URL)
		writer.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(server.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	const format = `{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: %q}}]}`
	require.NoError(t, os.WriteFile(kubeconfig, fmt.Appendf([]byte("---\n"), format, server.URL), 0o600))
	for name, value := range map[string]string{
		"KUBECONFIG": kubeconfig, "AWS_ENDPOINT_URL": server.URL, "AWS_REGION": "us-east-1", "AWS_PROFILE": "",
		"AWS_ACCESS_KEY_ID": "fake", "AWS_SECRET_ACCESS_KEY": "fake", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		t.Setenv(name, value)
	}
}

func runPlugin(t *testing.T, stdin string, args ...string) (exitCode int, stdout, stderr string) {
	var output, errorOutput strings.Builder
	exitCode = Run(t.Context(), args, Process{In: strings.NewReader(stdin), Out: &output, Err: &errorOutput, Clock: connection.WallClock{}})
	return exitCode, output.String(), errorOutput.String()
}

func TestUsageErrorReportsCauseWithoutAPICalls(t *testing.T) {
	failOnAPICalls(t)
	for _, test := range []struct{ command, stdin, expected string }{
		{command: "statsu", expected: "unknown command"},
		{command: "status --all", expected: "unknown flag"},
		{command: "status -o yaml", expected: "the only format is json"},
		{command: "explain", expected: "accepts 1 arg"},
		{command: "explain deployment/a", expected: `cannot explain the kind "deployment"`},
		{command: "explain pod/../a", expected: "not a valid pod name"},
		{command: "explain pod/a -n a/b", expected: "not a valid namespace"},
		{command: "plan -f - --replicas -1", expected: "cannot be negative"},
		{command: "release ../nodes/a", expected: "not a valid NodeClaim name"},
		{command: "link i-*", expected: "not a valid instance ID"},
		{command: "uninstall --wait -1s", expected: "cannot be negative"},
		{command: "sweep", expected: "either --dry-run or"},
		{command: "sweep --dry-run --confirm", expected: "either --dry-run or"},
		{command: "plan", expected: `"filename" not set`},
		{command: "plan -f absent.yaml", expected: "no such file"},
		{command: "plan -f -", stdin: strings.Repeat("#", 8<<20+1), expected: "size limit of 8 MiB"},
		{command: "plan -f -", stdin: "kind: [NodeClaim", expected: "parsing file"},
		{command: "doctor --parameter AuditForwarding", expected: "is not Name=Value"},
		{command: "doctor --parameter AuditForwading=false", expected: "has no parameter"},
		{command: "doctor --parameter AuditForwarding=no", expected: "must be true or false"},
		{command: "doctor --parameter ClusterName=production", expected: "as --cluster production"},
	} {
		t.Run(test.command, func(t *testing.T) {
			exitCode, _, stderr := runPlugin(t, test.stdin, strings.Fields(test.command)...)
			assert.Equal(t, ExitUsage, exitCode)
			assert.Contains(t, stderr, test.expected)
		})
	}
}

func TestEveryCommandHasExamplesAndDocumentedFlags(t *testing.T) {
	failOnAPICalls(t)
	page, err := os.ReadFile("../../../docs/plugin.md")
	require.NoError(t, err)
	for _, command := range commandNames {
		t.Run(command, func(t *testing.T) {
			exitCode, help, _ := runPlugin(t, "", command, "--help")
			require.Equal(t, ExitOK, exitCode)
			assert.Contains(t, help, "Examples:\n  kubectl gpuclaim "+command)

			_, section, found := strings.Cut(string(page), "\n## "+command+"\n")
			require.True(t, found, "docs/plugin.md has no section %s", command)
			section, _, _ = strings.Cut(section, "\n## ")
			commandHelp, _, _ := strings.Cut(help, "Global Flags:")
			for _, flag := range regexp.MustCompile(`(?m)^ +(?:-[^h], )?(--[a-z-]+)`).FindAllStringSubmatch(commandHelp, -1) {
				assert.Contains(t, section, flag[1])
			}
		})
	}
}
