apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service-account.yaml
  - cluster-role.yaml
  - role.yaml
  - tenant-role.yaml
  - autoscaler-role.yaml
  - csi-role.yaml
