// Package doctor checks a deployment's prerequisites and health.
package doctor

import (
	"context"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/connection"
	"github.com/gpuclaim/gpuclaim/internal/handlers/operator"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/policy/network"
)

// checker runs the checks. The stack, cluster and kubeconfig checks set the fields that the others read.
type checker struct {
	*connection.Target
	// plannedParameters are the parameters of a stack that is yet to be deployed.
	plannedParameters Parameters

	isStackResolved bool
	cluster         *types.Cluster
	dependencies    *operator.Dependencies
	// getNetwork calls readNetwork once.
	getNetwork func() (*network.Network, error)
}

// requirement is a bit mask of the preconditions of a check.
type requirement int

const (
	// requiresStack means that the stack lookup succeeded, whether or not it found a stack.
	requiresStack requirement = 1 << iota
	requiresDeployment
	requiresCluster
	requiresAPIServer
)

type check struct {
	name         string
	requirements requirement
	run          func(context.Context) Finding
}

// RunChecks runs every check. It is read-only.
func RunChecks(ctx context.Context, t *connection.Target, plannedParameters Parameters) *Report {
	c := &checker{Target: t, plannedParameters: plannedParameters}
	c.getNetwork = sync.OnceValues(func() (*network.Network, error) { return c.readNetwork(ctx) })
	report := &Report{}
	prerequisites := []check{
		{"stack", 0, c.checkStack},
		{"cluster", 0, c.checkCluster},
		{"kubeconfig", requiresCluster, c.checkKubeconfig},
	}
	for _, prerequisite := range prerequisites {
		report.Findings = append(report.Findings, c.runCheck(ctx, prerequisite))
	}
	checks := []check{
		{"authentication", requiresCluster, c.checkAuthentication},
		{"audit-log", requiresStack | requiresCluster, c.checkAuditLog},
		{"endpoint", requiresStack | requiresCluster, c.checkEndpoint},
		{"subnets", requiresAPIServer, c.checkSubnets},
		{"security-groups", requiresAPIServer, c.checkSecurityGroups},
		{"pod-network", requiresAPIServer, c.checkPodNetwork},
		{"ipv6", requiresStack | requiresAPIServer, c.checkIPv6},
		{"ebs-keys", requiresStack | requiresAPIServer, c.checkEBSKeys},
		{"quotas", 0, c.checkQuotas},
		{"spot-role", 0, c.checkSpotRole},
		{"node-identity", requiresStack | requiresCluster, c.checkNodeIdentity},
		{"function-access", requiresStack | requiresDeployment | requiresCluster, c.checkFunctionAccess},
		{"provision", requiresStack | requiresDeployment, c.checkProvisionFunction},
		{"manifests", requiresAPIServer, c.checkManifests},
		{"webhook", requiresStack | requiresAPIServer, c.checkWebhook},
		{"device-plugin", requiresAPIServer, c.checkDevicePlugin},
		{"karpenter", requiresStack | requiresAPIServer, c.checkKarpenter},
		{"pool-overlap", requiresAPIServer, c.checkPoolOverlap},
		{"kueue", requiresAPIServer, c.checkKueue},
		{"classes", requiresStack | requiresDeployment | requiresAPIServer, c.checkNodeClasses},
		{"heartbeat", requiresStack | requiresDeployment | requiresAPIServer, c.checkHeartbeat},
		{"alarms", requiresStack, c.checkAlarmTopic},
		{"dead-letters", requiresStack | requiresDeployment, c.checkDeadLetters},
		{"orphans", requiresStack | requiresAPIServer, c.checkOrphans},
	}
	// A check reports its error in its Finding.
	findings, _ := parallel.Map(checks, func(definition check) (Finding, error) { return c.runCheck(ctx, definition), nil })
	report.Findings = append(report.Findings, findings...)
	report.Cluster = t.ClusterName
	return report
}

func (c *checker) runCheck(ctx context.Context, definition check) (finding Finding) {
	switch {
	case definition.requirements&requiresStack != 0 && !c.isStackResolved:
		finding = Unknown.newFinding("could not check without the stack")
	case definition.requirements&requiresDeployment != 0 && !c.Stack.IsDeployed():
		finding = Skip.newFinding("no stack is deployed")
	case definition.requirements&requiresCluster != 0 && c.cluster == nil:
		finding = Unknown.newFinding("could not check without the cluster")
	case definition.requirements&requiresAPIServer != 0 && c.dependencies == nil:
		finding = Unknown.newFinding("could not check without the cluster's API server")
	default:
		finding = definition.run(ctx)
	}
	finding.Check = definition.name
	return finding
}
