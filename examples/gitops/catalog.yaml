apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtInstanceType
metadata:
  name: kvm.small
spec: {cpu: 2, memory: 4Gi}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtImage
metadata:
  name: k8s-1.34
spec:
  source:
    volume: {name: k8s-1.34.qcow2}
  kubernetesVersion: v1.34.3
