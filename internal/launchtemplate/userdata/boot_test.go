package userdata_test

import (
	"encoding/base64"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/launchtemplate/userdata"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

func newAL2023Node(nodeConfigSpec string) userdata.Node {
	return newNode(v1alpha1.AL2023, "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: "+nodeConfigSpec)
}

func newNodeWithFlags(flags string) userdata.Node {
	return newAL2023Node("{kubelet: {flags: " + flags + "}}")
}

func newBottlerocketNode(version, customUserData string) userdata.Node {
	node := newNode(v1alpha1.Bottlerocket, customUserData)
	if version != "" {
		node.ImageName = "bottlerocket-aws-k8s-1.34-nvidia-x86_64-v" + version + "-1a2b3c4d"
	}
	return node
}

func newNodeWithSettings(kubernetesSettings string) userdata.Node {
	return newBottlerocketNode("1.72.0", "[settings.kubernetes]\n"+kubernetesSettings)
}

func withKubelet(node userdata.Node, settings v1alpha1.Kubelet) userdata.Node {
	node.Spec.Kubelet = settings
	return node
}

// bootNode returns the Node that a simulated instance registers with the rendered user data.
func bootNode(t *testing.T, node userdata.Node) *corev1.Node {
	t.Helper()
	cluster := kubelet.Cluster{Name: "local", Endpoint: "https://cluster", CA: []byte("CA"), ServiceCIDR: node.Cluster.ServiceCIDR}
	registered, err := kubelet.BuildNode(cluster,
		kubelet.Instance{UserData: []byte(renderUserData(t, node)), VCPUs: 8, MemoryMiB: 32768, HasNodeAccess: true})
	require.NoError(t, err)
	return registered
}

func TestNonASCIIPartsReachCloudInitUnchanged(t *testing.T) {
	accented := "#!/bin/bash\n# début ✓\n" + strings.Repeat("echo 起動\n", 20)
	cloudConfig := "#cloud-config\nruncmd: [echo é]\n"
	nested := "--C\nContent-Type: text/x-shellscript\n\n" + accented + "\n--C--"
	encoded := base64.StdEncoding.EncodeToString([]byte(accented))
	for name, test := range map[string]struct{ userData, expected string }{
		"script":           {accented, accented},
		"cloud-config":     {cloudConfig, cloudConfig},
		"archive":          {newArchive(`text/x-shellscript; charset="us-ascii"`, accented), accented},
		"8bit":             {newArchive("text/x-shellscript\nContent-Transfer-Encoding: 8bit", accented), accented},
		"already base64":   {newArchive("text/x-shellscript\nContent-Transfer-Encoding: base64", encoded), accented},
		"nested multipart": {newArchive("multipart/mixed; boundary=C", nested), accented},
	} {
		actual, err := kubelet.ListCloudInitParts([]byte(renderUserData(t, newNode(v1alpha1.AL2023, test.userData))))
		require.NoError(t, err, name)
		assert.Equal(t, []string{test.expected}, actual, name)
	}
}

func TestCustomFamilyEncodesOnlyNonASCIIPartsOfAnArchive(t *testing.T) {
	const accented = "#!/bin/bash\n# début\n"
	for _, unchanged := range []string{accented, newArchive("text/x-shellscript", script)} {
		assert.Equal(t, unchanged, renderUserData(t, newNode(v1alpha1.Custom, unchanged)))
	}
	actual, err := kubelet.ListCloudInitParts([]byte(renderUserData(t, newNode(v1alpha1.Custom,
		newArchive("text/x-shellscript", accented)))))
	require.NoError(t, err)
	assert.Equal(t, []string{accented}, actual)
}

func TestNonASCIINodeConfigIsNotEncoded(t *testing.T) {
	accented := "# début\n" + nodeConfig
	assert.Equal(t, accented, parseParts(t, renderUserData(t, newNode(v1alpha1.AL2023, accented)))[0].body)
}

func TestCustomTaintsAreMergedWithThoseOfTheClaim(t *testing.T) {
	const taints = "team=lab:NoExecute,startup=other:NoSchedule"
	for name, node := range map[string]userdata.Node{
		"flag":           newNodeWithFlags(`["--register-with-taints=` + taints + `"]`),
		"quoted flag":    newNodeWithFlags(`['--register-with-taints="` + taints + `"']`),
		"separate value": newNodeWithFlags(`[--v=2 --register_with_taints, "` + taints + `"]`),
		"configuration":  newAL2023Node("{kubelet: {config: {registerWithTaints: [{key: team, value: lab, effect: NoExecute}]}}}"),
		"Bottlerocket":   newNodeWithSettings(`node-taints = {team = "lab:NoExecute", startup = ["other:NoSchedule"]}`),
	} {
		node.Taints = []core.Taint{{Key: "startup", Effect: "NoSchedule"}, {Key: "team", Value: "vision", Effect: "NoSchedule"}}
		assert.ElementsMatch(t, []corev1.Taint{
			{Key: "startup", Effect: "NoSchedule"}, {Key: "team", Value: "vision", Effect: "NoSchedule"},
			{Key: "team", Value: "lab", Effect: "NoExecute"},
		}, bootNode(t, node).Spec.Taints, name)
	}
}

func TestClassKubeletSettingsOverrideCustomFlags(t *testing.T) {
	node := newNodeWithFlags(strings.ReplaceAll(`[--max-pods=5 --pods-per-core=1 --system-reserved=cpu=1 --kube-reserved=cpu=1 --cpu-cfs-quota
		--eviction-hard=pid.available<1% --eviction-soft=pid.available<1% --eviction-soft-grace-period=pid.available=1s
		--eviction-max-pod-grace-period=1 --image-gc-high-threshold=2 --image-gc-low-threshold=1]`, "\t", " "))
	assert.NotContains(t, parseParts(t, renderUserData(t, node))[1].body, "flags", "the class has no setting to restore")

	node.Spec.Kubelet = v1alpha1.Kubelet{
		MaxPods: 20, PodsPerCore: 4, CPUCFSQuota: new(false), EvictionMaxPodGracePeriod: new(int32(0)),
		SystemReserved: core.ResourceList{"cpu": "2", "memory": "1Gi"}, KubeReserved: core.ResourceList{"cpu": "3"},
		EvictionHard: map[string]string{"memory.available": "5%"}, EvictionSoft: map[string]string{"memory.available": "9%"},
		EvictionSoftGracePeriod:     map[string]string{"memory.available": "1m"},
		ImageGCHighThresholdPercent: new(int32(70)), ImageGCLowThresholdPercent: new(int32(60)),
	}
	var generated struct {
		Spec struct{ Kubelet struct{ Flags []string } }
	}
	require.NoError(t, json.Unmarshal([]byte(parseParts(t, renderUserData(t, node))[1].body), &generated))
	assert.ElementsMatch(t, strings.Fields(`--max-pods=20 --pods-per-core=4 --system-reserved=cpu=2,memory=1Gi --kube-reserved=cpu=3
		--cpu-cfs-quota=false --eviction-hard=memory.available<5% --eviction-soft=memory.available<9%
		--eviction-soft-grace-period=memory.available=1m --eviction-max-pod-grace-period=0 --image-gc-high-threshold=70
		--image-gc-low-threshold=60`), generated.Spec.Kubelet.Flags)
	assert.EqualValues(t, 20, bootNode(t, node).Status.Capacity.Pods().Value())
}

func TestDefaultMaxPodsYieldsToTheClass(t *testing.T) {
	for name, test := range map[string]struct {
		node     userdata.Node
		expected int64
	}{
		"AL2023":               {newNode(v1alpha1.AL2023, ""), 51},
		"Bottlerocket":         {newNodeWithSettings(""), 51},
		"spec.kubelet":         {withKubelet(newNode(v1alpha1.AL2023, ""), v1alpha1.Kubelet{MaxPods: 70}), 70},
		"configuration":        {newAL2023Node("{kubelet: {config: {maxPods: 70}}}"), 70},
		"flag":                 {newAL2023Node("{kubelet: {config: {maxPods: 60}, flags: [--max-pods=70]}}"), 70},
		"Bottlerocket setting": {newNodeWithSettings("max-pods = 70"), 70},
	} {
		test.node.DefaultMaxPods = 51
		assert.Equal(t, test.expected, bootNode(t, test.node).Status.Capacity.Pods().Value(), name)
		if test.expected != 51 {
			assert.Equal(t, test.expected, userdata.GetEffectiveSpec(test.node.Spec).Kubelet.MaxPods, name)
		}
	}
	node := newAL2023Node("{kubelet: {maxPodsExpression: max_pods - 1}}")
	node.DefaultMaxPods = 51
	assert.NotContains(t, renderUserData(t, node), `"maxPods"`)
}

func TestBottlerocketDNSAddressIsDerivedFromTheServiceCIDR(t *testing.T) {
	for _, test := range []struct {
		serviceCIDR string
		node        userdata.Node
		expected    string
	}{
		{"192.168.64.0/20", newNodeWithSettings(""), "['192.168.64.10']"},
		{"fd30:1c53:5f8a::/108", newNodeWithSettings(""), "['fd30:1c53:5f8a::a']"},
		{"10.100.0.0/16", newNodeWithSettings(`cluster-dns-ip = "169.254.20.10"`), "'169.254.20.10'"},
		{"10.100.0.0/16", withKubelet(newNodeWithSettings(""), v1alpha1.Kubelet{ClusterDNS: []string{"10.100.0.53"}}), "['10.100.0.53']"},
	} {
		test.node.Cluster.ServiceCIDR = test.serviceCIDR
		assert.Contains(t, renderUserData(t, test.node), "cluster-dns-ip = "+test.expected)
		bootNode(t, test.node)
	}
}

func TestBottlerocketRAID0HasOneSetOfCommands(t *testing.T) {
	const (
		soci        = "[settings.container-runtime]\nsnapshotter = 'soci'\n"
		directories = "init; bind --dirs /var/lib/containerd /var/lib/kubelet"
		storage     = "['apiclient', 'ephemeral-storage', "
	)
	newGroup := func(commands string) string {
		return "[settings.bootstrap-commands.disks]\nmode = 'always'\nessential = true\ncommands = [" + commands + "]\n"
	}
	for name, test := range map[string]struct{ version, userData, expected, expectedCustom string }{
		"1.46":            {"1.46.0", soci, "init; bind", ""},
		"1.45":            {"1.45.0", "", directories + " /var/log/pods", ""},
		"1.45 with SOCI":  {"1.45.0", soci, directories + " /var/lib/soci-snapshotter /var/log/pods", ""},
		"unknown release": {"", "", directories + " /var/log/pods", ""},
		"duplicate commands": {"1.46.0", newGroup(storage + "'init'], " + storage + "'bind', '--dirs', '/var/lib/kubelet/']"),
			"init; bind", ""},
		"custom arguments": {
			"1.46.0", newGroup(storage + "'init', '-t', 'ext4'], " + storage + "'bind', '--dirs', '/mnt/models'], ['apiclient', 'reboot']"),
			"init -t ext4; bind --dirs /mnt/models /var/lib/containerd /var/lib/kubelet /var/log/pods", "apiclient reboot",
		},
	} {
		node := newBottlerocketNode(test.version, test.userData)
		node.Spec.InstanceStorePolicy = "RAID0"
		var document struct {
			Settings struct {
				Groups map[string]struct{ Commands [][]string } `toml:"bootstrap-commands"`
			}
		}
		require.NoError(t, toml.Unmarshal([]byte(renderUserData(t, node)), &document))
		formatGroup := func(group string) string {
			var lines []string
			for _, command := range document.Settings.Groups[group].Commands {
				lines = append(lines, strings.TrimPrefix(strings.Join(command, " "), "apiclient ephemeral-storage "))
			}
			return strings.Join(lines, "; ")
		}
		assert.Equal(t, test.expected, formatGroup("000-mount-instance-storage"), name)
		assert.Equal(t, test.expectedCustom, formatGroup("disks"), name)
	}
}

func TestUserDataThatCannotBootIsRejected(t *testing.T) {
	newNodeWithConfig := func(config string) userdata.Node { return newAL2023Node("{kubelet: {config: " + config + "}}") }
	encodedConfig := base64.StdEncoding.EncodeToString([]byte(newNodeWithFlags("1").Spec.UserData))
	oldRelease := newBottlerocketNode("1.21.1", "")
	oldRelease.Spec.InstanceStorePolicy = "RAID0"
	for expectedError, node := range map[string]userdata.Node{
		`NodeConfig spec.kubelet.flags is "--v=4"; it must be a list`: newNodeWithFlags("--v=4"),
		"spec.kubelet.flags[1] is 4; it must be a string":             newNodeWithFlags("[--v, 4]"),
		"spec.kubelet.flags is 1": newNode(v1alpha1.AL2023,
			newArchive("Application/Node.eks.aws", encodedConfig)),
		"invalid Content-Type": newNode(v1alpha1.AL2023,
			newArchive("text/x-shellscript; charset", script)),
		`not "node.eks.aws/v1"`: newNode(v1alpha1.AL2023,
			strings.Replace(nodeConfig, "v1alpha1", "v1", 1)),
		"certificateAuthority is \"<CA>\"":                  newAL2023Node("{cluster: {certificateAuthority: <CA>}}"),
		"containerd.config is not TOML":                     newAL2023Node("{containerd: {config: 'a: b'}}"),
		`strategy is "RAID5"`:                               newAL2023Node("{instance: {localStorage: {strategy: RAID5}}}"),
		`FastImagePull is "true"; it must be true or false`: newAL2023Node("{featureGates: {FastImagePull: 'true'}}"),
		"featureGates.InstanceIdNodeName":                   newAL2023Node("{featureGates: {InstanceIdNodeName: true}}"),

		`config.maxPods is "110"; it must be an integer`:    newNodeWithConfig("{maxPods: '110'}"),
		"config.kubeReserved.cpu is 1; it must be a string": newNodeWithConfig("{kubeReserved: {cpu: 1}}"),
		`imageMaximumGCAge is "7d"; it must be a duration`:  newNodeWithConfig("{imageMaximumGCAge: 7d}"),
		`cpuManagerPolicy is "Static"`:                      newNodeWithConfig("{cpuManagerPolicy: Static}"),
		"config.registerNode":                               newNodeWithConfig("{registerNode: false}"),
		"config.providerID":                                 newNodeWithConfig("{providerID: a}"),
		`invalid taint "gpu=:"`:                             newNodeWithConfig("{registerWithTaints: [{key: gpu}]}"),
		`evictionHard has invalid memory: "1Gi"`:            newNodeWithConfig("{evictionHard: {memory: 1Gi}}"),
		"requires an entry in kubelet.evictionSoftGrace":    newNodeWithConfig("{evictionSoft: {memory.available: 1Gi}}"),

		`has "max-pods=110"; each flag`:         newNodeWithFlags("[max-pods=110]"),
		"an unclosed quote":                     newNodeWithFlags(`['--node-labels="a=b']`),
		"--max-pods has no value":               newNodeWithFlags("[--max-pods]"),
		`--max-pods has the invalid value "1k"`: newNodeWithFlags("[--max-pods=1k]"),
		`"node-role.kubernetes.io/gpu", which`:  newNodeWithFlags("[--node-labels=node-role.kubernetes.io/gpu=]"),
		`invalid label "zone=$ZONE"`:            newNodeWithFlags("[--node-labels=zone=$ZONE]"),
		`invalid taint "gpu=true:noschedule"`:   newNodeWithFlags("['--register-with-taints=gpu=true:noschedule']"),
		`--hostname-override is "gpu"`:          newNodeWithFlags("[--hostname-override=gpu]"),
		`--cloud-provider is "aws"`:             newNodeWithFlags("[--cloud-provider=aws]"),
		`--register-node is "false"`:            newNodeWithFlags("[--register-node=false]"),
		"--config-dir":                          newNodeWithFlags("[--config-dir=/etc]"),
		"--container-runtime belongs to":        newNodeWithFlags("[--container-runtime=remote]"),
		"overrides spec.kubelet.clusterDNS=::a": withKubelet(newNodeWithFlags("[--cluster-dns=10.0.0.1]"),
			v1alpha1.Kubelet{ClusterDNS: []string{"::a"}}),

		"LowThresholdPercent=80 must be below kubelet.imageGCHighThresholdPercent=80": withKubelet(newNode(v1alpha1.AL2023, ""),
			v1alpha1.Kubelet{ImageGCHighThresholdPercent: new(int32(80))}),
		"LowThresholdPercent=85 must be below kubelet.imageGCHighThresholdPercent=85": withKubelet(newNodeWithSettings(""),
			v1alpha1.Kubelet{ImageGCLowThresholdPercent: new(int32(85))}),
		"imageGCHighThresholdPercent=70": newNodeWithFlags("[--image-gc-high-threshold=70]"),
		"imageGCHighThresholdPercent=75": newNodeWithSettings("image-gc-high-threshold-percent = '75'"),

		`max-pods is "110"; it must be a non-negative integer`: newNodeWithSettings("max-pods = '110'"),
		"node-labels.gpu is true; it must be a string":         newNodeWithSettings("node-labels = {gpu = true}"),
		`eviction-hard.memory is {"available":"5%"}`:           newNodeWithSettings("eviction-hard = {memory.available = '5%'}"),
		`node-labels has the label "kubernetes.io/role"`:       newNodeWithSettings("node-labels = {'kubernetes.io/role' = 'gpu'}"),
		`node-taints has the invalid taint "gpu=NoSchedule:"`:  newNodeWithSettings("node-taints = {gpu = 'NoSchedule'}"),
		`cluster-dns-ip has "dns"`:                             newNodeWithSettings("cluster-dns-ip = 'dns'"),
		`hostname-override-source is "instance-id"`:            newNodeWithSettings("hostname-override-source = 'instance-id'"),
		"standalone-mode": newNodeWithSettings("standalone-mode = true"),
		"kubernetes.pods-per-core is not a Bottlerocket": newNodeWithSettings("pods-per-core = 2"),
		"settings.nvidia is not a Bottlerocket setting":  newBottlerocketNode("1.72.0", "[settings.nvidia]\nenabled = true"),
		`did you mean "max-pods"?`:                       newBottlerocketNode("", "[settings.kubernetes]\nmaxPods = 1"),
		"requires Bottlerocket 1.22.0":                   oldRelease,
		"a percentage below 100%": withKubelet(newNodeWithSettings(""),
			v1alpha1.Kubelet{EvictionHard: map[string]string{"pid.available": "100%"}}),
		"evictionMaxPodGracePeriod is -1": withKubelet(newNodeWithSettings(""),
			v1alpha1.Kubelet{EvictionMaxPodGracePeriod: new(int32(-1))}),
		"the units h, m, s and ms": newNodeWithKubelet(v1alpha1.Bottlerocket, "10.100.0.10", "5%", "30s1m"),
		`memory.available: "0"`:    newNodeWithKubelet(v1alpha1.AL2023, "10.100.0.10", "0", "1m"),
	} {
		_, err := userdata.Render(node)
		assert.ErrorContains(t, err, expectedError)
	}
}

func TestUserDataThatBootsIsAccepted(t *testing.T) {
	for name, node := range map[string]userdata.Node{
		"unknown fields": newAL2023Node("{future: 1, kubelet: {config: {future: 1, shutdownGracePeriod: 30s, featureGates: {A: true}}}}"),
		"empty sections": newAL2023Node("{kubelet: , instance: {}}"),
		"other flags":    newNodeWithFlags(`[-v=2, --fail-swap-on, --cloud-provider=external, "--node-labels=a=b,beta.kubernetes.io/os=linux"]`),
		"same DNS address": withKubelet(newNodeWithFlags("[--cluster-dns=10.0.0.1]"),
			v1alpha1.Kubelet{ClusterDNS: []string{"10.0.0.1"}}),
		"split threshold": withKubelet(newNodeWithFlags("[--image-gc-low-threshold=50]"),
			v1alpha1.Kubelet{ImageGCHighThresholdPercent: new(int32(60))}),
		"Bottlerocket": newNodeWithSettings("memory-manager-policy = 'none'\nimage-gc-low-threshold-percent = '50'\nregistry-qps = 0"),
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, "linux", bootNode(t, node).Labels[corev1.LabelOSStable]) })
	}
	for _, version := range []string{"1.73.0", ""} {
		assert.Contains(t, renderUserData(t, newBottlerocketNode(version, "[settings.kubernetes]\nfuture = 1")), "future = 1")
	}
}

func TestKubeletConfigTypesMatchUpstream(t *testing.T) {
	for field := range reflect.TypeFor[kubeletconfig.KubeletConfiguration]().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous {
			continue
		}
		for _, value := range []string{"true", "1", "0.5", `"1s"`, "[]", "{}"} {
			config := `{"` + key + `": ` + value + "}"
			upstreamErr := json.Unmarshal([]byte(config), new(kubeletconfig.KubeletConfiguration))
			_, err := userdata.Render(newAL2023Node("{kubelet: {config: " + config + "}}"))
			isTypeError := err != nil && strings.Contains(err.Error(), "; it must be ") && !strings.Contains(err.Error(), "one of")
			assert.Equal(t, upstreamErr != nil, isTypeError, "%s: %v", config, err)
		}
	}
}
