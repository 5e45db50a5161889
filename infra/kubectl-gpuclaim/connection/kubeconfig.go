package connection

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// kubeContext describes the cluster of the kubeconfig's current context.
type kubeContext struct {
	config *rest.Config
	// alias is the name of the kubeconfig's cluster entry. name and region identify the EKS cluster, and are empty if unknown.
	alias, name, region string
	namespace           string
}

// Namespace returns the default namespace of the kubeconfig's context.
func (t *Target) Namespace() string { return cmp.Or(t.context.namespace, "default") }

func (o *Options) readKubeconfig() (kubeContext, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &o.overrides)
	raw, err := loader.RawConfig()
	if err != nil {
		return kubeContext{}, err
	}
	var result kubeContext
	if result.config, err = loader.ClientConfig(); err != nil {
		return result, err
	}
	if current := raw.Contexts[cmp.Or(o.overrides.CurrentContext, raw.CurrentContext)]; current != nil {
		result.alias, result.namespace = current.Cluster, current.Namespace
	}
	execProvider := result.config.ExecProvider
	result.name, result.region = parseClusterIdentity(result.alias, execProvider)
	isProfileVariable := func(variable clientcmdapi.ExecEnvVar) bool { return variable.Name == "AWS_PROFILE" }
	if execProvider != nil && o.Profile != "" && !slices.ContainsFunc(execProvider.Env, isProfileVariable) {
		execProvider.Env = append(execProvider.Env, clientcmdapi.ExecEnvVar{Name: "AWS_PROFILE", Value: o.Profile})
	}
	return result, rest.LoadTLSFiles(result.config)
}

// parseClusterIdentity parses an alias in the format of the AWS CLI or eksctl, or else the exec credential plugin's arguments.
func parseClusterIdentity(alias string, execProvider *clientcmdapi.ExecConfig) (name, region string) {
	if parsed, err := arn.Parse(alias); err == nil && parsed.Service == "eks" {
		return strings.TrimPrefix(parsed.Resource, "cluster/"), parsed.Region
	}
	if prefix, ok := strings.CutSuffix(alias, ".eksctl.io"); ok {
		name, region, _ = strings.Cut(prefix, ".")
		return name, region
	}
	for i := 1; execProvider != nil && i < len(execProvider.Args); i++ {
		switch execProvider.Args[i-1] {
		case "--cluster-name", "-i":
			name = execProvider.Args[i]
		case "--region":
			region = execProvider.Args[i]
		}
	}
	return name, region
}

// kubeconfigMatchesCluster compares the endpoint or the certificate authority. The latter supports a tunnel to a private endpoint.
func (t *Target) kubeconfigMatchesCluster(cluster *cloudprovider.Cluster) bool {
	normalizeAddress := func(address string) string {
		return strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(address), "/"), ":443")
	}
	authority, err := base64.StdEncoding.DecodeString(cluster.CA)
	trusted := bytes.TrimSpace(t.context.config.CAData)
	return normalizeAddress(t.context.config.Host) == normalizeAddress(cluster.Endpoint) ||
		(err == nil && len(trusted) > 0 && bytes.Equal(trusted, bytes.TrimSpace(authority)))
}
