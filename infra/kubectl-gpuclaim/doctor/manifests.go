package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gpuclaim/gpuclaim/infra"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/connection"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/install"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
)

func (c *checker) formatInstallCommand() string { return c.FormatPluginCommand("install") }

// checkManifests compares the live objects with the embedded manifests. It ignores additional fields, such as defaults and labels.
func (c *checker) checkManifests(ctx context.Context) Finding {
	severity := Fail
	if c.isStackResolved && !c.Stack.IsDeployed() {
		severity = Warn
	}
	expected, err := infra.LoadClusterObjects()
	if err != nil {
		return newUnknownFinding(err)
	}
	for _, object := range expected {
		switch actual, err := install.GetLiveObject(ctx, c.Target, object); {
		case err != nil:
			return newUnknownFinding(err)
		case actual == nil || actual.GetDeletionTimestamp() != nil:
			return severity.newFinding("%s %s is missing", object.GetKind(), object.GetName()).
				withRemediation(c.formatInstallCommand())
		case !equality.Semantic.DeepDerivative(object.Object, actual.Object):
			return severity.newFinding("%s %s differs from this version's manifest", object.GetKind(), object.GetName()).
				withRemediation(c.formatInstallCommand())
		}
	}

	upstream, err := infra.DecodeManifest(infra.GetKarpenterCRDs())
	if err != nil {
		return newUnknownFinding(err)
	}
	for _, object := range upstream {
		switch actual, err := install.GetLiveObject(ctx, c.Target, object); {
		case err != nil:
			return newUnknownFinding(err)
		case actual == nil:
			return severity.newFinding("%s %s is missing", object.GetKind(), object.GetName()).
				withRemediation(c.formatInstallCommand())
		}
	}
	if _, err := c.Kube.NodeClaims.Get(ctx, "any"); kubeclient.IsKindNotFound(err) {
		// Deleting a CRD deletes its claims, and Karpenter would terminate their instances.
		listClaims := connection.CommandSubstitution(c.FormatKubectlCommand("get nodeclaims.karpenter.sh -o name"))
		return Fail.newFinding("the cluster's NodeClaim CRD does not serve karpenter.sh/v1; " +
			"upgrade the Karpenter that owns it, or replace it if it has no claims").
			withRemediation(fmt.Sprintf(`claims=%s && [ -z "$claims" ] && %s && %s && %s`, listClaims,
				c.FormatKubectlCommand("annotate --overwrite crd nodeclaims.karpenter.sh %s=false", wellknown.DeletionProtection),
				c.FormatKubectlCommand("delete crd nodeclaims.karpenter.sh"), c.formatInstallCommand()))
	} else if err != nil {
		return newUnknownFinding(err)
	}
	return OK.newFinding("the CRDs, the roles and the admission policy are up to date")
}

// checkWebhook compares the URL without its secret path, which must not be printed.
func (c *checker) checkWebhook(ctx context.Context) Finding {
	expected, err := install.NewWebhookConfiguration("")
	if err != nil {
		return newUnknownFinding(err)
	}
	actual, err := install.GetLiveObject(ctx, c.Target, expected)
	switch {
	case err != nil:
		return newUnknownFinding(err)
	case actual == nil && !c.Stack.HasAdmissionWebhook():
		return Skip.newFinding("the stack has no admission webhook")
	case actual == nil:
		return Fail.newFinding("the stack has an admission webhook, but the cluster has no MutatingWebhookConfiguration for it").
			withRemediation(c.formatInstallCommand())
	case !c.Stack.HasAdmissionWebhook():
		return Warn.newFinding("the cluster has a MutatingWebhookConfiguration, but no stack has the webhook").
			withRemediation(c.FormatKubectlCommand("delete mutatingwebhookconfiguration %s", actual.GetName()))
	}
	var configuration, expectedConfiguration struct {
		Webhooks []struct{ ClientConfig struct{ URL string } }
	}
	if err := errors.Join(decodeObject(actual, &configuration), decodeObject(expected, &expectedConfiguration)); err != nil {
		return newUnknownFinding(err)
	}
	if count, expectedCount := len(configuration.Webhooks), len(expectedConfiguration.Webhooks); count < expectedCount {
		return Fail.newFinding("the MutatingWebhookConfiguration has %d of this version's %d webhooks", count, expectedCount).
			withRemediation(c.formatInstallCommand())
	}
	for _, webhook := range configuration.Webhooks {
		if !strings.HasPrefix(webhook.ClientConfig.URL, c.Stack.Outputs["AdmissionURL"]) {
			return Fail.newFinding("the webhook URL differs from the stack output AdmissionURL").
				withRemediation(c.formatInstallCommand())
		}
	}
	return OK.newFinding("the webhook URL matches the stack output AdmissionURL")
}

func decodeObject[T any](object *unstructured.Unstructured, destination *T) error {
	encoded, err := object.MarshalJSON()
	if err != nil {
		return err
	}
	return json.Unmarshal(encoded, destination)
}
