# Nodes with 4 GPUs for the jobs in this directory, and none while there is no job. Apply ../class.yaml first.
# Each job uses 4 nodes, for 18 to 23 USD per hour in us-east-1.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: training-jobs
spec:
  limits: {nvidia.com/gpu: 32} # Two jobs. A third waits, with no node.
  disruption:
    consolidateAfter: 1m # A job that starts or restarts within this time reuses the nodes.
    budgets:
      - {nodes: 100%, reasons: [Empty]}
      - {nodes: 10%, reasons: [Drifted, Underutilized]}
  template:
    spec:
      nodeClassRef: {group: gpuclaim.dev, kind: GPUNodeClass, name: default}
      expireAfter: Never
      requirements:
        - {key: node.kubernetes.io/instance-type, operator: In, values: [g6.12xlarge, g5.12xlarge]}
      taints:
        - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
