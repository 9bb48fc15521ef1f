# The default template on Flatcar, with an image that has kubeadm, such as image-builder's.
# It needs EXP_KUBEADM_BOOTSTRAP_FORMAT_IGNITION=true at `clusterctl init`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cluster-template.yaml
components:
  - ../options
configMapGenerator:
  - name: script
    files: [script=fill-in.sh]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}
patches:
  - target: {kind: KubeadmControlPlane}
    patch: |
      - {op: add, path: /spec/kubeadmConfigSpec/format, value: ignition}
      - {op: replace, path: /spec/kubeadmConfigSpec/mounts, value: option-etcd-mount-for-ignition}
      - op: add
        path: /spec/kubeadmConfigSpec/ignition
        value:
          containerLinuxConfig:
            # Flatcar's /dev/console is the screen, so journald is pointed at the serial port.
            # kubeadm's script stops at its first failure, so the unit itself tests for success.
            additionalConfig: |
              storage:
                files:
                  - path: /etc/systemd/journald.conf.d/10-serial-port.conf
                    filesystem: root
                    mode: 0644
                    contents:
                      inline: |
                        [Journal]
                        TTYPath=${FLATCAR_SERIAL_PORT:=/dev/ttyS0}
              systemd:
                units:
                  - name: kubeadm.service
                    enabled: true
                    dropins:
                      - name: 10-flatcar.conf
                        contents: |
                          [Unit]
                          Wants=containerd.service network-online.target
                          After=containerd.service network-online.target
                          [Service]
                          Environment=PATH=/opt/bin:/usr/sbin:/usr/bin
                          StandardOutput=journal+console
                          ExecStopPost=/bin/sh -c 'test -f /run/cluster-api/bootstrap-success.complete || echo kubeadm has not succeeded'
      - op: add
        path: /spec/kubeadmConfigSpec/files/0
        value: {path: /etc/kubernetes/fill-in.sh, permissions: "0700", content: the script}
      # The base knows the first node by the file that cloud-init would have written.
      - op: add
        path: /spec/kubeadmConfigSpec/preKubeadmCommands/0
        value: |
          mkdir -p /run/seed /run/kubeadm
          mount -o ro LABEL=cidata /run/seed
          echo '{{ ds.meta_data.local_hostname }}' >/etc/hostname
          sh /etc/kubernetes/fill-in.sh /run/seed/meta-data /etc/hostname /etc/kubeadm.yml /etc/kubernetes/manifests/kube-vip.yaml
          umount /run/seed
          hostname -F /etc/hostname
          if grep -q InitConfiguration /etc/kubeadm.yml; then touch /run/kubeadm/kubeadm.yaml; fi
  - target: {kind: KubeadmConfigTemplate}
    patch: |
      - {op: add, path: /spec/template/spec/format, value: ignition}
      - {op: add, path: /spec/template/spec/files/0, value: {path: /the/file}}
      - {op: add, path: /spec/template/spec/preKubeadmCommands/0, value: the commands}
replacements:
  - source: {kind: ConfigMap, fieldPath: data.script}
    targets:
      - {select: {kind: KubeadmControlPlane}, fieldPaths: [spec.kubeadmConfigSpec.files.0.content]}
  - source: {kind: KubeadmControlPlane, fieldPath: spec.kubeadmConfigSpec.files.0}
    targets:
      - {select: {kind: KubeadmConfigTemplate}, fieldPaths: [spec.template.spec.files.0]}
  - source: {kind: KubeadmControlPlane, fieldPath: spec.kubeadmConfigSpec.preKubeadmCommands.0}
    targets:
      - {select: {kind: KubeadmConfigTemplate}, fieldPaths: [spec.template.spec.preKubeadmCommands.0]}
  - source: {kind: KubeadmControlPlane, fieldPath: spec.kubeadmConfigSpec.ignition}
    targets:
      - {select: {kind: KubeadmConfigTemplate}, fieldPaths: [spec.template.spec.ignition], options: {create: true}}
