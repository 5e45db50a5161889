package provisioning

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/planner"
)

// This file reads the objects that only some pods depend on.

const resourceAPIVersion = "resource.k8s.io/v1"

func (p *pass) readStorage(ctx context.Context) (err error) {
	storage := &p.Snapshot.Storage
	namespaces, claimKeys := sets.New[string](), sets.New[string]()
	for _, pod := range p.Snapshot.ListPendingPods() {
		for _, volume := range pod.Spec.Volumes {
			if volume.PersistentVolumeClaim != nil {
				claimKeys.Insert(pod.Namespace + "/" + volume.PersistentVolumeClaim.ClaimName)
				namespaces.Insert(pod.Namespace)
			} else if volume.Ephemeral != nil {
				claimKeys.Insert(pod.Namespace + "/" + pod.Name + "-" + volume.Name)
				namespaces.Insert(pod.Namespace)
			}
		}
	}
	if namespaces.Len() == 0 {
		return nil
	}
	claims, err := listInNamespaces(ctx, kubeclient.NewReader[corev1.PersistentVolumeClaim](p.Kube, "v1", "persistentvolumeclaims"), namespaces)
	if err != nil {
		return err
	}
	volumeNames := sets.New[string]()
	// A stored claim takes precedence, as it does over a StatefulSet's template.
	for _, claim := range slices.Concat(claims, p.overrides.VolumeClaims) {
		if key := claim.Namespace + "/" + claim.Name; claimKeys.Has(key) {
			claimKeys.Delete(key)
			storage.Claims = append(storage.Claims, claim)
			// The API server does not validate the name, and an invalid one would fail the whole pass.
			if wellknown.IsObjectName(claim.Spec.VolumeName) {
				volumeNames.Insert(claim.Spec.VolumeName)
			}
		}
	}
	volumes, err := parallel.Map(sets.List(volumeNames), func(name string) (*corev1.PersistentVolume, error) {
		return kubeclient.NewReader[corev1.PersistentVolume](p.Kube, "v1", "persistentvolumes").Get(ctx, name)
	})
	if err != nil {
		return err
	}
	storage.Volumes = slices.DeleteFunc(volumes, func(volume *corev1.PersistentVolume) bool { return volume == nil })
	storage.Classes, err = kubeclient.NewReader[storagev1.StorageClass](p.Kube, "storage.k8s.io/v1", "storageclasses").
		List(ctx, kubeclient.ListOptions{})
	return err
}

func listInNamespaces[T any](ctx context.Context, reader kubeclient.Reader[T], namespaces sets.Set[string]) ([]*T, error) {
	lists, err := parallel.Map(sets.List(namespaces), func(namespace string) ([]*T, error) {
		return reader.WithNamespace(namespace).List(ctx, kubeclient.ListOptions{})
	})
	return slices.Concat(lists...), err
}

func (p *pass) readDRA(ctx context.Context) (err error) {
	dra := &p.Snapshot.DRA
	pods := p.Snapshot.ListPendingPods()
	var nodeNames []string
	for _, host := range p.Snapshot.Hosts {
		if host.IsCandidate && host.Node != nil {
			pods = append(pods, host.Pods...)
			nodeNames = append(nodeNames, host.Node.Name)
		}
	}
	if len(pods)+len(nodeNames) == 0 {
		return nil
	}
	dra.Classes, err = kubeclient.NewReader[resourcev1.DeviceClass](p.Kube, resourceAPIVersion, "deviceclasses").List(ctx, kubeclient.ListOptions{})
	if kubeclient.IsKindNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	namespaces := sets.New[string]()
	for _, pod := range pods {
		if len(pod.Spec.ResourceClaims) > 0 || pod.Status.ExtendedResourceClaimStatus != nil {
			namespaces.Insert(pod.Namespace)
		}
	}
	claims, err := listInNamespaces(ctx, kubeclient.NewReader[resourcev1.ResourceClaim](p.Kube, resourceAPIVersion, "resourceclaims"), namespaces)
	dra.Claims = slices.Concat(claims, p.overrides.Claims)
	dra.Templates = slices.Concat(p.readClaimTemplates(ctx), p.overrides.Templates)
	if err != nil || len(dra.Classes) == 0 {
		return err
	}
	lists, err := parallel.Map(nodeNames, func(name string) ([]*resourcev1.ResourceSlice, error) {
		return kubeclient.NewReader[resourcev1.ResourceSlice](p.Kube, resourceAPIVersion, "resourceslices").List(ctx, kubeclient.SelectByNode(name))
	})
	dra.Slices = slices.Concat(lists...)
	return err
}

func (p *pass) readTopology(ctx context.Context) error {
	selectors := planner.ListTopologySelectors(p.Snapshot.ListPendingPods())
	if len(selectors) == 0 {
		return nil
	}
	var topology provisioning.Topology
	var lists [][]*corev1.Pod
	err := parallel.RunAll(func() (err error) {
		topology.Nodes, err = p.Kube.Nodes.List(ctx, kubeclient.ListOptions{})
		return err
	}, func() (err error) {
		topology.Namespaces, err = kubeclient.NewReader[corev1.Namespace](p.Kube, "v1", "namespaces").List(ctx, kubeclient.ListOptions{})
		return err
	}, func() (err error) {
		lists, err = parallel.Map(selectors, func(selector string) ([]*corev1.Pod, error) {
			options := kubeclient.ListOptions{LabelSelector: selector, FieldSelector: "spec.nodeName!="}
			return p.listPods(ctx, options, func(pod *corev1.Pod) bool {
				// These may be all pods of the cluster, so only what topology depends on stays in memory.
				pod.Annotations = nil
				pod.Spec = corev1.PodSpec{NodeName: pod.Spec.NodeName, Affinity: pod.Spec.Affinity}
				pod.Status = corev1.PodStatus{}
				return true
			})
		})
		return err
	})
	topology.Pods = slices.Concat(lists...)
	p.Snapshot.Topology = topology
	return err
}
