apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: libvirt
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LibvirtClusterTemplate, name: libvirt}
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: libvirt}
    machineInfrastructure:
      templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LibvirtMachineTemplate, name: libvirt}
    healthCheck:
      checks: {}
  workers:
    machineDeployments:
      - class: worker
        bootstrap:
          templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: libvirt-worker}
        infrastructure:
          templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LibvirtMachineTemplate, name: libvirt}
        healthCheck:
          checks: {}
  variables:
    - name: image
      required: true
      schema:
        openAPIV3Schema: {type: string, description: The LibvirtImage. Change it together with the version.}
    - name: controlPlaneInstanceType
      required: true
      schema:
        openAPIV3Schema: {type: string, default: kvm.small, description: The control plane's LibvirtInstanceType.}
    - name: workerInstanceType
      required: true
      schema:
        openAPIV3Schema: {type: string, default: kvm.small, description: The workers' LibvirtInstanceType.}
    - name: network
      required: true
      schema:
        openAPIV3Schema: {type: string, default: default, description: The hosts' name for the network.}
    - name: controlPlaneZones
      required: true
      schema:
        openAPIV3Schema:
          type: array
          items: {type: string}
          default: []
          description: The zones in which the endpoint's address can live. Empty means all.
    # Each of the following changes nothing while it is left out.
    - name: sshKeys
      required: false
      schema:
        openAPIV3Schema: {type: array, items: {type: string}, description: The public keys that may log in to every node.}
    - name: sshUser
      required: false
      schema:
        openAPIV3Schema:
          type: string
          pattern: ^[a-z_][-a-z0-9_]*$
          description: The account for sshKeys, which may use sudo. Without this, it is capi.
    - name: controlPlaneDiskSize
      required: false
      schema:
        openAPIV3Schema: {type: string, description: "The size of a control-plane machine's root disk, such as 40Gi."}
    - name: workerDiskSize
      required: false
      schema:
        openAPIV3Schema: {type: string, description: "The size of a worker's root disk, such as 100Gi."}
    - name: etcdDiskSize
      required: false
      schema:
        openAPIV3Schema: {type: string, description: "Gives etcd a disk of its own, of this size, such as 10Gi."}
    - name: nodeIPPool
      required: false
      schema:
        openAPIV3Schema: {type: string, description: The InClusterIPPool that gives the nodes static addresses.}
    - name: nameservers
      required: false
      schema:
        openAPIV3Schema: {type: array, items: {type: string}, description: The nodes' DNS servers.}
    - name: ntpServers
      required: false
      schema:
        openAPIV3Schema: {type: array, items: {type: string}, description: The nodes' time servers.}
    - name: proxy
      required: false
      schema:
        openAPIV3Schema: {type: string, description: The URL of the proxy through which nodes fetch images and packages.}
    - name: noProxy
      required: false
      schema:
        openAPIV3Schema: {type: string, description: "The names and addresses that need no proxy, with commas between."}
    - name: trustedCAs
      required: false
      schema:
        openAPIV3Schema: {type: string, format: byte, description: "More CAs for the nodes to trust, as PEM in base64."}
    - name: registryMirror
      required: false
      schema:
        openAPIV3Schema: {type: string, description: The URL of a registry that is asked first for every image.}
    - name: cniURL
      required: false
      schema:
        openAPIV3Schema: {type: string, description: The URL of a CNI's manifest. The first node applies it.}
    - name: csiDriver
      required: false
      schema:
        openAPIV3Schema: {type: string, enum: [Enabled, Disabled], description: Whether the cluster gets the CSI driver.}
    - name: serviceIPPool
      required: false
      schema:
        openAPIV3Schema: {type: string, description: The InClusterIPPool that gives Services of type LoadBalancer addresses.}
  # `capi-libvirt plan` follows the patches of our own kinds, so those have no Go template beyond a plain `if`.
  patches:
    - name: machines
      definitions:
        - selector: &machines
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: LibvirtMachineTemplate
            matchResources: {controlPlane: true, machineDeploymentClass: {names: [worker]}}
          jsonPatches:
            - {op: replace, path: /spec/template/spec/image, valueFrom: {variable: image}}
            - {op: add, path: /spec/template/spec/interfaces/0/network, valueFrom: {variable: network}}
        - selector: &control-plane-machines
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: LibvirtMachineTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - {op: replace, path: /spec/template/spec/instanceType, valueFrom: {variable: controlPlaneInstanceType}}
        - selector: &worker-machines
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: LibvirtMachineTemplate
            matchResources: {machineDeploymentClass: {names: [worker]}}
          jsonPatches:
            - {op: replace, path: /spec/template/spec/instanceType, valueFrom: {variable: workerInstanceType}}
    - name: zones
      definitions:
        - selector: &cluster
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: LibvirtClusterTemplate
            matchResources: {infrastructureCluster: true}
          jsonPatches:
            - {op: add, path: /spec/template/spec/controlPlaneZones, valueFrom: {variable: controlPlaneZones}}
    - name: control-plane-disk
      enabledIf: "{{ if .controlPlaneDiskSize }}true{{ end }}"
      definitions:
        - selector: *control-plane-machines
          jsonPatches:
            - {op: add, path: /spec/template/spec/rootDisk, value: {size: 1Gi}}
            - {op: add, path: /spec/template/spec/rootDisk/size, valueFrom: {variable: controlPlaneDiskSize}}
    - name: worker-disk
      enabledIf: "{{ if .workerDiskSize }}true{{ end }}"
      definitions:
        - selector: *worker-machines
          jsonPatches:
            - {op: add, path: /spec/template/spec/rootDisk, value: {size: 1Gi}}
            - {op: add, path: /spec/template/spec/rootDisk/size, valueFrom: {variable: workerDiskSize}}
    - name: static-addresses
      enabledIf: "{{ if .nodeIPPool }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - op: add
              path: /spec/template/spec/interfaces/0/addressesFromPools
              value: [{apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool}]
            - {op: add, path: /spec/template/spec/interfaces/0/addressesFromPools/0/name, valueFrom: {variable: nodeIPPool}}
    - name: nameservers
      enabledIf: "{{ if .nameservers }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - {op: add, path: /spec/template/spec/interfaces/0/nameservers, valueFrom: {variable: nameservers}}
    - name: ssh
      enabledIf: "{{ if .sshKeys }}true{{ end }}"
      definitions:
        - selector: &control-plane
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: KubeadmControlPlaneTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/users
              valueFrom: &users
                template: |
                  - name: {{ default "capi" .sshUser | toJson }}
                    sudo: ALL=(ALL) NOPASSWD:ALL
                    shell: /bin/bash
                    sshAuthorizedKeys: {{ toJson .sshKeys }}
        - selector: &workers
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            matchResources: {machineDeploymentClass: {names: [worker]}}
          jsonPatches:
            - {op: add, path: /spec/template/spec/users, valueFrom: *users}
    - name: ntp
      enabledIf: "{{ if .ntpServers }}true{{ end }}"
      definitions:
        - selector: *control-plane
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/ntp
              valueFrom: &ntp {template: "{enabled: true, servers: {{ toJson .ntpServers }} }"}
        - selector: *workers
          jsonPatches:
            - {op: add, path: /spec/template/spec/ntp, valueFrom: *ntp}
    - name: node-settings
      enabledIf: "{{ if or .proxy .trustedCAs .registryMirror }}true{{ end }}"
      definitions:
        - selector: *control-plane
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/files/-
              valueFrom: &settings
                template: |
                  path: /etc/kubernetes/node-settings
                  permissions: "0600"
                  content: {{ printf "proxy=%s\nno_proxy=%s\nmirror=%s\ncas=%s\n"
                    (default "" .proxy) (default "localhost" .noProxy) (default "" .registryMirror) (default "" .trustedCAs)
                    | toJson }}
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/files/-
              value: {path: /etc/kubernetes/set-up-node.sh, permissions: "0600", content: the script}
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/preKubeadmCommands/-
              value: sh /etc/kubernetes/set-up-node.sh || exit
        - selector: *workers
          jsonPatches:
            - {op: add, path: /spec/template/spec/files, value: [{path: /etc/kubernetes/set-up-node.sh, permissions: "0600", content: the script}]}
            - {op: add, path: /spec/template/spec/files/0, valueFrom: *settings}
            - {op: add, path: /spec/template/spec/preKubeadmCommands, value: [sh /etc/kubernetes/set-up-node.sh || exit]}
    - name: etcd-disk
      enabledIf: "{{ if .etcdDiskSize }}true{{ end }}"
      definitions:
        - selector: *control-plane-machines
          jsonPatches:
            - {op: add, path: /spec/template/spec/dataDisks, value: [{name: etcd}]}
            - {op: add, path: /spec/template/spec/dataDisks/0/size, valueFrom: {variable: etcdDiskSize}}
        - selector: *control-plane
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/diskSetup
              value: {filesystems: [{device: /dev/disk/by-id/virtio-etcd, filesystem: ext4, label: etcd, overwrite: false}]}
            - {op: add, path: /spec/template/spec/kubeadmConfigSpec/mounts, value: [[LABEL=etcd, /var/lib/etcd]]}
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/preKubeadmCommands/-
              value: rmdir /var/lib/etcd/lost+found || exit
    - name: cni
      enabledIf: "{{ if .cniURL }}true{{ end }}"
      definitions:
        - selector: *control-plane
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/files/-
              valueFrom: {template: '{path: /etc/kubernetes/cni-url, permissions: "0600", content: {{ toJson .cniURL }} }'}
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/files/-
              value: {path: /etc/kubernetes/install-cni.sh, permissions: "0600", content: the script}
            - {op: add, path: /spec/template/spec/kubeadmConfigSpec/postKubeadmCommands/-, value: sh /etc/kubernetes/install-cni.sh}
    - name: csi-driver
      enabledIf: "{{ if .csiDriver }}true{{ end }}"
      definitions:
        - selector: *cluster
          jsonPatches:
            - {op: add, path: /spec/template/spec/csiDriver, valueFrom: {variable: csiDriver}}
    - name: service-addresses
      enabledIf: "{{ if .serviceIPPool }}true{{ end }}"
      definitions:
        - selector: *cluster
          jsonPatches:
            - op: add
              path: /spec/template/spec/loadBalancer
              value: {addressesFromPools: [{apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool}]}
            - {op: add, path: /spec/template/spec/loadBalancer/addressesFromPools/0/name, valueFrom: {variable: serviceIPPool}}
        - selector: *control-plane
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/preKubeadmCommands/-
              value: >-
                test ! -e /etc/kubernetes/manifests/kube-vip.yaml ||
                sed -i '/cp_enable/{p;s/cp_enable/svc_enable/}' /etc/kubernetes/manifests/kube-vip.yaml
