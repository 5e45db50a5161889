package admit

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

type review struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Request    *request  `json:"request,omitempty"`
	Response   *response `json:"response,omitempty"`
}

type request struct {
	UID      string `json:"uid"`
	Resource struct {
		Resource reconcile.Kind `json:"resource"`
	} `json:"resource"`
	Operation string `json:"operation"`
	DryRun    bool   `json:"dryRun"`
	UserInfo  struct {
		Username string `json:"username"`
	} `json:"userInfo"`
	Object    *object `json:"object"`
	OldObject *object `json:"oldObject"`
}

// object is as much of a claim, class, pool, Node or pod as admission needs.
type object struct {
	core.Object
	Spec struct {
		NodeClassRef karpenter.NodeClassReference `json:"nodeClassRef"`
		NodeName     string                       `json:"nodeName"`
	} `json:"spec"`
	Status core.PodStatus `json:"status"`
}

type response struct {
	UID       string `json:"uid"`
	Allowed   bool   `json:"allowed"`
	PatchType string `json:"patchType,omitempty"`
	Patch     []byte `json:"patch,omitempty"`
}

// operation sets one field of the metadata whole.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

func (o *object) isManaged(serveEC2NodeClass bool) bool {
	claim := karpenter.NodeClaim{Object: o.Object, Spec: karpenter.NodeClaimSpec{NodeClassRef: o.Spec.NodeClassRef}}
	return claim.IsManaged(serveEC2NodeClass)
}

func (o *object) isFinishedPod() bool { return o != nil && (&core.Pod{Status: o.Status}).IsFinished() }

func (r *request) isFromFunction() bool {
	return strings.HasPrefix(r.UserInfo.Username, wellknown.UserPrefix)
}

// listReconcileRequests returns the requests to enqueue for the write under review.
func (r *request) listReconcileRequests(serveEC2NodeClass bool) []reconcile.DelayedRequest {
	subject := cmp.Or(r.OldObject, r.Object)
	if subject == nil || r.DryRun || r.isFromFunction() {
		return nil
	}
	if r.Resource.Resource == reconcile.KindProvisioningRequest {
		// The first pass may list the ProvisioningRequests before the write is persisted, so a second follows.
		pass := reconcile.Request{Kind: reconcile.KindPod}
		return []reconcile.DelayedRequest{{Request: pass}, {Request: pass, Delay: time.Second}}
	}
	if reconcileRequest, ok := r.newReconcileRequest(subject, serveEC2NodeClass); ok {
		return []reconcile.DelayedRequest{{Request: reconcileRequest}}
	}
	return nil
}

func (r *request) newReconcileRequest(subject *object, serveEC2NodeClass bool) (reconcile.Request, bool) {
	reconcileRequest := reconcile.Request{Kind: r.Resource.Resource, Name: subject.Name, Deleted: r.Operation == "DELETE", BeforeCommit: true}
	if r.OldObject != nil {
		reconcileRequest.PreviousResourceVersion = r.OldObject.ResourceVersion
	}
	switch reconcileRequest.Kind {
	case reconcile.KindNodeClaim:
		return reconcileRequest, subject.isManaged(serveEC2NodeClass) && reconcileRequest.Validate() == nil
	case reconcile.KindNodeClass, reconcile.KindNodePool, reconcile.KindNode:
		return reconcileRequest, reconcileRequest.Validate() == nil
	case reconcile.KindPod: // The match conditions in infra/webhook.yaml select the pods.
		reconcileRequest.Namespace = subject.Namespace
		if reconcileRequest.Deleted || r.Object.isFinishedPod() {
			reconcileRequest.NodeName = subject.Spec.NodeName
		}
		return reconcileRequest, reconcileRequest.Validate() == nil
	}
	return reconcileRequest, false
}

// buildPatch puts our finalizer on a new claim, and restores what a replace would remove from a claim or class.
func (r *request) buildPatch() []operation {
	next, old := r.Object, r.OldObject
	if next == nil || next.IsDeleting() || r.isFromFunction() || (old != nil && old.IsDeleting()) {
		return nil
	}
	isClaim := r.Resource.Resource == reconcile.KindNodeClaim
	if !isClaim && r.Resource.Resource != reconcile.KindNodeClass {
		return nil
	}
	if old == nil {
		old = &object{}
	}
	// A claim of an EC2NodeClass gets the finalizer from reconcile, which first checks that Karpenter is not running.
	if !old.HasFinalizer(wellknown.Finalizer) && (!isClaim || !next.Spec.NodeClassRef.IsGPUNodeClass()) {
		return nil
	}

	var operations []operation
	if !next.HasFinalizer(wellknown.Finalizer) {
		operations = append(operations, operation{"add", "/metadata/finalizers", append(next.Finalizers, wellknown.Finalizer)})
	}
	oldLabels := maps.Clone(old.Labels)
	if oldLabels[wellknown.InstanceID] == "" { // Before a launch, well-known labels are the user's requirements.
		maps.DeleteFunc(oldLabels, func(key, _ string) bool { return wellknown.IsWellKnownLabel(key) })
	}
	if merged := mergeManagedKeys(oldLabels, next.Labels); isClaim && len(merged) > len(next.Labels) {
		operations = append(operations, operation{"add", "/metadata/labels", merged})
	}
	if merged := mergeManagedKeys(old.Annotations, next.Annotations); isClaim && len(merged) > len(next.Annotations) {
		operations = append(operations, operation{"add", "/metadata/annotations", merged})
	}
	return operations
}

func mergeManagedKeys(old, next map[string]string) map[string]string {
	merged := map[string]string{}
	for key, value := range old {
		if wellknown.IsManagedKey(key) {
			merged[key] = value
		}
	}
	maps.Copy(merged, next)
	return merged
}
