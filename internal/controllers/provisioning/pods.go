package provisioning

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/membership"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

const (
	unfinishedSelector = "status.phase!=Succeeded,status.phase!=Failed"
	// maxNodeLists is the number of Nodes above which a full pass lists all bound pods at once.
	maxNodeLists = 100
)

// listPods returns the unfinished pods that match both selectors and keep.
func (c *Controller) listPods(ctx context.Context, options kubeclient.ListOptions, keep func(*corev1.Pod) bool) ([]*corev1.Pod, error) {
	options.FieldSelector += "," + unfinishedSelector
	return collectPods(ctx, kubeclient.NewReader[corev1.Pod](c.Kube, "v1", "pods"), options, keep)
}

func collectPods(
	ctx context.Context, reader kubeclient.Reader[corev1.Pod], options kubeclient.ListOptions, keep func(*corev1.Pod) bool,
) ([]*corev1.Pod, error) {
	var pods []*corev1.Pod
	err := reader.ForEach(ctx, options, func(pod *corev1.Pod) {
		if keep(pod) {
			pod.ManagedFields = nil // It is often half of the object.
			pods = append(pods, pod)
		}
	})
	return pods, err
}

func (c *Controller) listNodePods(ctx context.Context, nodeName string) ([]*corev1.Pod, error) {
	return c.listPods(ctx, kubeclient.SelectByNode(nodeName), func(*corev1.Pod) bool { return true })
}

func (p *pass) listUnboundPods(ctx context.Context) ([]*corev1.Pod, error) {
	if len(p.overrides.Pods) > 0 {
		return p.overrides.Pods, nil
	}
	return p.listPods(ctx, kubeclient.SelectByNode(""), provisioning.MayRequestAccelerator)
}

// readBoundPods reads the pods of the hosts that may take unbound pods, and of those that the request selects.
func (p *pass) readBoundPods(ctx context.Context) error {
	occupiedNodes, err := p.listOccupiedNodes(ctx)
	if err != nil {
		return err
	}
	var hosts []*provisioning.Host
	for _, host := range p.Snapshot.Hosts {
		member, nodeName := p.FindMember(host.Claim.Name), getNodeName(host)
		isNamed := p.request.NodeNames.Has(nodeName)
		isSelected := isNamed || host.Claim.Name == p.describedClaim || (p.request.IsFull && !occupiedNodes.Has(nodeName))
		isRequested := member != nil && !host.Claim.IsDeleting() && isSelected
		if isRequested && isNamed {
			p.MarkVacated(member)
		}
		if isRequested || p.NeedsPods(host) {
			hosts = append(hosts, host)
		}
	}
	p.seenPodUIDs = sets.New[string]()
	return p.readHostPods(ctx, hosts)
}

func (p *pass) readHostPods(ctx context.Context, hosts []*provisioning.Host) error {
	podsByNode, err := p.listPodsByNode(ctx, hosts)
	if err != nil {
		return err
	}
	for _, host := range hosts {
		pods := podsByNode[getNodeName(host)]
		p.ObservePods(host, pods)
		for _, pod := range pods {
			p.seenPodUIDs.Insert(string(pod.UID))
		}
	}
	return nil
}

// listOccupiedNodes returns the Nodes that a full pass of many members can skip: they have a workload pod, and none that
// is terminating. A pass that restarts reuses the list, which takes long enough for another to have changed the plan.
func (p *pass) listOccupiedNodes(ctx context.Context) (sets.Set[string], error) {
	if !p.request.IsFull || len(p.Members) <= maxNodeLists {
		return nil, nil
	}
	return p.occupiedNodes.Get(func() (sets.Set[string], error) {
		occupied, vacating := sets.New[string](), sets.New[string]()
		err := p.Kube.Pods.ForEach(ctx, kubeclient.ListOptions{FieldSelector: "spec.nodeName!=," + unfinishedSelector}, func(pod *core.Pod) {
			if pod.IsDeleting() {
				vacating.Insert(pod.Spec.NodeName)
			} else if pod.IsWorkload() {
				occupied.Insert(pod.Spec.NodeName)
			}
		})
		return occupied.Difference(vacating), err
	})
}

// getNodeName also names a Node that was not listed, because it is newer than the list or has lost its label.
func getNodeName(host *provisioning.Host) string {
	if host.Node != nil {
		return host.Node.Name
	}
	return host.Claim.Status.NodeName
}

func (p *pass) listPodsByNode(ctx context.Context, hosts []*provisioning.Host) (map[string][]*corev1.Pod, error) {
	nodeNames := sets.New[string]()
	for _, host := range hosts {
		nodeNames.Insert(getNodeName(host))
	}
	nodeNames.Delete("")
	pods, err := p.listPodsOnNodes(ctx, nodeNames)
	podsByNode := map[string][]*corev1.Pod{}
	for _, pod := range pods {
		podsByNode[pod.Spec.NodeName] = append(podsByNode[pod.Spec.NodeName], pod)
	}
	return podsByNode, err
}

func (p *pass) listPodsOnNodes(ctx context.Context, nodeNames sets.Set[string]) ([]*corev1.Pod, error) {
	// An API server that cannot use its watch cache scans all pods for each Node.
	if p.request.IsFull && nodeNames.Len() > maxNodeLists {
		return p.listPods(ctx, kubeclient.ListOptions{FieldSelector: "spec.nodeName!="}, func(pod *corev1.Pod) bool {
			return nodeNames.Has(pod.Spec.NodeName)
		})
	}
	lists, err := parallel.Map(sets.List(nodeNames), func(name string) ([]*corev1.Pod, error) { return p.listNodePods(ctx, name) })
	return slices.Concat(lists...), err
}

// checkMissedPods returns a conflict if the pass is about to give up a starting claim, and a pod bound between its two
// reads. The planner has then assigned that pod's room to another, which still needs the claim.
func (p *pass) checkMissedPods(ctx context.Context) error {
	isGivingUp := slices.ContainsFunc(p.Members, func(member *membership.Member) bool {
		return member.IsNewlyCommitted && !member.Claim.IsConditionTrue(karpenter.Initialized)
	})
	if !isGivingUp || len(p.Snapshot.UnboundPods) == 0 {
		return nil
	}
	candidates := slices.DeleteFunc(slices.Clone(p.Snapshot.Hosts), func(host *provisioning.Host) bool { return !host.IsCandidate })
	podsByNode, err := p.listPodsByNode(ctx, candidates)
	for nodeName, pods := range podsByNode {
		isMissed := func(pod *corev1.Pod) bool {
			return provisioning.MayRequestAccelerator(pod) && !p.seenPodUIDs.Has(string(pod.UID))
		}
		if slices.ContainsFunc(pods, isMissed) {
			return fmt.Errorf("a pod has bound to Node %s: %w", nodeName, reconcile.ErrConflict)
		}
	}
	return err
}
