package nodemodel

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/launchtemplate/userdata"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/dra"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
	"github.com/gpuclaim/gpuclaim/internal/scheduling/offering"
)

// The EFA driver of AL2023 allocates huge pages at boot, and the kubelet deducts them from allocatable memory.
const (
	efaHugePages     corev1.ResourceName = corev1.ResourceHugePagesPrefix + "2Mi"
	efaHugePageBytes int64               = 5128 * 2 << 20
)

// predictor predicts the Nodes of the claims that have one class, one set of custom labels and one set of taints.
type predictor struct {
	*Model
	// spec is the class's effective spec.
	spec          *v1alpha1.GPUNodeClassSpec
	settings      userdata.NodeSettings
	customLabels  map[string]string
	taints        []corev1.Taint
	configuration Configuration
	// observed has the Nodes of this configuration, newest first.
	observed []*NodeObservation

	types map[typeKey]*typePrediction
	// overheads is indexed by the instance type and daemonSetIndex.formatSelectedLabels.
	overheads map[string]*Node
}

type typeKey struct {
	name    string
	hasEFA  bool
	diskGiB int64
}

// typePrediction is the part of a Node that does not depend on its zone or capacity type.
type typePrediction struct {
	labels map[string]string
	// advertised is the Node's status.allocatable. allocatable adds the devices of DRA drivers.
	advertised, allocatable Resources
	capacity                Resources
	devices                 []dra.Device
	inventory               *dra.Inventory
}

func (m *Model) getPredictor(claim *karpenter.NodeClaim, customLabels map[string]string) *predictor {
	class := cmp.Or(m.snapshot.Classes[claim.Spec.NodeClassRef.Name], &v1alpha1.GPUNodeClass{})
	configuration := getConfiguration(claim, class, customLabels)
	cacheKey := digest.HashJSON(configuration) + digest.HashJSON(customLabels) +
		digest.HashJSON([][]core.Taint{claim.Spec.Taints, claim.Spec.StartupTaints})
	if cached, ok := m.predictors[cacheKey]; ok {
		return cached
	}
	p := &predictor{
		Model: m, spec: userdata.GetEffectiveSpec(&class.Spec), settings: userdata.GetNodeSettings(&class.Spec),
		customLabels:  map[string]string{wellknown.Registered: "true", wellknown.Initialized: "true"},
		configuration: configuration,
		observed:      m.observations.listNodes(configuration),
		types:         map[typeKey]*typePrediction{}, overheads: map[string]*Node{},
	}
	maps.Copy(p.customLabels, p.settings.Labels)
	maps.Copy(p.customLabels, customLabels)
	// A taint of the user data is permanent, unless the claim lists it as a startup taint.
	classTaints := slices.DeleteFunc(slices.Clone(p.settings.Taints), func(taint core.Taint) bool {
		return slices.ContainsFunc(slices.Concat(claim.Spec.Taints, claim.Spec.StartupTaints), taint.Matches)
	})
	p.taints = ConvertTaints(slices.Concat(claim.Spec.Taints, classTaints))
	m.predictors[cacheKey] = p
	return p
}

// ConvertTaints returns the taints in the type that the scheduler's helpers take.
func ConvertTaints(taints []core.Taint) []corev1.Taint {
	var converted []corev1.Taint
	for _, taint := range taints {
		converted = append(converted, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)})
	}
	return converted
}

// predictOffering returns the Node of an offering, and the capacity in its claim's status.
func (p *predictor) predictOffering(candidate offering.Offering, parameters cloudprovider.LaunchParameters) (Node, Resources) {
	prediction := p.predictLaunch(candidate.Type, parameters)
	node := Node{Taints: p.taints, Allocatable: prediction.allocatable, Devices: prediction.inventory}
	node.Labels = maps.Clone(prediction.labels)
	offering.AddPlacementLabels(node.Labels, candidate.Subnet.Zone, parameters, p.snapshot.Catalog)
	addAliasLabels(node.Labels)

	overheadKey := candidate.Type.Name + p.daemonSets.formatSelectedLabels(node.Labels)
	if p.overheads[overheadKey] == nil {
		p.overheads[overheadKey] = &Node{Labels: node.Labels, Taints: node.Taints, Allocatable: node.Allocatable}
		p.daemonSets.setOverhead(p.overheads[overheadKey], UnregisteredNodeName, nil)
	}
	node.Overhead = p.overheads[overheadKey].Overhead
	node.OverheadPorts = p.overheads[overheadKey].OverheadPorts
	return node, prediction.capacity
}

func (p *predictor) predictLaunch(instanceType *cloudprovider.InstanceType, parameters cloudprovider.LaunchParameters) *typePrediction {
	key := typeKey{instanceType.Name, parameters.EFA, parameters.DiskGiB}
	if p.types[key] == nil {
		capacity, allocatable := scheduling.EstimateResources(instanceType, parameters, p.spec)
		p.types[key] = p.predictType(instanceType, convertResources(allocatable))
		p.types[key].capacity = convertResources(capacity)
	}
	return p.types[key]
}

// predictType corrects the estimate of a type's allocatable resources, and adds what the agents on its Node publish.
func (p *predictor) predictType(instanceType *cloudprovider.InstanceType, estimate Resources) *typePrediction {
	efaCount := estimate[wellknown.EFA]
	references := selectReferences(p.observed, instanceType, efaCount > 0)
	prediction := &typePrediction{labels: offering.NewTypeLabels(instanceType), advertised: estimate}
	maps.Copy(prediction.labels, p.customLabels)
	if p.spec.Family() != v1alpha1.Bottlerocket {
		wellknown.AddNvidiaGPUPresent(prediction.labels)
	}
	addAliasLabels(prediction.labels)

	if efaCount > 0 && p.spec.Family() != v1alpha1.Bottlerocket {
		prediction.advertised[efaHugePages] = efaHugePageBytes
		prediction.advertised[corev1.ResourceMemory] = max(0, prediction.advertised[corev1.ResourceMemory]-efaHugePageBytes)
	}
	maps.Copy(prediction.advertised, findShortfall(p.observations.Shortfalls, p.configuration, instanceType.Name))
	references.correctResources(prediction.advertised)
	declared, isPartitioned := p.listDeclaredAccelerators(instanceType)
	learned, isLearned := references.getAccelerators(instanceType, isPartitioned)
	if isLearned {
		prediction.advertised.replaceAccelerators(learned)
	} else if declared != nil {
		prediction.advertised.replaceAccelerators(declared)
	}
	p.addDiscoveredLabels(prediction, instanceType, references, isPartitioned)
	if len(p.snapshot.DRA.Classes) > 0 {
		prediction.devices = p.predictDevices(instanceType, references, prediction.labels, int(efaCount))
		prediction.inventory = p.resolver.NewInventory(prediction.devices, prediction.advertised)
	}
	// The earlier Node had a DRA driver in place of a device plugin, and that driver is gone.
	resource := instanceType.Accelerator.Resource
	if isLearned && len(learned) == 0 && !prediction.inventory.HasDriver(wellknown.GetDRADriver(resource)) {
		prediction.advertised[corev1.ResourceName(resource)] = instanceType.Accelerator.Count
	}
	prediction.allocatable = maps.Clone(prediction.advertised)
	prediction.inventory.AddCapacity(prediction.allocatable)
	return prediction
}

// predictDevices prefers the devices of an earlier Node to those of the table.
func (p *predictor) predictDevices(
	instanceType *cloudprovider.InstanceType, references references, labels map[string]string, efaCount int,
) []dra.Device {
	var devices []dra.Device
	if references.sameType != nil {
		devices = references.sameType.Devices
	} else if references.sameModel != nil {
		devices = dra.ReplicateGPU(references.sameModel.Devices, instanceType.Accelerator.Count)
	}
	var predicted []dra.Device
	if p.daemonSets.mayRunDriver(wellknown.GetDRADriver(instanceType.Accelerator.Resource), labels, p.taints) {
		predicted = dra.PredictAccelerators(instanceType)
	}
	if efaCount > 0 && p.daemonSets.mayRunDriver(wellknown.NetworkDRADriver, labels, p.taints) {
		predicted = append(predicted, dra.PredictEFAInterfaces(efaCount)...)
	}
	return addMissingDrivers(devices, predicted)
}
