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
      - libvirtmigrations
      - libvirtqueries
      - libvirtquotas
      - libvirttombstones
      - libvirtvolumes
    verbs: [get, list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources:
      - libvirtclusters/status
      - libvirthosts/status
      - libvirtimages/status
      - libvirtinstancetypes/status
      - libvirtmachines/status
      - libvirtmachinetemplates/status
      - libvirtmigrations/status
      - libvirtqueries/status
      - libvirtquotas/status
      - libvirttombstones/status
      - libvirtvolumes/status
    verbs: [patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [libvirtclusters, libvirthosts, libvirtmachines, libvirtmigrations, libvirtvolumes]
    verbs: [patch]
  # It deletes none, but the API server may let only those who could do so give a volume its Cluster as an owner.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [libvirtvolumes]
    verbs: [delete]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [libvirtmigrations, libvirttombstones]
    verbs: [create, delete]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [libvirtqueries]
    verbs: [delete]
  # To own address claims with blockOwnerDeletion.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [libvirtclusters/finalizers, libvirtmachines/finalizers, libvirttombstones/finalizers]
    verbs: [update]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [ipaddressclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [ipaddresses]
    verbs: [get, list, watch]
  # Labels for allowedNamespaces, and the UID of kube-system, which names this management cluster.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # To know which VM the manager itself runs in.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machines]
    verbs: [get, list, watch]
  # To hold off remediation while a host is in Maintenance, and to empty one that is Draining.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To check who asks for /metrics, with --metrics-cert-dir.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # To deploy a cluster's CSI driver. The policy capi-libvirt-csi-deployment allows no other use of these.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [capi-libvirt-system-csi]
    verbs: [bind]
  # Bootstrap data and workload kubeconfigs, read by name.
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
