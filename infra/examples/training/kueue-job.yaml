# A Job that Kueue keeps suspended until its 4 nodes are Ready. Apply pool.yaml and kueue.yaml first.
apiVersion: batch/v1
kind: Job
metadata:
  name: queued-train
  labels: {kueue.x-k8s.io/queue-name: training}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels: {app: queued-train}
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
