package cmd

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/dynamic"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/connection"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/workload"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// applyDryRun returns the object that kubectl apply would store, or the error that it would get. stored is nil for a new object.
func applyDryRun(
	ctx context.Context, t *connection.Target, namespace string, object *unstructured.Unstructured,
) (applied, stored *unstructured.Unstructured, err error) {
	object = object.DeepCopy()
	object.SetNamespace(namespace) // kubectl ignores the namespace of a cluster-scoped object.
	client := t.GetResourceClient(object.GroupVersionKind(), namespace)
	if err := setLastApplied(object); err != nil {
		return nil, nil, err
	}
	if wellknown.IsObjectName(object.GetName()) {
		stored, err := client.Get(ctx, object.GetName(), metav1.GetOptions{})
		if err == nil {
			applied, err := patchDryRun(ctx, client, stored, object)
			return applied, stored, err
		}
		if !apierrors.IsNotFound(err) {
			return nil, nil, err
		}
	}
	object.SetResourceVersion("")
	options := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict}
	applied, err = client.Create(ctx, object, options)
	return applied, nil, err
}

// patchDryRun sends kubectl's three-way merge patch, which removes only the fields that an earlier apply set.
func patchDryRun(
	ctx context.Context, client dynamic.ResourceInterface, stored, object *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	modified, err := object.MarshalJSON()
	if err != nil {
		return nil, err
	}
	current, err := stored.MarshalJSON()
	if err != nil {
		return nil, err
	}
	lastApplied := stored.GetAnnotations()[corev1.LastAppliedConfigAnnotation]
	patchType, patch, err := createPatch(workload.NewTyped(object), []byte(lastApplied), modified, current)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	options := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict}
	return client.Patch(ctx, object.GetName(), patchType, patch, options)
}

// createPatch merges the lists of a workload by key, as kubectl does. typed is nil for any other kind.
func createPatch(typed runtime.Object, lastApplied, modified, current []byte) (types.PatchType, []byte, error) {
	if typed == nil {
		patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(lastApplied, modified, current)
		return types.MergePatchType, patch, err
	}
	schema, err := strategicpatch.NewPatchMetaFromStruct(typed)
	if err != nil {
		return "", nil, err
	}
	patch, err := strategicpatch.CreateThreeWayMergePatch(lastApplied, modified, current, schema, true)
	return types.StrategicMergePatchType, patch, err
}

// setLastApplied adds the annotation in which kubectl stores the applied manifest.
func setLastApplied(object *unstructured.Unstructured) error {
	path := []string{"metadata", "annotations", corev1.LastAppliedConfigAnnotation}
	unstructured.RemoveNestedField(object.Object, path...)
	encoded, err := object.MarshalJSON()
	if err != nil {
		return err
	}
	if annotations, isSet, _ := unstructured.NestedFieldNoCopy(object.Object, path[:2]...); isSet && annotations == nil {
		unstructured.RemoveNestedField(object.Object, path[:2]...) // YAML's "annotations:" with no entry is null.
	}
	if err := unstructured.SetNestedField(object.Object, string(encoded), path...); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	return nil
}
