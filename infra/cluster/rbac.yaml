# The groups are those of the functions' access entries in template.yaml.
apiVersion: v1
kind: Namespace
metadata:
  name: gpuclaim
---
# Permissions to read cluster state and to drain and delete a Node. Both reconcile and sweep need them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuclaim:fleet
rules:
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list]}
  - {apiGroups: [gpuclaim.dev], resources: [gpunodeclasses], verbs: [list]}
  - {apiGroups: [gpuclaim.dev], resources: [gpulaunchrecords, gpufleetrequests], verbs: [get, list]}
  - {apiGroups: [gpuclaim.dev], resources: [gpuinstancelocks], verbs: [get, list, create, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuclaim:reconcile
rules:
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [create, patch, delete]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims/status, nodepools/status], verbs: [patch]}
  - {apiGroups: [gpuclaim.dev], resources: [gpunodeclasses], verbs: [get, patch]}
  - {apiGroups: [gpuclaim.dev], resources: [gpunodeclasses/status], verbs: [patch]}
  - {apiGroups: [gpuclaim.dev], resources: [gpulaunchrecords, gpufleetrequests], verbs: [create, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [karpenter-leader-election], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuclaim:sweep
rules:
  - {apiGroups: [gpuclaim.dev], resources: [gpulaunchrecords, gpufleetrequests, gpuinstancelocks], verbs: [delete]}
  - {apiGroups: [gpuclaim.dev], resources: [gpulaunchrecords], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuclaim:provision
rules:
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [list, create, patch, delete]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims/status], verbs: [patch]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list]}
  - {apiGroups: [gpuclaim.dev], resources: [gpunodeclasses], verbs: [list]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceclaims, resourceslices], verbs: [list]}
  # The objects that declare a gang's size.
  - {apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai], resources: [podgroups], verbs: [list]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
  # ProvisioningRequests, and the objects that turn their templates into pods.
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests/status], verbs: [patch]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [list]}
  - {apiGroups: [""], resources: [limitranges], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cluster-autoscaler], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuclaim:provision-state
  namespace: gpuclaim
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [plan, observations, prices], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuclaim:state
  namespace: gpuclaim
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuclaim:fleet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "gpuclaim:fleet"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "gpuclaim:reconcile"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "gpuclaim:sweep"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuclaim:reconcile
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "gpuclaim:reconcile"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "gpuclaim:reconcile"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuclaim:sweep
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "gpuclaim:sweep"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "gpuclaim:sweep"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuclaim:provision
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "gpuclaim:provision"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "gpuclaim:provision"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuclaim:provision-state
  namespace: gpuclaim
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "gpuclaim:provision-state"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "gpuclaim:provision"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuclaim:state
  namespace: gpuclaim
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "gpuclaim:state"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "gpuclaim:reconcile"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "gpuclaim:sweep"}
