package kubelet

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
)

// The defaults of the kubelet and of EKS's images.
const (
	defaultMaxPods            = 110
	defaultRootDiskGiB        = 20
	defaultImageGCHighPercent = 85
	defaultImageGCLowPercent  = 80
)

// BootParameters are the properties of an instance and its image that determine the effect of its user data.
type BootParameters struct {
	RootDiskGiB int64
	// DataDiskGiB is the size of /dev/xvdb, on which Bottlerocket stores images and pods.
	DataDiskGiB     int64
	InstanceStoreGB int64
	// DefaultMaxPods is the limit that the image computes from the instance type, whichever interfaces are attached.
	DefaultMaxPods int64
	// BottlerocketMinor is 46 for Bottlerocket 1.46. 0 means the latest release.
	BottlerocketMinor  int
	IsMetadataDisabled bool
}

// bootstrapConfig holds the kubelet settings parsed from user data.
type bootstrapConfig struct {
	family      string
	clusterName string
	endpoint    string
	caBase64    string
	// serviceCIDR is set only for nodeadm, and clusterDNS only for Bottlerocket.
	serviceCIDR string
	clusterDNS  string
	labels      map[string]string
	taints      []corev1.Taint

	maxPods, podsPerCore    int64
	imageGCHigh, imageGCLow int32
	usesInstanceStore       bool
	reservations            reservations
	// gpuSharing configures the device plugin in a Bottlerocket image.
	gpuSharing GPUSharing
}

// parseUserData returns an error for user data with which the instance's image does not start a working kubelet.
func parseUserData(instance Instance) (bootstrapConfig, error) {
	if instance.IsMetadataDisabled {
		return bootstrapConfig{}, errors.New("the instance cannot read its user data, because its metadata endpoint is disabled")
	}
	data, err := decompress(instance.UserData)
	if err != nil {
		return bootstrapConfig{}, fmt.Errorf("user data: %w", err)
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return bootstrapConfig{}, errors.New("the instance has no user data")
	}
	var config bootstrapConfig
	if isTOML(data) {
		config, err = parseBottlerocket(data, instance)
	} else {
		config, err = parseNodeadm(data, instance)
	}
	if err == nil && config.imageGCLow >= config.imageGCHigh {
		err = fmt.Errorf("imageGCLowThresholdPercent %d is not below imageGCHighThresholdPercent %d", config.imageGCLow, config.imageGCHigh)
	}
	return config, err
}

// decompress returns data unchanged if it is not gzip.
func decompress(data []byte) ([]byte, error) {
	if reader, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
		return io.ReadAll(reader)
	}
	return data, nil
}

func (b bootstrapConfig) getMaxPods(instance Instance) int64 {
	maxPods := cmp.Or(b.maxPods, instance.DefaultMaxPods, defaultMaxPods)
	if b.podsPerCore > 0 {
		return min(maxPods, b.podsPerCore*instance.VCPUs)
	}
	return maxPods
}

// getStorageBytes returns the size of the disk that has the kubelet's directory. The simulator runs no script that could mount another.
func (b bootstrapConfig) getStorageBytes(instance Instance) int64 {
	switch {
	case b.usesInstanceStore && instance.InstanceStoreGB > 0:
		return instance.InstanceStoreGB * 1e9
	case b.family == "Bottlerocket":
		return cmp.Or(instance.DataDiskGiB, defaultRootDiskGiB) << 30
	}
	return cmp.Or(instance.RootDiskGiB, defaultRootDiskGiB) << 30
}
