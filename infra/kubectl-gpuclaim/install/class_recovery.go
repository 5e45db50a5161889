package install

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
)

// A deletion of the GPUNodeClass CRD can be neither cancelled nor completed while claims use a class. So Install saves
// the classes, lets the deletion complete, and creates them again. The next Install resumes from the backup.

// newClassBackup identifies the ConfigMap that has the JSON of each class under its name.
// It is not in gpuclaim's namespace, which may be deleted too.
func newClassBackup() *unstructured.Unstructured {
	backup := newObject("v1", "ConfigMap", "gpuclaim-class-backup")
	backup.SetNamespace(metav1.NamespaceSystem)
	return backup
}

// readClassBackup returns an empty map if there is no backup.
func (in *Installer) readClassBackup(ctx context.Context) (map[string]string, error) {
	manifests := map[string]string{}
	backup, err := GetLiveObject(ctx, in.Target, newClassBackup())
	if err != nil || backup == nil {
		return manifests, err
	}
	data, _, err := unstructured.NestedStringMap(backup.Object, "data")
	maps.Copy(manifests, data)
	return manifests, err
}

// unblockClassCRD saves the classes of a CRD that is being deleted, and removes their finalizers.
func (in *Installer) unblockClassCRD(ctx context.Context) error {
	crd, err := in.findDeletingCRD(ctx, "gpunodeclasses."+wellknown.Group)
	if err != nil || crd == nil {
		return err
	}
	classes := getResourceClient(in.Target, newObject(wellknown.Group+"/v1alpha1", "GPUNodeClass", ""))
	list, err := classes.List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil || len(list.Items) == 0 {
		return err
	}
	if err := in.saveClasses(ctx, list.Items, crd.GetDeletionTimestamp()); err != nil {
		return err
	}
	// Without their bindings, the functions cannot delete a claim while its class is absent.
	if err := errors.Join(in.revokeFunctionRole(ctx, "reconcile"), in.revokeFunctionRole(ctx, "provision")); err != nil {
		return err
	}
	for _, class := range list.Items {
		_, err := classes.Patch(ctx, class.GetName(), types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`),
			metav1.PatchOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("removing the finalizer of GPUNodeClass %s: %w", class.GetName(), err)
		}
	}
	// Any write ends the API server's backoff for the CRD's finalizer, which grows to over 15 minutes.
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"%sunblocked-at": %q}}}`, wellknown.Prefix,
		core.FormatTimestamp(in.Clock.Now()))
	_, err = getResourceClient(in.Target, crd).Patch(ctx, crd.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// saveClasses adds the classes to the backup. Only a class that was deleted before its CRD keeps its deletionTimestamp.
func (in *Installer) saveClasses(ctx context.Context, classes []unstructured.Unstructured, crdDeletedAt *metav1.Time) error {
	manifests, err := in.readClassBackup(ctx)
	if err != nil {
		return err
	}
	for _, class := range classes {
		for _, finalizer := range class.GetFinalizers() {
			if finalizer != wellknown.Finalizer {
				return fmt.Errorf("GPUNodeClass %s has finalizer %s, which blocks the deletion of its CRD; remove it, and run install again",
					class.GetName(), finalizer)
			}
		}
		if !class.GetDeletionTimestamp().Before(crdDeletedAt) {
			class.SetDeletionTimestamp(nil)
		}
		class.SetManagedFields(nil)
		manifest, err := class.MarshalJSON()
		if err != nil {
			return err
		}
		manifests[class.GetName()] = string(manifest)
	}
	backup := newClassBackup()
	if err := unstructured.SetNestedStringMap(backup.Object, manifests, "data"); err != nil {
		return err
	}
	return in.applyObject(ctx, backup)
}

// restoreClasses creates the classes in the backup, and then deletes the backup.
func (in *Installer) restoreClasses(ctx context.Context) error {
	manifests, err := in.readClassBackup(ctx)
	if err != nil || len(manifests) == 0 {
		return err
	}
	backup := newClassBackup()
	for _, name := range slices.Sorted(maps.Keys(manifests)) {
		if err := in.restoreClass(ctx, []byte(manifests[name])); err != nil {
			return fmt.Errorf("restoring key %s of ConfigMap %s/%s: %w; correct or remove that key, and run install again",
				name, backup.GetNamespace(), backup.GetName(), err)
		}
	}
	return in.deleteObject(ctx, backup)
}

func (in *Installer) restoreClass(ctx context.Context, manifest []byte) error {
	class := &unstructured.Unstructured{}
	if err := class.UnmarshalJSON(manifest); err != nil {
		return err
	}
	wasDeleted := class.GetDeletionTimestamp() != nil
	class.SetResourceVersion("")
	class.SetUID("")
	if err := in.createIfAbsent(ctx, class); err != nil {
		return err
	}
	if err := in.restoreClassStatus(ctx, class); err != nil || !wasDeleted {
		return err
	}
	return in.deleteObject(ctx, class)
}

// restoreClassStatus keeps what drift detection compares with running nodes. Without resolvedAt, the class is resolved again.
func (in *Installer) restoreClassStatus(ctx context.Context, saved *unstructured.Unstructured) error {
	live, err := GetLiveObject(ctx, in.Target, saved)
	if err != nil || live == nil || live.Object["status"] != nil {
		return err
	}
	live.Object["status"] = saved.Object["status"]
	if err := setObservedGeneration(live); err != nil {
		return err
	}
	unstructured.RemoveNestedField(live.Object, "status", "resolvedAt")
	unstructured.RemoveNestedField(live.Object, "status", "launchTemplates") // The class's finalization may have deleted them.
	_, err = getResourceClient(in.Target, live).UpdateStatus(ctx, live, metav1.UpdateOptions{FieldManager: fieldManager})
	return err
}

// setObservedGeneration keeps a recreated class from counting as edited, which would discard its earlier image selection.
func setObservedGeneration(class *unstructured.Unstructured) error {
	conditions, hasConditions, err := unstructured.NestedSlice(class.Object, "status", "conditions")
	if err != nil || !hasConditions {
		return err
	}
	for _, condition := range conditions {
		if fields, isObject := condition.(map[string]any); isObject {
			fields["observedGeneration"] = class.GetGeneration()
		}
	}
	return unstructured.SetNestedSlice(class.Object, conditions, "status", "conditions")
}
