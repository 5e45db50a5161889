// Package infra embeds the Kubernetes manifests that gpuclaim installs.
package infra

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	karpenter "sigs.k8s.io/karpenter/pkg/apis"
)

const documentSeparator = "---\n"

// ClusterManifests holds the CRDs, the namespace, the roles and the admission policy, under cluster/.
//
//go:embed cluster/*.yaml
var ClusterManifests embed.FS

// ProvisioningRequestCRD is the CRD through which Kueue requests nodes.
//
//go:embed provisioningrequest-crd.yaml
var ProvisioningRequestCRD []byte

//go:embed webhook.yaml
var webhookTemplate []byte

// RenderWebhookManifest renders the admission webhook's configuration. url must include the secret path. A nil caBundle
// selects the system trust roots, which a function URL requires.
func RenderWebhookManifest(url string, caBundle []byte) ([]byte, error) {
	clientConfig, err := json.Marshal(struct {
		URL      string `json:"url"`
		CABundle []byte `json:"caBundle,omitempty"`
	}{url, caBundle})
	if err != nil {
		return nil, err
	}
	return bytes.ReplaceAll(webhookTemplate, []byte("CLIENT_CONFIG"), clientConfig), nil
}

// GetKarpenterCRDs returns the NodeClaim and NodePool CRDs of the pinned Karpenter module, as one manifest.
func GetKarpenterCRDs() []byte {
	return joinManifests(karpenter.NodeClaimCRD, karpenter.NodePoolCRD)
}

// GetUpstreamCRDs returns the CRDs of other projects' APIs that gpuclaim serves, as one manifest. A Karpenter or Cluster
// Autoscaler installation may own them, so callers must create them and never update them.
func GetUpstreamCRDs() []byte {
	return joinManifests(GetKarpenterCRDs(), ProvisioningRequestCRD)
}

func joinManifests(manifests ...[]byte) []byte {
	return bytes.Join(manifests, []byte("\n"+documentSeparator))
}

// LoadClusterObjects returns the objects of ClusterManifests, in an order in which they can be applied.
func LoadClusterObjects() ([]*unstructured.Unstructured, error) {
	files, err := fs.Glob(ClusterManifests, "cluster/*.yaml")
	if err != nil {
		return nil, err
	}
	var combinedManifest []byte
	for _, file := range files {
		manifest, err := ClusterManifests.ReadFile(file)
		if err != nil {
			return nil, err
		}
		if path.Base(file) != "kustomization.yaml" {
			combinedManifest = fmt.Appendf(combinedManifest, "%s%s\n", documentSeparator, manifest)
		}
	}
	return DecodeManifest(combinedManifest)
}

// DecodeManifest decodes a stream of YAML or JSON documents. A List is expanded into its items.
func DecodeManifest(manifest []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifest), len(manifest)+1)
	for {
		var object *unstructured.Unstructured
		switch err := decoder.Decode(&object); {
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, err
		case object == nil:
		case object.IsList():
			list, err := object.ToList()
			if err != nil {
				return nil, err
			}
			for i := range list.Items {
				objects = append(objects, &list.Items[i])
			}
		default:
			objects = append(objects, object)
		}
	}
}
