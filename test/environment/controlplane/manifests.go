package controlplane

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-api/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"github.com/gpuclaim/gpuclaim/infra"
)

// installerFieldManager is the field manager of the objects that Start installs. Reset preserves those objects.
const installerFieldManager = "cluster-installer"

// ManifestHook is called for each object before it is installed. It may modify the object, or return false to skip it.
type ManifestHook func(object *unstructured.Unstructured) (install bool)

// ApplyManifest applies a stream of YAML documents with server-side apply. Like kubectl, it rejects unknown fields.
func (c *Cluster) ApplyManifest(ctx context.Context, manifest []byte) error {
	objects, err := decodeManifest(manifest)
	if err != nil {
		return err
	}
	return c.applyObjects(ctx, objects, "test")
}

func (c *Cluster) installManifests(ctx context.Context) error {
	root, err := FindRepositoryRoot()
	if err != nil {
		return err
	}
	paths, err := filepath.Glob(filepath.Join(root, "infra", "cluster", "*.yaml"))
	if err != nil {
		return err
	}
	manifests := [][]byte{infra.GetUpstreamCRDs()}
	for _, path := range paths {
		if filepath.Base(path) == "kustomization.yaml" {
			continue
		}
		manifest, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		manifests = append(manifests, manifest)
	}
	objects, err := decodeManifest(bytes.Join(manifests, []byte("\n---\n")))
	if err != nil {
		return err
	}
	if hook := c.options.Manifests; hook != nil {
		objects = slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool { return !hook(object) })
	}
	for _, object := range objects {
		// The API server records no field manager for an object that has only a name, and Reset would remove it.
		if object.GetKind() == "Namespace" && object.GetAnnotations() == nil {
			object.SetAnnotations(map[string]string{"installed-by": installerFieldManager})
		}
	}
	if err := c.applyObjects(ctx, objects, installerFieldManager); err != nil {
		return err
	}
	return c.waitForInstalledPolicy(ctx, objects)
}

func decodeManifest(manifest []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest))
	for {
		var object *unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fmt.Errorf("decode a manifest: %w", err)
		}
		if object != nil {
			objects = append(objects, object)
		}
	}
}

func (c *Cluster) applyObjects(ctx context.Context, objects []*unstructured.Unstructured, manager string) error {
	var policies, prerequisites, otherObjects []*unstructured.Unstructured
	for _, object := range objects {
		switch {
		case infra.IsAdmissionPolicy(object): // The API server loads it while the CRDs are established.
			policies = append(policies, object)
		case object.GetKind() == "Namespace" || isCRD(object):
			prerequisites = append(prerequisites, object)
		default:
			otherObjects = append(otherObjects, object)
		}
	}
	for _, object := range slices.Concat(policies, prerequisites, otherObjects) {
		if err := c.applyObject(ctx, object, manager); err != nil {
			return fmt.Errorf("apply %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

func (c *Cluster) applyObject(ctx context.Context, object *unstructured.Unstructured, manager string) error {
	resource, err := c.GetResourceClient(object.GroupVersionKind(), object.GetNamespace())
	if err != nil {
		return err
	}
	err = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		stored, err := resource.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: manager, Force: true})
		// A deleted CRD is finalized asynchronously, and an apply during that time is lost.
		if isCRD(object) && (apierrors.IsNotFound(err) || (err == nil && stored.GetDeletionTimestamp() != nil)) {
			return false, nil
		}
		return true, err
	})
	if err != nil || !isCRD(object) {
		return err
	}
	if err := c.waitForCRDServed(ctx, object); err != nil {
		return err
	}
	return backdateCRD(ctx, resource, object.GetName())
}

// backdateCRD moves a CRD's condition timestamps one minute back, because the API server delays each create by 2 s
// while the CRD is less than 5 s old.
func backdateCRD(ctx context.Context, definitions dynamic.ResourceInterface, name string) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		definition, err := definitions.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		conditions, _, _ := unstructured.NestedSlice(definition.Object, "status", "conditions")
		for _, condition := range conditions {
			condition.(map[string]any)["lastTransitionTime"] = time.Now().Add(-time.Minute).UTC().Format(time.RFC3339)
		}
		if err := unstructured.SetNestedSlice(definition.Object, conditions, "status", "conditions"); err != nil {
			return err
		}
		_, err = definitions.UpdateStatus(ctx, definition, metav1.UpdateOptions{})
		return err
	})
}

// GetResourceClient returns the administrator's client for kind. For a namespaced kind, an empty namespace means "default".
func (c *Cluster) GetResourceClient(kind schema.GroupVersionKind, namespace string) (dynamic.ResourceInterface, error) {
	resourceList, err := c.Client.Discovery().ServerResourcesForGroupVersion(kind.GroupVersion().String())
	if err != nil {
		return nil, err
	}
	// Subresources repeat their parent's kind, and are listed after it.
	for _, resource := range resourceList.APIResources {
		if resource.Kind != kind.Kind {
			continue
		}
		client := c.Dynamic.Resource(kind.GroupVersion().WithResource(resource.Name))
		if !resource.Namespaced {
			return client, nil
		}
		if namespace == "" {
			namespace = metav1.NamespaceDefault
		}
		return client.Namespace(namespace), nil
	}
	return nil, &meta.NoKindMatchError{GroupKind: kind.GroupKind(), SearchedVersions: []string{kind.Version}}
}

func isCRD(object *unstructured.Unstructured) bool {
	return object.GetKind() == "CustomResourceDefinition"
}

// waitForCRDServed waits until the custom resource is both discoverable and readable.
func (c *Cluster) waitForCRDServed(ctx context.Context, object *unstructured.Unstructured) error {
	var definition apiextensionsv1.CustomResourceDefinition
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &definition); err != nil {
		return err
	}
	spec := definition.Spec
	kind := schema.GroupVersionKind{Group: spec.Group, Version: spec.Versions[0].Name, Kind: spec.Names.Kind}
	return wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		resource, err := c.GetResourceClient(kind, "")
		if err == nil {
			_, err = resource.List(ctx, metav1.ListOptions{Limit: 1})
		}
		if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
			return false, nil
		}
		return true, err
	})
}
