# The audit levels from the EKS best practices guide. The first matching rule applies.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    userGroups: ["system:nodes"]
    verbs: [get]
    resources: [{group: "", resources: [nodes, nodes/status]}]
  - level: None
    users: ["system:apiserver"]
    verbs: [get]
    resources: [{group: "", resources: [namespaces, namespaces/status, namespaces/finalize]}]
  - level: None
    nonResourceURLs: ["/healthz*", "/version", "/swagger*"]
  # EKS does not log Events. They are logged here so that denials are detected, but are not delivered to subscribers.
  - level: Metadata
    resources: [{group: "", resources: [events]}]
  - level: Request
    userGroups: ["system:nodes"]
    verbs: [update, patch]
    resources: [{group: "", resources: [nodes/status, pods/status]}]
  - level: Request
    users: ["system:serviceaccount:kube-system:namespace-controller"]
    verbs: [deletecollection]
  - level: Metadata
    resources:
      - {group: "", resources: [secrets, configmaps]}
      - {group: authentication.k8s.io, resources: [tokenreviews]}
  - level: Request
    verbs: [get, list, watch]
    resources: &builtin
      - group: ""
      - group: admissionregistration.k8s.io
      - group: apiextensions.k8s.io
      - group: apiregistration.k8s.io
      - group: apps
      - group: authentication.k8s.io
      - group: authorization.k8s.io
      - group: autoscaling
      - group: batch
      - group: certificates.k8s.io
      - group: networking.k8s.io
      - group: policy
      - group: rbac.authorization.k8s.io
      - group: scheduling.k8s.io
      - group: storage.k8s.io
  - level: RequestResponse
    resources: *builtin
  # Custom resources match this rule, so their records have no bodies.
  - level: Metadata
