package kubelet

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"strings"
	"unicode"

	nodeadm "github.com/awslabs/amazon-eks-ami/nodeadm/api/v1alpha1"
	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	cliflag "k8s.io/component-base/cli/flag"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"k8s.io/utils/ptr"
	kubejson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// newerNodeConfigFields are the fields that the imported release of nodeadm's types lacks.
type newerNodeConfigFields struct {
	Spec struct {
		FeatureGates map[string]bool `json:"featureGates"`
	} `json:"spec"`
}

// parseNodeadm merges the NodeConfigs as nodeadm does: later fields take precedence, and kubelet flags are concatenated.
func parseNodeadm(data []byte, instance Instance) (bootstrapConfig, error) {
	documents, err := extractNodeConfigs(data)
	if err == nil {
		_, err = ListCloudInitParts(data)
	}
	if err != nil {
		return bootstrapConfig{}, fmt.Errorf("user data: %w", err)
	}
	if len(documents) == 0 {
		return bootstrapConfig{}, errors.New("user data has no part of type " + nodeConfigType)
	}

	// nodeadm computes its reservations before it merges the user's configuration, so maxPods does not change them.
	config := bootstrapConfig{family: "AL2023", reservations: reservations{
		kubeReserved: computeKubeReserved(instance.VCPUs, cmp.Or(instance.DefaultMaxPods, defaultMaxPods)),
		evictionHard: newDefaultEvictionHard(),
	}}
	kubeletJSON := []byte("{}")
	var flags []string
	for _, document := range documents {
		spec, err := decodeNodeConfig(document)
		if err != nil {
			return config, err
		}
		config.clusterName = cmp.Or(spec.Cluster.Name, config.clusterName)
		config.endpoint = cmp.Or(spec.Cluster.APIServerEndpoint, config.endpoint)
		config.caBase64 = cmp.Or(base64.StdEncoding.EncodeToString(spec.Cluster.CertificateAuthority), config.caBase64)
		config.serviceCIDR = cmp.Or(spec.Cluster.CIDR, config.serviceCIDR)
		if strategy := spec.Instance.LocalStorage.Strategy; strategy != "" {
			config.usesInstanceStore = strings.EqualFold(string(strategy), "RAID0")
		}
		flags = append(flags, spec.Kubelet.Flags...)
		if len(spec.Kubelet.Config) == 0 {
			continue
		}
		patch, err := json.Marshal(spec.Kubelet.Config)
		if err == nil {
			kubeletJSON, err = jsonpatch.MergePatch(kubeletJSON, patch)
		}
		if err != nil {
			return config, err
		}
	}
	if config.serviceCIDR == "" {
		return config, errors.New("the NodeConfig has no service CIDR")
	}
	if err := config.applyKubeletConfig(kubeletJSON); err != nil {
		return config, err
	}
	err = config.applyFlags(flags)
	return config, err
}

// extractNodeConfigs detects base64 and gzip by a part's content, as nodeadm does.
func extractNodeConfigs(data []byte) ([][]byte, error) {
	parts := newArchiveReader(data)
	if parts == nil {
		return [][]byte{data}, nil
	}
	var documents [][]byte
	for {
		part, err := parts.NextPart()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF means that the closing boundary is missing.
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		mediaType, _, err := mime.ParseMediaType(cmp.Or(part.Header.Get("Content-Type"), "text/plain"))
		if err != nil {
			return nil, err
		}
		if mediaType != nodeConfigType {
			continue
		}
		document, err := io.ReadAll(part)
		if err != nil {
			return nil, err
		}
		if decoded, err := base64.StdEncoding.AppendDecode(nil, document); err == nil {
			document = decoded
		}
		if document, err = decompress(document); err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
}

func decodeNodeConfig(document []byte) (*nodeadm.NodeConfigSpec, error) {
	var config nodeadm.NodeConfig
	var newer newerNodeConfigFields
	document, err := yaml.YAMLToJSON(document)
	if err == nil {
		err = cmp.Or(kubejson.UnmarshalCaseSensitivePreserveInts(document, &config),
			kubejson.UnmarshalCaseSensitivePreserveInts(document, &newer))
	}
	if err != nil {
		return nil, fmt.Errorf("user data is neither a NodeConfig nor Bottlerocket settings: %w", err)
	}
	if config.GroupVersionKind() != nodeadm.GroupVersion.WithKind("NodeConfig") {
		return nil, fmt.Errorf("user data has kind %q and apiVersion %q, expected a NodeConfig", config.Kind, config.APIVersion)
	}
	if err := toml.Unmarshal([]byte(config.Spec.Containerd.Config), &struct{}{}); err != nil {
		return nil, fmt.Errorf("containerd's configuration: %w", err)
	}
	if newer.Spec.FeatureGates["InstanceIdNodeName"] {
		return nil, errNodeName
	}
	return &config.Spec, nil
}

var errNodeName = errors.New("an EC2_LINUX access entry authorizes only the Node that has the instance's private DNS name")

func (b *bootstrapConfig) applyKubeletConfig(document []byte) error {
	var settings kubeletconfig.KubeletConfiguration
	if err := kubejson.UnmarshalCaseSensitivePreserveInts(document, &settings); err != nil {
		return fmt.Errorf("the kubelet's configuration: %w", err)
	}
	if !ptr.Deref(settings.RegisterNode, true) {
		return errors.New("the kubelet's configuration disables registerNode")
	}
	b.taints = settings.RegisterWithTaints
	maps.Copy(b.reservations.kubeReserved, settings.KubeReserved)
	maps.Copy(b.reservations.evictionHard, settings.EvictionHard)
	b.reservations.systemReserved = settings.SystemReserved
	b.reservations.reservedCPUs = settings.ReservedSystemCPUs
	b.maxPods = int64(settings.MaxPods)
	b.podsPerCore = int64(settings.PodsPerCore)
	b.imageGCHigh = ptr.Deref(settings.ImageGCHighThresholdPercent, defaultImageGCHighPercent)
	b.imageGCLow = ptr.Deref(settings.ImageGCLowThresholdPercent, defaultImageGCLowPercent)
	return nil
}

// applyFlags overrides the configuration file.
func (b *bootstrapConfig) applyFlags(arguments []string) error {
	flags := pflag.NewFlagSet("kubelet", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	labels := flags.StringSlice("node-labels", nil, "")
	taints := flags.String("register-with-taints", "", "")
	nodeName := flags.String("hostname-override", "", "")
	registersNode := flags.Bool("register-node", true, "")
	flags.Int64Var(&b.maxPods, "max-pods", b.maxPods, "")
	flags.Int64Var(&b.podsPerCore, "pods-per-core", b.podsPerCore, "")
	flags.Var(cliflag.NewMapStringString(&b.reservations.kubeReserved), "kube-reserved", "")
	flags.Var(cliflag.NewMapStringString(&b.reservations.systemReserved), "system-reserved", "")
	flags.Var(cliflag.NewLangleSeparatedMapStringString(&b.reservations.evictionHard), "eviction-hard", "")
	flags.StringVar(&b.reservations.reservedCPUs, "reserved-cpus", b.reservations.reservedCPUs, "")
	flags.Int32Var(&b.imageGCHigh, "image-gc-high-threshold", b.imageGCHigh, "")
	flags.Int32Var(&b.imageGCLow, "image-gc-low-threshold", b.imageGCLow, "")

	switch err := flags.Parse(splitArguments(strings.Join(arguments, " "))); {
	case err != nil:
		return fmt.Errorf("the kubelet's flags: %w", err)
	case flags.NArg() > 0:
		return fmt.Errorf("the kubelet's flags have the positional argument %q", flags.Arg(0))
	case *nodeName != "":
		return errNodeName
	case !*registersNode:
		return errors.New("the kubelet's flags disable --register-node")
	}

	b.labels = map[string]string{}
	for _, label := range *labels {
		key, value, _ := strings.Cut(label, "=")
		b.labels[key] = value
	}
	if flags.Changed("register-with-taints") {
		b.taints = nil
		for taint := range strings.FieldsFuncSeq(*taints, func(character rune) bool { return character == ',' }) {
			pair, effect, _ := strings.Cut(taint, ":")
			key, value, _ := strings.Cut(pair, "=")
			b.taints = append(b.taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
		}
	}
	return nil
}

// splitArguments splits line as systemd splits a variable: at whitespace outside quotes, which it removes.
func splitArguments(line string) []string {
	var openQuote rune
	separated := strings.Map(func(character rune) rune {
		switch {
		case character == openQuote:
			openQuote = 0
			return -1
		case openQuote != 0:
			return character
		case character == '"' || character == '\'':
			openQuote = character
			return -1
		case unicode.IsSpace(character):
			return '\x00'
		}
		return character
	}, line)
	return strings.FieldsFunc(separated, func(character rune) bool { return character == '\x00' })
}
