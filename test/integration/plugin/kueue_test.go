package plugin_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/doctor"
	"github.com/gpuclaim/gpuclaim/test/builders/workloads"
	"github.com/gpuclaim/gpuclaim/test/environment"
)

const (
	requestCRDName = "provisioningrequests.autoscaling.x-k8s.io"

	// kueueConfigCRDFormat takes the version.
	kueueConfigCRDFormat = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: provisioningrequestconfigs.kueue.x-k8s.io},
  spec: {group: kueue.x-k8s.io, scope: Cluster, names: {kind: ProvisioningRequestConfig, plural: provisioningrequestconfigs},
    versions: [{name: %s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`
	// kueueConfigFormat takes the version, the class and further fields of the spec.
	kueueConfigFormat = `{apiVersion: kueue.x-k8s.io/%s, kind: ProvisioningRequestConfig, metadata: {name: gpus},
  spec: {provisioningClassName: %s, %s}}`
)

func TestDoctorChecksKueuesConfig(t *testing.T) {
	const (
		resources = "managedResources: [nvidia.com/gpu]"
		pin       = "podSetUpdates: {nodeSelector: [{key: gpuclaim.dev/pod-gang, valueFromProvisioningClassDetail: podGang}]}"
	)
	f := startHealthyFixture(t, environment.Options{})
	applyConfig := func(class string, fields ...string) {
		f.ApplyManifest(kueueConfigFormat, "v1beta2", class, strings.Join(fields, ", "))
	}
	f.assertFinding("kueue", doctor.Skip, nil)
	f.ApplyManifest(kueueConfigCRDFormat, "v1beta2")
	applyConfig("check-capacity.autoscaling.x-k8s.io")
	f.assertFinding("kueue", doctor.Skip, nil)

	applyConfig(workloads.RequestClass, resources, strings.Replace(pin, "podGang", "zone", 1))
	assert.NotContains(t, f.assertCheckWarns("kueue", "gpus lacks", "gpuclaim.dev/pod-gang", "kubectl edit").Detail, "managedResources")
	applyConfig("best-effort-atomic-scale-up.autoscaling.x-k8s.io", pin)
	assert.NotContains(t, f.assertCheckWarns("kueue", "spec.managedResources").Detail, "podSetUpdates")
	f.ApplyManifest(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: cluster-autoscaler, namespace: kube-system},
		spec: {renewTime: %q}}`, f.Clock.Now().UTC().Format("2006-01-02T15:04:05.000000Z"))
	f.assertFinding("kueue", doctor.Skip, nil)

	applyConfig(workloads.RequestClass, resources, pin)
	f.RunKubectl("delete", "crd", requestCRDName)
	f.assertFinding("manifests", doctor.OK, nil)
	f.runRemediation(f.assertCheckWarns("kueue", "does not serve", "restart Kueue", "kubectl gpuclaim install"))
	f.assertFinding("kueue", doctor.OK, nil)
}

func TestDoctorReadsTheConfigOfAnOlderKueue(t *testing.T) {
	f := startHealthyFixture(t, environment.Options{})
	f.ApplyManifest(kueueConfigCRDFormat, "v1beta1")
	f.ApplyManifest(kueueConfigFormat, "v1beta1", workloads.RequestClass, "")
	f.assertCheckWarns("kueue", "spec.podSetUpdates", "spec.managedResources")
}

func TestInstallAndUninstallKeepAnotherOwnersProvisioningRequestCRD(t *testing.T) {
	f := startFixture(t, environment.Options{})
	f.RunKubectl("patch", "crd", requestCRDName, "--type=merge", "--patch", `{"spec": {"names": {"shortNames": ["foreign"]}}}`)
	f.ApplyManifest(`{apiVersion: autoscaling.x-k8s.io/v1, kind: ProvisioningRequest, metadata: {name: other},
		spec: {provisioningClassName: example.com, podSets: [{podTemplateRef: {name: job}, count: 1}]}}`)
	getSpec := func() string { return f.RunKubectl("get", "crd", requestCRDName, "--output", "jsonpath={.spec}") }
	before := getSpec()

	assert.Contains(t, f.requireSuccess("install", "--wait", "0").stderr, "kept CustomResourceDefinition "+requestCRDName)
	f.requireSuccess("uninstall", "--yes")

	f.assertUninstalled()
	assert.Equal(t, before, getSpec())
	assert.Contains(t, f.RunKubectl("get", requestCRDName, "--output", "name"), "/other")
}

func TestProvisioningRequestCRDValidatesTheSpec(t *testing.T) {
	const podSet = "{podTemplateRef: {name: job}, count: 1},"
	f := startFixture(t, environment.Options{})
	apply := func(name, class, podSets string) error {
		manifest := `{apiVersion: autoscaling.x-k8s.io/v1, kind: ProvisioningRequest, metadata: {name: ` + name + `},
			spec: {provisioningClassName: ` + class + `, podSets: [` + podSets + `]}}`
		return f.Cluster.ApplyManifest(t.Context(), []byte(manifest))
	}
	assert.NoError(t, apply("stored", "example.com", strings.Repeat(podSet, 32)))
	assert.ErrorContains(t, apply("stored", "example.com", podSet), "immutable")
	assert.ErrorContains(t, apply("stored", "example.org", strings.Repeat(podSet, 32)), "immutable")
	assert.ErrorContains(t, apply("new", "example.com", strings.Repeat(podSet, 33)), "at most 32")
	assert.ErrorContains(t, apply("new", "example.com", ""), "at least 1")
	assert.ErrorContains(t, apply("new", "example.com", "{podTemplateRef: {name: job}, count: 0}"), "spec.podSets[0].count")
	assert.ErrorContains(t, apply("new", "example.com/atomic", podSet), "spec.provisioningClassName")
}
