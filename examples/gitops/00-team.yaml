apiVersion: v1
kind: Namespace
metadata:
  name: team-a
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtQuota
metadata:
  name: team
  namespace: team-a
spec:
  hard: {cpu: 32, memory: 64Gi, machines: 10}
