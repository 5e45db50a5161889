# A Kueue queue that admits a job only when gpuclaim has all its nodes Ready.
# Kueue looks for the ProvisioningRequest CRD only at startup, so restart it if it started before kubectl gpuclaim install.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ProvisioningRequestConfig
metadata:
  name: gpuclaim
spec:
  provisioningClassName: atomic.gpuclaim.dev
  managedResources: [nvidia.com/gpu] # Other pods, such as a Ray head, are not requested and not pinned.
  podSetUpdates:
    nodeSelector: # Pins the job's pods to the nodes that were launched for it.
      - {key: gpuclaim.dev/pod-gang, valueFromProvisioningClassDetail: podGang}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: gpuclaim
spec:
  controllerName: kueue.x-k8s.io/provisioning-request
  parameters: {apiGroup: kueue.x-k8s.io, kind: ProvisioningRequestConfig, name: gpuclaim}
---
# Without nodeLabels, any dynamic pool may serve a job.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: gpuclaim
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: training
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks:
      - name: gpuclaim
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: gpuclaim
          resources:
            - {name: cpu, nominalQuota: 384}
            - {name: memory, nominalQuota: 1536Gi}
            - {name: nvidia.com/gpu, nominalQuota: 32} # The limit of pool.yaml.
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: training
  namespace: default
spec:
  clusterQueue: training
