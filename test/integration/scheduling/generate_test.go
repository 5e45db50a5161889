package scheduling_test

import (
	"fmt"
	"math/rand/v2"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/test/benchmark/workload"
	"github.com/gpuclaim/gpuclaim/test/builders"
)

const (
	familyLabel       = "karpenter.k8s.aws/instance-family"
	gpuNameLabel      = "karpenter.k8s.aws/instance-gpu-name"
	cpuLabel          = "karpenter.k8s.aws/instance-cpu"
	capacityTypeLabel = "karpenter.sh/capacity-type"
	teamLabel         = "example.com/team"
	tierLabel         = "example.com/tier"
	taintKey          = "example.com/dedicated"

	gpuResource        = "nvidia.com/gpu"
	neuronResource     = "aws.amazon.com/neuron"
	neuronCoreResource = "aws.amazon.com/neuroncore"
	efaResource        = "vpc.amazonaws.com/efa"
)

func choose[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func (s *scenario) isOneIn(count int) bool { return s.random.IntN(count) == 0 }

func (s *scenario) chooseZone() string { return choose(s.random, builders.ZoneA, builders.ZoneB) }

func (s *scenario) generatePool(name string) *karpenter.NodePool {
	pool := workload.NewPool(name)
	template := &pool.Spec.Template
	for _, requirement := range []karpenter.Requirement{
		{Key: familyLabel, Operator: "In", Values: []string{"g4dn", "g5", "g6", "g6e", "p4d", "inf2", "trn1"}, MinValues: s.random.IntN(3)},
		{Key: familyLabel, Operator: "NotIn", Values: []string{choose(s.random, "g4dn", "g5", "g6")}},
		{Key: corev1.LabelTopologyZone, Operator: "In", Values: []string{s.chooseZone()}},
		{Key: capacityTypeLabel, Operator: "In", Values: []string{"on-demand", "spot"}},
		{Key: cpuLabel, Operator: "Gt", Values: []string{"4"}},
		{Key: tierLabel, Operator: "In", Values: []string{"gold", "silver"}},
	} {
		if s.isOneIn(4) {
			template.Spec.Requirements = append(template.Spec.Requirements, requirement)
		}
	}
	template.Metadata.Labels = map[string]string{teamLabel: choose(s.random, "a", "a", "b")}
	if s.isOneIn(3) {
		template.Spec.Taints = []core.Taint{{Key: taintKey, Value: choose(s.random, "a", "b"), Effect: "NoSchedule"}}
	}
	if s.isOneIn(5) {
		pool.Spec.Limits = choose(s.random, core.ResourceList{"cpu": "200"}, core.ResourceList{gpuResource: "12"},
			core.ResourceList{"nodes": "4"})
	}
	pool.Spec.Weight = choose[int32](s.random, 0, 0, 10, 50)
	return pool
}

func (s *scenario) generateContainer(name string, maxMilliCPU, maxMemoryMiB int64) corev1.Container {
	return corev1.Container{Name: name, Image: "none", Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(1+s.random.Int64N(maxMilliCPU), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity((1+s.random.Int64N(maxMemoryMiB))<<20, resource.BinarySI),
	}}}
}

func addLimit(container *corev1.Container, name corev1.ResourceName, quantity resource.Quantity) {
	if container.Resources.Limits == nil {
		container.Resources.Limits = corev1.ResourceList{}
	}
	container.Resources.Limits[name] = quantity
}

func newDaemonSet(name string, spec corev1.PodSpec) *appsv1.DaemonSet {
	labels := map[string]string{"daemon": name}
	return &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
	}}
}

func (s *scenario) generateDaemonSets() []*appsv1.DaemonSet {
	tolerateAll := []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	nvidiaImage := "nvidia/k8s-device-plugin"
	if s.usesDRA {
		nvidiaImage = "dra-driver-nvidia-gpu"
	}
	daemonSets := []*appsv1.DaemonSet{newDaemonSet("device-plugins",
		corev1.PodSpec{Tolerations: tolerateAll, Containers: []corev1.Container{
			{Name: "nvidia", Image: "simulated.invalid/" + nvidiaImage + ":v1"},
			{Name: "neuron", Image: "simulated.invalid/neuron-device-plugin:v1"},
			{Name: "efa", Image: "simulated.invalid/aws-efa-k8s-device-plugin:v1"},
		}})}
	for index := range s.random.IntN(3) {
		spec := corev1.PodSpec{Containers: []corev1.Container{s.generateContainer("agent", 1500, 4096)}}
		spec.Tolerations = choose(s.random, tolerateAll, nil)
		spec.NodeSelector = choose(s.random, nil, nil, map[string]string{familyLabel: "g4dn"}, map[string]string{teamLabel: "a"},
			map[string]string{corev1.LabelTopologyZone: builders.ZoneA}, map[string]string{tierLabel: "gold"})
		if s.isOneIn(3) {
			spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 9000 + int32(index)}}
		}
		daemonSets = append(daemonSets, newDaemonSet(fmt.Sprint("agent-", index), spec))
	}
	return daemonSets
}
