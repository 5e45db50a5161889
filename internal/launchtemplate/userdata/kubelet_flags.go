package userdata

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
)

const (
	flagsPath      = "NodeConfig spec.kubelet.flags"
	labelsFlag     = "node-labels"
	taintsFlag     = "register-with-taints"
	clusterDNSFlag = "cluster-dns"
)

// kubeletFlag is one flag of the kubelet's command line. name has no leading hyphens.
type kubeletFlag struct {
	name, value string
	hasValue    bool
}

var (
	wordPattern   = regexp.MustCompile(`(?:[^\s"']|"[^"]*"|'[^']*')+`)
	quoteReplacer = strings.NewReplacer(`"`, "", "'", "")
)

// parseKubeletFlags splits the arguments as they reach the kubelet: nodeadm joins them with spaces, and systemd splits
// that line at unquoted whitespace and removes the quotes.
func parseKubeletFlags(arguments []string) ([]kubeletFlag, error) {
	line := strings.Join(arguments, " ")
	// Either would swallow or cut off the generated flags, which follow on the same line.
	if strings.ContainsAny(line, "\r\n") || strings.TrimSpace(wordPattern.ReplaceAllString(line, "")) != "" {
		return nil, fmt.Errorf("%s has a line break or an unclosed quote: %.100q", flagsPath, line)
	}
	var flags []kubeletFlag
	for _, word := range wordPattern.FindAllString(line, -1) {
		word = quoteReplacer.Replace(word)
		name, value, hasValue := strings.Cut(word, "=")
		switch last := len(flags) - 1; {
		case strings.HasPrefix(name, "--") && name != "--", strings.HasPrefix(name, "-v"):
			name = strings.ReplaceAll(strings.TrimLeft(name, "-"), "_", "-")
			flags = append(flags, kubeletFlag{name: name, value: value, hasValue: hasValue})
		case last >= 0 && !flags[last].hasValue && word != "--":
			flags[last].value = word
			flags[last].hasValue = true
		default:
			return nil, fmt.Errorf("%s has %.80q; each flag must have the form --name=value", flagsPath, word)
		}
	}
	return flags, nil
}

// applyFlags overrides the settings of the configuration file with flags, as the kubelet does.
func (c *customSettings) applyFlags(flags []kubeletFlag) error {
	bindings := bindKubeletFlags(&c.kubelet)
	// A repeated flag accumulates, but replaces the whole setting of the configuration file.
	for _, flag := range flags {
		if binding, ok := bindings[flag.name]; ok {
			binding.reset()
		}
	}
	for _, flag := range flags {
		path := flagsPath + " --" + flag.name
		binding, isBound := bindings[flag.name]
		requiresValue := (isBound && flag.name != "cpu-cfs-quota") || flag.name == labelsFlag || flag.name == taintsFlag
		var err error
		switch {
		case requiresValue && !flag.hasValue:
			err = fmt.Errorf("%s has no value", path)
		case isBound:
			if parseErr := binding.parse(flag.value); parseErr != nil {
				err = fmt.Errorf("%s has the invalid value %.80q: %w", path, flag.value, parseErr)
			}
		case flag.name == "reserved-cpus":
			c.reservedCPUs = flag.value
		case flag.name == taintsFlag:
			c.taints = parseTaintsFlag(flag.value)
			err = validateTaints(path, c.taints)
		default:
			err = validateFlag(path, flag)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func validateFlag(path string, flag kubeletFlag) error {
	switch flag.name {
	case labelsFlag:
		labels := map[string]string{}
		if err := bindMap(&labels, "=").parse(flag.value); err != nil {
			return fmt.Errorf("%s has the invalid value %.80q: %w", path, flag.value, err)
		}
		return validateLabels(path, labels)
	case "hostname-override", "provider-id":
		return newIdentityError(path, flag.value)
	case "register-node":
		if isEnabled, _ := strconv.ParseBool(cmp.Or(flag.value, "true")); !isEnabled {
			return newIdentityError(path, flag.value)
		}
	case "cloud-provider":
		if flag.value != "external" {
			return newIdentityError(path, flag.value)
		}
	case "config-dir":
		return fmt.Errorf("%s is %.80q, which replaces the directory that has the NodeClaim's taints; use spec.kubelet.config",
			path, flag.value)
	case "container-runtime", "network-plugin", "kubelet-extra-args", "use-max-pods",
		"dns-cluster-ip", "b64-cluster-ca", "apiserver-endpoint":
		return fmt.Errorf("%s belongs to bootstrap.sh or an older kubelet, and the kubelet exits on it; remove it", path)
	}
	return validatePolicy(path, flag.name, flag.value)
}

func parseTaintsFlag(value string) (taints []core.Taint) {
	for _, item := range splitList(value) {
		pair, effect, _ := strings.Cut(item, ":")
		key, taintValue, _ := strings.Cut(pair, "=")
		taints = append(taints, core.Taint{Key: key, Value: taintValue, Effect: effect})
	}
	return taints
}

func splitList(value string) []string {
	return strings.FieldsFunc(value, func(character rune) bool { return character == ',' })
}

// listOverridingFlags returns the flags that restore node's settings where custom flags override the configuration file.
func listOverridingFlags(node Node, custom al2023UserData) ([]string, error) {
	values := map[string]string{}
	bindings := bindKubeletFlags(&node.Spec.Kubelet)
	for _, flag := range custom.flags {
		if binding, ok := bindings[flag.name]; ok {
			values[flag.name] = binding.format()
		}
		if flag.name == taintsFlag {
			taints := make([]string, len(node.Taints))
			for i, taint := range node.Taints {
				taints[i] = formatTaint(taint)
			}
			values[flag.name] = strings.Join(taints, ",")
		}
	}
	// A second --cluster-dns would add its addresses to those of the first.
	addresses := values[clusterDNSFlag]
	delete(values, clusterDNSFlag)
	if addresses != "" && !slices.Equal(custom.kubelet.ClusterDNS, node.Spec.Kubelet.ClusterDNS) {
		return nil, fmt.Errorf("%s --%s overrides spec.kubelet.clusterDNS=%s; remove one of them", flagsPath, clusterDNSFlag, addresses)
	}
	var flags []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if values[name] != "" {
			flags = append(flags, "--"+name+"="+values[name])
		}
	}
	return flags, nil
}

// flagBinding converts between a flag's value and a field of Kubelet. format returns "" for a field that is not set.
type flagBinding struct {
	reset  func()
	parse  func(value string) error
	format func() string
}

// bindKubeletFlags returns the binding of each field of kubelet, by flag name.
func bindKubeletFlags(kubelet *v1alpha1.Kubelet) map[string]flagBinding {
	parseBool := func(value string) (bool, error) { return strconv.ParseBool(cmp.Or(value, "true")) }
	return map[string]flagBinding{
		clusterDNSFlag:                  bindList(&kubelet.ClusterDNS),
		"max-pods":                      bindCount(&kubelet.MaxPods),
		"pods-per-core":                 bindCount(&kubelet.PodsPerCore),
		"system-reserved":               bindMap(&kubelet.SystemReserved, "="),
		"kube-reserved":                 bindMap(&kubelet.KubeReserved, "="),
		"eviction-hard":                 bindMap(&kubelet.EvictionHard, "<"),
		"eviction-soft":                 bindMap(&kubelet.EvictionSoft, "<"),
		"eviction-soft-grace-period":    bindMap(&kubelet.EvictionSoftGracePeriod, "="),
		"eviction-max-pod-grace-period": bindPointer(&kubelet.EvictionMaxPodGracePeriod, parseInt32),
		"image-gc-high-threshold":       bindPointer(&kubelet.ImageGCHighThresholdPercent, parseInt32),
		"image-gc-low-threshold":        bindPointer(&kubelet.ImageGCLowThresholdPercent, parseInt32),
		"cpu-cfs-quota":                 bindPointer(&kubelet.CPUCFSQuota, parseBool),
	}
}

func parseInt32(value string) (int32, error) {
	number, err := strconv.ParseInt(value, 0, 32)
	if err != nil {
		return 0, errors.New("it must be an integer")
	}
	return int32(number), nil
}

func bindCount(field *int64) flagBinding {
	return flagBinding{
		reset: func() { *field = 0 },
		parse: func(value string) error {
			number, err := parseInt32(value)
			*field = int64(number)
			return err
		},
		format: func() string {
			if *field == 0 {
				return ""
			}
			return strconv.FormatInt(*field, 10)
		},
	}
}

func bindPointer[T bool | int32](field **T, parseValue func(string) (T, error)) flagBinding {
	return flagBinding{
		reset: func() { *field = nil },
		parse: func(value string) error {
			parsed, err := parseValue(value)
			*field = &parsed
			return err
		},
		format: func() string {
			if *field == nil {
				return ""
			}
			return fmt.Sprint(**field)
		},
	}
}

func bindList(field *[]string) flagBinding {
	return flagBinding{
		reset: func() { *field = nil },
		parse: func(value string) error {
			*field = append(*field, splitList(value)...)
			return nil
		},
		format: func() string { return strings.Join(*field, ",") },
	}
}

func bindMap[Map ~map[string]Value, Value ~string](field *Map, separator string) flagBinding {
	return flagBinding{
		reset: func() { *field = Map{} },
		parse: func(value string) error {
			for _, item := range splitList(value) {
				key, itemValue, ok := strings.Cut(item, separator)
				if !ok {
					return fmt.Errorf("each item must have the form key%svalue", separator)
				}
				(*field)[strings.TrimSpace(key)] = Value(strings.TrimSpace(itemValue))
			}
			return nil
		},
		format: func() string {
			var items []string
			for _, key := range slices.Sorted(maps.Keys(*field)) {
				items = append(items, key+separator+string((*field)[key]))
			}
			return strings.Join(items, ",")
		},
	}
}
