package kubelet_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

func TestReservationsFollowTheImageAndTheUserData(t *testing.T) {
	withConfig := func(config string) string { return withNodeConfigSpec("{kubelet: {config: {" + config + "}}}") }
	withFlags := func(flags string) string { return withNodeConfigSpec("{kubelet: {flags: [" + flags + "]}}") }
	// The defaults for 8 vCPUs and 58 pods are 90m; 255 + 11 * 58 + 100 MiB; and 1 GiB + 10% of 20 GiB.
	for name, test := range map[string]struct{ userData, expected string }{
		"nodeadm":                      {nodeConfig, "90m 993Mi 3072Mi"},
		"nodeadm ignores maxPods":      {withConfig("maxPods: 10"), "90m 993Mi 3072Mi"},
		"configuration merges by key":  {withConfig("kubeReserved: {cpu: '1'}, evictionHard: {memory.available: 1Gi}"), "1000m 1917Mi 3072Mi"},
		"systemReserved adds":          {withConfig("systemReserved: {cpu: 10m, memory: 7Mi}"), "100m 1000Mi 3072Mi"},
		"100% disables a threshold":    {withConfig("evictionHard: {nodefs.available: 100%}"), "90m 993Mi 1024Mi"},
		"reservedSystemCPUs":           {withConfig("reservedSystemCPUs: '0-1,4', systemReserved: {cpu: '1'}"), "3000m 993Mi 3072Mi"},
		"flags replace the whole maps": {withFlags("--kube-reserved=cpu=1, --eviction-hard=memory.available<5Mi"), "1000m 5Mi 0Mi"},
		"Bottlerocket":                 {bottlerocketUserData, "90m 993Mi 3072Mi"},
		"Bottlerocket uses max-pods":   {bottlerocketUserData + "max-pods = 10", "90m 465Mi 3072Mi"},
		"Bottlerocket's thresholds":    {bottlerocketUserData + "eviction-hard = {'memory.available' = '107Mi'}", "90m 1000Mi 1024Mi"},
	} {
		instance := newInstance(test.userData)
		instance.VCPUs = 8
		instance.DefaultMaxPods = 58
		node, err := kubelet.BuildNode(newLocalCluster(), instance)
		require.NoError(t, err, name)
		capacity, allocatable := node.Status.Capacity, node.Status.Allocatable
		assert.Equal(t, test.expected, fmt.Sprintf("%dm %dMi %dMi", capacity.Cpu().MilliValue()-allocatable.Cpu().MilliValue(),
			(capacity.Memory().Value()-allocatable.Memory().Value())>>20,
			(capacity.StorageEphemeral().Value()-allocatable.StorageEphemeral().Value())>>20), name)
	}
}

func TestKubeletExitsIfItsReservationExceedsCapacity(t *testing.T) {
	_, err := kubelet.BuildNode(newLocalCluster(), newInstance(bottlerocketUserData+"kube-reserved = {cpu = '193'}"))
	require.EqualError(t, err, "the kubelet's reservation of cpu is 193, above the capacity 192")
}
