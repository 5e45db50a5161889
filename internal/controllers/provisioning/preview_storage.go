package provisioning

import (
	"slices"

	storagev1 "k8s.io/api/storage/v1"
)

// addPreviewStorage adds the input's volumes and classes. A class that binds immediately will have bound a new claim
// before its pod is scheduled, so the pod is planned for any zone that the class allows.
func (p *pass) addPreviewStorage() {
	if len(p.overrides.Pods) == 0 {
		return
	}
	storage := &p.Snapshot.Storage
	storage.Volumes = slices.Concat(storage.Volumes, p.overrides.Volumes)
	storage.Classes = slices.Concat(storage.Classes, p.overrides.StorageClasses)
	for i, class := range storage.Classes {
		storage.Classes[i] = new(*class)
		storage.Classes[i].VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
	}
}
