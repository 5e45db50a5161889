package permissions_test

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/sqs"
)

type testCase struct {
	parameters map[string]string
	execute    func(*caseRun)
}

// permissionCases has a case for each kind of event, and for each operation that requires a permission.
var permissionCases = map[string]testCase{
	"launch":         {execute: runLaunchCase},
	"writes":         {execute: runWriteVerbsCase},
	"unrelated":      {execute: runUnrelatedRequestsCase},
	"pool":           {execute: runPoolCase},
	"states":         {execute: runInstanceStatesCase},
	"warnings":       {execute: runWarningsCase},
	"reservation":    {execute: runReservationCase},
	"link":           {execute: runLinkCase},
	"drain":          {execute: runDrainCase},
	"sweep":          {execute: runSweepCase},
	"malformed":      {execute: runMalformedMessageCase},
	"webhook":        {execute: runWebhookCase, parameters: map[string]string{"AdmissionWebhook": "true", "AuditForwarding": "false"}},
	"provision":      {execute: runProvisionCase},
	"gang-sources":   {execute: runGangSourcesCase},
	"job-gang":       {execute: runJobGangCase},
	"request":        {execute: runRequestCase},
	"pod-events":     {execute: runPodEventsCase},
	"pod-references": {execute: runPodReferencesCase, parameters: map[string]string{"AdmissionWebhook": "true", "AuditForwarding": "false"}},
	"ebs-key":        {execute: runEBSKeyCase, parameters: map[string]string{"EbsKmsKeyArns": ebsKeyARN}},
	"ec2nodeclass":   {execute: runEC2NodeClassCase, parameters: map[string]string{"ServeEC2NodeClassClaims": "true"}},
}

// requireImmediately requires predicate to hold before the clock advances, so an event and not a timer must satisfy it.
func (r *caseRun) requireImmediately(description string, predicate func() bool) {
	r.WaitUntilWithTimeout(0, description, predicate)
}

func (r *caseRun) createReadyClass(spec string) {
	r.ApplyClass(environment.DefaultClass, spec)
	r.requireImmediately("the class is ready", func() bool { return r.GetClass(environment.DefaultClass).IsConditionTrue("Ready") })
}

func (r *caseRun) requireDeletedImmediately(claim, cause string) {
	r.requireImmediately("the claim is deleted "+cause, func() bool { return !r.GetClaim(claim).Exists() || r.GetClaim(claim).DeletionTimestamp != nil })
}

func (r *caseRun) requireNoError(err error) { require.NoError(r, err) }

func runLaunchCase(r *caseRun) {
	r.createReadyClass("{}")
	r.CreateClaim("a")
	r.requireImmediately("the claim is launched", func() bool { return r.GetClaim("a").IsConditionTrue("Launched") })
	id := r.GetClaim("a").InstanceID()
	r.WaitUntil("the Node exists", func() bool { return r.GetNodeByInstanceID(id) != nil })
	r.requireImmediately("the claim is registered", func() bool { return r.GetClaim("a").IsConditionTrue("Registered") })
	node := r.WaitForCondition("a", "Ready").Status.NodeName

	r.requireNoError(r.Cluster.Client.CoreV1().Nodes().Delete(r.ctx, node, metav1.DeleteOptions{}))
	r.requireDeletedImmediately("a", "with its Node")
	r.WaitForDeletion("a")
	r.requireNoError(r.ClassClient().Delete(r.ctx, environment.DefaultClass, metav1.DeleteOptions{}))
	r.requireImmediately("the class is deleted", func() bool { return !r.GetClass(environment.DefaultClass).Exists() })
	require.Empty(r, r.ListLiveInstances())
	require.Empty(r, r.EC2.LaunchTemplates())
}

// runWriteVerbsCase covers apply, replace, generateName and deletecollection, whose audit records have another verb or no name.
func runWriteVerbsCase(r *caseRun) {
	r.createReadyClass("{}")
	manifest, err := json.Marshal(environment.NewClaim("applied"))
	r.requireNoError(err)
	r.ApplyManifest(string(manifest))
	r.requireImmediately("the applied claim is launched", func() bool { return r.GetClaim("applied").IsConditionTrue("Launched") })

	replacement := &unstructured.Unstructured{}
	r.requireNoError(replacement.UnmarshalJSON(manifest))
	replacement.SetResourceVersion(r.WaitForCondition("applied", "Ready").ResourceVersion)
	_, err = r.ClaimClient().Update(r.ctx, replacement, metav1.UpdateOptions{})
	r.requireNoError(err)
	r.requireImmediately("the replaced claim has its finalizer restored", func() bool { return len(r.GetClaim("applied").Finalizers) > 0 })

	generated := r.CreateClaim("", func(claim *environment.ClaimManifest) { claim.GenerateName = "generated-" }).Name
	r.requireImmediately("the generated claim is launched", func() bool { return r.GetClaim(generated).IsConditionTrue("Launched") })
	r.WaitForCondition(generated, "Ready")

	r.requireNoError(r.ClaimClient().DeleteCollection(r.ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	r.requireImmediately("the collection drains", func() bool { return r.GetClaim("applied").GetCondition("Drained").Reason == "Draining" })
}

// runUnrelatedRequestsCase sends requests that must not trigger an invocation.
func runUnrelatedRequestsCase(r *caseRun) {
	r.createReadyClass("{}")
	claim := r.CreateReadyClaim("a")
	invocationCount := len(r.Invocations())

	label := []byte(`{"metadata":{"labels":{"team":"vision"}}}`)
	_, err := r.Cluster.Client.CoreV1().Nodes().Patch(r.ctx, claim.Status.NodeName, types.MergePatchType, label, metav1.PatchOptions{})
	r.requireNoError(err)
	_, err = r.ClaimClient().Patch(r.ctx, "a", types.MergePatchType, []byte("{}"), metav1.PatchOptions{}, "status")
	r.requireNoError(err)
	require.Error(r, r.ClaimClient().Delete(r.ctx, "missing", metav1.DeleteOptions{}))
	functionClient, err := kubernetes.NewForConfig(r.Cluster.NewUserConfig("gpuclaim:reconcile", "gpuclaim:reconcile"))
	r.requireNoError(err)
	r.requireNoError(functionClient.Discovery().RESTClient().Patch(types.MergePatchType).AbsPath("/apis/karpenter.sh/v1/nodeclaims/a").Body(label).Do(r.ctx).Error())
	r.requireImmediately("no function is invoked", func() bool { return len(r.Invocations()) == invocationCount })
}

func runPoolCase(r *caseRun) {
	r.createReadyClass("{}")
	r.ApplyManifest(`{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: workers}, spec: {replicas: 1, template: {spec: {
		nodeClassRef: {group: gpuclaim.dev, kind: GPUNodeClass, name: default}, requirements: []}}}}`)
	r.requireImmediately("the pool has its claim", func() bool { return len(r.ListClaims()) == 1 })
	member := r.WaitForCondition(r.ListClaims()[0].Name, "Ready").Name
	_, err := r.PoolClient().Patch(r.ctx, "workers", types.MergePatchType, []byte(`{"spec":{"replicas":0}}`), metav1.PatchOptions{}, "scale")
	r.requireNoError(err)
	r.requireDeletedImmediately(member, "on scale-down")
	r.requireNoError(r.PoolClient().Delete(r.ctx, "workers", metav1.DeleteOptions{}))
	r.WaitForDeletion(member)
}

func runInstanceStatesCase(r *caseRun) {
	r.createReadyClass("{}")
	stopped := r.CreateReadyClaim("stopped").InstanceID()
	shuttingDown := r.CreateReadyClaim("shutting-down").InstanceID()
	terminated := r.CreateReadyClaim("terminated").InstanceID()
	r.AdvanceClock(2 * time.Minute) // The claims' last timers fire.
	r.EC2.Configure(func(settings *ec2.Settings) { settings.ShuttingDownDuration = 10 * time.Second })

	r.requireNoError(r.EC2.StopInstance(stopped, ""))
	r.WaitForInstanceState(stopped, ec2.Stopped)
	r.requireImmediately("InstanceStopped is set", func() bool { return r.GetClaim("stopped").IsConditionTrue("InstanceStopped") })

	r.requireNoError(r.EC2.TerminateInstance(shuttingDown, ""))
	r.requireDeletedImmediately("shutting-down", "as its instance shuts down")

	r.SetDropEvents(true)
	r.requireNoError(r.EC2.TerminateInstance(terminated, ""))
	r.SetDropEvents(false)
	r.WaitForInstanceState(terminated, ec2.Terminated)
	r.requireDeletedImmediately("terminated", "once its instance is terminated")
}

func runWarningsCase(r *caseRun) {
	r.createReadyClass("{interruption: {drainOnRebalance: true}}")
	r.requireNoError(r.EC2.RecommendRebalance(r.CreateReadyClaim("rebalanced", environment.WithCapacityTypes("spot")).InstanceID()))
	r.requireDeletedImmediately("rebalanced", "at a rebalance recommendation")
	r.requireNoError(r.EC2.InterruptSpot(r.CreateReadyClaim("spot", environment.WithCapacityTypes("spot")).InstanceID()))
	r.requireDeletedImmediately("spot", "at a spot interruption")
	r.requireNoError(r.EC2.ScheduleMaintenance(r.CreateReadyClaim("retiring").InstanceID(), "instance-retirement", r.Clock.Now().Add(24*time.Hour)))
	r.requireImmediately("MaintenanceScheduled is set", func() bool { return r.GetClaim("retiring").IsConditionTrue("MaintenanceScheduled") })
}

func runReservationCase(r *caseRun) {
	id := r.EC2.AddReservation(ec2.Reservation{Type: environment.DefaultType, Zone: ec2.ZoneA, Count: 1, Targeted: true})
	r.EC2.AddPlacementGroup(ec2.PlacementGroup{Name: "rack", Strategy: "cluster"})
	r.createReadyClass(fmt.Sprintf("{capacityReservationSelectorTerms: [{id: %s}], placementGroupSelector: {name: rack}}", id))
	r.requireNoError(r.EC2.InterruptReservation(r.CreateReadyClaim("reserved", environment.WithCapacityTypes("reserved")).InstanceID()))
	r.requireDeletedImmediately("reserved", "with its reservation")
}

const ebsKeyARN = "arn:aws:kms:us-east-1:111122223333:key/ebs"

func runEBSKeyCase(r *caseRun) {
	r.EC2.AddKey(ec2.Key{ARN: ebsKeyARN})
	r.EC2.Configure(func(settings *ec2.Settings) { settings.DefaultEBSKey = ebsKeyARN })
	r.createReadyClass("{}")
	r.CreateReadyClaim("encrypted")
}

func runLinkCase(r *caseRun) {
	r.createReadyClass("{}")
	linkable := r.SeedNode(ec2.Instance{State: ec2.Stopped, Tags: ec2.Tags{environment.TagLinkable: environment.ClusterName}})
	r.CreateReadyClaim("linked", environment.WithLinkTarget(linkable.ProviderID()))
	r.PatchClaim("linked", "metadata: {annotations: {gpuclaim.dev/deletion-policy: Retain}}")
	r.requireImmediately("the instance has the deletion policy tag", func() bool { return r.GetInstance(linkable.ID).Tags["gpuclaim.dev/deletion-policy"] == "Retain" })
	r.DeleteClaim("linked")
	r.WaitForDeletion("linked")
	require.NotContains(r, r.GetInstance(linkable.ID).Tags, environment.TagCluster)
}

// mountVolume runs a pod with an attached volume on a Node, so that a drain must read the PersistentVolumeClaim.
func (r *caseRun) mountVolume(node string) {
	r.ApplyManifest(`{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: logs},
		spec: {attacher: ebs.csi.aws.com, nodeName: %s, source: {persistentVolumeName: logs}}}`, node)
	r.ApplyManifest(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: logs, namespace: default},
		spec: {volumeName: logs, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	r.RunPod("agent", node, func(pod *corev1.Pod) {
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "logs"}}
		pod.Spec.Volumes = []corev1.Volume{{Name: "logs", VolumeSource: source}}
	})
}

func runDrainCase(r *caseRun) {
	r.createReadyClass("{}")
	node := r.CreateReadyClaim("busy", environment.WithTerminationGracePeriod("2m")).Status.NodeName
	r.RunPod("web", node)
	r.RunPod("job", node, environment.WithDoNotDisrupt())
	r.mountVolume(node)
	r.DeleteClaim("busy")
	r.WaitForDeletion("busy")
	require.Empty(r, r.ListLiveInstances())
}

// runSweepCase drops every event, so that the sweep's permissions are used.
func runSweepCase(r *caseRun) {
	r.createReadyClass("{}")
	claim := r.CreateReadyClaim("orphaned")
	r.RunPod("job", claim.Status.NodeName)
	r.mountVolume(claim.Status.NodeName)
	r.AdvanceClock(2 * time.Minute)
	r.SetDropEvents(true)
	r.ForceDeleteClaim("orphaned")
	r.RunSweep()
	for range 4 {
		r.AdvanceClockAndSweep(2 * time.Hour)
	}
	require.Empty(r, r.ListLiveInstances())
	require.Nil(r, r.GetNode(claim.Status.NodeName))
}

func runMalformedMessageCase(r *caseRun) {
	r.AllowViolations(environment.DeadLetters)
	r.SendQueueMessage("not json")
	r.requireImmediately("the message is dead-lettered", func() bool { return len(r.ListDeadLetters()) == 1 })
	_, err := r.GetProvisionQueue().Send(sqs.Content{Body: "not json"})
	r.requireNoError(err)
	r.requireImmediately("provision's message is dead-lettered", func() bool { return len(r.ListDeadLetters()) == 2 })
}

func runWebhookCase(r *caseRun) {
	r.createReadyClass("{}")
	r.CreateClaim("a")
	r.requireImmediately("the claim is launched", func() bool { return r.GetClaim("a").IsConditionTrue("Launched") })
}

// runEC2NodeClassCase creates an EC2NodeClass claim that waits for a DRA driver's ResourceSlices.
func runEC2NodeClassCase(r *caseRun) {
	r.createReadyClass("{}")
	r.CreateClaim("served", environment.WithAnnotation("karpenter.sh/requested-dra-drivers", "gpu.nvidia.com"), environment.WithEC2NodeClass())
	r.WaitForReason("served", "Initialized", "DRADriverPoolsNotPublished")
}
