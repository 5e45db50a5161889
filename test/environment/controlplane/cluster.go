// Package controlplane runs a real kube-apiserver and etcd on loopback, configured like an EKS control plane: RBAC,
// NodeRestriction, the EKS audit policy and IAM tokens. StartControllers adds kube-scheduler and
// kube-controller-manager. It runs no kubelet; package kubelet simulates them.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	// Version is the Kubernetes version that is installed if KUBEBUILDER_ASSETS is unset.
	Version = "1.34"
	// ServiceCIDR is the address range of Services. Node user data must contain it.
	ServiceCIDR = "10.100.0.0/16"

	startTimeout = 2 * time.Minute
)

// Options configures Start.
type Options struct {
	// Manifests modifies or skips objects before they are installed. If it is nil, they are installed unchanged.
	Manifests ManifestHook
}

// Cluster is a running control plane. Its clients act as an administrator.
type Cluster struct {
	Config  *rest.Config
	Client  kubernetes.Interface
	Dynamic dynamic.Interface
	// Kubeconfig and Kubectl are the paths of the administrator's configuration and of the binary.
	Kubeconfig string
	Kubectl    string

	options         Options
	directory       string
	binaryDirectory string
	env             *envtest.Environment
	metadata        metadata.Interface
	audit           *auditLog
	tokens          *tokenReviewer
	webhook         *httptest.Server
	log             *os.File
}

// Start starts a control plane, and returns when Karpenter's CRDs and the manifests of infra/cluster are installed.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	binaryDirectory, err := findBinaries(ctx)
	if err != nil {
		return nil, err
	}
	directory, err := createTempDirectory()
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		Kubeconfig:      filepath.Join(directory, "kubeconfig"),
		Kubectl:         filepath.Join(binaryDirectory, "kubectl"),
		options:         options,
		directory:       directory,
		binaryDirectory: binaryDirectory,
		audit:           newAuditLog(),
		tokens:          newTokenReviewer(),
	}
	c.webhook = httptest.NewServer(c.tokens)
	if err := c.startControlPlane(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("start the control plane: %w%s", err, c.readLogTail("kube-apiserver")), c.Stop())
	}
	return c, nil
}

func (c *Cluster) startControlPlane(ctx context.Context) error {
	server, err := c.configureAPIServer()
	if err != nil {
		return err
	}
	log.SetLogger(logr.Discard()) // Without a logger, controller-runtime prints a stack trace.
	c.env = &envtest.Environment{
		UseExistingCluster:       ptr.To(false),
		ControlPlaneStartTimeout: startTimeout,
		ControlPlane: envtest.ControlPlane{
			APIServer:   server,
			Etcd:        &envtest.Etcd{Path: filepath.Join(c.binaryDirectory, "etcd"), DataDir: filepath.Join(c.directory, "etcd")},
			KubectlPath: c.Kubectl,
		},
	}
	if c.Config, err = c.env.Start(); err != nil {
		return err
	}
	c.Config.QPS = -1
	c.Config.WarningHandler = rest.NoWarnings{}
	if c.Client, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	if c.Dynamic, err = dynamic.NewForConfig(c.Config); err != nil {
		return err
	}
	if c.metadata, err = metadata.NewForConfig(c.Config); err != nil {
		return err
	}
	if err := os.WriteFile(c.Kubeconfig, c.env.KubeConfig, 0o600); err != nil {
		return err
	}
	if err := c.installManifests(ctx); err != nil {
		return err
	}
	return c.resetAuditState(ctx)
}

func (c *Cluster) configureAPIServer() (*envtest.APIServer, error) {
	policy := filepath.Join(c.directory, "audit-policy.yaml")
	webhook := filepath.Join(c.directory, "token-webhook.yaml")
	if err := errors.Join(os.WriteFile(policy, auditPolicy, 0o600), writeWebhookConfig(webhook, c.webhook.URL)); err != nil {
		return nil, err
	}
	var err error
	if c.log, err = os.Create(c.getLogPath("kube-apiserver")); err != nil {
		return nil, err
	}
	server := &envtest.APIServer{Path: filepath.Join(c.binaryDirectory, "kube-apiserver"), Out: c.audit, Err: c.log}
	server.Configure().
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none").
		Set("service-cluster-ip-range", ServiceCIDR).
		Set("authorization-mode", "Node,RBAC").
		Set("enable-admission-plugins", "NodeRestriction,ExtendedResourceToleration").
		Set("audit-policy-file", policy).
		Set("audit-log-path", "-").
		Set("authentication-token-webhook-config-file", webhook).
		Set("authentication-token-webhook-version", "v1").
		Set("authentication-token-webhook-cache-ttl", "0s").
		// No Node has an address of this type, so kubectl logs and exec fail without dialing a simulated private IP.
		Set("kubelet-preferred-address-types", "ExternalIP").
		// Without this flag, an open watch delays shutdown by one minute.
		Set("shutdown-send-retry-after", "true")
	return server, nil
}

// Stop stops kube-apiserver and etcd, and removes their data.
func (c *Cluster) Stop() error {
	var errs []error
	if c.env != nil {
		errs = append(errs, c.env.Stop())
	}
	if c.log != nil {
		errs = append(errs, c.log.Close())
	}
	c.webhook.Close()
	return errors.Join(append(errs, os.RemoveAll(c.directory))...)
}

func (c *Cluster) getLogPath(program string) string {
	return filepath.Join(c.directory, program+".log")
}

func (c *Cluster) readLogTail(program string) string {
	const length = 2000
	log, err := os.ReadFile(c.getLogPath(program))
	if err != nil || len(log) == 0 {
		return ""
	}
	return "\nthe " + program + " log ends with:\n" + string(log[max(0, len(log)-length):])
}

// createTempDirectory prefers /dev/shm, because etcd before 3.5 cannot disable fsync. It checks the free space first,
// because /dev/shm in a container is often smaller than etcd's write-ahead log.
func createTempDirectory() (string, error) {
	const sharedMemoryDirectory = "/dev/shm"
	const requiredBytes = 2 << 30
	var stat syscall.Statfs_t
	if syscall.Statfs(sharedMemoryDirectory, &stat) == nil && stat.Bavail*uint64(stat.Bsize) >= requiredBytes {
		return os.MkdirTemp(sharedMemoryDirectory, "gpuclaim-cluster-")
	}
	return os.MkdirTemp("", "gpuclaim-cluster-")
}
