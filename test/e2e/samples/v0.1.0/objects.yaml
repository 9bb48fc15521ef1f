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
    libvirt.infrastructure.cluster.x-k8s.io/adopted-by: 13c80262-1a84-4aa3-bf45-a2a1671cb28f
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
      hostUUID: 50952c43-9291-4937-9700-1bc419331397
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
    uuid: 07b6afd8-b5a0-4f99-a404-44a474317c19
  dataDisks:
  - name: etcd
    size: 1Gi
  image: empty
  instanceType: tiny
  interfaces:
  - mtu: 1400
    name: eth0
  providerID: libvirt://07b6afd8-b5a0-4f99-a404-44a474317c19
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtTombstone
metadata:
  name: 90a2a83d-7b32-4715-8eca-d10f088fe1be-b3641a48b74a60b4
spec:
  host: a
  hostUUID: 50952c43-9291-4937-9700-1bc419331397
  machineName: buried
  machineNamespace: stored
  pools:
  - default
  uuid: 90a2a83d-7b32-4715-8eca-d10f088fe1be
