# A template: RenderWebhookManifest fills in clientConfig. The webhook is optional, so it never blocks a write.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpuclaim
webhooks:
  - name: claims.gpuclaim.dev
    clientConfig: CLIENT_CONFIG
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 3
    rules:
      - apiGroups: [karpenter.sh]
        apiVersions: [v1]
        resources: [nodeclaims, nodepools, nodepools/scale]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [gpuclaim.dev]
        apiVersions: [v1alpha1]
        resources: [gpunodeclasses]
        operations: [CREATE, UPDATE, DELETE]
    matchConditions:
      - name: not-our-own-writes
        expression: "!request.userInfo.username.startsWith('gpuclaim:')"
  - name: nodes.gpuclaim.dev
    clientConfig: CLIENT_CONFIG
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 3
    objectSelector:
      matchExpressions: [{key: gpuclaim.dev/gpunodeclass, operator: Exists}]
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, nodes/status]
        operations: [CREATE, UPDATE, DELETE]
    matchConditions:
      - name: not-our-own-writes
        expression: "!request.userInfo.username.startsWith('gpuclaim:')"
      - name: updates-only-while-starting
        expression: "request.operation != 'UPDATE' || !('karpenter.sh/initialized' in oldObject.metadata.?labels.orValue({}))"
  # A review has the whole pod, so the conditions, which the API server evaluates, select few writes.
  - name: pods.gpuclaim.dev
    clientConfig: CLIENT_CONFIG
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    # The scheduler and the kubelets wait for the response.
    timeoutSeconds: 2
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
    matchConditions:
      - name: not-our-own-writes
        expression: "!request.userInfo.username.startsWith('gpuclaim:')"
      - name: not-daemonset-or-static
        expression: "!oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind in ['DaemonSet', 'Node'])"
      # The prefixes are those of wellknown.IsAcceleratorResource.
      - name: requests-an-accelerator
        expression: >-
          has(oldObject.spec.resourceClaims) ||
          (oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])).exists(container,
          container.?resources.?limits.orValue({}).exists(name,
          name.matches('^(nvidia[.]com/|amd[.]com/gpu|habana[.]ai/gaudi|aws[.]amazon[.]com/neuron)') &&
          string(container.resources.limits[name]) != '0'))
      - name: not-already-finished
        expression: "!(oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed'])"
      # In order: deleted, finished, started on a Node, became unschedulable. Volcano gives the reason Schedulable to a
      # member that fits while its gang does not. For a pod with ResourceClaims, a new message of the scheduler may be
      # the only sign that one of them has changed.
      - name: is-a-transition
        expression: >-
          request.operation == 'DELETE' ||
          object.?status.?phase.orValue('') in ['Succeeded', 'Failed'] ||
          (object.?status.?startTime.hasValue() && !oldObject.?status.?startTime.hasValue()) ||
          object.?status.?conditions.orValue([]).exists(condition,
          condition.?reason.orValue('') in ['Unschedulable', 'Schedulable'] &&
          (!oldObject.?status.?conditions.orValue([]).exists(previous, previous.?reason.orValue('') == condition.reason) ||
          object.?status.?nominatedNodeName.orValue('') != oldObject.?status.?nominatedNodeName.orValue('') ||
          has(object.spec.resourceClaims)))
  # The spec is immutable, so no update changes the nodes that a request needs.
  - name: provisioningrequests.gpuclaim.dev
    clientConfig: CLIENT_CONFIG
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 2
    rules:
      - {apiGroups: [autoscaling.x-k8s.io], apiVersions: [v1], resources: [provisioningrequests], operations: [CREATE, DELETE]}
    matchConditions:
      - name: has-a-served-class
        expression: >-
          (request.operation == 'DELETE' ? oldObject : object).?spec.?provisioningClassName.orValue('') in
          ['atomic.gpuclaim.dev', 'best-effort-atomic-scale-up.autoscaling.x-k8s.io']
