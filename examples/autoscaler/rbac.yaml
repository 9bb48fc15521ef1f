apiVersion: v1
kind: ServiceAccount
metadata:
  name: demo-autoscaler
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: demo-autoscaler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: capi-libvirt-system-autoscaler
subjects:
  - {kind: ServiceAccount, name: demo-autoscaler}
