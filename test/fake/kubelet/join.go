package kubelet

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubelet "k8s.io/kubelet/pkg/apis"
)

// usableMemoryPercent approximates the memory that the firmware and the kernel leave. Real Nodes report about 95% of
// 16 GiB, and more of larger sizes.
const usableMemoryPercent = 95

// BuildNode returns the Node that instance registers, or the error that prevents registration. It is a pure function.
// The Node has the cloud controller manager's labels, but no conditions or devices.
func BuildNode(cluster Cluster, instance Instance) (*corev1.Node, error) {
	config, err := parseUserData(instance)
	if err != nil {
		return nil, err
	}
	return config.buildNode(cluster, instance)
}

func (b bootstrapConfig) buildNode(cluster Cluster, instance Instance) (*corev1.Node, error) {
	if instance.Family != "" && instance.Family != b.family {
		return nil, fmt.Errorf("the image is %s, but the user data is for %s", instance.Family, b.family)
	}
	if err := errors.Join(b.checkCluster(cluster), b.checkLabels(), b.checkTaints()); err != nil {
		return nil, err
	}
	if instance.NetworkError != nil {
		return nil, instance.NetworkError
	}
	if !instance.HasNodeAccess {
		return nil, errors.New("the instance has no profile whose role has an EC2_LINUX access entry")
	}
	labels := map[string]string{}
	maps.Copy(labels, b.labels)
	maps.Copy(labels, map[string]string{
		corev1.LabelHostname:           instance.PrivateDNSName,
		corev1.LabelOSStable:           "linux",
		corev1.LabelArchStable:         instance.Architecture,
		corev1.LabelInstanceTypeStable: instance.Type,
		corev1.LabelTopologyRegion:     instance.Region,
		corev1.LabelTopologyZone:       instance.Zone,
		"topology.k8s.aws/zone-id":     instance.ZoneID,
	})
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewQuantity(instance.VCPUs, resource.DecimalSI),
		corev1.ResourceMemory:           *resource.NewQuantity((instance.MemoryMiB*usableMemoryPercent/100)<<20, resource.BinarySI),
		corev1.ResourceEphemeralStorage: *resource.NewQuantity(b.getStorageBytes(instance), resource.BinarySI),
		corev1.ResourcePods:             *resource.NewQuantity(b.getMaxPods(instance), resource.DecimalSI),
	}
	allocatable, err := b.reservations.computeAllocatable(capacity)
	if err != nil {
		return nil, err
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: instance.PrivateDNSName, Labels: labels},
		Spec:       corev1.NodeSpec{ProviderID: instance.ProviderID(), Taints: b.taints},
		Status: corev1.NodeStatus{
			Capacity:    capacity,
			Allocatable: allocatable,
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: instance.PrivateIP},
				{Type: corev1.NodeInternalDNS, Address: instance.PrivateDNSName},
			},
			NodeInfo: corev1.NodeSystemInfo{
				OperatingSystem: "linux",
				Architecture:    instance.Architecture,
				OSImage:         b.family,
				KubeletVersion:  "v" + cluster.Version + ".0",
			},
		},
	}, nil
}

func (b bootstrapConfig) checkCluster(cluster Cluster) error {
	ca, err := base64.StdEncoding.DecodeString(b.caBase64)
	switch {
	case b.clusterName != cluster.Name:
		return fmt.Errorf("user data has cluster name %q, expected %q", b.clusterName, cluster.Name)
	case strings.TrimSuffix(b.endpoint, "/") != strings.TrimSuffix(cluster.Endpoint, "/"):
		return fmt.Errorf("user data has endpoint %q, expected %q", b.endpoint, cluster.Endpoint)
	case err != nil || !bytes.Equal(ca, cluster.CA):
		return errors.New("user data does not have the cluster's certificate authority, in base64")
	case b.serviceCIDR != "" && b.serviceCIDR != cluster.ServiceCIDR:
		return fmt.Errorf("user data has service CIDR %q, expected %q", b.serviceCIDR, cluster.ServiceCIDR)
	case b.clusterDNS != "" && !isIPInCIDR(cluster.ServiceCIDR, b.clusterDNS):
		return fmt.Errorf("user data has DNS address %q, outside service CIDR %q", b.clusterDNS, cluster.ServiceCIDR)
	}
	return nil
}

func isIPInCIDR(cidr, ip string) bool {
	prefix, prefixErr := netip.ParsePrefix(cidr)
	address, addressErr := netip.ParseAddr(ip)
	return prefixErr == nil && addressErr == nil && prefix.Contains(address)
}

func (b bootstrapConfig) checkLabels() error {
	for _, key := range slices.Sorted(maps.Keys(b.labels)) {
		if validationErrors := validateKeyValue(key, b.labels[key]); validationErrors != "" {
			return fmt.Errorf("invalid label %s: %s", key, validationErrors)
		}
		domain, _, hasDomain := strings.Cut(key, "/")
		reserved := hasDomain && (strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io"))
		if reserved && !kubelet.IsKubeletLabel(key) {
			return fmt.Errorf("a kubelet may not set label %s", key)
		}
	}
	return nil
}

func (b bootstrapConfig) checkTaints() error {
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	for i, taint := range b.taints {
		if validationErrors := validateKeyValue(taint.Key, taint.Value); validationErrors != "" {
			return fmt.Errorf("invalid taint %s: %s", taint.Key, validationErrors)
		}
		if !slices.Contains(effects, taint.Effect) {
			return fmt.Errorf("invalid taint %s: effect %q", taint.Key, taint.Effect)
		}
		if hasTaint(b.taints[:i], taint) {
			return fmt.Errorf("duplicate taint %s:%s", taint.Key, taint.Effect)
		}
	}
	return nil
}

func validateKeyValue(key, value string) string {
	return strings.Join(append(content.IsLabelKey(key), content.IsLabelValue(value)...), "; ")
}
