# The ProvisioningRequest API that Kueue uses, version v1. It accepts the same objects as the Cluster Autoscaler's CRD.
# Use kubectl create, not apply: a cluster that has this CRD may have it from a Cluster Autoscaler.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: provisioningrequests.autoscaling.x-k8s.io
spec:
  group: autoscaling.x-k8s.io
  scope: Namespaced
  names:
    kind: ProvisioningRequest
    listKind: ProvisioningRequestList
    plural: provisioningrequests
    singular: provisioningrequest
    shortNames: [provreq, provreqs]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Class, type: string, jsonPath: .spec.provisioningClassName}
        - {name: Provisioned, type: string, jsonPath: '.status.conditions[?(@.type=="Provisioned")].status'}
        - {name: Failed, type: string, jsonPath: '.status.conditions[?(@.type=="Failed")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Provisioned")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A request for the nodes of a group of pods that do not exist yet.
          type: object
          required: [spec]
          properties:
            spec:
              description: The pods that need nodes. To change it, delete the request and create another.
              type: object
              required: [provisioningClassName, podSets]
              properties:
                provisioningClassName:
                  description: Selects the provisioner and its behavior, such as atomic.gpuclaim.dev.
                  type: string
                  maxLength: 253
                  pattern: &dnsSubdomain '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
                  x-kubernetes-validations: &immutable
                    - {rule: self == oldSelf, message: the field is immutable}
                podSets:
                  description: The groups of identical pods.
                  type: array
                  minItems: 1
                  maxItems: 32
                  x-kubernetes-validations: *immutable
                  items:
                    type: object
                    required: [podTemplateRef, count]
                    properties:
                      podTemplateRef:
                        description: A PodTemplate in the request's namespace.
                        type: object
                        required: [name]
                        properties:
                          name: {type: string, maxLength: 253, pattern: *dnsSubdomain}
                      count:
                        description: The number of pods.
                        type: integer
                        format: int32
                        minimum: 1
                parameters:
                  description: Settings that the class defines.
                  type: object
                  maxProperties: 100
                  additionalProperties: {type: string, maxLength: 255}
                  x-kubernetes-validations: *immutable
            status:
              description: The provisioner's progress.
              type: object
              properties:
                conditions:
                  description: Accepted, Provisioned, Failed, BookingExpired and CapacityRevoked.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, maxLength: 1024, pattern: "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"}
                      message: {type: string, maxLength: 32768}
                      observedGeneration: {type: integer, format: int64, minimum: 0}
                      lastTransitionTime: {type: string, format: date-time}
                provisioningClassDetails:
                  description: Outputs that the class defines, such as the label value that selects the request's nodes.
                  type: object
                  maxProperties: 64
                  additionalProperties: {type: string, maxLength: 32768}
