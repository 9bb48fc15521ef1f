# A starting catalog, to apply or copy. It is no part of the install, so that
# an upgrade never undoes your edits.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtInstanceType
metadata:
  name: kvm.small
spec:
  cpu: 2
  memory: 4Gi
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtInstanceType
metadata:
  name: kvm.medium
spec:
  cpu: 4
  memory: 8Gi
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtInstanceType
metadata:
  name: kvm.large
spec:
  cpu: 8
  memory: 16Gi
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtInstanceType
metadata:
  name: kvm.xlarge
spec:
  cpu: 16
  memory: 32Gi
