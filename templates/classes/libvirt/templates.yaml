# The class's patches replace each `unset`, and kustomization.yaml fills in each {}.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtClusterTemplate
metadata:
  name: libvirt
spec:
  template:
    spec:
      controlPlaneZones: []
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LibvirtMachineTemplate
metadata:
  name: libvirt
spec:
  template:
    spec:
      instanceType: unset
      image: unset
      interfaces:
        - {name: eth0, network: unset}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: libvirt
spec:
  template:
    spec:
      kubeadmConfigSpec: {}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: libvirt-worker
spec:
  template: {}
