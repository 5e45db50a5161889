package plugin_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/cmd"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/doctor"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/install"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/cloudformation"
)

// oldClaimCRD imitates the CRD of a Karpenter release before v1.
const oldClaimCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodeclaims.karpenter.sh}
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodeClaim, plural: nodeclaims}
  versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

// detachedClock lets the plugin wait without running the functions.
type detachedClock struct{ *clocktesting.FakeClock }

func (c detachedClock) Pause(_ context.Context, duration time.Duration) error {
	c.Step(duration)
	return nil
}

func TestInstallIntoAnEmptyCluster(t *testing.T) {
	f := startFixture(t, environment.Options{NoDefaultClass: true, NoNodes: true})
	f.requireSuccess("uninstall", "--yes")
	f.assertUninstalled()
	f.RunKubectl("delete", "crds", "--all")
	f.assertCheckFails("manifests", "is missing", "kubectl gpuclaim install")
	assert.Contains(t, f.requireExitCode(cmd.ExitError, "status").stderr, "Run kubectl gpuclaim install.")
	f.requireSuccess("uninstall", "--yes")

	// An existing CRD is kept, even one that gpuclaim cannot use.
	f.ApplyManifest(oldClaimCRD)
	getCRD := func() string { return f.RunKubectl("get", "crd", "nodeclaims.karpenter.sh", "-o", "json") }
	before := getCRD()
	changes := parseJSONOutput[install.Result](t, f.requireSuccess("install", "--wait", "0", "-o", "json")).Changes
	assert.Equal(t, before, getCRD())
	assert.Subset(t, changes, []install.Change{
		{Kind: "CustomResourceDefinition", Name: "nodeclaims.karpenter.sh", Action: "kept"},
		{Kind: "CustomResourceDefinition", Name: "nodepools.karpenter.sh", Action: "created"},
		{Kind: "GPUNodeClass", Name: "default", Action: "created"},
	})
	const unprotect = "annotate --overwrite crd nodeclaims.karpenter.sh " + protectionKey + "=false"
	f.assertCheckFails("manifests", "does not serve karpenter.sh/v1",
		`[ -z "$claims" ] && kubectl `+unprotect+" && kubectl delete crd nodeclaims.karpenter.sh")
	f.RunKubectl(strings.Fields(unprotect)...)
	f.RunKubectl("delete", "crd", "nodeclaims.karpenter.sh")

	f.ApplyReadyClass("default", `{tags: {team: research}}`)
	assert.Contains(t, f.requireSuccess("install").stderr, "created CustomResourceDefinition nodeclaims.karpenter.sh")
	f.assertAllChecksPass()
	f.CreateClaim("gpu")
	f.WaitForCondition("gpu", "Launched")
	assert.Equal(t, "research", f.GetClaimInstance("gpu").Tags["team"], "the user's default class was kept")

	f.requireSuccess("uninstall", "--yes")
	assert.Empty(t, f.ListLiveInstances())
	f.clock = detachedClock{clocktesting.NewFakeClock(f.Clock.Now())}
	assert.Contains(t, f.requireExitCode(cmd.ExitError, "install").stderr, "still being deleted")
	require.NoError(t, f.Cluster.FinalizeTerminatingNamespaces(t.Context()))
}

func TestInstallSynchronizesWebhookWithStack(t *testing.T) {
	f := startHealthyFixture(t, environment.Options{Parameters: map[string]string{"AdmissionWebhook": "true", "AuditForwarding": "false"}})
	f.assertAllChecksPass()
	webhooks := f.Cluster.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	secret := f.Template.Secrets[0].Value

	require.NoError(t, webhooks.Delete(t.Context(), "gpuclaim", metav1.DeleteOptions{}))
	f.assertCheckFails("webhook", "has no MutatingWebhookConfiguration", "kubectl gpuclaim install")
	assert.NotContains(t, f.requireSuccess("install", "-o", "json").String(), secret)
	installed, err := webhooks.Get(t.Context(), "gpuclaim", metav1.GetOptions{})
	require.NoError(t, err)
	require.Len(t, installed.Webhooks, 4)
	for _, webhook := range installed.Webhooks {
		assert.Equal(t, f.WebhookURL, *webhook.ClientConfig.URL)
	}
	f.assertAllChecksPass()

	f.updateStack(func(s *cloudformation.Stack) { s.Outputs["AdmissionURL"] = "http://127.0.0.1:1/" })
	assert.NotContains(t, f.assertCheckFails("webhook", "URL differs from the stack output").Detail, secret)
	assert.NotContains(t, f.requireExitCode(cmd.ExitError, "install").String(), secret)

	f.updateStack(func(s *cloudformation.Stack) { delete(s.Outputs, "AdmissionURL") })
	f.assertCheckWarns("webhook", "no stack has the webhook", "kubectl delete mutatingwebhookconfiguration gpuclaim")
	f.requireSuccess("install")
	f.assertFinding("webhook", doctor.Skip, nil)
}
