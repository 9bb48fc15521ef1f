# The default template on a stock Debian or Ubuntu cloud image, which installs Kubernetes at first boot.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cluster-template.yaml
components:
  - ../options
configMapGenerator:
  - name: script
    files: [script=install-kubernetes.sh]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}
patches:
  # The version comes from the Machine, so that an upgrade is one edit.
  - target: {kind: KubeadmControlPlane}
    patch: |
      - op: add
        path: /spec/kubeadmConfigSpec/files/0
        value: {path: /etc/kubernetes/install.sh, content: the script}
      - op: add
        path: /spec/kubeadmConfigSpec/preKubeadmCommands/0
        value: sh /etc/kubernetes/install.sh {{ ds.meta_data.kubernetes_version }} || exit
      # The installation needs the proxy and the CAs, and the mirror needs the installation. So this runs twice.
      - {op: add, path: /spec/kubeadmConfigSpec/preKubeadmCommands/0, value: option-node-command}
  - target: {kind: KubeadmConfigTemplate}
    patch: |
      - op: add
        path: /spec/template/spec/files/0
        value: {path: /etc/kubernetes/install.sh, content: the script}
      - {op: add, path: /spec/template/spec/preKubeadmCommands/0, value: the command}
      - {op: add, path: /spec/template/spec/preKubeadmCommands/0, value: option-node-command}
replacements:
  - source: {kind: ConfigMap, fieldPath: data.script}
    targets:
      - {select: {kind: KubeadmControlPlane}, fieldPaths: [spec.kubeadmConfigSpec.files.0.content]}
      - {select: {kind: KubeadmConfigTemplate}, fieldPaths: [spec.template.spec.files.0.content]}
  - source: {kind: KubeadmControlPlane, fieldPath: spec.kubeadmConfigSpec.preKubeadmCommands.1}
    targets:
      - {select: {kind: KubeadmConfigTemplate}, fieldPaths: [spec.template.spec.preKubeadmCommands.1]}
