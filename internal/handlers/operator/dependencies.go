// Package operator builds the controllers, for the functions and for the plugin. It holds no logic.
package operator

import (
	"log/slog"
	"time"

	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/clients/awsclient"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/clients/lambdaenv"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/controllers/garbagecollection"
	nodeclaimdisruption "github.com/gpuclaim/gpuclaim/internal/controllers/nodeclaim/disruption"
	"github.com/gpuclaim/gpuclaim/internal/controllers/nodeclaim/lifecycle"
	nodeclaimtermination "github.com/gpuclaim/gpuclaim/internal/controllers/nodeclaim/termination"
	"github.com/gpuclaim/gpuclaim/internal/controllers/nodeclass"
	"github.com/gpuclaim/gpuclaim/internal/controllers/nodepool"
	"github.com/gpuclaim/gpuclaim/internal/events"
	"github.com/gpuclaim/gpuclaim/internal/launch"
	"github.com/gpuclaim/gpuclaim/internal/limits"
	"github.com/gpuclaim/gpuclaim/internal/link"
	"github.com/gpuclaim/gpuclaim/internal/ownership"
	"github.com/gpuclaim/gpuclaim/internal/state"
	"github.com/gpuclaim/gpuclaim/internal/store"
	"github.com/gpuclaim/gpuclaim/internal/termination"
)

// Dependencies are the clients for one cluster. Each constructor gives a controller only the parts that it names.
type Dependencies struct {
	lambdaenv.Settings
	Cluster       *cloudprovider.Cluster
	Kube          *kubeclient.Client
	AWS           *awsclient.Client
	InstanceTypes *store.InstanceTypes
	Events        *events.Recorder
	// Clock returns UTC, the time zone of stored timestamps.
	Clock clock.PassiveClock
	Log   *slog.Logger
}

type utcClock struct{ clock.PassiveClock }

func (c utcClock) Now() time.Time { return c.PassiveClock.Now().UTC() }

// NewDependencies makes no call.
func NewDependencies(settings lambdaenv.Settings, cluster *cloudprovider.Cluster, kube *kubeclient.Client, aws *awsclient.Client,
	timeSource clock.PassiveClock, log *slog.Logger,
) *Dependencies {
	timeSource = utcClock{timeSource}
	return &Dependencies{
		Settings: settings, Cluster: cluster, Kube: kube, AWS: aws, Clock: timeSource, Log: log,
		InstanceTypes: &store.InstanceTypes{Kube: kube, EC2: aws, Clock: timeSource, GlobalTypeNames: awsclient.ListGlobalTypeNames()},
		Events:        &events.Recorder{Cluster: cluster.Cluster, Log: log},
	}
}

// NodeClaimControllers share what they read, so they serve one batch of claims.
type NodeClaimControllers struct {
	Cache       *state.Cache
	Launcher    *launch.Launcher
	Lifecycle   *lifecycle.Controller
	Disruption  *nodeclaimdisruption.Controller
	Termination *nodeclaimtermination.Controller
}

// NewNodeClaimControllers returns the controllers for one batch.
func (d *Dependencies) NewNodeClaimControllers() NodeClaimControllers {
	cluster, manager, terminator := d.Cluster.ClusterIdentity, d.NewOwnershipManager(), d.NewTerminator()
	cache := &state.Cache{Scope: d.Scope, Kube: d.Kube, EC2: d.AWS}
	patcher := &store.NodeClaimPatcher{Kube: d.Kube, Events: d.Events, Clock: d.Clock}
	breaker := &store.CircuitBreaker{Kube: d.Kube, Events: d.Events, Clock: d.Clock}
	launcher := &launch.Launcher{
		Cluster: d.Cluster, Kube: d.Kube, EC2: d.AWS, InstanceTypes: d.InstanceTypes, CircuitBreaker: breaker, Clock: d.Clock, Log: d.Log,
		Limiter: &limits.Limiter{Scope: d.Scope, Cluster: cluster, Kube: d.Kube, EC2: d.AWS, InstanceTypes: d.InstanceTypes, Clock: d.Clock},
	}
	return NodeClaimControllers{
		Cache: cache, Launcher: launcher,
		Lifecycle: &lifecycle.Controller{
			Scope: d.Scope, Cluster: cluster, Kube: d.Kube, EC2: d.AWS, Cache: cache, InstanceTypes: d.InstanceTypes, Patcher: patcher,
			CircuitBreaker: breaker, Ownership: manager, Launcher: launcher, Linker: d.NewLinker(), Clock: d.Clock, Log: d.Log,
		},
		Disruption: &nodeclaimdisruption.Controller{
			Kube: d.Kube, EC2: d.AWS, Cache: cache, Patcher: patcher, CircuitBreaker: breaker, Terminator: terminator, Clock: d.Clock, Log: d.Log,
		},
		Termination: &nodeclaimtermination.Controller{
			Cluster: cluster, Kube: d.Kube, EC2: d.AWS, Cache: cache, InstanceTypes: d.InstanceTypes, Patcher: patcher,
			Ownership: manager, Launcher: launcher, Terminator: terminator, Events: d.Events, Clock: d.Clock,
		},
	}
}

// NewNodeClassController returns the controller of GPUNodeClasses.
func (d *Dependencies) NewNodeClassController() *nodeclass.Controller {
	return &nodeclass.Controller{
		Scope: d.Scope, Cluster: d.Cluster, DefaultInstanceProfile: d.InstanceProfile,
		Kube: d.Kube, AWS: d.AWS, InstanceTypes: d.InstanceTypes, Events: d.Events, Clock: d.Clock, Log: d.Log,
	}
}

// NewNodePoolController returns the controller of NodePools.
func (d *Dependencies) NewNodePoolController() *nodepool.Controller {
	return &nodepool.Controller{
		Cluster: d.Cluster, Kube: d.Kube, EC2: d.AWS, InstanceTypes: d.InstanceTypes,
		Ownership: d.NewOwnershipManager(), Terminator: d.NewTerminator(), Clock: d.Clock,
	}
}

// NewGarbageCollector returns the controller for one collection.
func (d *Dependencies) NewGarbageCollector() *garbagecollection.Controller {
	return &garbagecollection.Controller{
		Scope: d.Scope, Cluster: d.Cluster.ClusterIdentity, GracePeriod: d.OrphanGrace, DryRun: d.SweepDryRun, Kube: d.Kube, EC2: d.AWS,
		Ownership: d.NewOwnershipManager(), Terminator: d.NewTerminator(), Events: d.Events, Clock: d.Clock, Log: d.Log,
	}
}

// NewSnapshotReader returns a reader of the whole cluster and its instances.
func (d *Dependencies) NewSnapshotReader() *state.SnapshotReader {
	return &state.SnapshotReader{ClusterName: d.Cluster.Cluster, Kube: d.Kube, EC2: d.AWS}
}

// NewOwnershipManager returns the manager of instance locks and tags.
func (d *Dependencies) NewOwnershipManager() *ownership.Manager {
	return &ownership.Manager{Cluster: d.Cluster.ClusterIdentity, Kube: d.Kube, EC2: d.AWS, Clock: d.Clock}
}

// NewLinker returns the linker for one batch.
func (d *Dependencies) NewLinker() *link.Linker {
	return &link.Linker{
		Scope: d.Scope, Cluster: d.Cluster, Kube: d.Kube, EC2: d.AWS, InstanceTypes: d.InstanceTypes,
		Ownership: d.NewOwnershipManager(), Events: d.Events, Clock: d.Clock,
	}
}

// NewTerminator returns the terminator for one batch.
func (d *Dependencies) NewTerminator() *termination.Terminator {
	return &termination.Terminator{Cluster: d.Cluster.ClusterIdentity, Kube: d.Kube, EC2: d.AWS, Events: d.Events, Clock: d.Clock}
}
