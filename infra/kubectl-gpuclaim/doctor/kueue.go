package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/provisioningrequest"
)

// kueueConfig is a ProvisioningRequestConfig of Kueue, whose versions have these fields in common.
type kueueConfig struct {
	core.Object
	Spec struct {
		ClassName        string   `json:"provisioningClassName"`
		ManagedResources []string `json:"managedResources"`
		PodSetUpdates    struct {
			NodeSelector []nodeSelectorUpdate `json:"nodeSelector"`
		} `json:"podSetUpdates"`
	} `json:"spec"`
}

type nodeSelectorUpdate struct {
	Key    string `json:"key"`
	Detail string `json:"valueFromProvisioningClassDetail"`
}

func (c *checker) checkKueue(ctx context.Context) Finding {
	configs, err := c.listServedKueueConfigs(ctx)
	if err != nil {
		return newUnknownFinding(err)
	}
	if len(configs) == 0 {
		return Skip.newFinding("no ProvisioningRequestConfig names a class that gpuclaim serves")
	}
	var problems, commands []string
	requests := kubeclient.NewReader[core.Object](c.Kube, provisioningrequest.APIVersion, provisioningrequest.Plural)
	if _, err := requests.WithNamespace(wellknown.Namespace).List(ctx, kubeclient.ListOptions{}); kubeclient.IsKindNotFound(err) {
		problems = append(problems, "the cluster does not serve the ProvisioningRequest API "+provisioningrequest.APIVersion+
			", so Kueue admits no workload that has the admission check; install or upgrade the CRD, and then restart Kueue")
		commands = append(commands, c.formatInstallCommand())
	} else if err != nil {
		return newUnknownFinding(err)
	}
	for _, config := range configs {
		if missing := config.listMissingSettings(); len(missing) > 0 {
			problems = append(problems, fmt.Sprintf("ProvisioningRequestConfig %s lacks %s", config.Name, strings.Join(missing, ", and ")))
			commands = append(commands, c.FormatKubectlCommand("edit provisioningrequestconfig %s", config.Name))
		}
	}
	if len(problems) > 0 {
		return Warn.newFinding("%s", strings.Join(problems, "; ")).withRemediation(commands...)
	}
	return OK.newFinding("each ProvisioningRequestConfig for gpuclaim pins its accelerator pods to their nodes")
}

// listServedKueueConfigs returns the configs whose requests gpuclaim serves. It returns none if Kueue is not installed.
func (c *checker) listServedKueueConfigs(ctx context.Context) (configs []*kueueConfig, err error) {
	for _, apiVersion := range []string{"kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1"} {
		configs, err = kubeclient.NewReader[kueueConfig](c.Kube, apiVersion, "provisioningrequestconfigs").List(ctx, kubeclient.ListOptions{})
		if !kubeclient.IsKindNotFound(err) {
			break
		}
		err = nil
	}
	isAutoscalerActive := func() (isActive bool) {
		if err == nil {
			isActive, err = c.Kube.IsLeaseActive(ctx, provisioningrequest.AutoscalerLeaseName, c.Clock.Now())
		}
		return isActive
	}
	configs = slices.DeleteFunc(configs, func(config *kueueConfig) bool {
		request := provisioningrequest.Request{Spec: provisioningrequest.Spec{ClassName: config.Spec.ClassName}}
		return !request.IsManaged(isAutoscalerActive)
	})
	return configs, err
}

// listMissingSettings describes each recommended setting that the config lacks, and the effect.
func (k *kueueConfig) listMissingSettings() (missing []string) {
	pin := nodeSelectorUpdate{Key: wellknown.PodGang, Detail: provisioningrequest.DetailPodGang}
	if !slices.Contains(k.Spec.PodSetUpdates.NodeSelector, pin) {
		missing = append(missing, fmt.Sprintf("the spec.podSetUpdates.nodeSelector entry {key: %s, valueFromProvisioningClassDetail: %s}, "+
			"so a job's pods may bind to other nodes than its own", pin.Key, pin.Detail))
	}
	if len(k.Spec.ManagedResources) == 0 {
		missing = append(missing, "spec.managedResources, such as ["+wellknown.NvidiaGPU+"], so a job without accelerators is rejected")
	}
	return missing
}
