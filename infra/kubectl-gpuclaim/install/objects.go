package install

import (
	"context"
	"errors"
	"fmt"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-api/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"github.com/gpuclaim/gpuclaim/infra"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/clierror"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/connection"
)

const (
	fieldManager = "kubectl-gpuclaim"
	crdKind      = "CustomResourceDefinition"
	// deletionTimeout allows for two sweeps, which process the objects that block a CRD's deletion.
	deletionTimeout = 3 * time.Minute
)

// newObject returns an object that has only an identity.
func newObject(apiVersion, kind, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(apiVersion)
	object.SetKind(kind)
	object.SetName(name)
	return object
}

func getResourceClient(t *connection.Target, object *unstructured.Unstructured) dynamic.ResourceInterface {
	return t.GetResourceClient(object.GroupVersionKind(), object.GetNamespace())
}

// GetLiveObject returns the API server's copy of object, or nil if there is none.
func GetLiveObject(ctx context.Context, t *connection.Target, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	live, err := getResourceClient(t, object).Get(ctx, object.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return live, err
}

// findDeletingCRD returns the CRD if it is being deleted, and otherwise nil.
func (in *Installer) findDeletingCRD(ctx context.Context, name string) (*unstructured.Unstructured, error) {
	crd, err := GetLiveObject(ctx, in.Target, newObject("apiextensions.k8s.io/v1", crdKind, name))
	if err != nil || crd == nil || crd.GetDeletionTimestamp() == nil {
		return nil, err
	}
	return crd, nil
}

// waitForPendingDeletion waits while object is being deleted, because a write would not cancel that.
func (in *Installer) waitForPendingDeletion(ctx context.Context, object *unstructured.Unstructured) error {
	err := in.WaitUntil(ctx, deletionTimeout, in.Progress, func() (string, error) {
		live, err := GetLiveObject(ctx, in.Target, object)
		if err != nil || live == nil || live.GetDeletionTimestamp() == nil {
			return "", err
		}
		return fmt.Sprintf("the deletion of %s %s", object.GetKind(), object.GetName()), nil
	})
	if clierror.IsTimeout(err) {
		return fmt.Errorf("%s %s is still being deleted after %s; read its status.conditions, and run install again",
			object.GetKind(), object.GetName(), deletionTimeout)
	} else if err != nil {
		return fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return nil
}

func (in *Installer) applyObject(ctx context.Context, object *unstructured.Unstructured) error {
	if infra.IsAdmissionPolicy(object) {
		if err := in.replaceSpec(ctx, object); err != nil {
			return in.recordResult("applied", object, err)
		}
	}
	options := metav1.ApplyOptions{FieldManager: fieldManager, Force: true}
	stored, err := getResourceClient(in.Target, object).Apply(ctx, object.GetName(), object, options)
	if err == nil && stored.GetDeletionTimestamp() != nil {
		err = errors.New("the object is still being deleted; retry after the deletion completes")
	}
	return in.recordResult("applied", object, err)
}

// createIfAbsent does not modify an existing object. It retries until a newly applied CRD is served.
func (in *Installer) createIfAbsent(ctx context.Context, object *unstructured.Unstructured) error {
	if live, err := GetLiveObject(ctx, in.Target, object); err != nil || live != nil {
		return in.recordResult("kept", object, err)
	}
	err := pollAPIServer(ctx, func(ctx context.Context) (bool, error) {
		_, err := getResourceClient(in.Target, object).Create(ctx, object, metav1.CreateOptions{FieldManager: fieldManager})
		if apierrors.IsNotFound(err) {
			return false, nil
		}
		return true, err
	})
	if apierrors.IsAlreadyExists(err) {
		return in.recordResult("kept", object, nil)
	}
	return in.recordResult("created", object, err)
}

// waitForCRDEstablished blocks until a CRD is Established, so that the next command can use it. It ignores other kinds.
func (in *Installer) waitForCRDEstablished(ctx context.Context, object *unstructured.Unstructured) error {
	if object.GetKind() != crdKind {
		return nil
	}
	err := pollAPIServer(ctx, func(ctx context.Context) (bool, error) {
		live, err := getResourceClient(in.Target, object).Get(ctx, object.GetName(), metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		var definition apiextensionsv1.CustomResourceDefinition
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &definition)
		return apihelpers.IsCRDConditionTrue(&definition, apiextensionsv1.Established), err
	})
	if err != nil {
		return fmt.Errorf("waiting for the API server to establish %s: %w", object.GetName(), err)
	}
	return nil
}

func pollAPIServer(ctx context.Context, condition wait.ConditionWithContextFunc) error {
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, condition)
}

func (in *Installer) deleteObject(ctx context.Context, object *unstructured.Unstructured) error {
	err := getResourceClient(in.Target, object).Delete(ctx, object.GetName(), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return in.recordResult("deleted", object, err)
}

// revokeFunctionRole deletes the function's own ClusterRoleBinding. Install applies it again.
func (in *Installer) revokeFunctionRole(ctx context.Context, function string) error {
	return in.deleteObject(ctx, newObject("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "gpuclaim:"+function))
}

func (in *Installer) recordResult(action string, object *unstructured.Unstructured, err error) error {
	if err != nil {
		return fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
	}
	in.recordChange(action, object.GetKind(), object.GetName())
	return nil
}
