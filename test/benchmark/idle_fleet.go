package benchmark

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/ownership"
	"github.com/gpuclaim/gpuclaim/internal/store"
	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// claimsPerFleetRequest is the number of copied claims that share one GPUFleetRequest.
const claimsPerFleetRequest = 50

// idleFleet is a dynamic pool of Ready claims with one pod each. gpuclaim launches the first claim. The others are copies
// of its NodeClaim, Node, instance, launch record and fleet request, because launching them would take minutes.
type idleFleet struct {
	*harness
	kubeClient *kubeclient.Client
	size       int

	originalName        string
	instance            ec2.Instance
	claimJSON, nodeJSON []byte
	request             *v1alpha1.FleetRequest
}

func (f *idleFleet) launchOriginal() {
	f.originalName = f.launchForPod("original", func() {
		_, err := f.Nodes.Step(f.ctx)
		require.NoError(f, err)
	}).Name
	// The pass sees that the pod is bound, so that its timer is not renewed.
	f.RunSweep()
	f.waitUntilIdle()
	f.SetDropEvents(true)
	f.instance = f.GetClaimInstance(f.originalName)
	f.size = 1

	claim, err := f.ClaimClient().Get(f.ctx, f.originalName, metav1.GetOptions{})
	require.NoError(f, err)
	claim.SetResourceVersion("")
	f.claimJSON, err = json.Marshal(claim)
	require.NoError(f, err)
	node := f.GetNodeByInstanceID(f.instance.ID)
	node.ResourceVersion = ""
	f.nodeJSON, err = json.Marshal(node)
	require.NoError(f, err)
	f.kubeClient, err = kubeclient.New(f.Cluster.Config)
	require.NoError(f, err)
	f.request, err = f.kubeClient.FleetRequests.Get(f.ctx, f.instance.Tags[cloudprovider.TagLaunch])
	require.NoError(f, err)
}

func (f *idleFleet) growTo(size int) {
	if f.size == 0 && size > 0 {
		f.launchOriginal()
	}
	startIndex := f.size
	f.runConcurrently((size-startIndex+claimsPerFleetRequest-1)/claimsPerFleetRequest, func(i int) error {
		batchStart := startIndex + i*claimsPerFleetRequest
		return f.copyLaunch(batchStart, min(batchStart+claimsPerFleetRequest, size))
	})
	f.size = size
	if size > startIndex {
		f.addCopiesToPlan()
	}
}

func (f *idleFleet) addCopiesToPlan() {
	plan, err := store.ReadProvisioningPlan(f.ctx, f.kubeClient)
	require.NoError(f, err)
	for index := 1; index < f.size; index++ {
		plan.Value.Members[formatCopyName(index)] = &v1alpha1.PlanMember{Pool: environment.DefaultPool}
	}
	require.NoError(f, plan.Save(f.ctx))
}

func formatCopyName(index int) string { return fmt.Sprintf("copy-%04d", index) }

func (f *idleFleet) copyLaunch(batchStart, batchEnd int) error {
	request := &v1alpha1.FleetRequest{Spec: core.DeepCopy(f.request).Spec}
	request.Name = fmt.Sprint(f.request.Name, "-", batchStart)
	launched := request.Spec.Outcome.Instances[0]
	request.Spec.Members = nil
	request.Spec.Outcome.Instances = nil
	for index := batchStart; index < batchEnd; index++ {
		claim, err := f.copyClaim(index, request.Name)
		if err != nil {
			return err
		}
		launched.ID = claim.InstanceID()
		request.Spec.Members = append(request.Spec.Members, claim.Reference())
		request.Spec.Outcome.Instances = append(request.Spec.Outcome.Instances, launched)
	}
	return f.kubeClient.FleetRequests.Create(f.ctx, request)
}

func (f *idleFleet) copyClaim(index int, token string) (*karpenter.NodeClaim, error) {
	id := fmt.Sprintf("i-f%016x", index)
	privateIP := fmt.Sprintf("10.200.%d.%d", index/250, index%250)
	nodeName := "ip-" + strings.ReplaceAll(privateIP, ".", "-") + ".ec2.internal"
	replacer := strings.NewReplacer(f.originalName, formatCopyName(index), f.instance.ID, id, f.instance.PrivateDNSName, nodeName)
	var object unstructured.Unstructured
	var node corev1.Node
	var claim karpenter.NodeClaim
	claimJSON := []byte(replacer.Replace(string(f.claimJSON)))
	nodeJSON := []byte(replacer.Replace(string(f.nodeJSON)))
	if err := errors.Join(object.UnmarshalJSON(claimJSON), json.Unmarshal(claimJSON, &claim), json.Unmarshal(nodeJSON, &node)); err != nil {
		return nil, err
	}

	created, err := f.ClaimClient().Create(f.ctx, &object, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	created.Object["status"] = object.Object["status"]
	claim.UID = string(created.GetUID())
	_, statusErr := f.ClaimClient().UpdateStatus(f.ctx, created, metav1.UpdateOptions{})
	_, nodeErr := f.Cluster.Client.CoreV1().Nodes().Create(f.ctx, &node, metav1.CreateOptions{})
	pod := environment.NewPod(claim.Name, environment.WithGPUs(1))
	pod.Spec.NodeName = nodeName
	_, podErr := f.Cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(f.ctx, pod, metav1.CreateOptions{})

	record := &v1alpha1.LaunchRecord{}
	record.Name = claim.UID
	recordErr := store.UpdateLaunchRecord(f.ctx, f.kubeClient, record, &claim, func(spec *v1alpha1.LaunchRecordSpec) {
		spec.Attempt = 1
		spec.Request = token
		spec.AssignedAt = f.request.Spec.LastCallAt
	})

	tags := maps.Clone(f.instance.Tags)
	maps.Copy(tags, ownership.GetNodeClaimTags(&claim))
	tags[cloudprovider.TagLaunch] = token
	_, seedErr := f.EC2.SeedInstance(ec2.Instance{
		ID: id, PrivateIP: privateIP, Tags: tags, Type: environment.DefaultType,
		ImageID: f.instance.ImageID, SubnetID: f.instance.SubnetID, Profile: f.instance.Profile,
	})
	return &claim, errors.Join(statusErr, nodeErr, podErr, recordErr, seedErr)
}
