# Bind this in a tenant's namespace with a RoleBinding. It writes no quota and no status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-libvirt-system-tenant
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [libvirtclusters, libvirtclustertemplates, libvirtmachines, libvirtmachinetemplates]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [libvirtquotas]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinedeployments, machinedeployments/scale, machinehealthchecks, machines, machinesets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [kubeadmcontrolplanes, kubeadmcontrolplanes/scale]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [kubeadmconfigs, kubeadmconfigtemplates]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [ipaddressclaims, ipaddresses]
    verbs: [get, list, watch]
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
