package nodemodel

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/timestamp"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/dra"
)

// maxNodeObservationBytes is a quarter of a ConfigMap's limit.
const maxNodeObservationBytes = 256 << 10

// Observations is the ConfigMap observations: what real Nodes and DaemonSet pods have shown. It outlives them.
type Observations struct {
	// Nodes has one entry for each configuration, instance type and EFA setting, newest first.
	Nodes      []*NodeObservation `json:"nodes,omitempty"`
	Shortfalls []Shortfall        `json:"shortfalls,omitempty"`
	// DaemonSets is indexed by namespace/name.
	DaemonSets map[string]DaemonSetObservation `json:"daemonSets,omitempty"`
}

// Configuration identifies the settings with which a pool's Node was launched.
type Configuration struct {
	Pool      string `json:"pool"`
	PoolHash  string `json:"poolHash"`
	ClassHash string `json:"classHash"`
	// DeviceLabels are the claim's labels that configure its accelerators, which a pool may let its pods choose.
	DeviceLabels string `json:"deviceLabels,omitempty"`
}

// NodeObservation describes the newest healthy Node of one configuration and instance type.
type NodeObservation struct {
	Configuration
	InstanceType string                    `json:"instanceType"`
	HasEFA       bool                      `json:"efa,omitempty"`
	Accelerator  cloudprovider.Accelerator `json:"accelerator"`
	// LaunchedAt and ClaimName order the Nodes, so that passes that see different ones do not alternate between them.
	LaunchedAt timestamp.Time `json:"launchedAt"`
	ClaimName  string         `json:"claim"`

	Allocatable Resources         `json:"allocatable"`
	Labels      map[string]string `json:"labels,omitempty"`
	Devices     []dra.Device      `json:"devices,omitempty"`
	// IsPartitioned means that the GPUs have MIG partitions.
	IsPartitioned bool `json:"partitioned,omitempty"`
}

// getConfiguration uses the class's present hash for a claim that has not launched.
func getConfiguration(claim *karpenter.NodeClaim, class *v1alpha1.GPUNodeClass, customLabels map[string]string) Configuration {
	configuration := Configuration{
		Pool: claim.PoolName(), PoolHash: claim.Annotations[wellknown.PoolHash], ClassHash: claim.Annotations[wellknown.NodeClassHash],
		DeviceLabels: formatDeviceLabels(customLabels),
	}
	if claim.InstanceID() == "" {
		configuration.ClassHash = class.Hash()
	}
	return configuration
}

// newConfigurationFilter returns a test for the configurations that the pools launch now.
func newConfigurationFilter(snapshot *provisioning.Snapshot) func(Configuration) bool {
	current := map[string]Configuration{}
	for _, pool := range snapshot.Pools {
		if class := snapshot.Classes[pool.Spec.Template.Spec.NodeClassRef.Name]; class != nil {
			current[pool.Name] = getConfiguration(pool.NewNodeClaim(pool.Name), class, nil)
		}
	}
	return func(configuration Configuration) bool {
		configuration.DeviceLabels = ""
		return configuration.Pool != "" && current[configuration.Pool] == configuration
	}
}

// formatDeviceLabels formats the labels that select time slices or partitions.
func formatDeviceLabels(all map[string]string) string {
	selected := labels.Set{}
	for key, value := range all {
		isConfig := wellknown.IsInDomain(key, "nvidia.com") && strings.HasSuffix(key, ".config")
		if isConfig && value != migDisabled {
			selected[key] = value
		}
	}
	return selected.String()
}

func (o *Observations) listNodes(configuration Configuration) []*NodeObservation {
	return slices.DeleteFunc(slices.Clone(o.Nodes), func(node *NodeObservation) bool { return node.Configuration != configuration })
}

// Learn adds what the snapshot's candidate hosts show, and removes what a changed pool, class or DaemonSet has outdated.
// It is idempotent, and does not modify the maps and slices that o had before.
func (o *Observations) Learn(snapshot *provisioning.Snapshot) {
	o.DaemonSets = learnDaemonSets(o.DaemonSets, snapshot)
	o.Shortfalls = learnShortfalls(o.Shortfalls, snapshot)
	o.Nodes = truncateNodes(learnNodes(o.Nodes, snapshot))
}

// compareAge orders the newest Node first.
func compareAge(a, b *NodeObservation) int {
	return cmp.Or(b.LaunchedAt.Compare(a.LaunchedAt), cmp.Compare(a.ClaimName, b.ClaimName))
}

// truncateNodes keeps the newest observations that fit maxNodeObservationBytes.
func truncateNodes(nodes []*NodeObservation) []*NodeObservation {
	var kept []*NodeObservation
	remainingBytes := maxNodeObservationBytes
	for _, node := range slices.SortedFunc(slices.Values(nodes), compareAge) {
		if encoded, err := json.Marshal(node); err == nil && len(encoded) <= remainingBytes {
			remainingBytes -= len(encoded)
			kept = append(kept, node)
		}
	}
	return kept
}
