package planner_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/test/builders/snapshots"
)

func TestPlanHonorsVolumes(t *testing.T) {
	const csiZone = "topology.ebs.csi.aws.com/zone"
	withStorage := func(snapshot *provisioning.Snapshot) {
		newClaim := func(name, className, volumeName string) *corev1.PersistentVolumeClaim {
			return &corev1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
				Spec:       corev1.PersistentVolumeClaimSpec{StorageClassName: &className, VolumeName: volumeName},
			}
		}
		newVolume := func(name string, term corev1.NodeSelectorTerm) *corev1.PersistentVolume {
			affinity := &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}}
			return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name},
				Spec: corev1.PersistentVolumeSpec{NodeAffinity: affinity}}
		}
		delayed := new(storagev1.VolumeBindingWaitForFirstConsumer)
		snapshot.Storage = provisioning.Storage{
			Claims: []*corev1.PersistentVolumeClaim{
				newClaim("bound", "", "ebs"), newClaim("local", "", "local"), newClaim("lost", "", "absent"),
				newClaim("delayed", "delayed", ""), newClaim("zonal", "zonal", ""), newClaim("immediate", "immediate", ""),
			},
			Volumes: []*corev1.PersistentVolume{
				newVolume("ebs", snapshots.NewNodeTerm(csiZone, "In", zoneB)),
				newVolume("local", snapshots.NewNodeTerm(hostname, "In", "gone")),
			},
			Classes: []*storagev1.StorageClass{
				{ObjectMeta: metav1.ObjectMeta{Name: "immediate"}},
				{ObjectMeta: metav1.ObjectMeta{Name: "delayed"}, VolumeBindingMode: delayed},
				{ObjectMeta: metav1.ObjectMeta{Name: "zonal"}, VolumeBindingMode: delayed, AllowedTopologies: []corev1.TopologySelectorTerm{
					{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: csiZone, Values: []string{zoneA}}}},
				}},
			},
		}
	}
	mount := func(sources ...corev1.VolumeSource) []snapshots.Option {
		return given(withStorage, snapshots.WithPods("pod", 1, func(pod *corev1.Pod) {
			for _, source := range sources {
				pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "data", VolumeSource: source})
			}
		}))
	}
	newSource := func(name string) corev1.VolumeSource {
		return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
	}
	template := &corev1.PersistentVolumeClaimTemplate{Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: new("zonal")}}
	unusable := map[string]int{wellknown.ReasonVolumeNotUsable: 1}
	unserved := map[string]int{wellknown.ReasonNoMatchingNodePool: 1}
	runCases(t, map[string]planCase{
		"a bound volume's zone": {given: mount(newSource("bound")), claims: map[string]int{"g4dn.xlarge " + zoneB: 1}},
		"delayed binding":       {given: mount(newSource("delayed")), claims: map[string]int{"g4dn.xlarge": 1}},
		"allowed topologies":    {given: mount(newSource("zonal")), claims: map[string]int{"g4dn.xlarge " + zoneA: 1}},
		"an ephemeral volume": {
			given:  mount(corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{VolumeClaimTemplate: template}}),
			claims: map[string]int{"g4dn.xlarge " + zoneA: 1},
		},
		"volumes in two zones": {
			given: mount(newSource("bound"), newSource("zonal")), outcomes: unserved, message: "together with its other",
		},
		"a local volume": {
			given: mount(newSource("local")), outcomes: unserved, message: `volume topology (kubernetes.io/hostname In ["gone"])`,
		},
		"a missing claim": {
			given: mount(newSource("typo")), outcomes: unusable, message: `PersistentVolumeClaim "typo" does not exist`,
		},
		"a missing volume": {
			given: mount(newSource("lost")), outcomes: unusable, message: `PersistentVolume "absent", which does not exist`,
		},
		"immediate binding": {given: mount(newSource("immediate")), outcomes: unusable, message: "volumeBindingMode=Immediate"},
	})
}
