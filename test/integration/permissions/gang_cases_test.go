package permissions_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/environment"
)

const gangSize = 2

func (r *caseRun) requireLaunchedImmediately(description string, claimCount int) {
	r.requireImmediately(description, func() bool { return r.CountLaunchReasons()["Launched"] == claimCount })
}

// runGangSourcesCase launches one gang for each kind of object that declares a size.
func runGangSourcesCase(r *caseRun) {
	r.createReadyClass("{}")
	r.ApplyDynamicPool(environment.DynamicPool{})
	sources := []workloads.Source{
		workloads.SchedulerPlugins, workloads.Volcano, workloads.KAI, workloads.LeaderWorkerSet, workloads.JobSet, workloads.RayCluster,
	}
	for i, source := range sources {
		r.InstallSourceCRD(source)
		r.CreatePendingPods(r.CreateWorkload(source, source.Name, gangSize, environment.WithGPUs(1)))
		r.requireLaunchedImmediately("the gang of "+source.Name+" is launched", (i+1)*gangSize)
	}

	// This API server drops the pod field that names a Kubernetes PodGroup, so no pod can cause that list.
	kind := workloads.KubernetesPodGroup.Kind
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		Groups:             []string{"gpuclaim:provision"},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "list", Group: kind.Group, Resource: kind.GetResource()},
	}}
	review, err := r.Cluster.Client.AuthorizationV1().SubjectAccessReviews().Create(r.ctx, review, metav1.CreateOptions{})
	r.requireNoError(err)
	require.True(r, review.Status.Allowed, "provision may list the PodGroups of %s", kind.Group)
}

// runJobGangCase has a gang without an object of its own, for which provision reads the Job that owns its pods.
func runJobGangCase(r *caseRun) {
	r.createReadyClass("{}")
	r.ApplyDynamicPool(environment.DynamicPool{})
	r.ApplyManifest(`{apiVersion: batch/v1, kind: Job, metadata: {name: trainer},
		spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: none}]}}}}`)
	uid := r.RunKubectl("get", "job", "trainer", "--output", "jsonpath={.metadata.uid}")
	workload := r.CreateWorkload(workloads.Label, "trainer", gangSize, environment.WithGPUs(1))
	for _, pod := range workload.Pods {
		pod.OwnerReferences = []metav1.OwnerReference{
			{APIVersion: "batch/v1", Kind: "Job", Name: "trainer", UID: types.UID(uid), Controller: new(true)},
		}
	}
	r.CreatePendingPods(workload)
	r.requireLaunchedImmediately("the Job's gang is launched", gangSize)
}

// runRequestCase has ProvisioningRequests for which provision reads every object that a pod template can depend on.
func runRequestCase(r *caseRun) {
	r.createReadyClass("{}")
	r.ApplyDynamicPool(environment.DynamicPool{})
	r.ApplyManifest(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}`)
	r.RunUntilIdle()
	r.CreateWorkload(workloads.ProvisioningRequest, "trainer", gangSize, environment.WithGPUs(1), func(pod *corev1.Pod) {
		pod.Spec.RuntimeClassName = new("nvidia")
	})
	r.requireLaunchedImmediately("the request's gang is launched", gangSize)
	r.waitForRequestCondition("trainer", "Provisioned")

	r.ApplyManifest(`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {}}`)
	r.CreateWorkload(workloads.ProvisioningRequest, "dra", 1, environment.WithResourceClaimTemplate("gpu"))
	r.ApplyManifest(`{apiVersion: autoscaling.x-k8s.io/v1, kind: ProvisioningRequest, metadata: {name: upstream},
		spec: {provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io, podSets: [{podTemplateRef: {name: job}, count: 1}]}}`)
	r.waitForRequestCondition("upstream", "Accepted")

	r.RunKubectl("delete", "provisioningrequests", "--all")
	r.WaitUntil("the requests' nodes are deleted", func() bool { return len(r.ListLiveInstances()) == 0 })
}

func (r *caseRun) waitForRequestCondition(name, conditionType string) {
	r.WaitUntil("request "+name+" has "+conditionType+"=True", func() bool {
		query := `jsonpath={.status.conditions[?(@.type=="` + conditionType + `")].status}`
		return r.RunKubectl("get", "provisioningrequest", name, "--output", query) == "True"
	})
}

// After a stack update without install, provision has the role of the previous release.
func TestRoleWithoutGangPermissionsServesOtherPods(t *testing.T) {
	apiServer := sharedCluster.Acquire(t)
	roles := listRoles(t)
	role := roles[slices.IndexFunc(roles, func(role rbacv1.Role) bool { return role.Name == "gpuclaim:provision" })]
	rules := expandRules(role.Rules)
	firstGangRule := slices.IndexFunc(rules, func(rule rbacv1.PolicyRule) bool { return rule.Resources[0] == "podgroups" })
	restoreRules := func() { setRules(t, apiServer, role, rules, rules[firstGangRule]) }
	setRules(t, apiServer, role, rules[:firstGangRule], rules[firstGangRule])
	t.Cleanup(restoreRules)

	r := runCase(t, apiServer, readRepositoryFile(t, "template.yaml"), testCase{execute: func(r *caseRun) {
		r.AllowViolations(environment.Denials)
		r.createReadyClass("{}")
		r.ApplyDynamicPool(environment.DynamicPool{})
		r.InstallSourceCRD(workloads.Volcano)
		gang := r.CreateWorkload(workloads.Volcano, "trainer", gangSize, environment.WithGPUs(1))
		r.CreatePendingPods(gang)
		r.CreateWorkload(workloads.ProvisioningRequest, "queued", gangSize, environment.WithGPUs(1))

		claim := r.launchForPod("inference")
		require.Contains(r, r.WaitForPodEvent(gang.Pods[0].Name, "CallFailed").Message, "403")
		r.BindPod("inference", claim.Status.NodeName)
		r.WaitForRunningPod("inference")
		r.RunProvision()
		r.DeletePod("inference")
		r.WaitUntil("the empty node is deleted", func() bool { return len(r.ListClaims()) == 0 })

		restoreRules()
		r.RunProvision()
		r.WaitForPoolSize(2 * gangSize)
	}})
	assert.Empty(t, r.formatFailures())
}
