package planner

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
)

const (
	defaultClassAnnotation = "storageclass.kubernetes.io/is-default-class"
	selectedNodeAnnotation = "volume.kubernetes.io/selected-node"
	noProvisioner          = "kubernetes.io/no-provisioner"
)

// volumeIndex finds the objects of provisioning.Storage by name.
type volumeIndex struct {
	claims       map[[2]string]*corev1.PersistentVolumeClaim
	volumes      map[string]*corev1.PersistentVolume
	classes      map[string]*storagev1.StorageClass
	defaultClass *storagev1.StorageClass
}

func newVolumeIndex(storage provisioning.Storage) *volumeIndex {
	index := &volumeIndex{
		claims:  map[[2]string]*corev1.PersistentVolumeClaim{},
		volumes: map[string]*corev1.PersistentVolume{},
		classes: map[string]*storagev1.StorageClass{},
	}
	for _, claim := range storage.Claims {
		index.claims[[2]string{claim.Namespace, claim.Name}] = claim
	}
	for _, volume := range storage.Volumes {
		index.volumes[volume.Name] = volume
	}
	for _, class := range storage.Classes {
		index.classes[class.Name] = class
		isNewest := index.defaultClass == nil || class.CreationTimestamp.After(index.defaultClass.CreationTimestamp.Time)
		if class.Annotations[defaultClassAnnotation] == "true" && isNewest {
			index.defaultClass = class
		}
	}
	return index
}

// listSelectors returns the selectors of the Nodes on which all of the pod's volumes can be mounted.
func (v *volumeIndex) listSelectors(pod *corev1.Pod) ([]nodeSelectorSpec, error) {
	var selectors []nodeSelectorSpec
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim == nil && volume.Ephemeral == nil {
			continue
		}
		claim, err := v.findClaim(pod, &volume)
		if err != nil {
			return nil, err
		}
		listClaimSelectors := v.listUnboundSelectors
		if claim.Spec.VolumeName != "" {
			listClaimSelectors = v.listBoundSelectors
		}
		claimSelectors, err := listClaimSelectors(claim)
		if err != nil {
			return nil, err
		}
		selectors = append(selectors, claimSelectors...)
	}
	return selectors, nil
}

func (v *volumeIndex) findClaim(pod *corev1.Pod, volume *corev1.Volume) (*corev1.PersistentVolumeClaim, error) {
	name := ephemeral.VolumeClaimName(pod, volume)
	if volume.Ephemeral == nil {
		name = volume.PersistentVolumeClaim.ClaimName
	}
	claim := v.claims[[2]string{pod.Namespace, name}]
	switch {
	case claim == nil && volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil:
		// Kubernetes is about to create it.
		claim = &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: volume.Ephemeral.VolumeClaimTemplate.Spec}
	case claim == nil:
		return nil, newVolumeError(name, "does not exist; create it")
	case claim.DeletionTimestamp != nil:
		return nil, newVolumeError(name, "is being deleted")
	case volume.Ephemeral != nil && ephemeral.VolumeIsForPod(pod, claim) != nil:
		return nil, newVolumeError(name, "was not created for the pod's ephemeral volume %q; delete it", volume.Name)
	}
	return claim, nil
}

func (v *volumeIndex) listBoundSelectors(claim *corev1.PersistentVolumeClaim) ([]nodeSelectorSpec, error) {
	volume := v.volumes[claim.Spec.VolumeName]
	if volume == nil {
		return nil, newVolumeError(claim.Name, "is bound to PersistentVolume %q, which does not exist", claim.Spec.VolumeName)
	}
	var selectors []nodeSelectorSpec
	if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		selectors = append(selectors, newVolumeSelector(affinity.Required.DeepCopy().NodeSelectorTerms))
	}
	// A volume of an in-tree plugin may have only labels.
	for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone} {
		if zones := volume.Labels[key]; zones != "" {
			selectors = append(selectors, newLabelSelector(sourceVolume, wellknown.Zone, strings.Split(zones, "__")...))
		}
	}
	return selectors, nil
}

func (v *volumeIndex) listUnboundSelectors(claim *corev1.PersistentVolumeClaim) ([]nodeSelectorSpec, error) {
	class := v.defaultClass
	if name := claim.Spec.StorageClassName; name != nil {
		class = v.classes[*name]
		if class == nil && *name != "" {
			return nil, newVolumeError(claim.Name, "is not bound, and its StorageClass %q does not exist", *name)
		}
	}
	switch {
	case class == nil:
		return nil, newVolumeError(claim.Name, "is not bound, and has no StorageClass; set spec.storageClassName")
	case class.VolumeBindingMode == nil || *class.VolumeBindingMode != storagev1.VolumeBindingWaitForFirstConsumer:
		return nil, newVolumeError(claim.Name,
			"is not bound, and StorageClass %q has volumeBindingMode=Immediate; check its provisioner", class.Name)
	case class.Provisioner == noProvisioner:
		return nil, newVolumeError(claim.Name, "is not bound, and StorageClass %q has no provisioner to create a volume for a new Node",
			class.Name)
	}
	var selectors []nodeSelectorSpec
	if name := claim.Annotations[selectedNodeAnnotation]; name != "" {
		field := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{name}}
		selectors = append(selectors, newVolumeSelector([]corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{field}}}))
	}
	terms := make([]corev1.NodeSelectorTerm, len(class.AllowedTopologies))
	for i, topology := range class.AllowedTopologies {
		for _, expression := range topology.MatchLabelExpressions {
			terms[i].MatchExpressions = append(terms[i].MatchExpressions,
				corev1.NodeSelectorRequirement{Key: expression.Key, Operator: corev1.NodeSelectorOpIn, Values: expression.Values})
		}
	}
	if len(terms) > 0 {
		selectors = append(selectors, newVolumeSelector(terms))
	}
	return selectors, nil
}

// newVolumeSelector rewrites the keys in terms, because a Node gets a CSI driver's zone label only after it has started.
func newVolumeSelector(terms []corev1.NodeSelectorTerm) nodeSelectorSpec {
	for _, term := range terms {
		for i, expression := range term.MatchExpressions {
			term.MatchExpressions[i].Key = scheduling.NormalizeKey(expression.Key)
		}
	}
	return nodeSelectorSpec{sourceVolume, terms}
}

func newVolumeError(claimName, format string, args ...any) error {
	return reconcile.NewTerminalError(wellknown.ReasonVolumeNotUsable, "PersistentVolumeClaim %q %s", claimName,
		fmt.Sprintf(format, args...))
}
