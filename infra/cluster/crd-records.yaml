# gpuclaim's own bookkeeping. Only the functions write these; internal/api describes their fields.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpulaunchrecords.gpuclaim.dev
spec:
  group: gpuclaim.dev
  scope: Cluster
  names: {kind: GPULaunchRecord, plural: gpulaunchrecords}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Claim, type: string, jsonPath: .spec.claim}
        - {name: Attempt, type: integer, jsonPath: .spec.attempt}
        - {name: Request, type: string, jsonPath: .spec.request}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Decides how one claim gets its instance. Named by the claim's UID.
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true, x-kubernetes-map-type: atomic}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpufleetrequests.gpuclaim.dev
spec:
  group: gpuclaim.dev
  scope: Cluster
  names: {kind: GPUFleetRequest, plural: gpufleetrequests}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Sends, type: integer, jsonPath: .spec.sends}
        - {name: Settled, type: date, jsonPath: .spec.outcome.at}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: One frozen CreateFleet call, its members and its outcome. Named by its client token.
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true, x-kubernetes-map-type: atomic}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuinstancelocks.gpuclaim.dev
spec:
  group: gpuclaim.dev
  scope: Cluster
  names: {kind: GPUInstanceLock, plural: gpuinstancelocks}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .spec.state}
        - {name: Claim, type: string, jsonPath: .spec.claim.name}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Decides who may link, release or terminate one instance. Named by the instance's id.
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true, x-kubernetes-map-type: atomic}
