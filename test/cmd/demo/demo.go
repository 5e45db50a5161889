package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

const (
	gpuPodManifestPath = "infra/examples/gpu-pod.yaml"
	gpuPodName         = "gpu-pod"
)

type demo struct {
	*environment.Scenario
	ctx       context.Context
	recorder  *failureRecorder
	startTime time.Time
}

func (d demo) runSteps() {
	d.demonstrateAutoscaling()
	d.demonstrateLaunch()
	d.demonstrateGPUPod()
	d.demonstrateLink()
	d.demonstrateSweep()
	d.demonstrateGang()
	d.demonstrateDeletion()
	d.CheckInvariants()
	d.printKubectlOutput("get", "nodeclaims")
}

func (d demo) printHeading(title string) { fmt.Printf("\n%s\n", title) }

func (d demo) printProgressf(format string, args ...any) {
	fmt.Printf("%6.1fs  %s\n", time.Since(d.startTime).Seconds(), fmt.Sprintf(format, args...))
}

func (d demo) printKubectlOutput(args ...string) {
	fmt.Printf("\n$ kubectl %s\n%s", strings.Join(args, " "), d.RunKubectl(args...))
}

func (d demo) demonstrateLaunch() {
	d.printHeading("A NodeClaim launches a GPU node")
	d.CreateClaim("inference", environment.WithInstanceTypes("g6.12xlarge"),
		environment.WithTaint("nvidia.com/gpu", "present", corev1.TaintEffectNoSchedule))
	d.printProgressf("created NodeClaim inference, for a g6.12xlarge")
	instance := d.GetInstance(d.WaitForCondition("inference", "Launched").InstanceID())
	d.printProgressf("launched %s in %s", instance.ID, instance.Zone)
	d.printProgressf("Node %s registered using the instance's user data", d.WaitForCondition("inference", "Registered").Status.NodeName)
	d.WaitForCondition("inference", "Ready")
	d.printProgressf("Ready, with %s GPUs from the device plugin's DaemonSet",
		d.GetNodeByInstanceID(instance.ID).Status.Allocatable.Name("nvidia.com/gpu", ""))
}

func (d demo) demonstrateGPUPod() {
	d.printHeading("A pod that requests a GPU runs on that node")
	d.RunKubectl("apply", "--filename", d.resolvePath(gpuPodManifestPath))
	d.printProgressf("applied %s", gpuPodManifestPath)
	nodeName := d.WaitForRunningPod(gpuPodName).Spec.NodeName
	require.Equal(d.recorder, d.GetClaim("inference").Status.NodeName, nodeName)
	d.printProgressf("kube-scheduler bound %s to %s, and it is running", gpuPodName, nodeName)
}

func (d demo) demonstrateLink() {
	d.printHeading("A NodeClaim links a running instance")
	instance := d.SeedNode(ec2.Instance{Tags: ec2.Tags{environment.TagLinkable: environment.ClusterName}})
	d.printProgressf("%s was launched manually, and tagged %s=%s", instance.ID, environment.TagLinkable, environment.ClusterName)
	initialCount := len(d.EC2.Instances())
	claim := d.CreateReadyClaim("adopted", environment.WithLinkTarget(instance.ProviderID()))
	require.Equal(d.recorder, instance.ID, claim.InstanceID())
	require.Len(d.recorder, d.EC2.Instances(), initialCount)
	d.printProgressf("NodeClaim adopted is Ready on that instance, and nothing was launched")
}

func (d demo) demonstrateSweep() {
	d.printHeading("The sweep terminates an orphaned instance and ignores another cluster's instance")
	foreign := d.SeedInstance(ec2.Instance{Tags: ec2.Tags{environment.TagCluster: "production"}})
	d.printProgressf("%s belongs to cluster production", foreign.ID)
	d.CreateClaim("orphaned")
	orphan := d.WaitForCondition("orphaned", "Registered").InstanceID()

	d.SetDropEvents(true)
	d.RunUntilIdle()
	d.ForceDeleteClaim("orphaned")
	d.printProgressf("NodeClaim orphaned was force-deleted and its audit event was dropped, so %s is running without a NodeClaim", orphan)
	d.WaitForInstanceState(orphan, ec2.Terminated)
	d.SetDropEvents(false)
	d.WaitUntil("the orphan's Node is removed", func() bool { return d.GetNodeByInstanceID(orphan) == nil })
	d.printProgressf("%s is terminated and its Node is removed", orphan)
	require.Equal(d.recorder, ec2.Running, d.GetInstance(foreign.ID).State)
	d.printProgressf("%s is still running", foreign.ID)
}

func (d demo) demonstrateGang() {
	const size = 4
	const instanceType = "p5.48xlarge"
	d.printHeading("A gang of NodeClaims launches all of its instances or none")
	d.EC2.SetCapacity(ec2.Pool{Type: instanceType}, size-1)
	initialCount := len(d.EC2.Instances())
	initialCallCount := d.Gateway.CountCalls("ec2", "CreateFleet")
	var names []string
	for i := range size {
		names = append(names, d.CreateClaim(fmt.Sprint("train-", i), environment.WithInstanceTypes(instanceType), environment.WithGang("train", size)).Name)
	}
	d.printProgressf("created a gang of %d %s, while each zone has capacity for %d", size, instanceType, size-1)
	condition := d.WaitForClaim(names[0], "waits for capacity", func(claim environment.Object) bool {
		return d.Gateway.CountCalls("ec2", "CreateFleet") > initialCallCount && strings.Contains(claim.GetCondition("Launched").Reason, "Capacity")
	}).GetCondition("Launched")
	require.Len(d.recorder, d.EC2.Instances(), initialCount)
	d.printProgressf("no instance is launched: %s: %s", condition.Reason, condition.Message)

	d.EC2.SetCapacity(ec2.Pool{Type: instanceType, Zone: ec2.ZoneB}, size)
	d.printProgressf("capacity for %d becomes available in %s", size, ec2.ZoneB)
	for _, name := range names {
		require.Equal(d.recorder, ec2.ZoneB, d.GetInstance(d.WaitForCondition(name, "Ready").InstanceID()).Zone)
	}
	require.Len(d.recorder, d.EC2.Instances(), initialCount+size)
	d.printProgressf("all %d NodeClaims are Ready in %s", size, ec2.ZoneB)
}

func (d demo) demonstrateDeletion() {
	d.printHeading("Deleting a NodeClaim drains its Node and terminates its instance")
	instance := d.GetClaimInstance("inference")
	require.True(d.recorder, d.IsPodRunning(gpuPodName))
	d.DeleteClaim("inference")
	d.printProgressf("deleted NodeClaim inference, whose Node runs %s", gpuPodName)
	d.WaitForDeletion("inference")
	require.Nil(d.recorder, d.GetPod(gpuPodName))
	require.True(d.recorder, d.GetInstance(instance.ID).IsTerminatingOrTerminated())
	require.Nil(d.recorder, d.GetNodeByInstanceID(instance.ID))
	d.printProgressf("the pod is evicted, %s is terminated, and the Node and the NodeClaim are deleted", instance.ID)
}
