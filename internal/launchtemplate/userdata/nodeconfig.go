package userdata

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime/quotedprintable"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"sigs.k8s.io/yaml"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
)

// maxNodeConfigBytes limits the decompressed size of a NodeConfig.
const maxNodeConfigBytes = 1 << 20

// al2023UserData is a parsed spec.userData.
type al2023UserData struct {
	customSettings
	parts []part
	flags []kubeletFlag
}

// customNodeConfig has the types of nodeadm's NodeConfig. nodeadm ignores unknown fields, and exits on a type mismatch.
type customNodeConfig struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Spec       struct {
		Cluster struct {
			clusterDetails
			ID            string `json:"id"`
			EnableOutpost bool   `json:"enableOutpost"`
		} `json:"cluster"`
		Containerd struct {
			Config          string `json:"config"`
			BaseRuntimeSpec object `json:"baseRuntimeSpec"`
		} `json:"containerd"`
		NvidiaContainerRuntime struct {
			Config string `json:"config"`
		} `json:"nvidiaContainerRuntime"`
		Instance struct {
			LocalStorage struct {
				Strategy       string   `json:"strategy"`
				MountPath      string   `json:"mountPath"`
				DisabledMounts []string `json:"disabledMounts"`
			} `json:"localStorage"`
			Storage struct {
				Volumes []object `json:"volumes"`
			} `json:"storage"`
			Environment map[string]map[string]string `json:"environment"`
			Network     struct {
				Nameservers []string `json:"nameservers"`
				Domains     []string `json:"domains"`
			} `json:"network"`
		} `json:"instance"`
		Kubelet struct {
			Config            object   `json:"config"`
			Flags             []string `json:"flags"`
			MaxPodsExpression string   `json:"maxPodsExpression"`
		} `json:"kubelet"`
		FeatureGates map[string]bool `json:"featureGates"`
	} `json:"spec"`
}

// parseAL2023 combines the NodeConfigs as nodeadm does: a later one takes precedence, and flags are concatenated.
func parseAL2023(customUserData string) (parsed al2023UserData, err error) {
	if parsed.parts, err = parseParts(customUserData); err != nil {
		return parsed, err
	}
	var arguments []string
	for _, mimePart := range parsed.parts {
		mediaType, _, err := mimePart.parseContentType()
		if err != nil {
			return parsed, err
		}
		if mediaType != nodeConfigType {
			continue
		}
		config, err := decodeNodeConfig(mimePart)
		if err == nil {
			err = parsed.addNodeConfig(config)
		}
		if err != nil {
			return parsed, err
		}
		arguments = append(arguments, config.Spec.Kubelet.Flags...)
	}
	if parsed.flags, err = parseKubeletFlags(arguments); err != nil {
		return parsed, err
	}
	if err := parsed.applyFlags(parsed.flags); err != nil {
		return parsed, err
	}
	return parsed, validateKubeletMaps("NodeConfig spec.kubelet", parsed.kubelet)
}

func decodeNodeConfig(mimePart part) (*customNodeConfig, error) {
	document, err := decodeNodeConfigBody(mimePart)
	if err != nil {
		return nil, fmt.Errorf("decoding a NodeConfig: %w", err)
	}
	if document, err = yaml.YAMLToJSON(document); err == nil {
		err = decodeField("the document", document, new(object))
	}
	if err != nil {
		return nil, fmt.Errorf("a script must start with #!, and a NodeConfig must be YAML: %w", err)
	}
	config := &customNodeConfig{}
	if err := decodeField("", document, config); err != nil {
		return nil, fmt.Errorf("NodeConfig %w", err)
	}
	if config.Kind != "NodeConfig" || config.APIVersion != nodeConfigAPIVersion {
		return nil, fmt.Errorf("a NodeConfig requires apiVersion: %s and kind: NodeConfig, not %.40q and %.40q",
			nodeConfigAPIVersion, config.APIVersion, config.Kind)
	}
	return config, config.validate()
}

// decodeNodeConfigBody detects base64 and gzip by the content, as nodeadm does.
func decodeNodeConfigBody(mimePart part) (body []byte, err error) {
	body = []byte(mimePart.Body)
	if mimePart.hasTransferEncoding("quoted-printable") {
		if body, err = io.ReadAll(quotedprintable.NewReader(bytes.NewReader(body))); err != nil {
			return nil, err
		}
	}
	if decoded, err := base64.StdEncoding.AppendDecode(nil, body); err == nil {
		body = decoded
	}
	if reader, err := gzip.NewReader(bytes.NewReader(body)); err == nil {
		return io.ReadAll(io.LimitReader(reader, maxNodeConfigBytes))
	}
	return body, nil
}

func (c *customNodeConfig) validate() error {
	spec := &c.Spec
	if _, err := base64.StdEncoding.DecodeString(spec.Cluster.CA); err != nil {
		return fmt.Errorf("NodeConfig spec.cluster.certificateAuthority is %.40q, which is not base64; remove it", spec.Cluster.CA)
	}
	if spec.Cluster.EnableOutpost && spec.Cluster.ID == "" {
		return errors.New("NodeConfig spec.cluster.enableOutpost is true, which requires spec.cluster.id")
	}
	if err := toml.Unmarshal([]byte(spec.Containerd.Config), new(table)); err != nil {
		return fmt.Errorf("NodeConfig spec.containerd.config is not TOML: %w", err)
	}
	if err := toml.Unmarshal([]byte(spec.NvidiaContainerRuntime.Config), new(table)); err != nil {
		return fmt.Errorf("NodeConfig spec.nvidiaContainerRuntime.config is not TOML: %w", err)
	}
	strategy := spec.Instance.LocalStorage.Strategy
	if !slices.Contains([]string{"", "raid0", "raid10", "mount"}, strings.ToLower(strategy)) {
		return fmt.Errorf("NodeConfig spec.instance.localStorage.strategy is %.40q; it must be RAID0, RAID10 or Mount", strategy)
	}
	if spec.FeatureGates["InstanceIdNodeName"] {
		return newIdentityError("NodeConfig spec.featureGates.InstanceIdNodeName", "true")
	}
	return nil
}

func (c *customSettings) addNodeConfig(config *customNodeConfig) error {
	const path = "NodeConfig spec.kubelet.config"
	fields := config.Spec.Kubelet.Config
	if err := cmp.Or(kubeletConfigSchema.validateTypes(path, fields), kubeletConfigSchema.validatePolicies(path, fields)); err != nil {
		return err
	}
	var settings struct {
		v1alpha1.Kubelet
		Taints       []core.Taint `json:"registerWithTaints"`
		ProviderID   string       `json:"providerID"`
		RegisterNode *bool        `json:"registerNode"`
		ReservedCPUs string       `json:"reservedSystemCPUs"`
	}
	if err := convertValue(path, fields, &settings); err != nil {
		return err
	}
	if settings.ProviderID != "" {
		return newIdentityError(path+".providerID", settings.ProviderID)
	}
	if settings.RegisterNode != nil && !*settings.RegisterNode {
		return newIdentityError(path+".registerNode", "false")
	}

	c.kubelet = mergeKubelet(c.kubelet, settings.Kubelet)
	c.reservedCPUs = cmp.Or(settings.ReservedCPUs, c.reservedCPUs)
	if settings.Taints != nil {
		c.taints = settings.Taints
	}
	if strategy := config.Spec.Instance.LocalStorage.Strategy; strategy != "" {
		c.usesRAID0 = strings.EqualFold(strategy, "RAID0")
	}
	c.hasMaxPodsExpression = c.hasMaxPodsExpression || config.Spec.Kubelet.MaxPodsExpression != ""
	return validateTaints(path+".registerWithTaints", settings.Taints)
}
