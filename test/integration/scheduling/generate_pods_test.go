package scheduling_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// generateReplicas returns the pods of one application, and creates their volumes and ResourceClaims.
func (s *scenario) generateReplicas(appIndex int) (pods []*corev1.Pod) {
	app := fmt.Sprint("app-", appIndex)
	deviceCount := choose[int64](s.random, 1, 1, 1, 1, 2, 2, 4, 8)
	spec := corev1.PodSpec{Containers: []corev1.Container{s.generateContainer("main", 6000*deviceCount, 24576*deviceCount)}}
	device := choose[corev1.ResourceName](s.random, gpuResource, gpuResource, gpuResource, gpuResource, neuronResource, neuronCoreResource)
	usesClaim := s.usesDRA && device == gpuResource
	if !usesClaim {
		addLimit(&spec.Containers[0], device, *resource.NewQuantity(deviceCount, resource.DecimalSI))
	}
	s.addRandomRequests(&spec)
	s.addRandomNodeConstraints(&spec, device == gpuResource)
	s.addRandomPodConstraints(&spec, app, fmt.Sprint("app-", s.random.IntN(appIndex+1)))
	deviceSelector := choose(s.random, "true", "true", `device.attributes["gpu.nvidia.com"].architecture == "Ampere"`,
		`device.capacity["gpu.nvidia.com"].memory.compareTo(quantity("32Gi")) >= 0`)
	createVolume := choose(s.random, s.createBoundVolume, s.createUnboundVolume)
	hasVolume := s.isOneIn(6)

	for index := range 1 + s.random.IntN(5) {
		pod := &corev1.Pod{Spec: *spec.DeepCopy()}
		pod.ObjectMeta = metav1.ObjectMeta{Name: fmt.Sprint(app, "-", index), Labels: map[string]string{"app": app}}
		if usesClaim {
			s.createResourceClaim(pod.Name, deviceCount, deviceSelector)
			pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &pod.Name}}
		}
		if hasVolume {
			createVolume(pod.Name, s.chooseZone())
			source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: pod.Name}}
			pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
		}
		pods = append(pods, pod)
	}
	return pods
}

func (s *scenario) addRandomRequests(spec *corev1.PodSpec) {
	for index := range choose(s.random, 0, 0, 1, 2) {
		container := s.generateContainer(fmt.Sprint("init-", index), 10000, 32768)
		if s.isOneIn(2) {
			container = s.generateContainer(container.Name, 2000, 8192)
			container.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}
		spec.InitContainers = append(spec.InitContainers, container)
	}
	if s.isOneIn(4) {
		spec.RuntimeClassName = new("overhead")
	}
	if s.isOneIn(10) {
		addLimit(&spec.Containers[0], efaResource, resource.MustParse("1"))
	}
	if s.isOneIn(5) {
		spec.Containers[0].Ports = []corev1.ContainerPort{{
			ContainerPort: 80, HostPort: choose[int32](s.random, 8080, 8080, 9000),
			Protocol: choose(s.random, corev1.ProtocolTCP, corev1.ProtocolTCP, corev1.ProtocolUDP),
			HostIP:   choose(s.random, "", "", "127.0.0.1"),
		}}
	}
	spec.PriorityClassName = choose(s.random, "low", "low", "high")
}

func (s *scenario) addRandomNodeConstraints(spec *corev1.PodSpec, usesGPU bool) {
	spec.Tolerations = choose(s.random, nil, []corev1.Toleration{{Key: taintKey, Value: "a"}},
		[]corev1.Toleration{{Key: taintKey, Operator: corev1.TolerationOpExists}},
		[]corev1.Toleration{{Operator: corev1.TolerationOpExists}})
	if s.isOneIn(4) {
		spec.NodeSelector = choose(s.random, map[string]string{teamLabel: "a"}, map[string]string{corev1.LabelTopologyZone: s.chooseZone()},
			map[string]string{capacityTypeLabel: "on-demand"}, map[string]string{tierLabel: choose(s.random, "gold", "silver")})
	}
	spec.Affinity = &corev1.Affinity{}
	if !s.isOneIn(3) {
		return
	}
	requirements := []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpNotIn, Values: []string{s.chooseZone()}},
		{Key: cpuLabel, Operator: corev1.NodeSelectorOpGt, Values: []string{"8"}},
		{Key: cpuLabel, Operator: corev1.NodeSelectorOpLt, Values: []string{"100"}},
		{Key: familyLabel, Operator: corev1.NodeSelectorOpNotIn, Values: []string{"g4dn"}},
		{Key: tierLabel, Operator: choose(s.random, corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist)},
	}
	if usesGPU {
		requirements = append(requirements,
			corev1.NodeSelectorRequirement{Key: gpuNameLabel, Operator: corev1.NodeSelectorOpIn, Values: []string{"a10g", "l40s"}})
	}
	selector := &corev1.NodeSelector{}
	for range 1 + s.random.IntN(2) {
		expressions := []corev1.NodeSelectorRequirement{choose(s.random, requirements...), choose(s.random, requirements...)}
		selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, corev1.NodeSelectorTerm{MatchExpressions: expressions})
	}
	spec.Affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selector}
}

// addRandomPodConstraints adds constraints on the pods of app and of otherApp, which may be the same.
func (s *scenario) addRandomPodConstraints(spec *corev1.PodSpec, app, otherApp string) {
	selectApp := func(name string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
	}
	generateTerms := func(topologyKeys ...string) []corev1.PodAffinityTerm {
		selector := selectApp(choose(s.random, app, otherApp))
		return []corev1.PodAffinityTerm{{LabelSelector: selector, TopologyKey: choose(s.random, topologyKeys...)}}
	}
	if s.isOneIn(7) {
		terms := generateTerms(corev1.LabelTopologyZone, corev1.LabelTopologyZone, corev1.LabelHostname)
		spec.Affinity.PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}
	}
	if s.isOneIn(5) {
		terms := generateTerms(corev1.LabelHostname, corev1.LabelHostname, corev1.LabelTopologyZone)
		spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}
	}
	if s.isOneIn(4) {
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			LabelSelector: selectApp(app), MaxSkew: choose[int32](s.random, 1, 1, 2),
			TopologyKey: choose(s.random, corev1.LabelTopologyZone, corev1.LabelTopologyZone,
				corev1.LabelHostname, capacityTypeLabel),
			WhenUnsatisfiable: choose(s.random, corev1.DoNotSchedule, corev1.DoNotSchedule, corev1.ScheduleAnyway),
		}}
	}
}
