apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtMigration
metadata:
  annotations:
    libvirt.infrastructure.cluster.x-k8s.io/record: |
      {
        "stage": "Copying",
        "route": {
          "from": {
            "host": "a",
            "instanceType": "tiny",
            "resolved": {
              "cpu": 1,
              "dataDisks": [
                {
                  "name": "etcd",
                  "pool": "default",
                  "size": "1Gi"
                }
              ],
              "hostUUID": "e3993357-4f17-4d50-97d6-b715c32f3b3f",
              "image": {
                "architecture": "amd64",
                "firmware": "BIOS",
                "pool": "default",
                "volume": "empty.qcow2"
              },
              "interfaces": [
                {
                  "bridge": "br0",
                  "mtu": 1400,
                  "name": "eth0"
                }
              ],
              "memory": "64Mi",
              "rootDisk": {
                "name": "root",
                "pool": "default",
                "size": "20Gi"
              },
              "zone": "default"
            },
            "uuid": "1a4ca5f7-3d76-4596-be53-9b99229077a2"
          },
          "to": {
            "host": "gone",
            "instanceType": "tiny",
            "resolved": {
              "cpu": 1,
              "dataDisks": [
                {
                  "name": "etcd",
                  "pool": "default",
                  "size": "1Gi"
                }
              ],
              "hostUUID": "7d0c1c1e-52b7-4d0b-9a55-3f1d6f0f7a11",
              "image": {
                "architecture": "amd64",
                "firmware": "BIOS",
                "pool": "default",
                "volume": "empty.qcow2"
              },
              "interfaces": [
                {
                  "bridge": "br0",
                  "mtu": 1400,
                  "name": "eth0"
                }
              ],
              "memory": "64Mi",
              "rootDisk": {
                "name": "root",
                "pool": "default",
                "size": "20Gi"
              },
              "zone": "default"
            },
            "uuid": "1a4ca5f7-3d76-4596-be53-9b99229077a2"
          },
          "usesImage": true,
          "autostart": true
        },
        "hasCopied": true
      }
  finalizers:
  - libvirt.infrastructure.cluster.x-k8s.io/finalizer
  name: interrupted
spec:
  machine:
    name: kept
    namespace: stored
