package cmd

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// isPodDependency reports whether pods can refer to the object, and it decides where they fit.
func isPodDependency(object *unstructured.Unstructured) bool {
	return slices.Contains([]string{
		"resource.k8s.io/v1 ResourceClaimTemplate", "resource.k8s.io/v1 ResourceClaim",
		"v1 PersistentVolumeClaim", "v1 PersistentVolume", "storage.k8s.io/v1 StorageClass",
	}, object.GetAPIVersion()+" "+object.GetKind())
}

// addPodDependency adds an object for which isPodDependency is true.
func (m *ParsedManifests) addPodDependency(ctx context.Context, parser *workloadParser, object *unstructured.Unstructured) error {
	input := &m.podDependencies
	// These have no default that affects scheduling, and few users may create them, even in a dry run.
	switch object.GetKind() {
	case "PersistentVolume":
		return appendConverted(object, &input.Volumes)
	case "StorageClass":
		return appendConverted(object, &input.StorageClasses)
	}
	var warnings []string // A workload in the same namespace reports the same cause.
	applied, _, err := parser.applyObject(ctx, object, &warnings)
	if err != nil {
		return err
	}
	switch object.GetKind() {
	case "ResourceClaimTemplate":
		return appendConverted(applied, &input.Templates)
	case "ResourceClaim":
		return appendConverted(applied, &input.Claims)
	default:
		return appendConverted(applied, &input.VolumeClaims)
	}
}

func appendConverted[T any](object *unstructured.Unstructured, destination *[]*T) error {
	typed := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	*destination = append(*destination, typed)
	return nil
}
