package store

import (
	"context"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
)

// RecordUnavailableOfferings adds offerings to the class's cache, and removes the entries that are superseded or
// expired.
func RecordUnavailableOfferings(
	ctx context.Context, client *kubeclient.Client, class *v1alpha1.GPUNodeClass,
	offerings []v1alpha1.UnavailableOffering, now time.Time,
) error {
	if len(offerings) == 0 {
		return nil
	}
	added := v1alpha1.NodeClassState{UnavailableOfferings: offerings}
	return kubeclient.RetryOnConflict(func() error {
		configMap, err := ReadNodeClassState(ctx, client, class)
		if err != nil {
			return err
		}
		kept := slices.DeleteFunc(configMap.Value.UnavailableOfferings, func(old v1alpha1.UnavailableOffering) bool {
			return now.Sub(old.At) > v1alpha1.UnavailableOfferingTTL ||
				added.FindUnavailableOffering(old.CapacityType, old.Error.Type, old.Error.Zone, old.Count) != nil
		})
		configMap.Value.UnavailableOfferings = slices.Concat(offerings, kept)
		return configMap.Save(ctx)
	})
}
