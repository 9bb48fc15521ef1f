apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: any
  annotations:
    controlplane.cluster.x-k8s.io/skip-coredns: ""
    controlplane.cluster.x-k8s.io/skip-kube-proxy: ""
spec:
  kubeadmConfigSpec:
    clusterConfiguration:
      imageRepository: lab.invalid
      # RSA keys take minutes to make under emulation.
      encryptionAlgorithm: ECDSA-P256
      # A starved guest would lose its leases and restart these.
      controllerManager:
        extraArgs: [{name: leader-elect, value: "false"}]
      scheduler:
        extraArgs: [{name: leader-elect, value: "false"}]
    initConfiguration:
      skipPhases: [preflight, addon/coredns, addon/kube-proxy]
      nodeRegistration:
        imagePullPolicy: Never
      timeouts:
        controlPlaneComponentHealthCheckSeconds: 900
        kubeletHealthCheckSeconds: 900
        kubernetesAPICallSeconds: 300
    joinConfiguration:
      nodeRegistration:
        imagePullPolicy: Never
        ignorePreflightErrors: [all]
      # Cluster API wants the first of these to equal initConfiguration's.
      timeouts:
        controlPlaneComponentHealthCheckSeconds: 900
        kubeletHealthCheckSeconds: 900
        kubernetesAPICallSeconds: 300
