# A Job whose 4 pods are a gang: their nodes launch together in one zone, or not at all. Apply pool.yaml first.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels: {app: train, gpuclaim.dev/gang: train}
      annotations: {gpuclaim.dev/gang-size: "4"}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: main
          image: nvidia/cuda:12.8.1-base-ubuntu24.04
          command: [sh, -c, nvidia-smi && sleep 60]
          resources:
            requests: {cpu: 32, memory: 128Gi}
            limits: {nvidia.com/gpu: 4}
