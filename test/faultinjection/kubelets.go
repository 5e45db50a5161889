package faultinjection

import (
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

const (
	nodesPath    = "/api/v1/nodes"
	podsPath     = "/api/v1/namespaces/default/pods"
	bootDuration = time.Second
)

// runKubelets registers each Node once, sets its Ready condition from the instance state, and removes pods that have
// shut down or whose Node is gone. It never deletes a Node, because the functions must.
func (sim *simulation) runKubelets() {
	for _, instance := range sim.ec2.Instances() {
		isRunning := instance.State == ec2.Running
		name := instance.PrivateDNSName
		canRegister := sim.isOwnedByCluster(instance) || instance.Tags[environment.TagLinkable] == environment.ClusterName
		switch node := sim.kube.Get("nodes", name); {
		case node != nil && (node.GetCondition("Ready").GetString("status") == "True") != isRunning:
			sim.mustSendRequest(kubeletUser, http.MethodPatch, nodesPath+"/"+name+"/status", fmt.Appendf(nil, `{"status":%s}`, formatNodeStatus(instance.Type, isRunning)))
		case isRunning && canRegister && !sim.registeredInstances[instance.ID] && time.Since(instance.LaunchTime) >= bootDuration:
			sim.registeredInstances[instance.ID] = true
			sim.tracef("%s registers as Node %s", instance.ID, name)
			sim.getInstanceHistory(instance.ID).registeredIndex = len(sim.trace)
			labels := map[string]string{corev1.LabelInstanceTypeStable: instance.Type, corev1.LabelTopologyZone: instance.Zone}
			if instance.LaunchedBy != "" {
				labels[classKey] = environment.DefaultClass
			}
			sim.mustSendRequest(kubeletUser, http.MethodPost, nodesPath, fmt.Appendf(nil, `{"metadata":{"name":%q,"labels":%s},"spec":{"providerID":%q},"status":%s}`,
				name, sim.encodeJSON(labels), instance.ProviderID(), formatNodeStatus(instance.Type, true)))
		}
	}
	for _, pod := range sim.kube.List("pods") {
		nodeName := pod.GetString("spec", "nodeName")
		if (pod.IsDeleting() && !sim.isShuttingDown(pod.Name())) || (nodeName != "" && sim.kube.Get("nodes", nodeName) == nil) {
			sim.mustSendRequest(kubeletUser, http.MethodDelete, podsPath+"/"+pod.Name(), []byte(`{"gracePeriodSeconds":0}`))
		}
	}
	sim.syncBudget()
}

func formatNodeStatus(instanceType string, isReady bool) string {
	status := "Unknown"
	if isReady {
		status = "True"
	}
	capacity := getCapacity(instanceType)
	allocatable := fmt.Sprintf(`{%q:"%d","cpu":"%dm","memory":"%dGi","pods":"58"}`, gpuResource, capacity.gpus, capacity.cpus*1000-100, capacity.cpus*3)
	return fmt.Sprintf(`{"capacity":%s,"allocatable":%[1]s,"conditions":[{"type":"Ready","status":%q,"lastTransitionTime":%q}]}`,
		allocatable, status, time.Now().UTC().Format(time.RFC3339))
}
