# For the controller half of the CSI driver. The manager binds this in the namespace of each cluster that has one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-libvirt-system-csi
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [libvirtvolumes]
    verbs: [get, list, create, patch, delete]
  # To find the machine of a node.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [libvirtmachines]
    verbs: [list]
