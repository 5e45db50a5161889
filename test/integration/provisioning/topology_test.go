package provisioning_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
)

func TestAntiAffinityOfARunningPodMovesALaunchToAnotherZone(t *testing.T) {
	const zoneLabel = "topology.kubernetes.io/zone"
	s := suite.StartWithRealClock(t, environment.Options{RealControllers: true, ScheduleInterval: -1})
	zone := s.CreateReadyClaim("existing").Labels[zoneLabel]
	s.CreatePod(environment.NewPod("guard", func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
				TopologyKey: zoneLabel, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "repelled"}},
			}},
		}}
	}, environment.WithNodeSelector("gpuclaim.dev/gpunodeclass", "default")))
	s.WaitForRunningPod("guard")
	s.ApplyDynamicPool(environment.DynamicPool{})

	s.CreatePendingPod("repelled", environment.WithGPUs(1))
	assert.NotEqual(t, zone, s.GetNode(s.WaitForRunningPod("repelled").Spec.NodeName).Labels[zoneLabel])
	assert.Len(t, s.EC2.Instances(), 2)
}

func TestSpreadPodsGetOneNodeInEachZone(t *testing.T) {
	s := suite.StartWithRealClock(t, environment.Options{RealControllers: true, ScheduleInterval: -1})
	s.ApplyDynamicPool(environment.DynamicPool{})
	s.CreateDeployment("web", 3, environment.WithGPUs(1), func(pod *corev1.Pod) {
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: "topology.kubernetes.io/zone", WhenUnsatisfiable: corev1.DoNotSchedule,
			LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels},
		}}
	})
	s.WaitForRunningPods("web", 3)
	assert.Len(t, s.CountLiveInstancesByZone(), 3)
	assert.Len(t, s.EC2.Instances(), 3)
}
