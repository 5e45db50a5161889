// Package wellknown lists the labels, annotations, taints, resource names and reasons that
// users and other controllers rely on.
package wellknown

// gpuclaim's API group, key prefix, finalizer and namespace, and the prefix of the functions' Kubernetes usernames.
const (
	Group      = "gpuclaim.dev"
	Prefix     = Group + "/"
	Finalizer  = Prefix + "termination"
	Namespace  = "gpuclaim"
	UserPrefix = "gpuclaim:"
)

// Labels and annotations that users set.
const (
	Gang                 = Prefix + "gang"
	GangSize             = Prefix + "gang-size"
	DeletionPolicy       = Prefix + "deletion-policy"
	DeletionProtection   = Prefix + "deletion-protection"
	Linked               = "karpenter.sh/linked"
	DoNotDisrupt         = "karpenter.sh/do-not-disrupt"
	DoNotSyncTaints      = "karpenter.sh/do-not-sync-taints"
	DRADrivers           = "karpenter.sh/requested-dra-drivers"
	TerminationTimestamp = "karpenter.sh/nodeclaim-termination-timestamp"
)

// Labels and annotations that gpuclaim sets.
const (
	NodeClass      = Prefix + "gpunodeclass"
	InstanceID     = Prefix + "instance-id"
	Pool           = Prefix + "pool"
	PodGang        = Prefix + "pod-gang"
	ClaimNameHash  = Prefix + "claim-name-hash"
	FractionalGPU  = Prefix + "fractional-gpu"
	NodeClassHash  = Prefix + "class-hash"
	Origin         = Prefix + "origin"
	ReservationEnd = Prefix + "reservation-end"
	MaintenanceAt  = Prefix + "maintenance-at"
	AdoptedAt      = Prefix + "adopted-at"
	RebootAt       = Prefix + "reboot-at"
	PoolMember     = Prefix + "pool-member"
	RequiredLabels = Prefix + "required-labels"
	PoolHash       = Prefix + "pool-hash"
	Cordoned       = Prefix + "cordoned"
	Registered     = "karpenter.sh/registered"
	Initialized    = "karpenter.sh/initialized"
	NodePool       = "karpenter.sh/nodepool"
)

// Labels that describe an instance's type, location and purchase option.
const (
	CapacityType    = "karpenter.sh/capacity-type"
	InstanceType    = "node.kubernetes.io/instance-type"
	Zone            = "topology.kubernetes.io/zone"
	ZoneID          = "topology.k8s.aws/zone-id"
	Region          = "topology.kubernetes.io/region"
	Arch            = "kubernetes.io/arch"
	OS              = "kubernetes.io/os"
	Hostname        = "kubernetes.io/hostname"
	AWSPrefix       = "karpenter.k8s.aws/"
	InstancePrefix  = AWSPrefix + "instance-"
	ReservationID   = AWSPrefix + "capacity-reservation-id"
	ReservationType = AWSPrefix + "capacity-reservation-type"
	Interruptible   = AWSPrefix + "capacity-reservation-interruptible"
	PlacementGroup  = AWSPrefix + "placement-group-id"
)

// The label and finalizer of an object that Karpenter manages, and the taints and label that both controllers set.
const (
	EC2NodeClass             = AWSPrefix + "ec2nodeclass"
	KarpenterFinalizer       = "karpenter.sh/termination"
	DisruptedTaint           = "karpenter.sh/disrupted"
	UnregisteredTaint        = "karpenter.sh/unregistered"
	ExcludeFromLoadBalancers = "node.kubernetes.io/exclude-from-external-load-balancers"
)

// ArgoSyncOptions is the annotation in which ArgoNoPrune stops Argo CD from pruning an object.
const (
	ArgoSyncOptions = "argocd.argoproj.io/sync-options"
	ArgoNoPrune     = "Prune=false"
)
