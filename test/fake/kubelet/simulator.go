// Package kubelet simulates the kubelets of a cluster. It registers a Node from each running instance's user data,
// starts and stops bound pods, and reports the devices whose plugin runs on the Node.
//
// kube-controller-manager cannot follow a fake clock, so Step also simulates its garbage collector and its disruption
// controller. Without Config.RealControllers, both Step and Run taint Nodes by their conditions, delete the pods of deleted
// Nodes, and evaluate the device plugins' DaemonSets.
//
// The simulator runs only during a call of Step or Run. Use one or the other.
package kubelet

import (
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
)

// Config connects the simulation to an API server.
type Config struct {
	Cluster Cluster
	Clock   clock.PassiveClock
	// NewUserConfig returns the client configuration of a user. Each kubelet uses its node identity, so NodeRestriction
	// applies.
	NewUserConfig func(username string, groups ...string) *rest.Config
	// RealControllers is true if kube-controller-manager runs, which requires Run. The kubelets then renew their leases.
	RealControllers bool
}

// Simulator simulates the kubelets and controllers of one cluster. It is safe for concurrent use.
type Simulator struct {
	config   Config
	client   kubernetes.Interface
	metadata metadata.Interface
	stores   map[kind]cache.Indexer

	mu               sync.Mutex
	instances        map[string]*instanceState       // by Node name
	nodeNames        map[string]string               // by instance ID
	kubeletClients   map[string]kubernetes.Interface // by Node name
	behaviours       map[string]Behaviour
	defaultBehaviour Behaviour
	// terminationStartTimes holds when each terminating pod was first observed. deletionTimestamp is unsuitable,
	// because it uses the API server's clock instead of config.Clock.
	terminationStartTimes map[types.UID]time.Time
	// rejections holds the result of each pod's admission, which is nil for an admitted pod.
	rejections        map[types.UID]*rejection
	runningDaemonPods map[daemonPod]bool
	// publishedGPUCounts holds the number of devices in each Node's ResourceSlice, by Node UID.
	publishedGPUCounts map[types.UID]int64
	changeCount        int
	// queue is set by Run.
	queue workqueue.TypedRateLimitingInterface[key]
}

// instanceState is one boot of an instance.
type instanceState struct {
	instance Instance
	bootedAt time.Time
	running  bool
	// registration is the Node to create, or nil with joinError set.
	registration *corev1.Node
	joinError    error
	registered   bool
	registeredAt time.Time
	// imageGPUSharing is the configuration of the device plugin in a Bottlerocket image.
	imageGPUSharing GPUSharing
	leaseRenewedAt  time.Time
}

// New returns a simulator with no instances.
func New(config Config) (*Simulator, error) {
	controller := config.NewUserConfig("system:kube-controller-manager", "system:masters")
	client, err := kubernetes.NewForConfig(controller)
	if err != nil {
		return nil, err
	}
	metadataClient, err := metadata.NewForConfig(controller)
	if err != nil {
		return nil, err
	}
	s := &Simulator{
		config:                config,
		client:                client,
		metadata:              metadataClient,
		stores:                map[kind]cache.Indexer{},
		instances:             map[string]*instanceState{},
		nodeNames:             map[string]string{},
		kubeletClients:        map[string]kubernetes.Interface{},
		behaviours:            map[string]Behaviour{},
		terminationStartTimes: map[types.UID]time.Time{},
		rejections:            map[types.UID]*rejection{},
		runningDaemonPods:     map[daemonPod]bool{},
		publishedGPUCounts:    map[types.UID]int64{},
	}
	for _, kind := range listKinds() {
		s.stores[kind] = cache.NewIndexer(cache.DeletionHandlingMetaNamespaceKeyFunc, newIndexers())
	}
	return s, nil
}

// BootInstance notifies the simulator that an instance is running.
func (s *Simulator) BootInstance(instance Instance) {
	state := &instanceState{instance: instance, bootedAt: s.config.Clock.Now(), running: true}
	config, err := parseUserData(instance)
	state.imageGPUSharing = config.gpuSharing
	if state.joinError = err; err == nil {
		state.registration, state.joinError = config.buildNode(s.config.Cluster, instance)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.instances[instance.PrivateDNSName] = state
	s.nodeNames[instance.ID] = instance.PrivateDNSName
	s.recordChange(instance.PrivateDNSName)
}

// HaltInstance notifies the simulator that an instance has stopped or terminated.
func (s *Simulator) HaltInstance(instanceID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state := s.findInstanceByID(instanceID); state != nil && state.running {
		state.running = false
		s.recordChange(state.instance.PrivateDNSName)
	}
}

// SetDefaultBehaviour sets the behaviour of every instance for which SetBehaviour has not been called.
func (s *Simulator) SetDefaultBehaviour(behaviour Behaviour) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.defaultBehaviour = behaviour
	for name := range s.instances {
		s.recordChange(name)
	}
}

// SetBehaviour sets the behaviour of one instance.
func (s *Simulator) SetBehaviour(instanceID string, behaviour Behaviour) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.behaviours[instanceID] = behaviour
	if name, ok := s.nodeNames[instanceID]; ok {
		s.recordChange(name)
	}
}

// GetJoinError returns the error that prevents an instance from registering a Node, or nil.
func (s *Simulator) GetJoinError(instanceID string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state := s.findInstanceByID(instanceID); state != nil {
		return state.joinError
	}
	return fmt.Errorf("instance %s has not booted", instanceID)
}

// ChangeCount returns the number of boots, halts and behaviour changes. While it and the cluster are unchanged, Step
// has no work before the last Progress.NextDueTime.
func (s *Simulator) ChangeCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changeCount
}

func (s *Simulator) recordChange(nodeName string) {
	s.changeCount++
	if s.queue == nil {
		return
	}
	for _, key := range s.listNodeKeys(nodeName) {
		s.queue.Add(key)
	}
}

func (s *Simulator) findInstanceByID(instanceID string) *instanceState {
	if state := s.instances[s.nodeNames[instanceID]]; state != nil && state.instance.ID == instanceID {
		return state
	}
	return nil
}

// getInstanceByNodeName returns a copy of the state, which is safe to read without the lock.
func (s *Simulator) getInstanceByNodeName(nodeName string) (instanceState, Behaviour, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	state, ok := s.instances[nodeName]
	if !ok {
		return instanceState{}, Behaviour{}, false
	}
	if behaviour, ok := s.behaviours[state.instance.ID]; ok {
		return *state, behaviour, true
	}
	return *state, s.defaultBehaviour, true
}
