package faultinjection

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// This file has the pods that the pod scheduler binds, and the controller that creates and deletes them.

const (
	gpuResource = "nvidia.com/gpu"
	// podGracePeriod exceeds every podShape.shutdownDuration.
	podGracePeriod = 30 * time.Second
)

// podShape is a pod template. Its name is also the name of its workload.
type podShape struct {
	name     string
	requests resources
	// instanceType and zone, if set, are node selectors.
	instanceType, zone string
	// podGang, if set, is a node selector for podGangKey.
	podGang  string
	priority int32
	// neverBinds means that a scheduler plugin rejects every Node, for a reason that the pod's spec does not show.
	neverBinds bool
	// shutdownDuration is how long its containers run after its deletion.
	shutdownDuration time.Duration
}

var (
	oneGPUShape       = podShape{name: "one-gpu", requests: resources{gpus: 1, cpus: 1}}
	twoGPUShape       = podShape{name: "two-gpu", requests: resources{gpus: 2, cpus: 4}}
	highCPUShape      = podShape{name: "high-cpu", requests: resources{gpus: 1, cpus: 20}}
	slowShutdownShape = podShape{name: "slow-shutdown", requests: resources{gpus: 1, cpus: 1}, shutdownDuration: 20 * time.Second}
	zonalShape        = podShape{name: "zonal", requests: resources{gpus: 1, cpus: 2}, zone: ec2.ZoneB}
	fixedTypeShape    = podShape{name: "fixed-type", requests: resources{gpus: 1, cpus: 1}, instanceType: defaultType}
	highPriorityShape = podShape{name: "high-priority", requests: resources{gpus: 1, cpus: 1}, zone: ec2.ZoneA, priority: 1000}
	cpuOnlyShape      = podShape{name: "cpu-only", requests: resources{cpus: 1}}
	oversizedShape    = podShape{name: "oversized", requests: resources{gpus: 16, cpus: 1}}
	neverBindingShape = podShape{name: "never-binding", requests: resources{gpus: 1, cpus: 3}, neverBinds: true}
)

// workload keeps a number of pods of one shape, as a ReplicaSet or a Job does.
type workload struct {
	shape    podShape
	replicas int
}

// workloadPod is the history of a workload's pod. Each index is a trace index, or 0 before the event.
type workloadPod struct {
	name     string
	shape    podShape
	nodeName string
	// gang is nil unless the pod is a member of one.
	gang *podGang
	// deletedIndex is when its deletion began. endedIndex is when it finished or was removed.
	createdIndex, boundIndex, deletedIndex, endedIndex int
	deletedAt                                          time.Time
	isMarkedUnschedulable                              bool
	// wasBoundLate means that maxBindingDelay or more elapsed between the selection of its Node and its binding.
	wasBoundLate bool
}

func (p *workloadPod) isActive() bool  { return p.deletedIndex == 0 && p.endedIndex == 0 }
func (p *workloadPod) isRunning() bool { return p.isActive() && p.nodeName != "" }
func (p *workloadPod) isUnbound() bool { return p.isActive() && p.nodeName == "" }

// wasUnboundDuring reports whether the pod existed without a Node at any time during period.
func (p *workloadPod) wasUnboundDuring(period interval) bool {
	return p.createdIndex <= period.endIndex && p.existedSince(period.startIndex) && (p.nodeName == "" || p.boundIndex >= period.startIndex)
}

func (p *workloadPod) existedSince(index int) bool { return p.endedIndex == 0 || p.endedIndex >= index }

func (sim *simulation) listWorkloadPods(matches func(*workloadPod) bool) []*workloadPod {
	return slices.DeleteFunc(slices.Clone(sim.workloadPods), func(pod *workloadPod) bool { return !matches(pod) })
}

// findWorkloadPod returns nil for a pod of no workload.
func (sim *simulation) findWorkloadPod(name string) *workloadPod {
	if index := slices.IndexFunc(sim.workloadPods, func(pod *workloadPod) bool { return pod.name == name }); index >= 0 {
		return sim.workloadPods[index]
	}
	return nil
}

func (sim *simulation) getOrCreateWorkload(shape podShape) *workload {
	index := slices.IndexFunc(sim.workloads, func(existing *workload) bool { return existing.shape == shape })
	if index < 0 {
		index = len(sim.workloads)
		sim.workloads = append(sim.workloads, &workload{shape: shape})
	}
	return sim.workloads[index]
}

func (sim *simulation) scaleWorkload(shape podShape, replicas int) {
	sim.recordUserAction("scale a workload", "%s to %d", shape.name, replicas)
	sim.getOrCreateWorkload(shape).replicas = replicas
}

// completePod sets the phase Succeeded. As with a Job, the pod still exists and is not replaced.
func (sim *simulation) completePod(pod *workloadPod) {
	sim.recordUserAction("complete a pod", "%s", pod.name)
	owner := sim.getOrCreateWorkload(pod.shape)
	owner.replicas = max(0, owner.replicas-1)
	sim.mustSendRequest(kubeletUser, http.MethodPatch, podsPath+"/"+pod.name+"/status", []byte(`{"status":{"phase":"Succeeded"}}`))
	// This stands for the Job controller's removal of its finalizer, which is the first write that EKS logs with the pod.
	sim.mustSendRequest(controllerUser, http.MethodPatch, podsPath+"/"+pod.name, []byte(`{"metadata":{"labels":{"counted":"true"}}}`))
}

// syncWorkloads creates or deletes one pod, and reports whether it did. It deletes unbound pods first.
func (sim *simulation) syncWorkloads() bool {
	for _, owner := range sim.workloads {
		pods := sim.listWorkloadPods(func(pod *workloadPod) bool { return pod.gang == nil && pod.shape == owner.shape && pod.isActive() })
		switch {
		case len(pods) < owner.replicas:
			sim.createWorkloadPod(owner.shape)
			return true
		case len(pods) > owner.replicas:
			surplusPod := pods[max(0, slices.IndexFunc(pods, (*workloadPod).isUnbound))]
			sim.deletePods(surplusPod)
			return true
		}
	}
	return slices.ContainsFunc(sim.podGangs, sim.syncGang)
}

func (sim *simulation) createWorkloadPod(shape podShape) {
	pod := newPod(shape)
	pod.Name = fmt.Sprint(shape.name, "-", len(sim.workloadPods))
	sim.storePod(pod, &workloadPod{shape: shape})
}

func newPod(shape podShape) *corev1.Pod {
	requests := corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(int64(shape.requests.cpus), resource.DecimalSI)}
	if shape.requests.gpus > 0 {
		requests[gpuResource] = *resource.NewQuantity(int64(shape.requests.gpus), resource.DecimalSI)
	}
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		Containers:   []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Requests: requests, Limits: requests}}},
		NodeSelector: map[string]string{}, SchedulerName: corev1.DefaultSchedulerName,
		Priority: &shape.priority, PreemptionPolicy: new(corev1.PreemptNever),

		TerminationGracePeriodSeconds: new(int64(podGracePeriod.Seconds())),
	}}
	if shape.requests.gpus > 0 { // EKS enables the admission plugin ExtendedResourceToleration.
		pod.Spec.Tolerations = []corev1.Toleration{{Key: gpuResource, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}}
	}
	if shape.instanceType != "" {
		pod.Spec.NodeSelector[corev1.LabelInstanceTypeStable] = shape.instanceType
	}
	if shape.zone != "" {
		pod.Spec.NodeSelector[corev1.LabelTopologyZone] = shape.zone
	}
	return pod
}

// storePod creates pod, and starts its history.
func (sim *simulation) storePod(pod *corev1.Pod, history *workloadPod) {
	sim.tracef("pod %s is created", pod.Name)
	history.name = pod.Name
	history.createdIndex = len(sim.trace)
	sim.workloadPods = append(sim.workloadPods, history)
	sim.mustSendRequest(controllerUser, http.MethodPost, podsPath, sim.encodeJSON(pod))
}

// isShuttingDown reports whether the containers of a deleted pod are still running.
func (sim *simulation) isShuttingDown(podName string) bool {
	pod := sim.findWorkloadPod(podName)
	return pod != nil && pod.deletedIndex != 0 && time.Since(pod.deletedAt) < pod.shape.shutdownDuration
}
