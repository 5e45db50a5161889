package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/cmd"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/connection"
	"github.com/gpuclaim/gpuclaim/test/environment/controlplane"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
)

const (
	poolManifestPath       = "infra/examples/dynamic-pool.yaml"
	deploymentManifestPath = "infra/examples/deployment.yaml"
	deploymentName         = "inference"
	// consolidateAfter is shorter than the example's, so that the demo completes in seconds.
	consolidateAfter = "1s"
)

func (d demo) demonstrateAutoscaling() {
	d.printHeading("A Deployment is scaled 0, 6, 2, 0, and its nodes follow")
	d.RunKubectl("apply", "--filename", d.resolvePath(poolManifestPath), "--filename", d.resolvePath(deploymentManifestPath))
	patch := fmt.Sprintf(`{"spec":{"disruption":{"consolidateAfter":%q}}}`, consolidateAfter)
	d.RunKubectl("patch", "nodepool", "gpus", "--type=merge", "--patch", patch)
	d.WaitUntil("the pool is Ready", func() bool { return d.GetPool("gpus").IsConditionTrue("Ready") })
	require.Empty(d.recorder, d.EC2.Instances())
	d.printProgressf("applied %s, with consolidateAfter=%s, and %s: 0 pods, 0 instances",
		poolManifestPath, consolidateAfter, deploymentManifestPath)
	d.printPluginOutput("plan", "--filename", deploymentManifestPath, "--replicas", "6")

	for _, replicas := range []int{6, 2, 0} {
		d.printKubectlOutput("scale", "deployment", deploymentName, fmt.Sprint("--replicas=", replicas))
		nodeNames := sets.New[string]()
		for _, pod := range d.WaitForRunningPods(deploymentName, replicas) {
			nodeNames.Insert(pod.Spec.NodeName)
		}
		d.WaitForPoolSize(nodeNames.Len())
		require.Equal(d.recorder, nodeNames.Len(), d.countLiveInstances())
		d.printProgressf("%d pods run on %d instances", replicas, nodeNames.Len())
		if replicas == 2 {
			d.printPluginOutput("status")
		}
	}
	require.Len(d.recorder, d.EC2.Instances(), 6, "only the planned instances may be launched")
	d.RunKubectl("delete", "--filename", d.resolvePath(poolManifestPath), "--filename", d.resolvePath(deploymentManifestPath))
}

func (d demo) countLiveInstances() (count int) {
	for _, instance := range d.EC2.Instances() {
		if !instance.IsTerminatingOrTerminated() {
			count++
		}
	}
	return count
}

func (d demo) resolvePath(path string) string {
	root, err := controlplane.FindRepositoryRoot()
	require.NoError(d.recorder, err)
	return filepath.Join(root, path)
}

// printPluginOutput runs the plugin in this process, which saves building it. Paths are relative to the repository's root.
func (d demo) printPluginOutput(args ...string) {
	// The plugin must not use the user's AWS credentials or configuration.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			require.NoError(d.recorder, os.Unsetenv(name))
		}
	}
	for name, value := range map[string]string{
		"KUBECONFIG": d.Cluster.Kubeconfig, "AWS_ENDPOINT_URL": d.AWSURL, "AWS_REGION": gateway.Region, "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_ACCESS_KEY_ID": gateway.AdminKey, "AWS_SECRET_ACCESS_KEY": gateway.SecretKey,
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		require.NoError(d.recorder, os.Setenv(name, value))
	}
	require.NoError(d.recorder, os.Chdir(d.resolvePath(".")))
	fmt.Printf("\n$ kubectl gpuclaim %s\n", strings.Join(args, " "))
	exitCode := cmd.Run(d.ctx, args, cmd.Process{Out: os.Stdout, Err: os.Stderr, Clock: connection.WallClock{}})
	require.Equal(d.recorder, cmd.ExitOK, exitCode)
}
