package connection

import (
	"fmt"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/clients/lambdaenv"
)

// Stack is a CloudFormation stack of template.yaml.
type Stack struct {
	Name, Status        string
	Parameters, Outputs map[string]string
}

// IsDeployed reports whether there is a stack whose creation has finished.
func (s *Stack) IsDeployed() bool { return s != nil && len(s.Outputs) > 0 }

// HasAdmissionWebhook reports whether there is a stack with the admission webhook.
func (s *Stack) HasAdmissionWebhook() bool { return s != nil && s.Outputs["AdmissionURL"] != "" }

// HasProvisionFunction is false for the stack of a release without dynamic pools.
func (s *Stack) HasProvisionFunction() bool { return s != nil && s.Outputs["ProvisionQueueURL"] != "" }

func (s *Stack) clusterName() string { return s.Parameters["ClusterName"] }

// isGPUClaimStack checks parameters, because a stack whose creation failed has no outputs.
func (s *Stack) isGPUClaimStack() bool {
	return s.clusterName() != "" && s.Parameters["OrphanGrace"] != "" && s.Parameters["AuditForwarding"] != ""
}

func (s *Stack) parseSettings() (lambdaenv.Settings, error) {
	grace, err := time.ParseDuration(s.Parameters["OrphanGrace"])
	if err != nil {
		return lambdaenv.Settings{}, fmt.Errorf("stack %s, parameter OrphanGrace: %w", s.Name, err)
	}
	return lambdaenv.Settings{
		InstanceProfile: s.Outputs["NodeInstanceProfile"],
		OrphanGrace:     grace,
		SweepDryRun:     s.Parameters["SweepDryRun"] == "true",
		Scope:           karpenter.Scope{ServeEC2NodeClassClaims: s.Parameters["ServeEC2NodeClassClaims"] == "true"},
	}, nil
}
