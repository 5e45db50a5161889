package kubelet

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	corev1 "k8s.io/api/core/v1"
)

// guessedClusterDNS is Bottlerocket's default in a VPC under 10.0.0.0/8, if it cannot get an IPv4 service CIDR from EKS.
const guessedClusterDNS = "172.20.0.10"

// kubernetesKeys are the keys of settings.kubernetes in bottlerocket-settings-models 0.34.
var kubernetesKeys = strings.Fields(`
	allowed-unsafe-sysctls api-server authentication-mode bootstrap-token cloud-provider cluster-certificate cluster-dns-ip
	cluster-domain cluster-name container-log-max-files container-log-max-size container-log-max-workers
	container-log-monitor-interval container-runtime-endpoint cpu-cfs-quota-enforced cpu-manager-policy
	cpu-manager-policy-options cpu-manager-reconcile-period credential-providers device-ownership-from-security-context
	event-burst event-qps eviction-hard eviction-max-pod-grace-period eviction-soft eviction-soft-grace-period hostname-override
	hostname-override-source ids-per-pod image-gc-high-threshold-percent image-gc-low-threshold-percent image-maximum-gc-age
	image-minimum-gc-age kube-api-burst kube-api-qps kube-reserved log-level max-parallel-image-pulls max-pods
	memory-manager-policy memory-manager-reserved-memory memory-reservation-policy memory-swap-behavior memory-throttling-factor
	merge-default-eviction-settings node-ip node-labels node-taints pod-infra-container-image pod-pids-limit provider-id
	registry-burst registry-qps reserved-cpus seccomp-default server-certificate server-key server-tls-bootstrap
	shutdown-grace-period shutdown-grace-period-for-critical-pods single-process-oom-kill standalone-mode static-pods
	static-pods-enabled system-reserved topology-manager-policy topology-manager-policy-options topology-manager-scope`)

type bottlerocketSettings struct {
	Settings struct {
		Kubernetes struct {
			APIServer          string            `toml:"api-server"`
			ClusterCertificate string            `toml:"cluster-certificate"`
			ClusterName        string            `toml:"cluster-name"`
			MaxPods            uint32            `toml:"max-pods"`
			NodeLabels         map[string]string `toml:"node-labels"`
			EvictionHard       map[string]string `toml:"eviction-hard"`
			EvictionSoft       map[string]string `toml:"eviction-soft"`
			KubeReserved       map[string]string `toml:"kube-reserved"`
			SystemReserved     map[string]string `toml:"system-reserved"`
			ReservedCPUs       string            `toml:"reserved-cpus"`
			MergeEviction      bool              `toml:"merge-default-eviction-settings"`
			StandaloneMode     bool              `toml:"standalone-mode"`
			HostnameOverride   string            `toml:"hostname-override"`
			HostnameSource     string            `toml:"hostname-override-source"`
			// ClusterDNSIP and the values of NodeTaints are each a string or a list of strings.
			ClusterDNSIP any            `toml:"cluster-dns-ip"`
			NodeTaints   map[string]any `toml:"node-taints"`
			// The thresholds are each an integer or a string.
			ImageGCHigh any `toml:"image-gc-high-threshold-percent"`
			ImageGCLow  any `toml:"image-gc-low-threshold-percent"`
		} `toml:"kubernetes"`
		BootstrapCommands map[string]bootstrapCommands `toml:"bootstrap-commands"`
		DevicePlugins     struct {
			NVIDIA bottlerocketDevicePlugin `toml:"nvidia"`
		} `toml:"kubelet-device-plugins"`
	} `toml:"settings"`
}

type bootstrapCommands struct {
	Commands  [][]string `toml:"commands"`
	Mode      string     `toml:"mode"`
	Essential bool       `toml:"essential"`
}

func isTOML(data []byte) bool {
	var document struct{}
	return toml.Unmarshal(data, &document) == nil
}

func parseBottlerocket(data []byte, instance Instance) (bootstrapConfig, error) {
	var document bottlerocketSettings
	if err := errors.Join(toml.Unmarshal(data, &document), checkKubernetesKeys(data)); err != nil {
		return bootstrapConfig{}, fmt.Errorf("user data for Bottlerocket: %w", err)
	}
	settings := document.Settings.Kubernetes
	config := bootstrapConfig{
		family:      "Bottlerocket",
		clusterName: settings.ClusterName,
		endpoint:    settings.APIServer,
		caBase64:    settings.ClusterCertificate,
		clusterDNS:  guessedClusterDNS,
		labels:      settings.NodeLabels,
		maxPods:     int64(settings.MaxPods),
		gpuSharing:  document.Settings.DevicePlugins.NVIDIA.getSharing(),
	}
	config.reservations = document.getReservations(instance.VCPUs, config.getMaxPods(instance))
	switch {
	case settings.StandaloneMode:
		return config, errors.New("a kubelet in standalone mode does not register")
	case settings.HostnameOverride != "" || settings.HostnameSource == "instance-id":
		return config, errNodeName
	case settings.EvictionHard["memory.available"] == "100%":
		return config, errors.New("a threshold for Bottlerocket must be below 100%")
	}
	if addresses := toStringSlice(settings.ClusterDNSIP); len(addresses) > 0 {
		config.clusterDNS = addresses[0]
	}
	// A node-local DNS cache has a link-local address, which is outside the service CIDR.
	if address, err := netip.ParseAddr(config.clusterDNS); err == nil && address.IsLinkLocalUnicast() {
		config.clusterDNS = ""
	}
	for _, key := range slices.Sorted(maps.Keys(settings.NodeTaints)) {
		for _, taint := range toStringSlice(settings.NodeTaints[key]) {
			value, effect, _ := strings.Cut(taint, ":")
			config.taints = append(config.taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
		}
	}
	var highErr, lowErr, commandsErr error
	config.imageGCHigh, highErr = parsePercent(settings.ImageGCHigh, defaultImageGCHighPercent)
	config.imageGCLow, lowErr = parsePercent(settings.ImageGCLow, defaultImageGCLowPercent)
	config.usesInstanceStore, commandsErr = runBootstrapCommands(document.Settings.BootstrapCommands, instance.BottlerocketMinor)
	return config, errors.Join(highErr, lowErr, commandsErr)
}

func (d *bottlerocketSettings) getReservations(vCPUs, maxPods int64) reservations {
	settings := d.Settings.Kubernetes
	reserved := reservations{
		kubeReserved: computeKubeReserved(vCPUs, maxPods), systemReserved: settings.SystemReserved,
		evictionHard: newDefaultEvictionHard(), reservedCPUs: settings.ReservedCPUs,
	}
	// The kubelet drops its default thresholds if its configuration has any.
	if len(settings.EvictionHard) > 0 && !settings.MergeEviction {
		clear(reserved.evictionHard)
	}
	maps.Copy(reserved.kubeReserved, settings.KubeReserved)
	maps.Copy(reserved.evictionHard, settings.EvictionHard)
	return reserved
}

func checkKubernetesKeys(data []byte) error {
	var document struct {
		Settings struct{ Kubernetes map[string]any }
	}
	if err := toml.Unmarshal(data, &document); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(document.Settings.Kubernetes)) {
		if !slices.Contains(kubernetesKeys, key) {
			return fmt.Errorf("unknown field %q in settings.kubernetes", key)
		}
	}
	return nil
}

func parsePercent(setting any, defaultPercent int32) (int32, error) {
	if setting == nil {
		return defaultPercent, nil
	}
	percent, err := strconv.ParseInt(fmt.Sprint(setting), 10, 32)
	return int32(percent), err
}

// runBootstrapCommands reports whether the commands move the kubelet's directory to the instance store.
// A failed command ends its group, and stops the boot if the group is essential.
func runBootstrapCommands(groups map[string]bootstrapCommands, minorVersion int) (usesInstanceStore bool, err error) {
	isBefore := func(minor int) bool { return minorVersion > 0 && minorVersion < minor }
	var isInitialized, isBound bool
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		group := groups[name]
		if group.Mode == "off" {
			continue
		}
		for _, command := range group.Commands {
			line := strings.Join(command, " ")
			isInitialized = isInitialized || strings.HasPrefix(line, "apiclient ephemeral-storage init")
			if !isInitialized || !strings.HasPrefix(line, "apiclient ephemeral-storage bind") {
				continue
			}
			bindsDefaults := !slices.Contains(command, "--dirs")
			if (bindsDefaults && isBefore(46)) || (isBound && isBefore(50)) {
				if group.Essential {
					return false, fmt.Errorf("bootstrap command %q fails on Bottlerocket 1.%d", line, minorVersion)
				}
				break
			}
			isBound = true
			usesInstanceStore = usesInstanceStore || bindsDefaults || slices.Contains(command, "/var/lib/kubelet")
		}
	}
	return usesInstanceStore, nil
}

func toStringSlice(setting any) []string {
	switch setting := setting.(type) {
	case nil:
		return nil
	case []any:
		var values []string
		for _, value := range setting {
			values = append(values, fmt.Sprint(value))
		}
		return values
	default:
		return []string{fmt.Sprint(setting)}
	}
}
