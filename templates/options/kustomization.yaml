# Says where each optional part of ../options.txt goes. A flavor's own patches come after these.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: LibvirtCluster}
    patch: |
      - {op: add, path: /spec/csiDriver, value: option-csi-driver}
      - {op: add, path: /spec/loadBalancer, value: option-service-pool}
  - target: {kind: KubeadmControlPlane}
    patch: |
      - {op: add, path: /spec/kubeadmConfigSpec/users, value: option-ssh}
      - {op: add, path: /spec/kubeadmConfigSpec/ntp, value: option-ntp}
      - {op: add, path: /spec/kubeadmConfigSpec/diskSetup, value: option-etcd-file-system}
      - {op: add, path: /spec/kubeadmConfigSpec/mounts, value: option-etcd-mount}
      - {op: add, path: /spec/kubeadmConfigSpec/files/-, value: option-node-settings}
      - {op: add, path: /spec/kubeadmConfigSpec/files/-, value: option-node-script}
      - {op: add, path: /spec/kubeadmConfigSpec/files/-, value: option-cni-url}
      - {op: add, path: /spec/kubeadmConfigSpec/files/-, value: option-cni-script}
      - {op: add, path: /spec/kubeadmConfigSpec/preKubeadmCommands/-, value: option-node-command}
      - {op: add, path: /spec/kubeadmConfigSpec/preKubeadmCommands/-, value: option-etcd-command}
      - {op: add, path: /spec/kubeadmConfigSpec/preKubeadmCommands/-, value: option-service-command}
      - {op: add, path: /spec/kubeadmConfigSpec/postKubeadmCommands/-, value: option-cni-command}
  - target: {kind: KubeadmConfigTemplate}
    patch: |
      - {op: add, path: /spec/template/spec/users, value: option-ssh}
      - {op: add, path: /spec/template/spec/ntp, value: option-ntp}
      - {op: add, path: /spec/template/spec/files, value: [option-node-settings, option-node-script]}
      - {op: add, path: /spec/template/spec/preKubeadmCommands, value: [option-node-command]}
  - target: {kind: LibvirtMachineTemplate, name: ".*-control-plane"}
    patch: |
      - {op: add, path: /spec/template/spec/rootDisk, value: option-control-plane-disk}
      - {op: add, path: /spec/template/spec/dataDisks, value: option-etcd-disk}
  - target: {kind: LibvirtMachineTemplate, name: ".*-md-0"}
    patch: |
      - {op: add, path: /spec/template/spec/rootDisk, value: option-worker-disk}
  - target: {kind: LibvirtMachineTemplate}
    patch: |
      - {op: add, path: /spec/template/spec/interfaces/0/addressesFromPools, value: option-node-pool}
      - {op: add, path: /spec/template/spec/interfaces/0/nameservers, value: option-nameservers}
