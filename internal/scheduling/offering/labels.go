package offering

import (
	"maps"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// GetLabels returns the well-known labels of an assigned instance.
func GetLabels(assignment *cloudprovider.Assignment, catalog *cloudprovider.Catalog) map[string]string {
	labels := map[string]string{wellknown.InstanceType: assignment.Type}
	if instanceType := catalog.FindInstanceType(assignment.Type); instanceType != nil {
		labels = instanceType.Labels()
	}
	AddPlacementLabels(labels, assignment.Zone, assignment.LaunchParameters, catalog)
	return labels
}

// labelCapacity holds the well-known labels and a Node's usual others.
const labelCapacity = 48

// NewTypeLabels returns the type's labels in a map whose copies can take the other labels of a Node without rehashing.
func NewTypeLabels(instanceType *cloudprovider.InstanceType) map[string]string {
	labels := make(map[string]string, labelCapacity)
	maps.Copy(labels, instanceType.Labels())
	return labels
}

// AddPlacementLabels sets the well-known labels that do not depend on the instance type.
func AddPlacementLabels(labels map[string]string, zone string, parameters cloudprovider.LaunchParameters, catalog *cloudprovider.Catalog) {
	setLabel := func(key, value string) {
		if value != "" {
			labels[key] = value
		}
	}
	setLabel(wellknown.Zone, zone)
	setLabel(wellknown.ZoneID, catalog.ZoneIDs[zone])
	setLabel(wellknown.Region, catalog.Region)
	setLabel(wellknown.PlacementGroup, parameters.PlacementGroup)
	addCapacityLabels(labels, parameters)
}
