# clusterctl upgrades and deletes only those cluster-wide roles and bindings
# whose names begin with the provider's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-libvirt-system-manager
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources:
      - libvirtclusters
      - libvirthosts
      - libvirtimages
      - libvirtinstancetypes
      - libvirtmachines
      - libvirtmachinetemplates
    verbs: [get, list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources:
      - libvirtclusters/status
      - libvirthosts/status
      - libvirtimages/status
      - libvirtinstancetypes/status
      - libvirtmachines/status
      - libvirtmachinetemplates/status
    verbs: [patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [libvirtclusters, libvirthosts, libvirtmachines]
    verbs: [patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machines]
    verbs: [get, list, watch]
  # Bootstrap data, read by name in each machine's namespace.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-libvirt-system-manager
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: capi-libvirt-system-manager
subjects:
  - kind: ServiceAccount
    name: capi-libvirt-controller-manager
    namespace: capi-libvirt-system
