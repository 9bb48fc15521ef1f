# The template that clusterctl takes when no flavor is named.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cluster-template.yaml
sortOptions:
  order: fifo
components:
  - ../options
