apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: libvirt
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LibvirtClusterTemplate, name: libvirt}
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: libvirt}
    machineInfrastructure:
      templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LibvirtMachineTemplate, name: libvirt}
    healthCheck:
      checks: {}
  workers:
    machineDeployments:
      - class: worker
        bootstrap:
          templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: libvirt-worker}
        infrastructure:
          templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LibvirtMachineTemplate, name: libvirt}
        healthCheck:
          checks: {}
  variables:
    - name: image
      required: true
      schema:
        openAPIV3Schema: {type: string, description: The LibvirtImage. Change it together with the version.}
    - name: controlPlaneInstanceType
      required: true
      schema:
        openAPIV3Schema: {type: string, default: kvm.small, description: The control plane's LibvirtInstanceType.}
    - name: workerInstanceType
      required: true
      schema:
        openAPIV3Schema: {type: string, default: kvm.small, description: The workers' LibvirtInstanceType.}
    - name: network
      required: true
      schema:
        openAPIV3Schema: {type: string, default: default, description: The hosts' name for the network.}
    - name: controlPlaneZones
      required: true
      schema:
        openAPIV3Schema:
          type: array
          items: {type: string}
          default: []
          description: The zones in which the endpoint's address can live. Empty means all.
  # With no Go template, so that `capi-libvirt plan` can follow them.
  patches:
    - name: machines
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: LibvirtMachineTemplate
            matchResources: {controlPlane: true, machineDeploymentClass: {names: [worker]}}
          jsonPatches:
            - {op: replace, path: /spec/template/spec/image, valueFrom: {variable: image}}
            - {op: add, path: /spec/template/spec/interfaces/0/network, valueFrom: {variable: network}}
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: LibvirtMachineTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - {op: replace, path: /spec/template/spec/instanceType, valueFrom: {variable: controlPlaneInstanceType}}
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: LibvirtMachineTemplate
            matchResources: {machineDeploymentClass: {names: [worker]}}
          jsonPatches:
            - {op: replace, path: /spec/template/spec/instanceType, valueFrom: {variable: workerInstanceType}}
    - name: zones
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: LibvirtClusterTemplate
            matchResources: {infrastructureCluster: true}
          jsonPatches:
            - {op: add, path: /spec/template/spec/controlPlaneZones, valueFrom: {variable: controlPlaneZones}}
