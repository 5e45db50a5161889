package faultinjection

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/clients/awsclient"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/environment/controlplane"
	"github.com/gpuclaim/gpuclaim/test/environment/samtemplate"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ssm"
)

// The instance types of a simulation. largeType has four GPUs, and each other has one.
const (
	defaultType   = environment.DefaultType
	alternateType = "g6.xlarge"
	blockType     = "p5.4xlarge"
	largeType     = "g5.12xlarge"
)

// sharedFixture is the read-only state that all simulations share.
type sharedFixture struct {
	epoch                time.Time
	stack                *samtemplate.Stack
	certificateAuthority []byte
	// catalogConfigMap is the ConfigMap of instance types. It has only four, because every cold start parses it.
	catalogConfigMap []byte
}

func newSharedFixture(t require.TestingT) *sharedFixture {
	root, err := controlplane.FindRepositoryRoot()
	require.NoError(t, err)
	source, err := os.ReadFile(filepath.Join(root, "template.yaml"))
	require.NoError(t, err)
	fixture := &sharedFixture{epoch: time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC), certificateAuthority: []byte{}}
	fixture.stack, err = samtemplate.Resolve(source, samtemplate.Options{Parameters: map[string]string{"ClusterName": environment.ClusterName, "AdmissionWebhook": "true"}})
	require.NoError(t, err)

	account := gateway.New(clock.RealClock{})
	ec2.New(account, ssm.New(account))
	catalog, err := awsclient.New(account.Config(gateway.AdminKey)).ListInstanceTypes(context.Background())
	require.NoError(t, err)
	catalog.ReadAt = fixture.epoch
	catalog.Types = slices.DeleteFunc(catalog.Types, func(instanceType *cloudprovider.InstanceType) bool {
		return !slices.Contains([]string{defaultType, alternateType, blockType, largeType}, instanceType.Name)
	})
	encoded, err := json.Marshal(catalog)
	require.NoError(t, err)
	configMap := corev1.ConfigMap{Data: map[string]string{"json": string(encoded)}}
	configMap.Name = "catalog"
	fixture.catalogConfigMap, err = json.Marshal(configMap)
	require.NoError(t, err)
	return fixture
}
