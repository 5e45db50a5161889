// Package snapshots constructs the planner's input. It is apart from package builders, which the planner's
// dependencies import in their tests.
package snapshots

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

// Option modifies a Snapshot.
type Option = func(*provisioning.Snapshot)

// PoolOption modifies a NodePool.
type PoolOption = func(*karpenter.NodePool)

// New returns a snapshot with the GPU catalog, built-in prices, the default class, and the unrestricted pool "gpu".
func New(options ...Option) *provisioning.Snapshot {
	return builders.Apply(&provisioning.Snapshot{
		Now:         builders.Now,
		Catalog:     builders.NewGPUCatalog(),
		Pools:       []*karpenter.NodePool{NewPool("gpu")},
		Classes:     map[string]*v1alpha1.GPUNodeClass{builders.ClassName: builders.NewClass()},
		ClassStates: map[string]*v1alpha1.NodeClassState{builders.ClassName: {}},
	}, options...)
}

// WithPods adds count unbound pods of NewPod, named prefix-0 and so on.
func WithPods(prefix string, count int, options ...PodOption) Option {
	return func(snapshot *provisioning.Snapshot) {
		for i := range count {
			snapshot.UnboundPods = append(snapshot.UnboundPods, NewPod(fmt.Sprintf("%s-%d", prefix, i), options...))
		}
	}
}

// WithPools replaces the pools.
func WithPools(pools ...*karpenter.NodePool) Option {
	return func(snapshot *provisioning.Snapshot) { snapshot.Pools = pools }
}

// WithPool replaces the pools with one named "gpu".
func WithPool(options ...PoolOption) Option { return WithPools(NewPool("gpu", options...)) }

// WithClass modifies the default class.
func WithClass(options ...builders.ClassOption) Option {
	return func(snapshot *provisioning.Snapshot) {
		builders.Apply(snapshot.Classes[builders.ClassName], options...)
	}
}

// WithDaemonSet adds a DaemonSet that tolerates every taint. Its pods request no GPU.
func WithDaemonSet(name string, options ...PodOption) Option {
	return func(snapshot *provisioning.Snapshot) {
		pod := NewPod(name, append([]PodOption{WithGPUs(0), WithToleration("")}, options...)...)
		snapshot.DaemonSets = append(snapshot.DaemonSets, &appsv1.DaemonSet{
			ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: name},
			Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels},
				Spec: pod.Spec}},
		})
	}
}

// NewPool returns a dynamic pool of the default class.
func NewPool(name string, options ...PoolOption) *karpenter.NodePool {
	pool := builders.NewPool()
	pool.Name = name
	pool.UID = name + "-uid"
	pool.Spec.Replicas = nil
	return builders.Apply(pool, options...)
}

// WithRequirement appends a requirement to the template.
func WithRequirement(key, operator string, values ...string) PoolOption {
	return func(pool *karpenter.NodePool) {
		spec := &pool.Spec.Template.Spec
		spec.Requirements = append(spec.Requirements, karpenter.Requirement{Key: key, Operator: operator, Values: values})
	}
}

// WithMinValues appends a requirement that the key has at least count values.
func WithMinValues(key string, count int) PoolOption {
	return func(pool *karpenter.NodePool) {
		spec := &pool.Spec.Template.Spec
		spec.Requirements = append(spec.Requirements, karpenter.Requirement{Key: key, Operator: "Exists", MinValues: count})
	}
}

// WithFamilies restricts the pool to instance families.
func WithFamilies(families ...string) PoolOption {
	return WithRequirement(wellknown.InstancePrefix+"family", "In", families...)
}

// WithWeight sets spec.weight.
func WithWeight(weight int32) PoolOption {
	return func(pool *karpenter.NodePool) { pool.Spec.Weight = weight }
}

// WithLimit sets one of spec.limits.
func WithLimit(name string, quantity core.Quantity) PoolOption {
	return func(pool *karpenter.NodePool) {
		if pool.Spec.Limits == nil {
			pool.Spec.Limits = core.ResourceList{}
		}
		pool.Spec.Limits[name] = quantity
	}
}

// WithTaint adds a NoSchedule taint to the template.
func WithTaint(key string) PoolOption {
	return func(pool *karpenter.NodePool) {
		pool.Spec.Template.Spec.Taints = append(pool.Spec.Template.Spec.Taints, core.Taint{Key: key, Effect: "NoSchedule"})
	}
}
