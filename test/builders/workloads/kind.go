package workloads

import (
	"path"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-api/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Kind is a namespaced kind at one version.
type Kind struct{ Group, Version, Name string }

// GetAPIVersion returns the apiVersion of the kind's objects.
func (k Kind) GetAPIVersion() string { return path.Join(k.Group, k.Version) }

// GetResource returns the plural name in URL paths.
func (k Kind) GetResource() string { return strings.ToLower(k.Name) + "s" }

// GetCollectionPath returns the URL path of the kind's objects in a namespace.
func (k Kind) GetCollectionPath(namespace string) string {
	prefix := "/apis"
	if k.Group == "" {
		prefix = "/api"
	}
	return path.Join(prefix, k.GetAPIVersion(), "namespaces", namespace, k.GetResource())
}

// GetCollectionPath returns the URL path at which an element of Workload.Objects is created.
func GetCollectionPath(object *unstructured.Unstructured) string {
	kind := object.GroupVersionKind()
	return Kind{kind.Group, kind.Version, kind.Kind}.GetCollectionPath(object.GetNamespace())
}

// NewCRD returns a CRD that accepts any fields. Like upstream's, it has the status subresource.
func (k Kind) NewCRD() *apiextensionsv1.CustomResourceDefinition {
	return &apiextensionsv1.CustomResourceDefinition{
		APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition", Name: k.GetResource() + "." + k.Group,
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: k.Group, Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: k.Name, Plural: k.GetResource()},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: k.Version, Served: true, Storage: true,
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
				},
			}},
		},
	}
}
