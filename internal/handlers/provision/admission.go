package provision

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// waitForCommits waits briefly for the writes that admission announced. It returns one retry for each that is not persisted.
func (h *Handler) waitForCommits(ctx context.Context, client *kubeclient.Client, requests []reconcile.Request) []reconcile.DelayedRequest {
	isPersisted, _ := parallel.Map(requests, func(request reconcile.Request) (bool, error) {
		if !request.BeforeCommit || request.Name == "" {
			return true, nil
		}
		// The final deletion of a terminating pod is its second, so only a new version or its absence shows the write.
		request.Deleted = false
		return client.Pods.WithNamespace(request.Namespace).WaitForCommit(ctx, request), nil
	})
	var retries []reconcile.DelayedRequest
	for i, request := range requests {
		if !isPersisted[i] {
			retry := reconcile.Request{Kind: reconcile.KindPod, NodeName: request.NodeName}
			retries = append(retries, reconcile.DelayedRequest{Request: retry, Delay: time.Second})
		}
	}
	return retries
}

// passRecord has the resource version of each unschedulable pod that a completed pass read, by namespace and name.
// A burst sends a message for each pod, and the first pass plans for most of them.
type passRecord map[string]string

func newPassRecord(snapshot *provisioning.Snapshot) *passRecord {
	record := passRecord{}
	for _, pod := range snapshot.UnboundPods {
		if provisioning.IsUnschedulable(pod) {
			record[pod.Namespace+"/"+pod.Name] = pod.ResourceVersion
		}
	}
	return &record
}

// coversRequest reports whether the pass has planned for the pod as unschedulable, after the write that the request announces.
func (r *passRecord) coversRequest(request reconcile.Request) bool {
	if r == nil || request.Deleted || request.NodeName != "" {
		return false
	}
	order, err := resourceversion.CompareResourceVersion((*r)[request.Namespace+"/"+request.Name], request.PreviousResourceVersion)
	return err == nil && order > 0
}
