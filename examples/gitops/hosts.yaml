# Each takes its key from the Secret `fleet` in capi-libvirt-system, which does not belong in Git unencrypted.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtHost
metadata:
  name: host-a
spec:
  uri: qemu+ssh://capi@host-a.example/system
  credentialsRef: {name: fleet}
  zone: rack-1
  virtualization: KVM
  reserved: {memory: 6Gi} # for a host of 64 GiB
  overcommit: {memory: "1.5"}
  networks:
    - {name: default, bridge: br0}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtHost
metadata:
  name: host-b
spec:
  uri: qemu+ssh://capi@host-b.example/system
  credentialsRef: {name: fleet}
  zone: rack-2
  virtualization: KVM
  reserved: {memory: 6Gi} # for a host of 64 GiB
  networks:
    - {name: default, bridge: br0}
