# For cluster-autoscaler: bind this in a cluster's namespace, as examples/autoscaler does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-libvirt-system-autoscaler
rules:
  # To scale from zero, it reads the size of a Node from the template.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [libvirtmachinetemplates]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinepools, machines, machinesets]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments/scale, machinepools/scale, machinesets/scale]
    verbs: [get, update, patch]
