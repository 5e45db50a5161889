package security_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/test/environment"
)

const (
	adminUser     = "alice"
	karpenterUser = "system:serviceaccount:kube-system:karpenter"
	reconcileUser = "gpuclaim:reconcile"
	sweepUser     = "gpuclaim:sweep"

	protectionKey = "gpuclaim.dev/deletion-protection"
	deadlineKey   = "karpenter.sh/nodeclaim-termination-timestamp"

	// Fields of an object's metadata, in YAML.
	protectedField = `annotations: {gpuclaim.dev/deletion-protection: "true"}`
	finalizerField = `finalizers: [gpuclaim.dev/termination]`
	nodeLabelField = `labels: {gpuclaim.dev/gpunodeclass: absent}`

	// Neither class exists, so nothing launches.
	gpuClassRef = `{group: gpuclaim.dev, kind: GPUNodeClass, name: absent}`
	ec2ClassRef = `{group: karpenter.k8s.aws, kind: EC2NodeClass, name: absent}`

	// objectName is the name of every object that the format functions return.
	objectName = "subject"
)

var (
	claimResource = schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: "nodeclaims"}
	poolResource  = schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: "nodepools"}
	nodeResource  = schema.GroupVersionResource{Version: "v1", Resource: "nodes"}
	crdResource   = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

	dryRun = metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}
)

type policyObject struct {
	resource schema.GroupVersionResource
	manifest string
}

func formatMetadata(fields []string) string {
	return "{" + strings.Join(append([]string{"name: " + objectName}, fields...), ", ") + "}"
}

func formatClaim(classRef string, metadataFields ...string) policyObject {
	const format = `{apiVersion: karpenter.sh/v1, kind: NodeClaim, metadata: %s, spec: {nodeClassRef: %s, requirements: []}}`
	return policyObject{claimResource, fmt.Sprintf(format, formatMetadata(metadataFields), classRef)}
}

func formatPool(classRef, templateMetadata string, metadataFields ...string) policyObject {
	const format = `{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: %s,
		spec: {replicas: 0, template: {metadata: {%s}, spec: {nodeClassRef: %s, requirements: []}}}}`
	return policyObject{poolResource, fmt.Sprintf(format, formatMetadata(metadataFields), templateMetadata, classRef)}
}

func formatNode(metadataFields ...string) policyObject {
	return policyObject{nodeResource, fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: %s}`, formatMetadata(metadataFields))}
}

// newClient returns a client in system:masters, so that only admission can deny a request.
func newClient(s *environment.Scenario, username string, resource schema.GroupVersionResource) dynamic.ResourceInterface {
	return dynamic.NewForConfigOrDie(s.Cluster.NewUserConfig(username, "system:masters")).Resource(resource)
}

// createObject creates the object for the duration of t.
func createObject(t *testing.T, s *environment.Scenario, object policyObject) {
	require.NoError(t, s.Cluster.ApplyManifest(t.Context(), []byte(object.manifest)))
	t.Cleanup(func() { assert.NoError(t, s.Cluster.Reset(context.Background())) })
}

func patchObject(t *testing.T, client dynamic.ResourceInterface, patch string, subresources ...string) error {
	_, err := client.Patch(t.Context(), objectName, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	return err
}

// assertAdmission checks that a request was allowed if expectedDenial is empty, and otherwise denied with that text.
func assertAdmission(t *testing.T, expectedDenial string, err error) {
	t.Helper()
	if expectedDenial == "" {
		assert.NoError(t, err)
		return
	}
	assert.True(t, apierrors.IsForbidden(err), "expected Forbidden, actual error: %v", err)
	assert.ErrorContains(t, err, expectedDenial)
}

// assertDeletion checks both delete and deletecollection, in which the request has no name.
func assertDeletion(t *testing.T, expectedDenial string, client dynamic.ResourceInterface, name string) {
	t.Helper()
	assertAdmission(t, expectedDenial, client.Delete(t.Context(), name, dryRun))
	assertAdmission(t, expectedDenial, client.DeleteCollection(t.Context(), dryRun, metav1.ListOptions{FieldSelector: "metadata.name=" + name}))
}

func TestPolicyDecidesDeletionByUserAndObject(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true})
	const (
		ownerDenial = "belongs to gpuclaim"
		claimDenial = "kubectl annotate nodeclaim subject gpuclaim.dev/deletion-protection-"
		poolDenial  = "kubectl annotate nodepool subject gpuclaim.dev/deletion-protection-"
		nodeDenial  = "kubectl annotate node subject gpuclaim.dev/deletion-protection-"
	)
	for _, test := range []struct {
		name, username string
		object         policyObject
		expectedDenial string
	}{
		{"claim with no optional field", adminUser, formatClaim(gpuClassRef), ""},
		{"pool with no optional field", adminUser, formatPool(gpuClassRef, ""), ""},
		{"Node with no optional field", adminUser, formatNode(), ""},
		{"managed Node", adminUser, formatNode(nodeLabelField, finalizerField), ""},

		{"Karpenter, managed claim", karpenterUser, formatClaim(gpuClassRef), ownerDenial},
		{"Karpenter in another namespace", "system:serviceaccount:autoscaling:karpenter", formatClaim(gpuClassRef), ownerDenial},
		{"Karpenter of release prod", "system:serviceaccount:kube-system:prod-karpenter", formatClaim(gpuClassRef), ownerDenial},
		{"Karpenter of release karpenter-prod", "system:serviceaccount:kube-system:karpenter-prod", formatClaim(gpuClassRef), ownerDenial},
		{"Karpenter, EC2NodeClass claim with the gpuclaim finalizer", karpenterUser, formatClaim(ec2ClassRef, finalizerField), ownerDenial},
		{"Karpenter, Node with the gpuclaim label", karpenterUser, formatNode(nodeLabelField), ownerDenial},
		{"Karpenter, Node with the gpuclaim finalizer", karpenterUser, formatNode(finalizerField), ownerDenial},
		{"Karpenter, its own claim", karpenterUser, formatClaim(ec2ClassRef, `finalizers: [karpenter.sh/termination]`), ""},
		{"Karpenter, its own claim with the gpuclaim annotation", karpenterUser, formatClaim(ec2ClassRef, protectedField), ""},
		{"Karpenter, its own Node with the gpuclaim annotation", karpenterUser, formatNode(protectedField), ""},
		{"another service account in Karpenter's namespace", "system:serviceaccount:karpenter:kaito", formatClaim(gpuClassRef), ""},
		{"a user with karpenter in the name", "karpenter-admin", formatClaim(gpuClassRef), ""},

		{"protected claim", adminUser, formatClaim(gpuClassRef, protectedField), claimDenial},
		{"protected EC2NodeClass claim with the gpuclaim finalizer", adminUser, formatClaim(ec2ClassRef, protectedField, finalizerField), claimDenial},
		{"garbage collector, protected claim", "system:serviceaccount:kube-system:generic-garbage-collector", formatClaim(gpuClassRef, protectedField), claimDenial},
		{"reconcile, protected claim with no status", reconcileUser, formatClaim(gpuClassRef, protectedField), claimDenial},
		{"protected pool", adminUser, formatPool(gpuClassRef, "", protectedField), poolDenial},
		{"pool with protection disabled", adminUser, formatPool(gpuClassRef, "", `annotations: {gpuclaim.dev/deletion-protection: "false"}`), ""},
		{"pool with a protected template", adminUser, formatPool(gpuClassRef, protectedField), "--cascade=orphan"},
		{"Karpenter's pool with the gpuclaim annotation", adminUser, formatPool(ec2ClassRef, protectedField, protectedField), ""},
		{"protected Node", adminUser, formatNode(nodeLabelField, protectedField), nodeDenial},
		{"reconcile, protected Node", reconcileUser, formatNode(nodeLabelField, protectedField), ""},
		{"sweep, protected Node", sweepUser, formatNode(nodeLabelField, protectedField), ""},

		{"Retain as a pool's annotation", adminUser, formatPool(gpuClassRef, "", `annotations: {gpuclaim.dev/deletion-policy: Retain}`), "annotation gpuclaim.dev/deletion-policy"},
		{"Retain as a pool's label", adminUser, formatPool(gpuClassRef, "", `labels: {gpuclaim.dev/deletion-policy: Retain}`), "label gpuclaim.dev/deletion-policy"},
		{"protection as a pool's label", adminUser, formatPool(gpuClassRef, "", `labels: {gpuclaim.dev/deletion-protection: "true"}`), "label " + protectionKey},
		{"misspelled key on a pool", adminUser, formatPool(gpuClassRef, "", `annotations: {GPUclaim.dev/deletionProtection: "true"}`), "annotation GPUclaim.dev/deletionProtection"},
		{"wrong domain on a pool", adminUser, formatPool(gpuClassRef, "", `annotations: {gpuclaim.io/deletion-policy: Retain}`), "annotation gpuclaim.io/deletion-policy"},
		{"no prefix on a pool", adminUser, formatPool(gpuClassRef, "", `labels: {deletionPolicy: Retain}`), "label deletionPolicy"},
		{"Retain in a pool's template", adminUser, formatPool(gpuClassRef, `annotations: {gpuclaim.dev/deletion-policy: Retain}`), ""},
		{"other keys on a pool", adminUser, formatPool(gpuClassRef, "", `labels: {example.com/deletion-policy: keep}`, `annotations: {example.com/gpuclaim.dev: "1"}`), ""},
		{"Retain on Karpenter's pool", adminUser, formatPool(ec2ClassRef, "", `annotations: {gpuclaim.dev/deletion-policy: Retain}`), ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			createObject(t, s, test.object)
			assertDeletion(t, test.expectedDenial, newClient(s, test.username, test.object.resource), objectName)
		})
	}
}

func TestPolicyAndFunctionsParseProtectionValuesIdentically(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true})
	for value, expectedProtected := range map[string]bool{
		"true": true, " True ": true, "yes": true, "0": true, "flase": true, "": false, " ": false, "false": false, "\tFALSE\n": false,
	} {
		t.Run(fmt.Sprintf("%q", value), func(t *testing.T) {
			createObject(t, s, formatClaim(gpuClassRef, fmt.Sprintf(`annotations: {%s: %q}`, protectionKey, value)))
			err := s.ClaimClient().Delete(t.Context(), objectName, dryRun)
			assert.Equal(t, expectedProtected, apierrors.IsForbidden(err), "actual error: %v", err)

			metadata := core.ObjectMeta{Annotations: map[string]string{protectionKey: value}}
			assert.Equal(t, expectedProtected, metadata.IsDeletionProtected())
		})
	}
}

func TestOnlyReconcileDeletesAProtectedClaimAndOnlyForAForcefulReason(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true})
	for _, test := range []struct{ name, username, condition, expectedDenial string }{
		{"interruption", reconcileUser, `"type": "DisruptionReason", "status": "True", "reason": "SpotInterruption"`, ""},
		{"expiry", reconcileUser, `"type": "DisruptionReason", "status": "True", "reason": "Expired"`, protectionKey},
		{"emptiness", reconcileUser, `"type": "DisruptionReason", "status": "True", "reason": "Empty"`, protectionKey},
		{"withdrawal", reconcileUser, `"type": "DisruptionReason", "status": "True", "reason": "Withdrawn"`, protectionKey},
		{"provision", "gpuclaim:provision", `"type": "DisruptionReason", "status": "True", "reason": "SpotInterruption"`, protectionKey},
		{"blocked repair", reconcileUser, `"type": "DisruptionReason", "status": "False", "reason": "RepairHeld"`, protectionKey},
		{"no reason", reconcileUser, `"type": "DisruptionReason", "status": "True"`, protectionKey},
		{"another condition", reconcileUser, `"type": "Drifted", "status": "True", "reason": "Drifted"`, protectionKey},
		{"another user", adminUser, `"type": "DisruptionReason", "status": "True", "reason": "SpotInterruption"`, protectionKey},
	} {
		t.Run(test.name, func(t *testing.T) {
			createObject(t, s, formatClaim(gpuClassRef, protectedField))
			status := `{"status": {"conditions": [{"lastTransitionTime": "2026-01-01T00:00:00Z", ` + test.condition + `}]}}`
			require.NoError(t, patchObject(t, s.ClaimClient(), status, "status"))
			assertDeletion(t, test.expectedDenial, newClient(s, test.username, claimResource), objectName)
		})
	}
}

func TestKarpenterCannotSetDrainDeadlineOfManagedClaim(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true})
	const (
		setDeadline    = `{"metadata": {"annotations": {"` + deadlineKey + `": "2026-01-01T00:00:00Z"}}}`
		deadlineField  = `annotations: {` + deadlineKey + `: "2036-01-01T00:00:00Z"}`
		bothFinalizers = `finalizers: [gpuclaim.dev/termination, karpenter.sh/termination]`
	)
	for _, test := range []struct {
		name, username        string
		claim                 policyObject
		isDeleting            bool
		patch, expectedDenial string
	}{
		{"running claim", karpenterUser, formatClaim(gpuClassRef), false, setDeadline, deadlineKey},
		{"draining claim", karpenterUser, formatClaim(gpuClassRef, finalizerField), true, setDeadline, deadlineKey},
		{"earlier deadline", karpenterUser, formatClaim(gpuClassRef, deadlineField), false, setDeadline, deadlineKey},
		{"running claim with both finalizers", karpenterUser, formatClaim(ec2ClassRef, bothFinalizers), false, setDeadline, deadlineKey},
		{"claim that Karpenter must finalize", karpenterUser, formatClaim(ec2ClassRef, bothFinalizers), true, setDeadline, ""},
		{"its own claim", karpenterUser, formatClaim(ec2ClassRef), false, setDeadline, ""},
		{"another field", karpenterUser, formatClaim(gpuClassRef, deadlineField), false, `{"metadata": {"labels": {"team": "research"}}}`, ""},
		{"another user", adminUser, formatClaim(gpuClassRef), false, setDeadline, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			createObject(t, s, test.claim)
			if test.isDeleting {
				require.NoError(t, s.ClaimClient().Delete(t.Context(), objectName, metav1.DeleteOptions{}))
			}
			assertAdmission(t, test.expectedDenial, patchObject(t, newClient(s, test.username, claimResource), test.patch))
		})
	}
}

func TestPolicyNeverBlocksAnObjectThatIsAlreadyDeleting(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true})
	for _, object := range []policyObject{formatClaim(gpuClassRef, finalizerField), formatPool(gpuClassRef, "", finalizerField), formatNode(finalizerField)} {
		t.Run(object.resource.Resource, func(t *testing.T) {
			createObject(t, s, object)
			adminClient := newClient(s, adminUser, object.resource)
			karpenterClient := newClient(s, karpenterUser, object.resource)
			require.NoError(t, adminClient.Delete(t.Context(), objectName, metav1.DeleteOptions{}))
			require.NoError(t, patchObject(t, adminClient, `{"metadata": {"annotations": {"`+protectionKey+`": "true"}}}`))

			assertDeletion(t, "", adminClient, objectName)
			assertDeletion(t, "", karpenterClient, objectName)
			require.NoError(t, patchObject(t, karpenterClient, `{"metadata": {"finalizers": null}}`))
			_, err := adminClient.Get(t.Context(), objectName, metav1.GetOptions{})
			assert.True(t, apierrors.IsNotFound(err), "actual error: %v", err)
		})
	}
}

// runSuggestedCommand runs the kubectl command at the end of a denial message.
func runSuggestedCommand(t *testing.T, s *environment.Scenario, denial error) {
	require.Error(t, denial)
	_, arguments, found := strings.CutLast(denial.Error(), ": kubectl ")
	require.True(t, found, "no command in %q", denial)
	s.RunKubectl(strings.Fields(arguments)...)
}

func TestTheCommandInADenialAllowsTheDeletion(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true})
	for name, object := range map[string]policyObject{
		"claim":                formatClaim(gpuClassRef, protectedField),
		"pool":                 formatPool(gpuClassRef, "", protectedField),
		"Node":                 formatNode(nodeLabelField, protectedField),
		"misplaced label":      formatPool(gpuClassRef, "", `labels: {gpuclaim.dev/deletion-policy: Retain}`),
		"misplaced annotation": formatPool(gpuClassRef, "", `annotations: {gpuclaim.dev/deletion-policy: Retain}`),
	} {
		t.Run(name, func(t *testing.T) {
			createObject(t, s, object)
			client := newClient(s, adminUser, object.resource)
			runSuggestedCommand(t, s, client.Delete(t.Context(), objectName, metav1.DeleteOptions{}))
			assert.NoError(t, client.Delete(t.Context(), objectName, metav1.DeleteOptions{}))
		})
	}
}

func TestAPoolWithAProtectedTemplateCanBeDeletedWithoutItsClaims(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true})
	createObject(t, s, formatPool(gpuClassRef, protectedField))

	_, err := s.TryKubectl("", "delete", "nodepool", objectName, "--cascade=foreground", "--wait=false")
	require.ErrorContains(t, err, protectionKey)
	s.RunKubectl("delete", "nodepool", objectName, "--cascade=orphan", "--wait=false")
	assert.NotNil(t, s.GetPool(objectName).DeletionTimestamp)
}

func TestDeletingACRDOrTheNamespaceIsDeniedAndTerminatesNothing(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{})
	claim := s.CreateReadyClaim("gpu")
	crds := newClient(s, adminUser, crdResource)
	installed, err := crds.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(installed.Items), 6)

	for _, crd := range installed.Items {
		// Other controllers share this CRD, and deleting a request removes only empty nodes.
		if crd.GetName() == "provisioningrequests.autoscaling.x-k8s.io" {
			assert.NoError(t, crds.Delete(t.Context(), crd.GetName(), dryRun))
			continue
		}
		assertDeletion(t, "kubectl annotate --overwrite customresourcedefinition "+crd.GetName(), crds, crd.GetName())
	}
	assertAdmission(t, "kubectl gpuclaim uninstall", crds.Delete(t.Context(), "nodeclaims.karpenter.sh", metav1.DeleteOptions{}))
	assertAdmission(t, "kubectl gpuclaim uninstall", s.Cluster.Client.CoreV1().Namespaces().Delete(t.Context(), "gpuclaim", metav1.DeleteOptions{}))
	s.RunSweep()
	assert.Nil(t, s.GetClaim("gpu").DeletionTimestamp)
	assert.False(t, s.GetInstance(claim.InstanceID()).IsTerminatingOrTerminated())

	runSuggestedCommand(t, s, crds.Delete(t.Context(), "nodepools.karpenter.sh", dryRun))
	assertDeletion(t, "", crds, "nodepools.karpenter.sh")
}

func TestOtherCRDsAndNamespacesCanBeDeleted(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true})
	s.ApplyManifest(`{apiVersion: v1, kind: Namespace, metadata: {name: team}}`)
	s.ApplyManifest(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: nodeoverlays.karpenter.sh},
		spec: {group: karpenter.sh, scope: Cluster, names: {kind: NodeOverlay, plural: nodeoverlays},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)

	assertDeletion(t, "", newClient(s, adminUser, crdResource), "nodeoverlays.karpenter.sh")
	assert.NoError(t, s.Cluster.Client.CoreV1().Namespaces().Delete(t.Context(), "team", dryRun))
}

func TestAProtectedClaimIsDeletedOnceItsInstanceIsTerminated(t *testing.T) {
	s := suite.StartWithFakeClock(t, environment.Options{})
	claim := s.CreateReadyClaim("gpu", environment.WithAnnotation(protectionKey, "true"))
	s.RunKubectl("annotate", "--overwrite", "node", claim.Status.NodeName, protectionKey+"=true")
	assertAdmission(t, protectionKey, s.ClaimClient().Delete(t.Context(), "gpu", metav1.DeleteOptions{}))

	require.NoError(t, s.EC2.TerminateInstance(claim.InstanceID(), ""))
	s.WaitForDeletion("gpu")
	assert.Nil(t, s.GetNode(claim.Status.NodeName))
}

func TestNodeFollowsItsClaimsDeletionProtection(t *testing.T) {
	const key = "gpuclaim.dev/deletion-protection"
	s := suite.StartWithFakeClock(t, environment.Options{})
	nodeName := s.CreateReadyClaim("trainer", environment.WithAnnotation(key, "true")).Status.NodeName
	_, err := s.TryKubectl("", "delete", "node", nodeName, "--wait=false")
	require.ErrorContains(t, err, key)

	s.SetDropEvents(true)
	s.RunKubectl("annotate", "nodeclaim", "trainer", key+"-")
	s.RunSweep()
	s.RunKubectl("delete", "node", nodeName, "--wait=false")
	s.WaitForDeletion("trainer")
}
