apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crd-gpunodeclass.yaml
  - crd-records.yaml
  - rbac.yaml
  - validating-admission-policy.yaml
