package permissions_test

import (
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/test/environment"
)

// launchForPod creates a pending GPU pod, and returns the claim that is launched for it.
func (r *caseRun) launchForPod(name string, options ...environment.PodOption) environment.Object {
	r.CreatePendingPod(name, append(options, environment.WithGPUs(1))...)
	r.requireImmediately("the pod's claim is launched", func() bool { return r.CountLaunchReasons()["Launched"] == 1 })
	return r.WaitForPoolSize(1)[0]
}

func runProvisionCase(r *caseRun) {
	r.createReadyClass("{}")
	r.ApplyDynamicPool(environment.DynamicPool{Template: []environment.ClaimOption{environment.WithCapacityTypes("spot")}})
	r.RunProvision() // It reads the prices.
	claim := r.launchForPod("trainer")
	require.NotEmpty(r, r.ListPodEvents("trainer"))
	r.BindPod("trainer", claim.Status.NodeName)
	r.WaitForRunningPod("trainer")

	r.PatchClaim(claim.Name, "metadata: {ownerReferences: null}")
	r.RunProvision()
	require.NotEmpty(r, r.GetClaim(claim.Name).OwnerReferences, "provision adopts the claim")

	r.DeletePod("trainer")
	r.WaitUntilWithTimeout(time.Minute, "the empty node is deleted", func() bool { return len(r.ListLiveInstances()) == 0 })
}

// runPodReferencesCase has a pod for which provision reads volumes, topology and devices.
func runPodReferencesCase(r *caseRun) {
	r.createReadyClass("{}")
	r.ApplyDynamicPool(environment.DynamicPool{})
	r.ApplyManifest(`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {}}`)
	r.ApplyManifest(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: data},
		spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: ebs.csi.aws.com, volumeHandle: vol-1}}}`)
	r.ApplyManifest(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: default},
		spec: {volumeName: data, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	r.launchForPod("trainer", func(pod *corev1.Pod) {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
			},
		}}
	})
	r.CreatePendingPod("dra", environment.WithResourceClaimTemplate("gpu"))
	r.RunUntilIdle()
}

// runPodEventsCase covers each pod clause of the filter pattern.
func runPodEventsCase(r *caseRun) {
	requireInvoked := func(cause string, action func()) {
		count := r.CountInvocations(environment.ProvisionFunction)
		action()
		r.requireImmediately("provision is invoked "+cause, func() bool { return r.CountInvocations(environment.ProvisionFunction) > count })
	}
	pods := r.Cluster.Client.CoreV1().Pods(metav1.NamespaceDefault)
	setPhase := func(name string, phase corev1.PodPhase) {
		patch := []byte(`{"status":{"phase":"` + phase + `"}}`)
		_, err := pods.Patch(r.ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		r.requireNoError(err)
	}
	gpu := environment.WithGPUs(1)
	r.RunUntilIdle()

	invocationCount := len(r.Invocations())
	r.CreatePendingPod("cpu")
	r.DeletePod("cpu")
	r.CreatePod(environment.NewPod("gpu", gpu))
	for _, name := range []string{"succeeded", "failed"} {
		r.CreatePod(environment.NewPod(name, gpu, func(pod *corev1.Pod) { pod.Spec.NodeName = "node" }))
		setPhase(name, corev1.PodRunning)
	}
	r.requireImmediately("no function is invoked", func() bool { return len(r.Invocations()) == invocationCount })

	requireInvoked("for an unschedulable pod", func() { r.MarkUnschedulable("gpu", "no nodes") })
	requireInvoked("for a deleted pod", func() { r.DeletePod("gpu") })
	requireInvoked("for a DRA pod", func() { r.CreatePendingPod("dra", environment.WithResourceClaimTemplate("gpu")) })
	requireInvoked("for a succeeded pod", func() { setPhase("succeeded", corev1.PodSucceeded) })
	requireInvoked("for a failed pod", func() { setPhase("failed", corev1.PodFailed) })
	requireInvoked("for a collection", func() { r.requireNoError(pods.DeleteCollection(r.ctx, metav1.DeleteOptions{}, metav1.ListOptions{})) })
}
