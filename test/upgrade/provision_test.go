//go:build upgrade

package upgrade_test

import (
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// Until install, provision has an access entry but no role.
func TestStackUpdateBeforeInstallIsHarmless(t *testing.T) {
	e := startBaseline(t)
	e.AllowViolations(environment.Denials)
	plugin := buildPlugin(t, repositoryRoot)
	release, err := e.BuildRelease(t.Context(), filepath.Join(repositoryRoot, "template.yaml"), t.TempDir())
	require.NoError(t, err)
	existing := e.CreateReadyClaim("bare")
	e.ApplyDynamicPool(environment.DynamicPool{Name: dynamicPoolName})

	e.PauseFunctions()
	require.NoError(t, e.DeployRelease(release))
	e.ResumeFunctions()
	e.CreatePendingPod("inference", environment.WithGPUs(1), environment.WithNodeSelector("karpenter.sh/nodepool", dynamicPoolName))
	e.WaitUntil("provision has run 10 times", func() bool { return e.CountInvocations(environment.ProvisionFunction) >= 10 })
	require.Contains(t, e.Log.String(), `User \"gpuclaim:provision\" cannot`)
	require.Len(t, e.ListClaims(), 1)
	// Ten failed deliveries would make a dead letter. The scheduled pass fails, for its alarm, and is not retried.
	for _, invocation := range e.Invocations() {
		if invocation.Function == environment.ProvisionFunction && !strings.Contains(string(invocation.Payload), `"Records"`) {
			continue
		}
		require.NoError(t, invocation.Err, invocation.Function)
		require.NotContains(t, string(invocation.Response), "itemIdentifier", invocation.Function)
	}

	require.NoError(t, runPlugin(t, e.Environment, plugin, "install"))
	e.assertPodGetsAndLosesNode("inference")
	assert.Len(t, e.EC2.Instances(), 2)
	assert.Equal(t, ec2.Running, e.GetInstance(existing.InstanceID()).State)
	assert.False(t, e.GetClaim("bare").IsConditionTrue("Drifted"))
}

// assertPodGetsAndLosesNode takes a pod that only the dynamic pool, which the baseline does not serve, can run.
func (e *installation) assertPodGetsAndLosesNode(name string) {
	instanceID := path.Base(e.GetNode(e.WaitForRunningPod(name).Spec.NodeName).Spec.ProviderID)
	e.expectedInstances[e.GetInstance(instanceID).Tags[environment.TagClaim]] = instanceID
	e.DeletePod(name)
	e.WaitForInstanceState(instanceID, ec2.Terminated)
}
