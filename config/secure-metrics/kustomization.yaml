# The install, with /metrics behind TLS and Kubernetes' own authentication. clusterctl brings cert-manager.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../default
  - resources.yaml
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --metrics-cert-dir=/certificates}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --tenant-metrics}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: certificates, mountPath: /certificates, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: certificates, secret: {secretName: capi-libvirt-metrics}}
