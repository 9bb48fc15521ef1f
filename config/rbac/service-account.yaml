apiVersion: v1
kind: ServiceAccount
metadata:
  name: capi-libvirt-controller-manager
  namespace: capi-libvirt-system
