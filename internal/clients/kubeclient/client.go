// Package kubeclient reads and writes the types of internal/apis through client-go's REST client. It has no cache and
// no watch: each invocation reads the current state from the API server.
package kubeclient

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

const (
	requestTimeout      = 15 * time.Second
	gpuclaimAPIVersion  = wellknown.Group + "/v1alpha1"
	karpenterAPIVersion = "karpenter.sh/v1"
)

// Client has one field for each kind that gpuclaim uses.
type Client struct {
	NodeClaims    Resource[karpenter.NodeClaim, *karpenter.NodeClaim]
	NodePools     Resource[karpenter.NodePool, *karpenter.NodePool]
	NodeClasses   Resource[v1alpha1.GPUNodeClass, *v1alpha1.GPUNodeClass]
	LaunchRecords Resource[v1alpha1.LaunchRecord, *v1alpha1.LaunchRecord]
	FleetRequests Resource[v1alpha1.FleetRequest, *v1alpha1.FleetRequest]
	InstanceLocks Resource[v1alpha1.InstanceLock, *v1alpha1.InstanceLock]

	Nodes                  Resource[core.Node, *core.Node]
	Pods                   Resource[core.Pod, *core.Pod]
	PersistentVolumeClaims Resource[core.PersistentVolumeClaim, *core.PersistentVolumeClaim]
	VolumeAttachments      Resource[core.VolumeAttachment, *core.VolumeAttachment]
	resourceSlices         Resource[core.ResourceSlice, *core.ResourceSlice]
	betaResourceSlices     Resource[core.ResourceSlice, *core.ResourceSlice]
	Leases                 Resource[core.Lease, *core.Lease]
	Events                 Resource[core.Event, *core.Event]

	configMaps Resource[configMap, *configMap]
}

// New returns a client for the API server that config names.
func New(config *rest.Config) (*Client, error) {
	// The scheme decodes only error responses.
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})

	config = rest.CopyConfig(config)
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent = "gpuclaim"
	config.Timeout = requestTimeout
	config.QPS = -1 // limitedTransport limits concurrency instead of the request rate.
	config.Wrap(newLimitedTransport)
	config.WarningHandler = rest.NoWarnings{}
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("creating a Kubernetes client: %w", err)
	}

	newEndpoint := func(apiVersion, kind, plural string) endpoint {
		return endpoint{client: client, apiVersion: apiVersion, kind: kind, plural: plural}
	}
	c := &Client{}
	c.NodeClaims.endpoint = newEndpoint(karpenterAPIVersion, "NodeClaim", "nodeclaims")
	c.NodePools.endpoint = newEndpoint(karpenterAPIVersion, "NodePool", "nodepools")
	c.NodeClasses.endpoint = newEndpoint(gpuclaimAPIVersion, "GPUNodeClass", "gpunodeclasses")
	c.LaunchRecords.endpoint = newEndpoint(gpuclaimAPIVersion, "GPULaunchRecord", "gpulaunchrecords")
	c.FleetRequests.endpoint = newEndpoint(gpuclaimAPIVersion, "GPUFleetRequest", "gpufleetrequests")
	c.InstanceLocks.endpoint = newEndpoint(gpuclaimAPIVersion, "GPUInstanceLock", "gpuinstancelocks")
	c.Nodes.endpoint = newEndpoint("v1", "Node", "nodes")
	c.Pods.endpoint = newEndpoint("v1", "Pod", "pods")
	c.PersistentVolumeClaims.endpoint = newEndpoint("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
	c.VolumeAttachments.endpoint = newEndpoint("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments")
	c.resourceSlices.endpoint = newEndpoint("resource.k8s.io/v1", "ResourceSlice", "resourceslices")
	c.betaResourceSlices.endpoint = newEndpoint("resource.k8s.io/v1beta1", "ResourceSlice", "resourceslices")
	c.Leases.endpoint = newEndpoint("coordination.k8s.io/v1", "Lease", "leases")
	c.Events.endpoint = newEndpoint("v1", "Event", "events")
	c.Events.namespace = metav1.NamespaceDefault // The namespace for Events of cluster-scoped objects.
	c.configMaps.endpoint = newEndpoint("v1", "ConfigMap", "configmaps")
	c.configMaps.namespace = wellknown.Namespace
	return c, nil
}

type endpoint struct {
	client                              *rest.RESTClient
	apiVersion, kind, plural, namespace string
	clearsManagedFields                 bool
}

func (e endpoint) newRequest(verb string) *rest.Request {
	root := "/apis"
	if e.apiVersion == "v1" {
		root = "/api"
	}
	return e.client.Verb(verb).AbsPath(root, e.apiVersion).NamespaceIfScoped(e.namespace, e.namespace != "").Resource(e.plural)
}
