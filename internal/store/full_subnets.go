package store

import (
	"context"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
)

// RecordFullSubnets adds subnets to the class's state, and removes the entries that are superseded or expired.
func RecordFullSubnets(
	ctx context.Context, client *kubeclient.Client, class *v1alpha1.GPUNodeClass, subnets []v1alpha1.FullSubnet, now time.Time,
) error {
	if len(subnets) == 0 {
		return nil
	}
	return kubeclient.RetryOnConflict(func() error {
		configMap, err := ReadNodeClassState(ctx, client, class)
		if err != nil {
			return err
		}
		kept := slices.DeleteFunc(configMap.Value.FullSubnets, func(old v1alpha1.FullSubnet) bool {
			return now.Sub(old.At) > v1alpha1.UnavailableOfferingTTL ||
				slices.ContainsFunc(subnets, func(added v1alpha1.FullSubnet) bool { return added.ID == old.ID && added.Count <= old.Count })
		})
		configMap.Value.FullSubnets = slices.Concat(subnets, kept)
		return configMap.Save(ctx)
	})
}
