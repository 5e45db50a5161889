package operator

import (
	"context"
	"encoding/base64"
	"fmt"
	"log/slog"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sts"
	"golang.org/x/oauth2"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"sigs.k8s.io/aws-iam-authenticator/pkg/token"

	"github.com/gpuclaim/gpuclaim/internal/clients/awsclient"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/clients/lambdaenv"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/controllers/garbagecollection"
	"github.com/gpuclaim/gpuclaim/internal/events"
)

// ClusterMaxAge is how soon a warm function notices a cluster's upgrade. A recreated cluster has a new endpoint,
// so until then its calls only fail.
const ClusterMaxAge = 10 * time.Minute

// Connector keeps a function's connection to its cluster from one invocation to the next.
type Connector struct {
	runtime lambdaenv.Runtime
	aws     *awsclient.Client
	log     *slog.Logger

	current     *Dependencies
	connectedAt time.Time
}

// NewConnector makes no call.
func NewConnector(runtime lambdaenv.Runtime) *Connector {
	return &Connector{runtime: runtime, aws: awsclient.New(runtime.AWS), log: runtime.NewLogger()}
}

// Connect returns the dependencies, and describes the cluster again if the last description is older than maxAge.
func (c *Connector) Connect(ctx context.Context, maxAge time.Duration) (*Dependencies, error) {
	if c.current != nil && c.runtime.Clock.Since(c.connectedAt) < maxAge {
		return c.current, nil
	}
	cluster, err := c.aws.DescribeCluster(ctx, c.runtime.Config.Cluster)
	if err != nil {
		return nil, err
	}
	kube, err := c.getKubeClient(cluster)
	if err != nil {
		return nil, err
	}
	c.current = NewDependencies(c.runtime.Config.Settings, cluster, kube, c.aws, c.runtime.Clock, c.log)
	c.connectedAt = c.runtime.Clock.Now()
	return c.current, nil
}

// NewDeletedClusterCollector returns the one controller that needs no connection to the cluster.
func (c *Connector) NewDeletedClusterCollector() *garbagecollection.DeletedClusterCollector {
	config := c.runtime.Config
	return &garbagecollection.DeletedClusterCollector{
		ClusterName: config.Cluster, DryRun: config.SweepDryRun, EC2: c.aws,
		Events: &events.Recorder{Cluster: config.Cluster, Log: c.log}, Clock: c.runtime.Clock, Log: c.log,
	}
}

func (c *Connector) getKubeClient(cluster *cloudprovider.Cluster) (*kubeclient.Client, error) {
	if c.current != nil && c.current.Cluster.Endpoint == cluster.Endpoint && c.current.Cluster.CA == cluster.CA {
		return c.current.Kube, nil
	}
	authority, err := base64.StdEncoding.DecodeString(cluster.CA)
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's certificate authority: %w", err)
	}
	generator, err := token.NewGenerator(false, false)
	if err != nil {
		return nil, err
	}
	// A warm function outlives its token, so each request checks the expiry.
	tokens := transport.NewCachedTokenSource(eksTokenSource{generator: generator, sts: sts.NewFromConfig(c.runtime.AWS), cluster: cluster.Cluster})
	return kubeclient.New(&rest.Config{
		Host:            cluster.Endpoint,
		TLSClientConfig: rest.TLSClientConfig{CAData: authority},
		WrapTransport:   transport.Wrappers(c.runtime.WrapTransport, transport.ResettableTokenSourceWrapTransport(tokens)),
	})
}

// eksTokenSource signs tokens with the function's own credentials, which takes no call.
type eksTokenSource struct {
	generator token.Generator
	sts       *sts.Client
	cluster   string
}

func (e eksTokenSource) Token() (*oauth2.Token, error) {
	signed, err := e.generator.GetWithSTS(e.cluster, e.sts)
	// Round(0) drops the monotonic clock, which may stop while Lambda has the process frozen.
	return &oauth2.Token{AccessToken: signed.Token, Expiry: signed.Expiration.Round(0)}, err
}
