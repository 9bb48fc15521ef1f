apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtHost
metadata:
  finalizers:
  - libvirt.infrastructure.cluster.x-k8s.io/finalizer
  name: a
spec:
  networks:
  - bridge: br0
    name: default
  uri: qemu+tcp://198.51.100.10/system
  virtualization: Emulated
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtImage
metadata:
  name: empty
spec:
  source:
    volume:
      name: empty.qcow2
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtInstanceType
metadata:
  name: tiny
spec:
  cpu: 1
  memory: 64Mi
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtCluster
metadata:
  finalizers:
  - libvirt.infrastructure.cluster.x-k8s.io/finalizer
  labels:
    cluster.x-k8s.io/cluster-name: c
  name: c
  namespace: stored
spec:
  controlPlaneEndpoint:
    host: 198.51.100.200
    port: 6443
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtMachine
metadata:
  annotations:
    libvirt.infrastructure.cluster.x-k8s.io/adopted-by: 79d7bac6-ade2-4899-9be6-be3aa6b5b62e
    libvirt.infrastructure.cluster.x-k8s.io/origin: 5d0c7e1a-83b4-4f69-a2d7-6e91c0b3f458
  finalizers:
  - libvirt.infrastructure.cluster.x-k8s.io/finalizer
  labels:
    cluster.x-k8s.io/cluster-name: c
  name: kept
  namespace: stored
spec:
  binding:
    host: a
    instanceType: tiny
    resolved:
      cpu: 1
      dataDisks:
      - name: etcd
        pool: default
        size: 1Gi
      hostUUID: e3993357-4f17-4d50-97d6-b715c32f3b3f
      image:
        architecture: amd64
        firmware: BIOS
        pool: default
        volume: empty.qcow2
      interfaces:
      - bridge: br0
        mtu: 1400
        name: eth0
      memory: 64Mi
      rootDisk:
        name: root
        pool: default
        size: 20Gi
      zone: default
    uuid: 1a4ca5f7-3d76-4596-be53-9b99229077a2
  dataDisks:
  - name: etcd
    size: 1Gi
  image: empty
  instanceType: tiny
  interfaces:
  - mtu: 1400
    name: eth0
  providerID: libvirt://1a4ca5f7-3d76-4596-be53-9b99229077a2
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtTombstone
metadata:
  annotations:
    libvirt.infrastructure.cluster.x-k8s.io/data-disks: etcd
  name: b1b7fc5c-faaa-48c6-8be9-ed44bf6fa44c-2f2a08cfd6beaef6
spec:
  host: a
  hostUUID: e3993357-4f17-4d50-97d6-b715c32f3b3f
  machineName: buried.1
  machineNamespace: stored
  mayAdopt: false
  pools:
  - default
  uuid: b1b7fc5c-faaa-48c6-8be9-ed44bf6fa44c
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtVolume
metadata:
  finalizers:
  - libvirt.infrastructure.cluster.x-k8s.io/finalizer
  labels:
    cluster.x-k8s.io/cluster-name: c
  name: data
  namespace: stored
spec:
  binding:
    attachment:
      host: a
      hostUUID: e3993357-4f17-4d50-97d6-b715c32f3b3f
      machine: kept
      uuid: 1a4ca5f7-3d76-4596-be53-9b99229077a2
    createdSize: 16Mi
    location:
      host: a
      hostUUID: e3993357-4f17-4d50-97d6-b715c32f3b3f
      pool: default
    size: 16Mi
    uuid: 9c3e52b8-6f0d-4a71-b7e4-2d58c1a90f63
    wasAttached: false
  clusterName: c
  machine: kept
  size: 16Mi
