package scheduling_test

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
)

// A simulated kubelet would be needed to finish a preemption, so the PriorityClasses do not preempt.
const clusterManifest = `
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: overhead}, handler: runc, overhead: {podFixed: {cpu: 750m, memory: 2Gi}}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: low}, value: 1, preemptionPolicy: Never}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 2, preemptionPolicy: Never}
`

const deviceClassManifest = `{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu.nvidia.com},
	spec: {selectors: [{cel: {expression: 'device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == "gpu"'}}]}}`

func (s *scenario) createResourceClaim(name string, deviceCount int64, selector string) {
	s.applyManifest(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {namespace: %s, name: %s}, spec: {devices: {requests: [
		{name: gpu, exactly: {deviceClassName: gpu.nvidia.com, count: %d, selectors: [{cel: {expression: %q}}]}}]}}}`,
		s.namespace, name, deviceCount, selector)
}

func (s *scenario) createBoundVolume(name, zone string) {
	s.createPersistentVolume(name, "", "", zone)
	s.createVolumeClaim(name, "")
}

// createUnboundVolume creates a claim that is provisioned in zone once the scheduler has selected a Node.
func (s *scenario) createUnboundVolume(name, zone string) {
	s.applyManifest(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %[1]s}, provisioner: ebs.csi.aws.com,
		volumeBindingMode: WaitForFirstConsumer,
		allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [%[1]s]}]}]}`, zone)
	s.createVolumeClaim(name, zone)
}

func (s *scenario) createVolumeClaim(name, storageClass string) {
	s.applyManifest(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: %s, name: %s},
		spec: {storageClassName: %q, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`,
		s.namespace, name, storageClass)
}

func (s *scenario) createPersistentVolume(claimName, claimUID, storageClass, zone string) {
	s.applyManifest(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s-%[2]s}, spec: {
		claimRef: {namespace: %[1]s, name: %[2]s, uid: %[3]q}, storageClassName: %[4]q,
		accessModes: [ReadWriteOnce], capacity: {storage: 1Gi},
		csi: {driver: ebs.csi.aws.com, volumeHandle: %[1]s-%[2]s},
		nodeAffinity: {required: {nodeSelectorTerms: [
			{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [%[5]s]}]}]}}}}`,
		s.namespace, claimName, claimUID, storageClass, zone)
}

func (s *scenario) listVolumeClaims() []*corev1.PersistentVolumeClaim {
	return listItems[*corev1.PersistentVolumeClaim](s, "v1", "persistentvolumeclaims", s.namespace)
}

// provisionVolumes acts as the CSI driver, for the claims whose Node the scheduler has selected.
func (s *scenario) provisionVolumes() {
	for _, volumeClaim := range s.listVolumeClaims() {
		nodeName := volumeClaim.Annotations["volume.kubernetes.io/selected-node"]
		index := slices.IndexFunc(s.claims, func(claim *karpenter.NodeClaim) bool { return claim.Name == nodeName })
		if index >= 0 && volumeClaim.Spec.VolumeName == "" {
			zone := s.claims[index].Labels[corev1.LabelTopologyZone]
			s.createPersistentVolume(volumeClaim.Name, string(volumeClaim.UID), *volumeClaim.Spec.StorageClassName, zone)
		}
	}
}
