# The default template behind a load balancer or a DNS name of your own, with no kube-vip.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cluster-template.yaml
components:
  - ../options
patches:
  - target: {kind: LibvirtCluster}
    patch: |
      - op: replace
        path: /spec/controlPlaneEndpoint/port
        value: ${CONTROL_PLANE_ENDPOINT_PORT:=6443}
  - target: {kind: KubeadmControlPlane}
    patch: |
      - {op: remove, path: /spec/kubeadmConfigSpec/files/0}
      - {op: remove, path: /spec/kubeadmConfigSpec/preKubeadmCommands/0}
      - {op: remove, path: /spec/kubeadmConfigSpec/postKubeadmCommands/0}
