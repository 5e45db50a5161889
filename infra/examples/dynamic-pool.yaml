# Nodes for pending GPU pods: the cheapest on-demand instances that hold them, and none while there is no pod.
# Apply class.yaml first.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: gpus
spec:
  limits: {nvidia.com/gpu: 8} # Pods beyond this stay Pending.
  disruption:
    consolidateAfter: 1m # How long an empty node is kept. Increase it if your images take minutes to pull.
    budgets:
      - {nodes: 100%, reasons: [Empty]} # If omitted, 10% of the nodes are removed at a time.
      - {nodes: 10%, reasons: [Drifted, Underutilized]}
  template:
    spec:
      nodeClassRef: {group: gpuclaim.dev, kind: GPUNodeClass, name: default}
      expireAfter: Never # If omitted, each node is drained after 30 days.
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [g5, g6, g6e]}
      # This keeps other pods off the nodes. Such a pod would prevent the removal of a node whose GPUs are idle.
      taints:
        - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
