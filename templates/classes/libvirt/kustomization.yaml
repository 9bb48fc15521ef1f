# The class takes its kubeadm settings and health checks from the default template, which is then left out.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../cluster-template.yaml
  - class.yaml
  - templates.yaml
configMapGenerator:
  - name: scripts
    files: [node=../../scripts/set-up-node.sh, cni=../../scripts/install-cni.sh]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}
patches:
  - target: {name: ".*CLUSTER_NAME.*"}
    patch: |
      kind: any
      metadata:
        name: any
        annotations: {config.kubernetes.io/local-config: "true"}
replacements:
  - source: {kind: KubeadmControlPlane, fieldPath: spec.kubeadmConfigSpec}
    targets:
      - {select: {kind: KubeadmControlPlaneTemplate}, fieldPaths: [spec.template.spec.kubeadmConfigSpec]}
  - source: {kind: KubeadmConfigTemplate, name: "${CLUSTER_NAME}-md-0", fieldPath: spec.template}
    targets:
      - {select: {kind: KubeadmConfigTemplate, name: libvirt-worker}, fieldPaths: [spec.template]}
  - source: {kind: MachineHealthCheck, fieldPath: spec.checks}
    targets:
      - select: {kind: ClusterClass}
        fieldPaths: [spec.controlPlane.healthCheck.checks, spec.workers.machineDeployments.0.healthCheck.checks]
  - source: {kind: ConfigMap, fieldPath: data.node}
    targets:
      - select: {kind: ClusterClass}
        fieldPaths:
          - spec.patches.[name=node-settings].definitions.0.jsonPatches.1.value.content
          - spec.patches.[name=node-settings].definitions.1.jsonPatches.0.value.0.content
  - source: {kind: ConfigMap, fieldPath: data.cni}
    targets:
      - {select: {kind: ClusterClass}, fieldPaths: ["spec.patches.[name=cni].definitions.0.jsonPatches.1.value.content"]}
