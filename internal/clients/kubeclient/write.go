package kubeclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
)

// Every write is a compare-and-set. If it fails its precondition, the error matches reconcile.ErrConflict.

// Create stores a new object, and replaces it with the response. The response is decoded into new memory,
// because the object may share maps and slices with others.
func (r Resource[T, P]) Create(ctx context.Context, object *T) error {
	metadata := P(object).GetObjectMeta()
	metadata.APIVersion = r.apiVersion
	metadata.Kind = r.kind
	stored := new(T)
	body, err := json.Marshal(object)
	if err == nil {
		err = sendRequest(ctx, r.newRequest(http.MethodPost).SetHeader("Content-Type", "application/json").Body(body), stored)
	}
	if err != nil {
		return r.wrapError("creating", metadata, err)
	}
	*object = *stored
	return nil
}

// Update applies change to a copy of object, patches the difference, and replaces object with the response. It creates
// an object from GetOrNew that is not persisted yet. If the write fails, object is unchanged.
func (r Resource[T, P]) Update(ctx context.Context, object *T, change func(*T)) error {
	return r.update(ctx, object, change, nil)
}

// WithoutManagedFields returns a client whose Update also removes metadata.managedFields. The API server then stops
// tracking the object's field managers, until someone uses server-side apply on it.
func (r Resource[T, P]) WithoutManagedFields() Resource[T, P] {
	r.clearsManagedFields = true
	return r
}

// UpdateStatus is Update for the status subresource.
func (r Resource[T, P]) UpdateStatus(ctx context.Context, object *T, change func(*T)) error {
	return r.update(ctx, object, change, []string{"status"})
}

func (r Resource[T, P]) update(ctx context.Context, object *T, change func(*T), subresource []string) error {
	metadata := P(object).GetObjectMeta()
	changed := core.DeepCopy[T, P](object)
	change(changed)
	if !metadata.IsPersisted() {
		if err := r.Create(ctx, changed); err != nil {
			return err
		}
		*object = *changed
		return nil
	}

	patch, err := buildGuardedPatch[T, P](object, changed)
	if err != nil || patch == nil {
		return err
	}
	if r.clearsManagedFields {
		// An empty list would leave them unchanged.
		if patch, err = jsonpatch.MergeMergePatches(patch, []byte(`{"metadata":{"managedFields":[{}]}}`)); err != nil {
			return err
		}
	}
	stored := new(T)
	request := r.newRequest(http.MethodPatch).Name(metadata.Name).SubResource(subresource...).
		SetHeader("Content-Type", string(types.MergePatchType)).Body(patch)
	if err := sendRequest(ctx, request, stored); err != nil {
		return r.wrapError("patching", metadata, err)
	}
	*object = *stored
	return nil
}

// buildGuardedPatch returns a merge patch with the resourceVersion of before as its precondition, or nil if nothing
// differs.
func buildGuardedPatch[T any, P Object[T]](before, after *T) ([]byte, error) {
	from, fromErr := json.Marshal(before)
	to, toErr := json.Marshal(after)
	if err := errors.Join(fromErr, toErr); err != nil || bytes.Equal(from, to) {
		return nil, err
	}
	// Clearing the original's resourceVersion makes the patch include it.
	unversioned := *before
	P(&unversioned).GetObjectMeta().ResourceVersion = ""
	from, err := json.Marshal(&unversioned)
	if err != nil {
		return nil, err
	}
	return jsonpatch.CreateMergePatch(from, to)
}

// Delete deletes the object unless it was modified after it was read. It returns nil if the object does not exist.
func (r Resource[T, P]) Delete(ctx context.Context, object *T) error {
	metadata := P(object).GetObjectMeta()
	options := newDeleteOptions(metadata)
	options.Preconditions.ResourceVersion = &metadata.ResourceVersion
	return r.deleteWithOptions(ctx, metadata, options)
}

func (r Resource[T, P]) deleteWithOptions(ctx context.Context, metadata *core.Object, options metav1.DeleteOptions) error {
	body, err := json.Marshal(options)
	if err == nil {
		err = r.newRequest(http.MethodDelete).Name(metadata.Name).
			SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
	}
	if err == nil || isObjectNotFound(err, metadata.Name) {
		return nil
	}
	return r.wrapError("deleting", metadata, err)
}

func newDeleteOptions(metadata *core.Object) metav1.DeleteOptions {
	return metav1.DeleteOptions{
		TypeMeta:      metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"},
		Preconditions: metav1.NewUIDPreconditions(metadata.UID),
	}
}
