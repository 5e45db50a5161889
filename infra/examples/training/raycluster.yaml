# A RayCluster with a multi-host worker group. Each replica is a gang of numOfHosts pods. Apply pool.yaml first.
# It needs KubeRay, and a node without a GPU for the head. Its workers run, and are billed, until you delete it.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ray
  # labels: {kueue.x-k8s.io/queue-name: training} # To use the queue of kueue.yaml.
spec:
  rayVersion: 2.58.0
  headGroupSpec:
    rayStartParams: {} # If omitted, Kueue's webhook sets it to null, which the CRD rejects.
    template:
      metadata:
        labels: {app: ray-head}
      spec:
        containers:
          - name: ray-head
            image: rayproject/ray:2.58.0-py311
            resources:
              limits: {cpu: 1, memory: 4Gi}
  workerGroupSpecs:
    - groupName: gpus
      replicas: 1
      minReplicas: 0
      maxReplicas: 2
      numOfHosts: 4
      rayStartParams: {}
      template:
        metadata:
          labels: {app: ray-worker}
        spec:
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: rayproject/ray:2.58.0-py311-gpu
              resources:
                limits: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4}
