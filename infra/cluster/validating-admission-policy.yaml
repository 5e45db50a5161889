# Denies the requests that would terminate instances or destroy gpuclaim's state by accident. See docs/security.md.
# The expressions use the CEL of Kubernetes 1.30, read every optional field with "?", and take the name from oldObject,
# since a deletecollection request has none.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuclaim
spec:
  # A denied deletion can be retried, and a terminated instance cannot be restored.
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [karpenter.sh], apiVersions: ["*"], resources: [nodeclaims], operations: [DELETE, UPDATE]}
      - {apiGroups: [karpenter.sh], apiVersions: ["*"], resources: [nodepools], operations: [DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], resourceNames: [gpuclaim], operations: [DELETE]}
      - {apiGroups: [apiextensions.k8s.io], apiVersions: [v1], resources: [customresourcedefinitions], operations: [DELETE]}
  # These exclude finalizer removal and repeated deletion from the policy.
  matchConditions:
    - name: delete-starts-a-deletion
      expression: request.operation != 'DELETE' || !has(oldObject.metadata.deletionTimestamp)
    - name: update-sets-the-drain-deadline
      expression: >-
        request.operation != 'UPDATE' ||
        !(object.metadata.?annotations[?'karpenter.sh/nodeclaim-termination-timestamp'].orValue('') in
        ['', oldObject.metadata.?annotations[?'karpenter.sh/nodeclaim-termination-timestamp'].orValue('')])

  variables:
    # dyn suppresses type checker warnings about fields that only some of the matched kinds have.
    - name: stored
      expression: dyn(oldObject)
    - name: kind
      expression: request.kind.kind
    # For example "nodeclaim trainer", in kubectl's argument format.
    - name: target
      expression: variables.kind.lowerAscii() + ' ' + string(variables.stored.metadata.name)
    - name: labels
      expression: variables.stored.metadata.?labels.orValue({})
    - name: annotations
      expression: variables.stored.metadata.?annotations.orValue({})
    - name: finalizers
      expression: variables.stored.metadata.?finalizers.orValue([])
    - name: protection
      expression: variables.annotations[?'gpuclaim.dev/deletion-protection'].orValue('').trim().lowerAscii()
    - name: classRef
      expression: >-
        variables.kind == 'NodePool' ?
        variables.stored.?spec.?template.?spec.?nodeClassRef.orValue({}) : variables.stored.?spec.?nodeClassRef.orValue({})
    - name: classKind
      expression: variables.classRef.?group.orValue('') + '/' + variables.classRef.?kind.orValue('')
    - name: isOurPool
      expression: variables.kind == 'NodePool' && variables.classKind == 'gpuclaim.dev/GPUNodeClass'
    - name: isOurClaim
      expression: >-
        variables.kind == 'NodeClaim' && (variables.classKind == 'gpuclaim.dev/GPUNodeClass' ||
        (variables.classKind == 'karpenter.k8s.aws/EC2NodeClass' && 'gpuclaim.dev/termination' in variables.finalizers))
    - name: isOurNode
      expression: >-
        variables.kind == 'Node' &&
        ('gpuclaim.dev/gpunodeclass' in variables.labels || 'gpuclaim.dev/termination' in variables.finalizers)
    - name: holdsOurState
      expression: >-
        variables.kind == 'Namespace' || (variables.kind == 'CustomResourceDefinition' &&
        (variables.stored.metadata.name in ['nodeclaims.karpenter.sh', 'nodepools.karpenter.sh'] ||
        variables.stored.spec.group == 'gpuclaim.dev'))
    # Karpenter's chart names its service account RELEASE-karpenter, or RELEASE if that contains "karpenter".
    - name: isKarpenter
      expression: request.userInfo.?username.orValue('').matches('^system:serviceaccount:[^:]+:[^:]*karpenter')
    - name: isProtectedDeletion
      expression: request.operation == 'DELETE' && !(variables.protection in ['', 'false'])
    - name: isForcefulDisruption
      expression: >-
        request.userInfo.?username.orValue('') == 'gpuclaim:reconcile' &&
        variables.stored.?status.?conditions.orValue([]).exists(condition,
        condition.?type.orValue('') == 'DisruptionReason' && condition.?status.orValue('') == 'True' &&
        !(condition.?reason.orValue('') in ['', 'Expired', 'Empty', 'Withdrawn']))
    # Any gpuclaim.dev key, also under a wrong top-level domain, and a deletion key with Karpenter's prefix or none.
    - name: ourKeyPattern
      expression: "'(?i)^(gpuclaim([.][^./]+)?/|(karpenter[.]sh/)?deletion.?(policy|protection)$)'"
    - name: misplacedLabels
      expression: variables.labels.filter(key, key.matches(variables.ourKeyPattern))
    - name: misplacedAnnotations
      expression: >-
        variables.annotations.filter(key, key.matches(variables.ourKeyPattern) && key != 'gpuclaim.dev/deletion-protection')

  validations:
    # The API server deletes a CRD's objects without admission, so no other rule would see them.
    - expression: "!variables.holdsOurState || variables.protection == 'false'"
      reason: Forbidden
      messageExpression: >-
        'deleting ' + variables.target + ' deletes all its objects, which can terminate instances of gpuclaim or lose their state. ' +
        'To remove gpuclaim, run "kubectl gpuclaim uninstall". To delete this anyway, first run: ' +
        'kubectl annotate --overwrite ' + variables.target + ' gpuclaim.dev/deletion-protection=false'

    - expression: "!(variables.isKarpenter && request.operation == 'DELETE' && (variables.isOurClaim || variables.isOurNode))"
      reason: Forbidden
      messageExpression: >-
        variables.target + ' belongs to gpuclaim, which handles its interruptions, so a service account with "karpenter" in its name ' +
        'may not delete it. To delete it anyway, run as another user: kubectl delete ' + variables.target

    # Karpenter writes the deadline before it removes its own finalizer from a deleting claim.
    - expression: >-
        !(variables.isKarpenter && request.operation == 'UPDATE' && variables.isOurClaim) ||
        (has(variables.stored.metadata.deletionTimestamp) && 'karpenter.sh/termination' in variables.finalizers)
      reason: Forbidden
      messageExpression: >-
        variables.target + ' belongs to gpuclaim, so a service account with "karpenter" in its name may not shorten its drain. ' +
        'To set the deadline anyway, run as another user: ' +
        'kubectl annotate --overwrite ' + variables.target + ' karpenter.sh/nodeclaim-termination-timestamp=TIME'

    - expression: >-
        !variables.isProtectedDeletion || !(variables.isOurPool || (variables.isOurClaim && !variables.isForcefulDisruption))
      reason: Forbidden
      messageExpression: >-
        variables.target + ' has the annotation gpuclaim.dev/deletion-protection. To delete it, first run: ' +
        'kubectl annotate ' + variables.target + ' gpuclaim.dev/deletion-protection-'

    # The functions delete a Node only when its instance is terminating or gone.
    - expression: >-
        !(variables.isProtectedDeletion && variables.isOurNode) ||
        request.userInfo.?username.orValue('') in ['gpuclaim:reconcile', 'gpuclaim:sweep']
      reason: Forbidden
      messageExpression: >-
        variables.target + ' has the annotation gpuclaim.dev/deletion-protection, and deleting it terminates its instance. ' +
        'To delete it, remove the annotation from its NodeClaim, and run: ' +
        'kubectl annotate ' + variables.target + ' gpuclaim.dev/deletion-protection-'

    - expression: >-
        !variables.isOurPool || request.?options.?propagationPolicy.orValue('') == 'Orphan' ||
        variables.stored.spec.template.?metadata.?annotations[?'gpuclaim.dev/deletion-protection'].orValue('').trim().lowerAscii() in ['', 'false']
      reason: Forbidden
      messageExpression: >-
        'the template of ' + variables.target + ' gives its claims the annotation gpuclaim.dev/deletion-protection. ' +
        'To keep the claims, delete the pool with --cascade=orphan. To delete them too, first remove the annotation from ' +
        'spec.template.metadata.annotations, and run: ' +
        'kubectl annotate nodeclaims -l gpuclaim.dev/pool=' + string(variables.stored.metadata.name) + ' gpuclaim.dev/deletion-protection-'

    - expression: "!variables.isOurPool || size(variables.misplacedLabels) == 0"
      reason: Forbidden
      messageExpression: >-
        'label ' + string(variables.misplacedLabels[0]) + ' has no effect on ' + variables.target + ' or its claims, ' +
        'whose instances this would terminate. To keep them, annotate each claim gpuclaim.dev/deletion-policy=Retain. ' +
        'To delete the pool, first run: kubectl label ' + variables.target + ' ' + string(variables.misplacedLabels[0]) + '-'

    - expression: "!variables.isOurPool || size(variables.misplacedAnnotations) == 0"
      reason: Forbidden
      messageExpression: >-
        'annotation ' + string(variables.misplacedAnnotations[0]) + ' has no effect on ' + variables.target + ' or its claims, ' +
        'whose instances this would terminate. To keep them, annotate each claim gpuclaim.dev/deletion-policy=Retain. ' +
        'To delete the pool, first run: kubectl annotate ' + variables.target + ' ' + string(variables.misplacedAnnotations[0]) + '-'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuclaim
spec:
  policyName: gpuclaim
  validationActions: [Deny]
