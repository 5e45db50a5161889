package plugin_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/cmd"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/doctor"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/cloudformation"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/logs"
)

func TestDoctorChecksTheProvisionFunctionAndItsTriggers(t *testing.T) {
	f := startHealthyFixture(t, environment.Options{Parameters: map[string]string{"AdmissionWebhook": "true"}})
	f.RunKubectl("patch", "mutatingwebhookconfiguration", "gpuclaim", "--type=json", "-p", `[{"op": "remove", "path": "/webhooks/2"}]`)
	f.assertCheckFails("webhook", "has 3 of this version's 4 webhooks", "kubectl gpuclaim install")

	f.Logs.DeleteGroup(environment.AuditLogGroup)
	f.Logs.CreateGroup(environment.AuditLogGroup)
	require.NoError(t, f.Logs.Subscribe(logs.Subscription{
		LogGroup: environment.AuditLogGroup, FilterPattern: `{ $.user.username != "gpuclaim:*" }`, Deliver: func([]byte) error { return nil },
	}))
	f.assertCheckFails("audit-log", "matches no pods", "AuditForwarding=true")

	provision, _ := f.Template.GetFunction(environment.ProvisionFunction)
	require.NoError(t, f.EKS.DeleteAccessEntry(environment.ClusterName, provision.RoleARN))
	f.assertCheckFails("function-access", "--logical-resource-id ProvisionRole", "--username gpuclaim:provision")

	f.updateStack(func(s *cloudformation.Stack) { s.Outputs["ProvisionQueueURL"] += "-deleted" })
	f.assertCheckFails("provision", "does not exist", "sqs create-queue")

	f.updateStack(func(s *cloudformation.Stack) { delete(s.Outputs, "ProvisionQueueURL") })
	f.assertCheckFails("provision", "is of an earlier release", "sam deploy")
	f.assertFinding("function-access", doctor.OK, nil)
	f.assertFinding("audit-log", doctor.OK, nil)
}

func TestDoctorWarnsOfAKarpenterPoolThatServesTheSamePods(t *testing.T) {
	f := startHealthyFixture(t, environment.Options{})
	applyKarpenterPool := func(instanceType string) {
		f.ApplyDynamicPool(environment.DynamicPool{
			Name: "general", Template: []environment.ClaimOption{setEC2NodeClassRef, environment.WithInstanceTypes(instanceType)},
		})
	}
	applyKarpenterPool("g6.xlarge")
	f.assertFinding("pool-overlap", doctor.Skip, nil)
	f.ApplyDynamicPool(environment.DynamicPool{})
	f.assertCheckWarns("pool-overlap", "NodePool workers and Karpenter's general (nvidia.com/gpu)", "kubectl edit nodepool general")
	applyKarpenterPool("m5.large")
	f.assertFinding("pool-overlap", doctor.OK, nil)
}

func TestUninstallRevokesProvisionBeforeItDrainsNodes(t *testing.T) {
	f := startFixture(t, environment.Options{})
	f.AllowViolations(environment.Denials)
	f.ApplyDynamicPool(environment.DynamicPool{})
	f.CreatePendingPod("job", environment.WithGPUs(1), environment.WithDoNotDisrupt())
	f.BindPod("job", f.WaitForPoolSize(1)[0].Status.NodeName)
	f.WaitForRunningPod("job")

	blocked := f.requireExitCode(cmd.ExitCheckFailed, "uninstall", "--yes", "--wait", "5s")
	assert.Regexp(t, `(?s)deleted ClusterRoleBinding gpuclaim:provision.*deleted NodePool workers`, blocked.stderr)
	f.CreatePendingPod("replacement", environment.WithGPUs(1))
	f.DeletePod("job")
	f.requireSuccess("uninstall", "--yes")
	f.AdvanceClock(15 * time.Minute) // A failing message would be dead-lettered by now.

	f.assertUninstalled()
	assert.Empty(t, f.ListClaims())
	assert.Len(t, f.EC2.Instances(), 1)
}
