//go:build conformance

package conformance_test

import (
	"debug/buildinfo"
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-api/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/yaml"

	"github.com/gpuclaim/gpuclaim/test/environment/controlplane"
)

// startKueue runs Kueue with the CRDs, webhooks and configuration of its module. It listens only for its webhooks.
func startKueue(t *testing.T, cluster *controlplane.Cluster) {
	components := filepath.Join(findModuleDirectory(t, "kueue"), "config", "components")
	webhooks := envtest.WebhookInstallOptions{
		Paths: []string{filepath.Join(components, "webhook", "manifests.yaml")}, LocalServingHost: "127.0.0.1",
	}
	require.NoError(t, webhooks.Install(cluster.Config))
	t.Cleanup(func() { assert.NoError(t, webhooks.Cleanup()) })
	address := net.JoinHostPort(webhooks.LocalServingHost, strconv.Itoa(webhooks.LocalServingPort))

	// Kueue starts only after it has written a certificate to this Secret, and its CA to the CRDs' conversion webhooks.
	// That certificate is unused: Kueue serves the one in certDir, and a CRD with one version needs no conversion.
	require.NoError(t, cluster.ApplyManifest(t.Context(), []byte(`{apiVersion: v1, kind: Namespace, metadata: {name: kueue-system}}
---
{apiVersion: v1, kind: Secret, metadata: {name: kueue-webhook-server-cert, namespace: kueue-system}}`)))
	installCRDs(t, cluster, filepath.Join(components, "crd", "bases"), &apiextensionsv1.CustomResourceConversion{
		Strategy: apiextensionsv1.WebhookConverter,
		Webhook: &apiextensionsv1.WebhookConversion{
			ClientConfig:             &apiextensionsv1.WebhookClientConfig{URL: new("https://" + address + "/convert")},
			ConversionReviewVersions: []string{"v1"},
		},
	})

	configPath := writeKueueConfig(t, filepath.Join(components, "manager", "controller_manager_config.yaml"), webhooks)
	startServer(t, address, nil, "kueue", "--kubeconfig", cluster.Kubeconfig, "--config", configPath,
		"--feature-gates=VisibilityOnDemand=false")
}

// writeKueueConfig copies the configuration at defaultsPath with its listeners replaced, and returns the copy's path.
func writeKueueConfig(t *testing.T, defaultsPath string, webhooks envtest.WebhookInstallOptions) string {
	defaults, err := os.ReadFile(defaultsPath)
	require.NoError(t, err)
	var config map[string]any
	require.NoError(t, yaml.Unmarshal(defaults, &config))
	config["health"] = map[string]any{"healthProbeBindAddress": "0"}
	config["metrics"] = map[string]any{"bindAddress": "0"}
	config["leaderElection"] = map[string]any{"leaderElect": false}
	config["webhook"] = map[string]any{
		"host": webhooks.LocalServingHost, "port": webhooks.LocalServingPort, "certDir": webhooks.LocalServingCertDir,
	}
	content, err := yaml.Marshal(config)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "kueue.yaml")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

// startKubeRay runs KubeRay's operator with the CRDs of its module. It listens only for health probes.
func startKubeRay(t *testing.T, cluster *controlplane.Cluster) {
	installCRDs(t, cluster, filepath.Join(findModuleDirectory(t, "ray-operator"), "config", "crd", "bases"), nil)
	address := allocateLoopbackAddresses(t, 1)[0]
	startServer(t, address, nil, "ray-operator", "--kubeconfig", cluster.Kubeconfig,
		"--health-probe-bind-address", address, "--metrics-addr=0", "--enable-leader-election=false")
}

// findModuleDirectory returns the source of the module version from which program was built.
func findModuleDirectory(t *testing.T, program string) string {
	path, err := exec.LookPath(program)
	require.NoError(t, err, "make conformance installs %s", program)
	build, err := buildinfo.ReadFile(path)
	require.NoError(t, err)
	command := exec.CommandContext(t.Context(), "go", "mod", "download", "-json", build.Main.Path+"@"+build.Main.Version)
	command.Dir = t.TempDir() // Outside this module, so that go.sum is unchanged.
	output, err := command.Output()
	require.NoError(t, err, "%s", output)
	var module struct{ Dir string }
	require.NoError(t, json.Unmarshal(output, &module))
	return module.Dir
}

// installCRDs installs the storage version of each CRD in directory.
func installCRDs(t *testing.T, cluster *controlplane.Cluster, directory string, conversion *apiextensionsv1.CustomResourceConversion) {
	files := envtest.CRDInstallOptions{Paths: []string{directory}, ErrorIfPathMissing: true}
	require.NoError(t, envtest.ReadCRDFiles(&files))
	for _, definition := range files.CRDs {
		spec := &definition.Spec
		spec.Conversion = conversion
		spec.Versions = slices.DeleteFunc(spec.Versions, func(version apiextensionsv1.CustomResourceDefinitionVersion) bool {
			return !version.Storage
		})
	}
	_, err := envtest.InstallCRDs(cluster.Config, envtest.CRDInstallOptions{CRDs: files.CRDs, MaxTime: time.Minute})
	require.NoError(t, err)
}
