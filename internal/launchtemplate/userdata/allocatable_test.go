package userdata_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/launchtemplate/userdata"
	"github.com/gpuclaim/gpuclaim/internal/scheduling"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

func TestEstimatedAllocatableIsJustBelowTheKubelets(t *testing.T) {
	const diskGiB = 200
	settings := v1alpha1.Kubelet{
		MaxPods: 110, KubeReserved: core.ResourceList{"cpu": "500m"}, SystemReserved: core.ResourceList{"cpu": "100m", "memory": "1Gi"},
		EvictionHard: map[string]string{"memory.available": "5%", "nodefs.available": "15%"},
	}
	for name, node := range map[string]userdata.Node{
		"AL2023":                     newAL2023Node("{}"),
		"AL2023 with settings":       withKubelet(newAL2023Node("{}"), settings),
		"reservedSystemCPUs":         withKubelet(newAL2023Node("{kubelet: {config: {reservedSystemCPUs: '0-1,3'}}}"), settings),
		"--reserved-cpus":            newNodeWithFlags("[--reserved-cpus=0-1]"),
		"Bottlerocket":               newNodeWithSettings(""),
		"Bottlerocket with settings": withKubelet(newNodeWithSettings(""), settings),
		"Bottlerocket reserved-cpus": newNodeWithSettings("reserved-cpus = '1'"),
	} {
		cluster := kubelet.Cluster{Name: "local", Endpoint: "https://cluster", CA: []byte("CA"), ServiceCIDR: node.Cluster.ServiceCIDR}
		rendered := []byte(renderUserData(t, node))
		for _, instanceType := range builders.NewGPUCatalog().Types {
			registered, err := kubelet.BuildNode(cluster, kubelet.Instance{
				UserData: rendered, VCPUs: instanceType.VCPUs, MemoryMiB: instanceType.MemoryMiB, HasNodeAccess: true,
				RootDiskGiB: diskGiB, DataDiskGiB: diskGiB, DefaultMaxPods: instanceType.MaxPods,
			})
			require.NoError(t, err, name)
			_, estimate := scheduling.EstimateResources(
				instanceType, cloudprovider.LaunchParameters{DiskGiB: diskGiB}, userdata.GetEffectiveSpec(node.Spec))
			for _, resourceName := range []corev1.ResourceName{"cpu", "memory", "ephemeral-storage", "pods"} {
				estimated := resource.MustParse(string(estimate[string(resourceName)]))
				actual := registered.Status.Allocatable[resourceName]
				assert.LessOrEqual(t, estimated.MilliValue(), actual.MilliValue(), "%s, %s, %s", name, instanceType.Name, resourceName)
				assert.InEpsilon(t, actual.MilliValue(), estimated.MilliValue(), 0.04, "%s, %s, %s", name, instanceType.Name, resourceName)
			}
		}
	}
}

func TestInvalidOrHugeReservedCPUSetIsNotExpanded(t *testing.T) {
	for cpuSet, expected := range map[string]core.Quantity{"": "", "a": "", "3-1": "", "0,": "", "-1": "", "0-1999999999": "2000000000"} {
		node := newNodeWithSettings("reserved-cpus = '" + cpuSet + "'")
		assert.Equal(t, expected, userdata.GetEffectiveSpec(node.Spec).Kubelet.SystemReserved["cpu"], cpuSet)
	}
}

func TestEstimatedStorageIsBelowThatOfARealNode(t *testing.T) {
	const reportedBytes = 18181869946 // By AL2023 Nodes with a disk of 20 GiB.
	_, estimate := scheduling.EstimateResources(
		builders.NewGPUCatalog().Types[0], cloudprovider.LaunchParameters{DiskGiB: 20}, &v1alpha1.GPUNodeClassSpec{})
	assert.LessOrEqual(t, new(resource.MustParse(string(estimate["ephemeral-storage"]))).Value(), int64(reportedBytes))
}
