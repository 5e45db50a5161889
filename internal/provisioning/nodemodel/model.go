// Package nodemodel predicts the Node that an offering or a claim becomes, and corrects that from real Nodes.
package nodemodel

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/dra"
)

// Node is what decides whether a pod fits a Node. Nodes share their maps and slices, so a caller must not modify them.
type Node struct {
	Labels map[string]string
	Taints []corev1.Taint
	// Allocatable includes the dimensions in which Devices are counted.
	Allocatable Resources
	// Overhead is for the DaemonSet pods that are not among Host.Pods yet, and the devices of allocated ResourceClaims.
	Overhead      Resources
	OverheadPorts []corev1.ContainerPort
	Devices       *dra.Inventory
}

// Model describes the Nodes of one snapshot. It is not safe for concurrent use.
type Model struct {
	snapshot     *provisioning.Snapshot
	observations *Observations
	resolver     *dra.Resolver
	daemonSets   *daemonSetIndex
	// predictors and possibleNodes are caches, indexed by a hash of the claim fields that they depend on.
	predictors    map[string]*predictor
	possibleNodes map[string][]*Node
}

// New returns the Model of a snapshot. observations may be nil.
func New(snapshot *provisioning.Snapshot, observations *Observations) *Model {
	if observations == nil {
		observations = &Observations{}
	}
	var knownDevices []dra.Device
	for _, observation := range observations.Nodes {
		knownDevices = append(knownDevices, observation.Devices...)
	}
	// A DeviceClass may select one model that no Node has had.
	if len(snapshot.DRA.Classes) > 0 {
		for _, instanceType := range snapshot.Catalog.Types {
			knownDevices = append(knownDevices, dra.PredictAccelerators(instanceType)...)
		}
	}
	return &Model{
		snapshot:      snapshot,
		observations:  observations,
		resolver:      dra.NewResolver(snapshot.DRA, knownDevices...),
		daemonSets:    newDaemonSetIndex(snapshot.DaemonSets, observations.DaemonSets),
		predictors:    map[string]*predictor{},
		possibleNodes: map[string][]*Node{},
	}
}

// Resolver returns a resolver for the snapshot that also knows the attributes of learned devices.
func (m *Model) Resolver() *dra.Resolver { return m.resolver }
