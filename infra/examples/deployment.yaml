# Pods with one NVIDIA GPU each, for the pool of dynamic-pool.yaml.
# Start them with: kubectl scale deployment inference --replicas=6
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 0
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      terminationGracePeriodSeconds: 1
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: main
          image: nvidia/cuda:12.8.1-base-ubuntu24.04
          command: [sh, -c, nvidia-smi && sleep infinity]
          resources:
            requests: {cpu: 2, memory: 8Gi}
            limits: {nvidia.com/gpu: 1}
