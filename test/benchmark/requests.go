package benchmark

import (
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/kubelet"
)

// These experiments measure a ProvisioningRequest as Kueue writes it. It has no pods until it is Provisioned.

const requestSize = 64

func (h *harness) getRequestClient() dynamic.ResourceInterface {
	kind := workloads.ProvisioningRequest.Kind
	resource := schema.GroupVersionResource{Group: kind.Group, Version: kind.Version, Resource: kind.GetResource()}
	return h.Cluster.Dynamic.Resource(resource).Namespace(metav1.NamespaceDefault)
}

func (h *harness) createRequest(name string, size int) {
	spec := workloads.Spec{Namespace: metav1.NamespaceDefault, Name: name, Size: size, Pod: environment.NewPod(name, withWholeNode())}
	for _, object := range workloads.ProvisioningRequest.Build(spec).Objects {
		body, err := object.MarshalJSON()
		require.NoError(h, err)
		request := h.Cluster.Client.CoreV1().RESTClient().Post().AbsPath(workloads.GetCollectionPath(object))
		require.NoError(h, request.SetHeader("Content-Type", "application/json").Body(body).Do(h.ctx).Error())
	}
}

func (h *harness) launchRequests(prefix string, size, requestCount int) (samples gangSamples) {
	for _, name := range generateNames(prefix, requestCount) {
		endTime := h.runAndWaitForObjects(h.ClaimClient(), size, isLaunched, func() { h.createRequest(name, size) })
		createdAt, _ := h.getCreationTimes("provisioningrequests")
		h.recordGangLaunch(&samples, size, createdAt, endTime)
		require.NoError(h, h.getRequestClient().Delete(h.ctx, name, metav1.DeleteOptions{}))
		h.deleteAllClaims()
	}
	return samples
}

func measureRequestLaunches(s *session) {
	h := s.startWithDynamicPool(environment.Options{NoNodes: true})
	h.launchRequests("warm", 10, 1)
	samples := h.launchRequests("request", requestSize, burstSampleCount)
	s.recordMedian("request/64", samples.latencies, "%.0f `CreateFleet`; %s", slices.Max(samples.fleetCallCounts), samples.lastLoad)
	h.CheckInvariants()
}

func hasTrueCondition(object *unstructured.Unstructured, conditionType string) bool {
	conditions, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
	return slices.ContainsFunc(conditions, func(element any) bool {
		condition, _ := element.(map[string]any)
		return condition["type"] == conditionType && condition["status"] == string(metav1.ConditionTrue)
	})
}

func isReadyWithGPUs(_ watch.EventType, node *unstructured.Unstructured) bool {
	gpus, _, _ := unstructured.NestedString(node.Object, "status", "allocatable", wellknown.NvidiaGPU)
	return hasTrueCondition(node, "Ready") && gpus != "" && gpus != "0"
}

func isProvisioned(_ watch.EventType, request *unstructured.Unstructured) bool {
	return hasTrueCondition(request, "Provisioned")
}

// measureRequestReadiness lets all Nodes join at once, after the launch has been stored.
func measureRequestReadiness(s *session) {
	const joinDelay = 10 * time.Second
	h := s.startWithDynamicPool(environment.Options{})
	h.Nodes.SetDefaultBehaviour(kubelet.Behaviour{JoinDelay: joinDelay})
	nodeClient := h.Cluster.Dynamic.Resource(schema.GroupVersionResource{Version: "v1", Resource: "nodes"})
	var readyAt time.Time
	provisionedAt := h.runAndWaitForObjects(h.getRequestClient(), 1, isProvisioned, func() {
		readyAt = h.runAndWaitForObjects(nodeClient, requestSize, isReadyWithGPUs, func() { h.createRequest("request", requestSize) })
	})
	firstNodeTime, _ := h.getCreationTimes("nodes")
	s.recordValue("request/provisioned", toMilliseconds(provisionedAt.Sub(readyAt)), "the last Node is Ready %s ms after the first joins",
		formatNumber(toMilliseconds(readyAt.Sub(firstNodeTime))))
	h.CheckInvariants()
}
