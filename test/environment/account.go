package environment

import (
	"context"
	"net/http/httptest"
	"strings"
	"time"

	awsec2 "github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/test/environment/controlplane"
	"github.com/gpuclaim/gpuclaim/test/environment/externalaws"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/eks"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/kms"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/pricing"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/sns"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ssm"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/sts"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

// Account is the simulated AWS account, without the resources of the template.
type Account struct {
	Gateway *gateway.Gateway
	EC2     *ec2.Service
	EKS     *eks.Service
	SSM     *ssm.Service
	SNS     *sns.Service
	// AdminEC2 calls EC2 through the SDK, as an administrator.
	AdminEC2 *awsec2.Client
	// AWSURL is the gateway's address on loopback.
	AWSURL string

	externalAWS *externalaws.Simulator
}

// GetClusterJoinParameters returns the cluster parameters that an instance's user data must contain to join.
func (e *Environment) GetClusterJoinParameters() kubelet.Cluster {
	return kubelet.Cluster{
		Name:        ClusterName,
		Endpoint:    strings.TrimSuffix(e.Cluster.Config.Host, "/"),
		CA:          e.Cluster.Config.CAData,
		ServiceCIDR: controlplane.ServiceCIDR,
		Version:     controlplane.Version,
	}
}

func (e *Environment) createAccount(ctx context.Context) error {
	e.Gateway = gateway.New(e.Clock)
	e.SSM = ssm.New(e.Gateway)
	e.EKS = eks.New(e.Gateway)
	e.EC2 = ec2.New(e.Gateway, e.SSM)
	e.SNS = sns.New(e.Gateway)
	kms.Register(e.Gateway, e.EC2)
	pricing.Register(e.Gateway, e.EC2)
	sts.Register(e.Gateway)
	e.AdminEC2 = awsec2.NewFromConfig(e.Gateway.Config(gateway.AdminKey))

	server := httptest.NewServer(e.Gateway)
	e.AWSURL = server.URL
	e.onStop(func() error {
		server.CloseClientConnections()
		server.Close()
		return nil
	})

	clusterInfo := e.GetClusterJoinParameters()
	e.EKS.Create(eks.Cluster{
		Name:                 clusterInfo.Name,
		Endpoint:             clusterInfo.Endpoint,
		CertificateAuthority: clusterInfo.CA,
		ServiceCIDR:          clusterInfo.ServiceCIDR,
		Version:              clusterInfo.Version,
		CreatedAt:            e.Clock.Now().Add(-24 * time.Hour).Truncate(time.Second),
		AuditLogging:         true,
	})
	// Authentication tokens are signed with the real time, regardless of the function's clock.
	e.Cluster.SetAuthenticator(controlplane.IAMAuthenticator{ClusterName: ClusterName, Account: e.Gateway, EKS: e.EKS, Clock: clock.RealClock{}}.Authenticate)
	e.onStop(func() error { e.Cluster.SetAuthenticator(nil); return nil })

	if err := e.addExistingNodeRole(); err != nil {
		return err
	}
	if e.options.AWSEndpoint == "" {
		return nil
	}
	var err error
	if e.externalAWS, err = externalaws.Connect(ctx, e.options.AWSEndpoint, clusterInfo); err != nil {
		return err
	}
	e.onStop(func() error { e.externalAWS.Close(); return nil })
	e.Gateway.ProxyServices(e.externalAWS.URL, "ec2", "ssm", "eks")
	return nil
}

// addExistingNodeRole creates the instance profile and the access entry for parameter NodeRoleArn, if it is set.
func (e *Environment) addExistingNodeRole() error {
	role := e.options.Parameters["NodeRoleArn"]
	if role == "" {
		return nil
	}
	e.EC2.AddInstanceProfile(e.options.Parameters["NodeInstanceProfileName"], role)
	return e.EKS.CreateAccessEntry(ClusterName, eks.AccessEntry{PrincipalARN: role, Type: "EC2_LINUX"})
}
