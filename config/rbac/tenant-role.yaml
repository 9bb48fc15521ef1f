# Bind this in a tenant's namespace with a RoleBinding. It writes no quota, no IP pool and no status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-libvirt-system-tenant
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources:
      - libvirtclusters
      - libvirtclustertemplates
      - libvirtmachines
      - libvirtmachinetemplates
      - libvirtqueries
      - libvirtvolumes
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [libvirtquotas]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources:
      - clusterclasses
      - clusters
      - machinedeployments
      - machinedeployments/scale
      - machinehealthchecks
      - machines
      - machinesets
    verbs: [get, list, watch, create, update, patch, delete]
  # `clusterctl describe` looks for these.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinepools]
    verbs: [get, list, watch]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [kubeadmcontrolplanes, kubeadmcontrolplanes/scale, kubeadmcontrolplanetemplates]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [kubeadmconfigs, kubeadmconfigtemplates]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [addons.cluster.x-k8s.io]
    resources: [clusterresourcesets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [addons.cluster.x-k8s.io]
    resources: [clusterresourcesetbindings]
    verbs: [get, list, watch]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [inclusterippools, ipaddressclaims, ipaddresses]
    verbs: [get, list, watch]
  # What a ClusterResourceSet applies.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, patch, delete]
  # The Secrets hold its clusters' kubeconfigs. Writing one could get it a ServiceAccount's token.
  - apiGroups: [""]
    resources: [events, secrets]
    verbs: [get, list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [get, list, watch]
  # Through a RoleBinding, this is its own namespace alone.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
# The catalog is cluster-scoped, so this one takes a ClusterRoleBinding. Hosts are not in it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-libvirt-system-catalog-reader
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [libvirtimages, libvirtinstancetypes]
    verbs: [get, list, watch]
  # clusterctl checks which providers are installed, and which contract they keep.
  - apiGroups: [clusterctl.cluster.x-k8s.io]
    resources: [providers]
    verbs: [get, list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list]
