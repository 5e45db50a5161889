package permissions_test

import (
	"flag"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/environment/controlplane"
)

var revokeEveryGrant = flag.Bool("every-grant", false, "revoke every IAM action and RBAC verb in turn, instead of a sample")

// sampledGrants maps each grant that is revoked by default to a case that then fails. Every other grant must be used
// by some case. Any denial fails a case, so removing such a grant also fails the test.
var sampledGrants = map[string]string{
	"ReconcileRole LaunchFrom: ec2:RunInstances":         "launch",
	"ReconcileRole PassTheNodeRole: iam:PassRole":        "launch",
	"ReconcileRole TagLinkableInstances: ec2:CreateTags": "link",
	"ReconcileRole GrantKeysToEc2: kms:CreateGrant":      "ebs-key",
	"ForwardRole: events:PutEvents":                      "launch",
	"AdmitRole: sqs:SendMessage":                         "webhook",
	"ProvisionRole ReadPrices: pricing:GetProducts":      "provision",
	"gpuclaim:provision: patch nodes":                    "provision",
	"gpuclaim:reconcile: create gpufleetrequests":        "launch",
	"gpuclaim:sweep: delete gpulaunchrecords":            "sweep",
}

// grant is one IAM action of one statement, or one RBAC verb on one resource of one role.
type grant struct {
	principal, permission string
	// revoke changes the cluster, or returns another template, for the rest of a test.
	revoke func(*testing.T, *controlplane.Cluster) (template string)
	// denialPattern matches the error that is reported when the permission is denied.
	denialPattern string
}

func TestEveryGrantIsUsedAndRequired(t *testing.T) {
	template := readRepositoryFile(t, "template.yaml")
	casesByPermission := map[string][]string{}
	passedCount := 0
	for _, name := range slices.Sorted(maps.Keys(permissionCases)) {
		t.Run("as shipped, "+name, func(t *testing.T) {
			r := runCase(t, sharedCluster.Acquire(t), template, permissionCases[name])
			require.Empty(t, r.formatFailures())
			passedCount++
			for _, permission := range slices.Concat(listUsedActions(r), listUsedVerbs(t, r)) {
				casesByPermission[permission] = slices.Compact(append(casesByPermission[permission], name))
			}
		})
	}

	if passedCount < len(permissionCases) {
		return // A case failed, or -run excluded it.
	}

	var names []string
	for _, g := range slices.Concat(listIAMGrants(t, template), listRBACGrants(t, template)) {
		if strings.HasPrefix(g.permission, "logs:") {
			continue // Lambda writes the logs, and the simulator stores none.
		}
		name := g.principal + ": " + g.permission
		isOfProvision := strings.HasPrefix(g.principal, "ProvisionRole") || strings.HasPrefix(g.principal, "gpuclaim:provision")
		caseNames := casesByPermission[qualifyPermission(g.permission, isOfProvision)]
		names = append(names, name)
		assert.NotEmpty(t, caseNames, "no case uses %s", name)
		if sampledGrants[name] != "" {
			caseNames = []string{sampledGrants[name]}
		} else if !*revokeEveryGrant {
			continue
		}
		// Several statements may grant one action, so not every case that uses it needs this one.
		failsWithoutGrant := func(caseName string) (hasFailed bool) {
			t.Run("without "+name+", "+caseName, func(t *testing.T) {
				apiServer := sharedCluster.Acquire(t)
				failure := runCase(t, apiServer, g.revoke(t, apiServer), permissionCases[caseName]).formatFailures()
				hasFailed = failure != ""
				if hasFailed {
					assert.Regexp(t, g.denialPattern, failure)
				}
			})
			return hasFailed
		}
		assert.True(t, slices.ContainsFunc(caseNames, failsWithoutGrant), "no case needs %s", name)
	}
	assert.Subset(t, names, slices.Collect(maps.Keys(sampledGrants)))
}

// qualifyPermission keeps a call of another function from counting as a use of provision's grant, and the reverse.
func qualifyPermission(permission string, isOfProvision bool) string {
	if isOfProvision {
		return "provision " + permission
	}
	return permission
}

// listUsedActions lists the IAM actions required by a run's calls to AWS.
func listUsedActions(r *caseRun) []string {
	var actions []string
	// Lambda polls each queue with its function's role.
	for _, action := range []string{"sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"} {
		actions = append(actions, action, qualifyPermission(action, true))
	}
	provision, _ := r.Template.GetFunction(environment.ProvisionFunction)
	for _, call := range r.Gateway.Calls() {
		actions = append(actions, qualifyPermission(call.Service+":"+strings.TrimSuffix(call.Action, "Batch"), call.Principal == provision.RoleARN))
		if call.Action == "CreateFleet" {
			actions = append(actions, "ec2:RunInstances", "ec2:CreateTags", "iam:PassRole")
		}
	}
	if r.EC2.Settings().DefaultEBSKey != "" {
		actions = append(actions,
			"kms:CreateGrant", "kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKeyWithoutPlaintext", "kms:ReEncryptFrom",
			"kms:ReEncryptTo")
	}
	return actions
}

// listUsedVerbs lists the RBAC verbs and resources required by a run's calls to the API server.
func listUsedVerbs(t *testing.T, r *caseRun) (verbs []string) {
	for _, call := range r.KubeCalls() {
		request, err := http.NewRequest(call.Method, call.Path, nil)
		require.NoError(t, err)
		info, err := requestInfoFactory.NewRequestInfo(request)
		require.NoError(t, err)
		verb := info.Verb + " " + strings.TrimSuffix(info.Resource+"/"+info.Subresource, "/")
		verbs = append(verbs, qualifyPermission(verb, call.Function == environment.ProvisionFunction))
	}
	return verbs
}
