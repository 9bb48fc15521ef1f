apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../crd
  - ../rbac
  - ../manager
  - ../admission
labels:
  - pairs:
      cluster.x-k8s.io/provider: infrastructure-libvirt
