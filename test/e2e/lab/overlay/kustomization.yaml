# Adapts the shipped template to the lab: no registry, and slow emulated guests.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cluster.yaml # written by apply.sh
patches:
  - path: control-plane.yaml
    target: {kind: KubeadmControlPlane}
  - path: keepalived.yaml
    target: {kind: KubeadmControlPlane}
  - path: probes.yaml
    target: {kind: KubeadmControlPlane}
  - path: workers.yaml
    target: {kind: KubeadmConfigTemplate}
replacements:
  - source: {kind: LibvirtCluster, fieldPath: spec.controlPlaneEndpoint.host}
    targets:
      - select: {kind: KubeadmControlPlane}
        fieldPaths: ["spec.kubeadmConfigSpec.files.[path=/etc/keepalived/endpoint].content"]
