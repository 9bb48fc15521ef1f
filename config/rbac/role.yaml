apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: capi-libvirt-manager
  namespace: capi-libvirt-system
rules:
  # Hosts' credentials: watched for changes, and held while a host uses them. So that they
  # follow `clusterctl move`, the manager makes one empty Secret and sets owners, which takes delete.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  # To know its own image, which the CSI driver gets too.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: capi-libvirt-manager
  namespace: capi-libvirt-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: capi-libvirt-manager
subjects:
  - kind: ServiceAccount
    name: capi-libvirt-controller-manager
    namespace: capi-libvirt-system
