package benchmark

import (
	"fmt"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

// These experiments time other features, each with one small and one large input. They have no Karpenter baseline.

// startWarmHarness starts an environment and launches and deletes claims, so that later invocations are warm.
func (s *session) startWarmHarness(options environment.Options) *harness {
	h := s.startHarness(options)
	warmUpNames := generateNames("warm", 10)
	h.createClaims(warmUpNames, withDefaultType)
	h.waitForClaimTags()
	h.deleteClaims(warmUpNames)
	return h
}

func measureLinks(s *session) {
	h := s.startWarmHarness(environment.Options{NoNodes: true})
	for _, count := range []int{1, 50} {
		var providerIDs []string
		for range count {
			instance := h.SeedInstance(ec2.Instance{Tags: ec2.Tags{environment.TagLinkable: environment.ClusterName}})
			providerIDs = append(providerIDs, h.BuildNodeInstance(instance).ProviderID())
		}
		names := generateNames(fmt.Sprint("of", count), count)
		endTime := h.createClaims(names, func(i int) environment.ClaimOption { return environment.WithLinkTarget(providerIDs[i]) })
		firstWriteTime, _ := h.getUserWriteTimes("nodeclaims")
		s.recordValue(fmt.Sprint("link/", count), toMilliseconds(endTime.Sub(firstWriteTime)), "%d EC2 calls; %s", len(h.listCalls("ec2")), h.formatAPIServerLoad(endTime, count))
		h.deleteClaims(names)
	}
	h.CheckInvariants()
}

func measureGangs(s *session) {
	h := s.startWarmHarness(environment.Options{NoNodes: true})
	for _, size := range []int{2, 64} {
		gang := fmt.Sprint("of", size)
		names := generateNames(gang, size)
		endTime := h.createClaims(names, func(int) environment.ClaimOption { return environment.WithGang(gang, size) })
		_, lastWriteTime := h.getUserWriteTimes("nodeclaims")
		s.recordValue(fmt.Sprint("gang/", size), toMilliseconds(endTime.Sub(lastWriteTime)), "%d `CreateFleet`; %s", len(h.listCalls("CreateFleet")), h.formatAPIServerLoad(endTime, size))
		h.waitForClaimTags()
		h.deleteClaims(names)
	}
	h.CheckInvariants()
}

const poolManifest = `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: workers}
spec:
  replicas: %d
  template:
    spec:
      nodeClassRef: {group: gpuclaim.dev, kind: GPUNodeClass, name: default}
      requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [g5.xlarge]}]
`

func measurePools(s *session) {
	h := s.startWarmHarness(environment.Options{NoNodes: true})
	h.ApplyManifest(poolManifest, 0)
	for _, size := range []int{1, 100} {
		scale := func(direction string, replicas int, matches predicate) {
			h.waitForClaimTags()
			endTime := h.runAndWaitForObjects(h.ClaimClient(), size, matches, func() { h.ApplyManifest(poolManifest, replicas) })
			acceptedAt, _ := h.getUserWriteTimes("nodepools")
			s.recordValue(fmt.Sprint("pool/", direction, "-", size), toMilliseconds(endTime.Sub(acceptedAt)), "%d EC2 calls; %s", len(h.listCalls("ec2")), h.formatAPIServerLoad(endTime, size))
		}
		scale("up", size, isLaunched)
		scale("down", 0, isDeleted)
	}
	h.CheckInvariants()
}

func measureDrains(s *session) {
	h := s.startHarness(environment.Options{})
	h.Nodes.SetDefaultBehaviour(kubelet.Behaviour{Allocatable: map[corev1.ResourceName]int64{corev1.ResourcePods: 600}})
	pods := h.Cluster.Client.CoreV1().Pods(metav1.NamespaceDefault)
	for _, count := range []int{5, 500} {
		name := fmt.Sprint("of", count)
		node := h.CreateReadyClaim(name).Status.NodeName
		names := generateNames(name, count)
		h.runConcurrently(count, func(i int) error {
			_, err := pods.Create(h.ctx, &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: names[i]},
				Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "none"}}},
			}, metav1.CreateOptions{})
			return err
		})
		h.WaitUntil("all pods are Running", func() bool {
			pendingPods, err := pods.List(h.ctx, metav1.ListOptions{FieldSelector: "status.phase!=Running", Limit: 1})
			return err == nil && len(pendingPods.Items) == 0
		})
		duration := h.measureLatency("TerminateInstances", func() { h.DeleteClaim(name) })
		evictions := h.listAuditRecords(func(record auditRecord) bool { return record.ObjectRef.Subresource == "eviction" })
		require.NotEmpty(h, evictions)
		acceptedAt, _ := h.getUserWriteTimes("nodeclaims")
		s.recordValue(fmt.Sprint("drain/", count), duration/1000, "%d evictions in %s s; a drain waits 1 to 2 s for newly bound pods",
			len(evictions), formatNumber(evictions[len(evictions)-1].RespondedAt.Sub(acceptedAt).Seconds()))
		h.WaitForDeletion(name)
	}
	h.CheckInvariants()
}

// measureForwarding replays the audit record of a NodeClaim creation with different claim names.
func measureForwarding(s *session) {
	const payloadBytes = 1 << 20
	const name = "sample-0000"
	h := s.startHarness(environment.Options{NoNodes: true})
	h.createClaims([]string{name}, withDefaultType)
	sample := h.listAuditRecords(func(record auditRecord) bool {
		return record.Verb == "create" && record.ObjectRef.Resource == "nodeclaims"
	})[0].line
	h.deleteClaims([]string{name})

	for id, count := range map[string]int{"forward/one": 1, "forward/full": payloadBytes / len(sample)} {
		var records []string
		for _, claimName := range generateNames("absent", count) {
			records = append(records, strings.ReplaceAll(sample, name, claimName))
		}
		var durations []float64
		for range burstSampleCount {
			var total float64
			for _, duration := range listDurations(h.collectInvocations(environment.ForwardFunction, func() { require.NoError(h, h.PutAuditRecords(environment.ClusterName, records...)) })) {
				total += duration
			}
			durations = append(durations, total)
		}
		s.recordMedian(id, durations, "records: %d", count)
	}
	h.CheckInvariants()
}

func measureClasses(s *session) {
	h := s.startHarness(environment.Options{NoNodes: true, NoDefaultClass: true})
	isReady := func(_ watch.EventType, class *unstructured.Unstructured) bool {
		images, _, _ := unstructured.NestedSlice(class.Object, "status", "amis")
		return len(images) > 0
	}
	for _, name := range []string{"first", "next"} {
		endTime := h.runAndWaitForObjects(h.ClassClient(), 1, isReady, func() { h.ApplyClass(name, "{}") })
		require.True(h, h.GetClass(name).IsConditionTrue("Ready"))
		acceptedAt, _ := h.getUserWriteTimes("gpunodeclasses")
		s.recordValue("class/"+name, toMilliseconds(endTime.Sub(acceptedAt)), "%d EC2 calls; %s", len(h.listCalls("ec2")), map[string]string{"first": "cold", "next": "warm"}[name])
		h.RunUntilIdle()
	}
	h.CheckInvariants()
}
