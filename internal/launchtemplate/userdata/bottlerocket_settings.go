package userdata

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

const kubernetesPath = "settings.kubernetes"

// firstUnknownRelease is the first Bottlerocket release that may have settings which the schemas lack.
var firstUnknownRelease = []int{1, 73}

// Bottlerocket does not boot with an unknown key or a type mismatch.
var (
	settingsSchema = newSchema(map[reflect.Type]string{
		reflect.TypeFor[string](): "motd",
		reflect.TypeFor[object](): `autoscaling aws boot bootstrap-commands bootstrap-containers cloudformation container-registry
			container-runtime container-runtime-plugins dns host-containers image-verifier-plugins kernel kubelet-device-plugins
			kubelet-dra-drivers kubernetes metrics network ntp nvidia-container-runtime oci-defaults oci-hooks pki updates`,
	})
	kubernetesSchema = newSchema(map[reflect.Type]string{
		reflect.TypeFor[bool](): `cpu-cfs-quota-enforced device-ownership-from-security-context merge-default-eviction-settings
			seccomp-default server-tls-bootstrap single-process-oom-kill standalone-mode static-pods-enabled`,
		reflect.TypeFor[int64](): `container-log-max-files container-log-max-workers event-burst event-qps ids-per-pod kube-api-burst
			kube-api-qps max-parallel-image-pulls pod-pids-limit registry-burst registry-qps`,
		reflect.TypeFor[uint32](): "eviction-max-pod-grace-period log-level max-pods",
		reflect.TypeFor[string](): `api-server authentication-mode bootstrap-token cloud-provider cluster-certificate cluster-domain
			cluster-name container-log-max-size container-runtime-endpoint cpu-manager-policy hostname-override hostname-override-source
			memory-manager-policy memory-reservation-policy memory-swap-behavior node-ip pod-infra-container-image provider-id
			reserved-cpus server-certificate server-key topology-manager-policy topology-manager-scope`,
		reflect.TypeFor[duration](): `container-log-monitor-interval cpu-manager-reconcile-period image-maximum-gc-age
			image-minimum-gc-age shutdown-grace-period shutdown-grace-period-for-critical-pods`,
		reflect.TypeFor[[]string](): "allowed-unsafe-sysctls cpu-manager-policy-options",
		reflect.TypeFor[map[string]string](): `eviction-hard eviction-soft eviction-soft-grace-period kube-reserved
			node-labels system-reserved`,
		reflect.TypeFor[object](): `credential-providers memory-manager-reserved-memory node-taints static-pods
			topology-manager-policy-options`,
		// These accept several types.
		reflect.TypeFor[jsontext.Value](): `cluster-dns-ip image-gc-high-threshold-percent image-gc-low-threshold-percent
			memory-throttling-factor`,
	})
)

// bottlerocketUserData is a parsed spec.userData.
type bottlerocketUserData struct {
	customSettings
	document             table
	settings, kubernetes object
	commands             map[string]bootstrapCommand
	snapshotter          string
}

// customKubernetesSettings are the values under settings.kubernetes that gpuclaim reads.
type customKubernetesSettings struct {
	Labels                  map[string]string `json:"node-labels"`
	Taints                  object            `json:"node-taints"`
	ClusterDNS              jsontext.Value    `json:"cluster-dns-ip"`
	MaxPods                 int64             `json:"max-pods"`
	SystemReserved          core.ResourceList `json:"system-reserved"`
	KubeReserved            core.ResourceList `json:"kube-reserved"`
	ReservedCPUs            string            `json:"reserved-cpus"`
	EvictionHard            map[string]string `json:"eviction-hard"`
	EvictionSoft            map[string]string `json:"eviction-soft"`
	EvictionSoftGracePeriod map[string]string `json:"eviction-soft-grace-period"`
	ImageGCHigh             jsontext.Value    `json:"image-gc-high-threshold-percent"`
	ImageGCLow              jsontext.Value    `json:"image-gc-low-threshold-percent"`
	StandaloneMode          bool              `json:"standalone-mode"`
	ProviderID              string            `json:"provider-id"`
	HostnameOverride        string            `json:"hostname-override"`
	HostnameOverrideSource  string            `json:"hostname-override-source"`
}

func parseBottlerocket(customUserData string) (bottlerocketUserData, error) {
	parsed := bottlerocketUserData{document: table{}}
	if err := toml.Unmarshal([]byte(customUserData), &parsed.document); err != nil {
		return parsed, fmt.Errorf("not TOML: %w", err)
	}
	if err := convertValue("settings", parsed.document["settings"], &parsed.settings); err != nil {
		return parsed, err
	}
	if err := settingsSchema.validateTypes("settings", parsed.settings); err != nil {
		return parsed, err
	}
	var sections struct {
		Kubernetes object                      `json:"kubernetes"`
		Commands   map[string]bootstrapCommand `json:"bootstrap-commands"`
		Runtime    struct {
			Snapshotter string `json:"snapshotter"`
		} `json:"container-runtime"`
	}
	if err := convertValue("settings", parsed.settings, &sections); err != nil {
		return parsed, err
	}
	parsed.kubernetes = sections.Kubernetes
	parsed.commands = sections.Commands
	parsed.snapshotter = sections.Runtime.Snapshotter
	parsed.usesRAID0 = parseStorageCommands(parsed.commands).bindsKubeletToInstanceStore()
	err := parsed.addKubernetesSettings(parsed.kubernetes)
	return parsed, err
}

func (c *customSettings) addKubernetesSettings(fields object) (err error) {
	if err := kubernetesSchema.validateTypes(kubernetesPath, fields); err != nil {
		return err
	}
	if err := kubernetesSchema.validatePolicies(kubernetesPath, fields); err != nil {
		return err
	}
	var settings customKubernetesSettings
	if err := convertValue(kubernetesPath, fields, &settings); err != nil {
		return err
	}
	if err := settings.validateIdentity(); err != nil {
		return err
	}
	if err := validateLabels(kubernetesPath+".node-labels", settings.Labels); err != nil {
		return err
	}
	if c.taints, err = parseNodeTaints(settings.Taints); err != nil {
		return err
	}
	c.reservedCPUs = settings.ReservedCPUs
	c.kubelet, err = settings.toKubelet()
	return err
}

func (s *customKubernetesSettings) validateIdentity() error {
	switch {
	case s.StandaloneMode:
		return newIdentityError(kubernetesPath+".standalone-mode", "true")
	case s.ProviderID != "":
		return newIdentityError(kubernetesPath+".provider-id", s.ProviderID)
	case s.HostnameOverride != "":
		return newIdentityError(kubernetesPath+".hostname-override", s.HostnameOverride)
	case s.HostnameOverrideSource != "" && s.HostnameOverrideSource != "private-dns-name":
		return newIdentityError(kubernetesPath+".hostname-override-source", s.HostnameOverrideSource)
	}
	return nil
}

func (s *customKubernetesSettings) toKubelet() (kubelet v1alpha1.Kubelet, err error) {
	kubelet = v1alpha1.Kubelet{
		MaxPods: s.MaxPods, SystemReserved: s.SystemReserved, KubeReserved: s.KubeReserved,
		EvictionHard: s.EvictionHard, EvictionSoft: s.EvictionSoft, EvictionSoftGracePeriod: s.EvictionSoftGracePeriod,
	}
	if kubelet.ClusterDNS, err = decodeStringOrList(kubernetesPath+".cluster-dns-ip", s.ClusterDNS); err != nil {
		return kubelet, err
	}
	for _, address := range kubelet.ClusterDNS {
		if _, err := netip.ParseAddr(address); err != nil {
			return kubelet, fmt.Errorf("%s.cluster-dns-ip has %.60q; each item must be one IP address", kubernetesPath, address)
		}
	}
	if kubelet.ImageGCHighThresholdPercent, err = decodePercent("image-gc-high-threshold-percent", s.ImageGCHigh); err != nil {
		return kubelet, err
	}
	if kubelet.ImageGCLowThresholdPercent, err = decodePercent("image-gc-low-threshold-percent", s.ImageGCLow); err != nil {
		return kubelet, err
	}
	return kubelet, validateKubeletMaps(kubernetesPath, kubelet)
}

func parseNodeTaints(fields object) (taints []core.Taint, err error) {
	const path = kubernetesPath + ".node-taints"
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		items, err := decodeStringOrList(path+"."+key, fields[key])
		if err != nil {
			return nil, err
		}
		if len(items) == 0 {
			return nil, fmt.Errorf("%s.%s is an empty list; remove it", path, key)
		}
		for _, item := range items {
			value, effect, _ := strings.Cut(item, ":")
			taints = append(taints, core.Taint{Key: key, Value: value, Effect: effect})
		}
	}
	return taints, validateTaints(path, taints)
}

func decodeStringOrList(path string, value jsontext.Value) (items []string, err error) {
	if value.Kind() == '"' {
		value = slices.Concat([]byte("["), value, []byte("]"))
	}
	if value != nil {
		err = decodeField(path, value, &items)
	}
	return items, err
}

// decodePercent accepts an integer, or a string that has one.
func decodePercent(key string, value jsontext.Value) (*int32, error) {
	if value == nil {
		return nil, nil
	}
	percent, err := strconv.ParseInt(strings.Trim(string(value), `"`), 10, 32)
	if err != nil {
		return nil, fmt.Errorf("%s.%s is %.80s; it must be an integer", kubernetesPath, key, string(value))
	}
	return new(int32(percent)), nil
}

// validateKeys rejects a key that release cannot have. For a release that the schemas may not cover, those are only the
// keys that differ from a known key in letter case or separators.
func (b bottlerocketUserData) validateKeys(release cloudprovider.ImageRelease) error {
	isCovered := release.IsBefore(firstUnknownRelease...)
	if err := validateSchemaKeys("settings", b.settings, settingsSchema, isCovered); err != nil {
		return err
	}
	return validateSchemaKeys(kubernetesPath, b.kubernetes, kubernetesSchema, isCovered)
}

func validateSchemaKeys(path string, fields object, types schema, isComplete bool) error {
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if types[key] != nil {
			continue
		}
		for knownKey := range types {
			if normalizeKey(key) == normalizeKey(knownKey) {
				return fmt.Errorf("%s.%s is not a Bottlerocket setting; did you mean %q?", path, key, knownKey)
			}
		}
		if isComplete {
			return fmt.Errorf("%s.%.80s is not a Bottlerocket setting; remove it", path, key)
		}
	}
	return nil
}

var bottlerocketDurationPattern = regexp.MustCompile(`^((\d+\.)?\d+h)?((\d+\.)?\d+m)?((\d+\.)?\d+s)?((\d+\.)?\d+ms)?$`)

// validateBottlerocketKubelet rejects the values that the kubelet accepts and Bottlerocket does not.
func validateBottlerocketKubelet(kubelet v1alpha1.Kubelet) error {
	if seconds := kubelet.EvictionMaxPodGracePeriod; seconds != nil && *seconds < 0 {
		return fmt.Errorf("spec.kubelet.evictionMaxPodGracePeriod is %d; on Bottlerocket it must not be negative", *seconds)
	}
	isBelowMaximum := func(_, threshold string) bool {
		percent, err := strconv.ParseFloat(strings.TrimSuffix(threshold, "%"), 32)
		return !strings.HasSuffix(threshold, "%") || (err == nil && percent < 100)
	}
	isDuration := func(_, text string) bool { return bottlerocketDurationPattern.MatchString(text) }
	const path, percentHint = "on Bottlerocket, kubelet", "a percentage below 100%"
	return cmp.Or(
		validateEntries(path+".evictionHard", kubelet.EvictionHard, isBelowMaximum, percentHint),
		validateEntries(path+".evictionSoft", kubelet.EvictionSoft, isBelowMaximum, percentHint),
		validateEntries(path+".evictionSoftGracePeriod", kubelet.EvictionSoftGracePeriod, isDuration,
			"the units h, m, s and ms, in that order"))
}
