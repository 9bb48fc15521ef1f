apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - machine-template-immutability.yaml
  - volume-binding.yaml
  - csi-deployment.yaml
